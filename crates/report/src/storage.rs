//! Whether a run's final work is stored, where, and the command to give next.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use leftoff_core::{Manifest, Task};
use leftoff_runs::{ChangeKind, Delivery, FileChange, Record, Status};

use crate::carried::travelled;
use crate::text::{count, quoted, shown, shown_path};
use crate::{Heading, Run};

pub(crate) struct Storage {
    pub(crate) verdict: &'static str,
    /// The class of the run's status that has the same colour and sign.
    pub(crate) tone: &'static str,
    pub(crate) account: String,
    /// What a command does, and the command.
    pub(crate) step: Option<(&'static str, String)>,
}

impl Storage {
    pub(crate) fn new(Run { record, manifest, delivery, .. }: &Run, heading: &Heading) -> Self {
        let task = manifest.as_ref().and_then(|it| it.task.as_ref());
        let task = task.or(record.summary.task.as_ref()).map(Task::as_str);
        let store = heading.store.as_ref();
        let location = store.map(|it| shown_path(it.location.as_ref(), heading.home.as_deref()));
        let place = format!(
            "{}{}",
            location.as_deref().unwrap_or("the store"),
            task.map(|task| format!(" under the task {}", shown(task))).unwrap_or_default()
        );
        let command = |name, id: Option<&str>| {
            let named = store.filter(|it| it.must_be_named).and(location.as_deref());
            let options = [("store", named), ("task", task), ("snapshot", id)];
            let options =
                options.into_iter().filter_map(|(name, value)| Some(option(name, value?)));
            format!("leftoff {name}{}", options.collect::<String>())
        };
        let id = manifest.as_ref().and_then(|it| it.id.clone()).map(String::from);
        let fetch = |what| Some((what, command("restore", id.as_deref())));
        let send = || Some(("To store the workspace as it is now:", command("snapshot", None)));
        let lacking = manifest.as_ref().map_or(0, |manifest| files_lacking(record, manifest));
        let is_running = record.summary.status == Status::Running;

        let (verdict, tone, account, step) = match delivery {
            Delivery::Final if lacking > 0 => (
                "Stored in part",
                "interrupted",
                format!(
                    "The snapshot in {place} lacks {} that this run changed.",
                    count(lacking, "file")
                ),
                fetch("To fetch the rest:"),
            ),
            Delivery::Final if !manifest.as_ref().is_some_and(is_whole) => (
                "Stored in part",
                "interrupted",
                format!("The snapshot in {place} is from after this run, but is incomplete."),
                fetch("To fetch what it has:"),
            ),
            Delivery::Final => (
                "Stored",
                "completed",
                format!("This run's final work is in {place}."),
                fetch("To fetch it:"),
            ),
            Delivery::Overtaken(files) => (
                "Stored with later changes",
                "interrupted",
                format!(
                    "The snapshot in {place} was taken only after {} of this run had been \
                     written again, so it may lack the run's final work.",
                    count(files, "file")
                ),
                fetch("To fetch it:"),
            ),
            Delivery::Early if is_running => (
                "Stored so far",
                "running",
                format!("This run has not ended. Its work up to its last snapshot is in {place}."),
                fetch("To fetch that:"),
            ),
            Delivery::Early => (
                "Final work not stored",
                "failed",
                format!("The snapshot in {place} was taken before this run ended."),
                fetch("To fetch that earlier state:"),
            ),
            Delivery::Waiting => (
                "Not stored yet",
                if is_running { "running" } else { "failed" },
                format!("This run has not been sent to {place}."),
                send(),
            ),
            Delivery::Absent if task.is_none() => (
                "Not stored",
                "cancelled",
                "This run was not handed off: it had no task, or snapshots were off.".into(),
                Some((
                    "To store the workspace as it is now:",
                    command("snapshot", None) + " --task NAME",
                )),
            ),
            Delivery::Absent => (
                "Not in this store",
                "cancelled",
                format!(
                    "No snapshot in {place} carries this run. It went to another store, or its \
                     snapshot has since been removed."
                ),
                Some(("To look in another:", "leftoff report --out FILE --store ADDRESS".into())),
            ),
            Delivery::Unknown(cause) => (
                "Storage not known",
                "undeliverable_question",
                format!("It is not known whether this run's work is in {place}: {}", shown(cause)),
                None,
            ),
        };
        Self { verdict, tone, account, step }
    }
}

fn option(name: &str, value: &str) -> String {
    // Or it would pass for another option.
    let joint = if value.starts_with('-') { '=' } else { ' ' };
    format!(" --{name}{joint}{}", quoted([value]))
}

fn is_whole(manifest: &Manifest) -> bool {
    manifest.complete && manifest.problems().is_empty()
}

/// How many of the run's files the snapshot left out, or never looked at.
fn files_lacking(record: &Record, manifest: &Manifest) -> usize {
    let entries = manifest.entries().map(|(path, _, it)| (&**path, travelled(it) || it.missing));
    let omitted = manifest.omissions.iter().map(|omission| (&*omission.path, false));
    let has: HashMap<&Path, bool> = omitted.chain(entries).collect();
    let root = manifest.workspace.as_ref().unwrap_or(&record.workspace);
    let is_lacking = |file: &&FileChange| {
        let path = root.join(OsStr::from_bytes(&file.path));
        let nearest = path.ancestors().find_map(|path| has.get(path));
        !nearest.copied().unwrap_or(file.kind == ChangeKind::Deleted)
    };
    record.files.iter().filter(is_lacking).count()
}
