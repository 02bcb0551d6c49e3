use leftoff_core::blocking;
use leftoff_driver::{FailureKind, RestoreOptions, Restored, restore_from_folder};
use tracing::warn;

use crate::args::Restore;
use crate::failure::{COMPLETE, Failure, PARTIAL, Result};
use crate::output::{Output, count, quoted, shown};
use crate::progress::showing;
use crate::settings::{Settings, is_handoff_on, named_task};

/// A finished restore lists this many steps. A dry run lists them all.
const STEPS_SHOWN: usize = 20;

pub(super) async fn restore(settings: &Settings, args: Restore, output: Output) -> Result<u8> {
    let restored = carry_out(settings, args, false).await?;
    // Off the runtime, so that a full pipe does not hold up a signal.
    blocking(move || {
        warn_of_gaps(&restored);
        output.print(&restored, || summary(&restored))?;
        Ok(if restored.is_complete() { COMPLETE } else { PARTIAL })
    })
    .await
}

pub(super) async fn carry_out(
    settings: &Settings,
    args: Restore,
    to_resume: bool,
) -> Result<Restored> {
    let (options, mut how) = (settings.options(), RestoreOptions::default());
    how.to_resume = to_resume;
    (how.merge, how.dry_run, how.outside, how.force, how.worktree) =
        (args.merge, args.dry_run, args.outside, args.force, args.worktree);
    let restored = match &args.from {
        Some(folder) => {
            showing(
                &options.progress,
                restore_from_folder(
                    &settings.workspace()?,
                    folder,
                    named_task(&settings.choices)?,
                    &options,
                    &how,
                ),
            )
            .await?
        }
        None if is_handoff_on() => {
            let pipeline = settings.pipeline_to_restore(options.clone()).await?;
            how.snapshot = pipeline.named(args.snapshot.as_deref()).await?;
            showing(&options.progress, pipeline.restore(&how)).await?
        }
        None => {
            return Err(Failure::new(
                FailureKind::NoTask,
                "nothing was restored, since LEFTOFF_HANDOFF is off",
            )
            .hint("unset it to read from the store"));
        }
    };
    Ok(restored)
}

pub(super) fn summary(restored: &Restored) -> Vec<String> {
    let name = restored.snapshot.clone().map_or("the snapshot".into(), String::from);
    let verb = if restored.dry_run { "Would restore" } else { "Restored" };
    describe(&format!("{verb} {name} in {}", restored.workspace.display()), restored)
}

pub(super) fn warn_of_gaps(restored: &Restored) {
    restored.gaps().iter().for_each(|gap| warn!("{gap}"));
    if !restored.other_heads.is_empty() {
        warn!("choose a side with `leftoff restore --snapshot ID`");
    }
    if !restored.unresolved.is_empty() {
        warn!("mend those files, and then `leftoff snapshot` stores the result");
    }
    if !restored.outside.is_empty() {
        warn!("`leftoff restore --outside` writes those too");
    }
}

pub(super) fn describe(heading: &str, restored: &Restored) -> Vec<String> {
    let root = &restored.workspace;
    let listed = |verb: &'static str, paths: &[std::path::PathBuf]| {
        paths.iter().map(|path| format!("  {verb} {}", shown(path, root))).collect::<Vec<_>>()
    };
    let totals = format!(
        "{} written, {} deleted",
        count(restored.written.len(), "file"),
        restored.deleted.len()
    );
    let mut lines = vec![format!("{heading}: {totals}")];
    if restored.dry_run {
        lines.extend(
            [listed("write", &restored.written), listed("delete", &restored.deleted)].concat(),
        );
    }
    let (own, shown_steps) =
        (format!("{}: ", root.display()), if restored.dry_run { usize::MAX } else { STEPS_SHOWN });
    lines.extend(
        restored
            .steps
            .iter()
            .take(shown_steps)
            .map(|step| format!("  {}", step.strip_prefix(&own).unwrap_or(step))),
    );
    lines.extend(
        (restored.steps.len() > shown_steps)
            .then(|| format!("  and {} more", restored.steps.len() - shown_steps)),
    );
    lines.extend(listed("merge your edit of", &restored.merged));
    lines.extend(listed("keep your edit of", &restored.kept));
    lines.extend(restored.conflicts.iter().map(|conflict| {
        format!("  overwrite {}, which {}", shown(&conflict.path, root), conflict.reason)
    }));
    lines.extend(restored.notes.iter().map(|note| format!("Note: {note}")));
    if let Some(saved) = &restored.saved {
        let lead = if restored.was_forced {
            "What was overwritten is saved. To get it back:"
        } else {
            "To take this back:"
        };
        lines.extend([lead.into(), format!("  leftoff -C {} rewind {saved}", quoted(root))]);
    }
    lines
}
