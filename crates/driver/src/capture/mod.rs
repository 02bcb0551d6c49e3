//! Taking a snapshot: discover, survey, and, if anything changed, gather and upload.

mod left_behind;
mod script;
mod survey;
mod upload;

use std::time::Duration;

use leftoff_core::{Credentials, Deadline, Manifest, Omission, Reason, Stored, Upload, heads};
use tracing::{error, info, warn};

pub(crate) use survey::Capturer;
use survey::Surveyed;

use crate::declare::absolute;
use crate::error::{at, blocking};
use crate::held::{Held, Line, TaskFiles};
use crate::pipeline::CancelOnDrop;
use crate::records::Outbox;
use crate::{Error, Pipeline, Result};

/// The most that is kept back from the upload timeout for the manifest.
const MANIFEST_TIME: Duration = Duration::from_secs(10);

/// What taking a snapshot came to.
#[derive(Clone, Debug)]
pub enum Handoff {
    /// This snapshot was stored.
    Stored(Box<Manifest>),
    /// The workspace is still as this snapshot, which the store has, so nothing was stored.
    Unchanged(Box<Stored>),
    /// The operator's script declared nothing.
    NothingDeclared,
}

impl Handoff {
    /// The snapshot that holds the workspace's work. An unchanged one's may be
    /// [abridged](Stored::is_abridged).
    pub fn manifest(&self) -> Option<&Manifest> {
        match self {
            Self::Stored(manifest) => Some(manifest),
            Self::Unchanged(stored) => Some(&stored.manifest),
            Self::NothingDeclared => None,
        }
    }
}

/// Why a snapshot is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    Usual,
    /// A turn has ended, so an open run's record is worth storing even if no file has changed.
    Turn,
    /// Perhaps nothing will follow it, so it takes no watcher's word.
    Last,
}

/// What is known once the workspace has been surveyed and the store has answered.
struct Prepared {
    surveyed: Surveyed,
    upload: Box<dyn Upload>,
    line: Line,
    held: Held,
    /// By when the blobs must be stored.
    deadline: Deadline,
}

impl Pipeline {
    /// Captures the workspace and stores it, unless it is unchanged. An entry that fails is in the
    /// manifest and costs no other; an error means that nothing was stored.
    pub async fn snapshot(&self) -> Result<Handoff> {
        self.snapshot_with(Occasion::Usual, async {}).await
    }

    /// `record` brings a run's record up to date while the workspace is being scanned.
    pub(crate) async fn snapshot_with(
        &self,
        occasion: Occasion,
        record: impl Future<Output = ()>,
    ) -> Result<Handoff> {
        let (options, declarer) = (&self.options, self.declarer());
        if let Some(script) = &options.script {
            options.progress.enter("Running the declarations script", 0);
            if let Err(cause) =
                script::run(script, self.workspace.root(), &declarer.file, options.script_timeout)
                    .await
            {
                error!("the declarations script {} failed: {cause}", script.display());
            }
        }
        let end = Deadline::after(options.upload_timeout);
        let deadline =
            Deadline::after(options.upload_timeout - MANIFEST_TIME.min(options.upload_timeout / 4));
        let _lock = self.workspace.lock(deadline).await?;
        // Or all that was in it would pass for deleted.
        self.workspace.root().metadata().map_err(at(self.workspace.root()))?;
        options.progress.enter("Scanning", 0);

        let cancel = CancelOnDrop::default();
        let mut capturer = self.capturer(&cancel)?;
        capturer.context.may_ask_watcher = occasion != Occasion::Last;
        let (credentials, files) = (
            capturer.context.credentials.clone(),
            TaskFiles::new(&self.workspace, Some(&self.task)),
        );
        let survey = within(deadline, blocking(move || Ok(capturer.survey_declared(&declarer))));
        let remembered = blocking({
            let files = files.clone();
            move || Ok((files.line(), files.held()))
        });
        let (outbox, runs) = (Outbox::new(&self.workspace, &self.task), self.runs());
        let parcel = async {
            // The work matters more than its record.
            let _ = tokio::time::timeout(deadline.remaining() / 2, record).await;
            let (outbox, workspace) = (outbox.clone(), self.workspace.clone());
            blocking(move || Ok(outbox.pack(&workspace, &runs, &credentials)))
                .await
                .unwrap_or_default()
        };
        let (surveyed, upload, remembered, parcel) =
            tokio::join!(survey, self.sink.open(&self.task, end), remembered, parcel);
        let upload = upload?;
        let (mut surveyed, (line, held)) = match (surveyed, remembered) {
            (Ok(Some(surveyed)), Ok(remembered)) => (surveyed, remembered),
            (surveyed, remembered) => {
                upload.abort().await;
                return surveyed.and(remembered).map(|_| Handoff::NothingDeclared);
            }
        };

        if self.workspace.is_half_restored() {
            surveyed.add_problem(Omission::new(self.workspace.root().into(), Reason::HalfRestored));
        }
        let mut prepared = Prepared { surveyed, upload, line, held, deadline };
        let is_stored = prepared.is_unchanged() && !prepared.needs_mending().await;
        // The store's copy of a long manifest is at hand, and much shorter.
        let abridged = || prepared.own_head().filter(|head| head.is_abridged()).cloned();
        let whole =
            || Some(Stored::new(files.outline(self.workspace.places())?.manifest, None, ()));
        let parent = is_stored.then(|| abridged().or_else(whole)).flatten();
        let is_stale = !prepared.is_head();
        // A store without history would put a record's snapshot in place of the newer one.
        let keeps_history = self.sink.capabilities().keeps_history;
        let has_news = parcel.runs.iter().any(|run| run.has_ended() || occasion == Occasion::Turn);
        let carries_run = has_news && (keeps_history || !is_stale);
        match parent {
            Some(parent) if !carries_run => {
                prepared.upload.abort().await;
                info!("nothing has changed since the last snapshot");
                Ok(Handoff::Unchanged(parent.into()))
            }
            parent => {
                let manifest =
                    self.upload(prepared, parcel, parent.is_some() && keeps_history, files).await?;
                outbox.clear(&manifest);
                summarise(&manifest);
                Ok(Handoff::Stored(manifest.into()))
            }
        }
    }

    fn capturer(&self, cancel: &CancelOnDrop) -> Result<Capturer> {
        let mut capturer =
            Capturer::local(&self.workspace, self.options.clone(), cancel.0.clone())?;
        capturer.context.excluded = self.own_files();
        if self.sink.capabilities().leaves_machine {
            let allowed =
                self.options.send.iter().map(|path| absolute(path, self.workspace.root()));
            capturer.context.credentials =
                Credentials::withheld_except(allowed.collect()).within(self.workspace.root());
        }
        Ok(capturer)
    }

    pub(crate) fn runs(&self) -> leftoff_runs::Runs {
        self.workspace.runs(self.own_files())
    }

    /// The workspace's own files, with this store and this declarations file.
    pub(crate) fn own_files(&self) -> Vec<std::path::PathBuf> {
        let mut own = self.workspace.own_files();
        own.extend(self.sink.capabilities().folder.as_deref().map(crate::state::real_path));
        own.push(absolute(self.declarer().path(), self.workspace.root()));
        own
    }
}

impl Prepared {
    fn heads(&self) -> impl Iterator<Item = &Stored> {
        heads(self.upload.latest()).into_iter()
    }

    fn own_head(&self) -> Option<&Stored> {
        self.heads().find(|head| head.manifest.id == self.held.id)
    }

    fn is_head(&self) -> bool {
        self.own_head().is_some()
    }

    /// Whether the workspace's snapshot is a head that has lost content.
    async fn needs_mending(&mut self) -> bool {
        let Some(id) = self.held.id.clone().filter(|_| self.is_head()) else { return false };
        self.upload.has_holes(&id).await
    }

    /// Whether the store already has this very work, and no choice between heads to learn of.
    fn is_unchanged(&self) -> bool {
        let Some(parent) = &self.held.id else { return false };
        let is_stored = self.heads().any(|head| {
            head.manifest.id.as_ref() == Some(parent) || head.manifest.supersedes(parent)
        });
        // The workspace has given up a head that it once held, or was told to choose another.
        let (taken, is_head) = (self.held.taken(&self.line), self.is_head());
        let is_given_up = |id| taken.contains(id) || is_head && self.held.chosen_over.contains(id);
        let mut others = self.heads().flat_map(|head| &head.manifest.id).filter(|id| *id != parent);
        self.held.print == Some(self.surveyed.print)
            && self.held.line_at == self.line.last
            && is_stored
            && !others.any(is_given_up)
    }
}

/// Ends the wait for blocking work. The work itself stops through its cancel flag.
async fn within<T>(deadline: Deadline, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(deadline.remaining(), work).await.map_err(|_| Error::TimedOut)?
}

fn summarise(manifest: &Manifest) {
    let withheld =
        manifest.omissions.iter().filter(|omission| omission.reason == Reason::Credential);
    let withheld: Vec<_> = withheld
        .map(|Omission { path, detail, .. }| {
            format!(
                "{}{}",
                path.display(),
                detail.iter().map(|place| format!(" ({place})")).collect::<String>()
            )
        })
        .collect();
    if !withheld.is_empty() {
        warn!("credentials stay on this machine, so these were withheld: {}", withheld.join(", "));
    }
    let (problems, entries) = (manifest.problems(), manifest.entries().count());
    if problems.is_empty() {
        info!(
            "stored a snapshot of {} repositories and {} files",
            manifest.repos.len(),
            manifest.files.len()
        );
    } else {
        let sound = manifest.entries().filter(|(_, _, outcome)| !outcome.is_problem()).count();
        warn!(
            "stored an incomplete snapshot, with {sound} of {entries} entries sound; missing: {}",
            problems.join("; ")
        );
    }
}
