//! Taking a snapshot: discover, survey, and, if anything changed, gather and upload.

mod preview;
mod script;
mod survey;
mod upload;
mod verdict;

use std::time::Duration;

use leftoff_core::{Deadline, Manifest, Omission, Reason, Stored};
use tracing::{error, info, warn};

pub use preview::{Preview, Relation, Travelling};
use verdict::{Prepared, Standing};

use crate::error::blocking;
use crate::held::TaskFiles;
use crate::pipeline::CancelOnDrop;
use crate::records::Outbox;
use crate::{Error, Pipeline, Result};

/// The most that is kept back from the upload timeout for the manifest.
const MANIFEST_TIME: Duration = Duration::from_secs(10);

/// The target of the warnings that each snapshot repeats while their cause lasts. They start with
/// a topic and a comma, and only the last of each topic is worth showing.
pub const NOTICE: &str = "leftoff::notice";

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
    /// Someone asked for it, so an agent may have been at work with no hook.
    Asked,
    /// A turn has ended, so an open run's record is worth storing even if no file has changed.
    Turn,
    /// Perhaps nothing will follow it, so it takes no watcher's word.
    Last,
}

impl Pipeline {
    /// Captures the workspace and stores it, unless it is unchanged. An entry that fails is in the
    /// manifest and costs no other; an error means that nothing was stored.
    pub async fn snapshot(&self) -> Result<Handoff> {
        self.snapshot_with(Occasion::Asked, async {}).await
    }

    /// `record` brings a run's record up to date while the workspace is being scanned.
    pub(crate) async fn snapshot_with(
        &self,
        occasion: Occasion,
        record: impl Future<Output = ()>,
    ) -> Result<Handoff> {
        let (options, declarer) = (&self.options, self.declarer());
        self.run_script().await;
        let end = Deadline::after(options.upload_timeout);
        let deadline =
            Deadline::after(options.upload_timeout - MANIFEST_TIME.min(options.upload_timeout / 4));
        let mut talk = self.outgoing(occasion, deadline).await;
        let _lock = self.workspace.lock(deadline).await?;
        // Or all that was in it would pass for deleted.
        self.workspace.check_exists()?;
        options.progress.enter("Scanning", 0);

        let cancel = CancelOnDrop::default();
        let mut context = self.capture_context(cancel.0.clone());
        context.may_ask_watcher = occasion != Occasion::Last;
        let (credentials, pipeline) = (context.credentials.clone(), self.clone());
        let files = TaskFiles::new(&self.workspace, Some(&self.task));
        let also = talk.declaration();
        let survey = within(deadline, blocking(move || pipeline.survey(context, &declarer, also)));
        let remembered = blocking({
            let files = files.clone();
            move || Ok((files.line(), files.held()))
        });
        let (outbox, runs) = (Outbox::new(&self.workspace, &self.task), self.runs());
        let parcel = async {
            // The work matters more than its record.
            let _ = tokio::time::timeout(deadline.remaining() / 2, record).await;
            talk.pack(deadline).await;
            let (outbox, workspace) = (outbox.clone(), self.workspace.clone());
            blocking(move || Ok(outbox.pack(&workspace, &runs, &credentials)))
                .await
                .unwrap_or_default()
        };
        let (surveyed, upload, remembered, parcel) =
            tokio::join!(survey, self.sink.open(&self.task, end), remembered, parcel);
        let upload = upload?;
        if let Err(error) = self.check_key(&self.seen(), upload.latest()) {
            upload.abort().await;
            return Err(error);
        }
        self.note_seen(upload.latest().iter().map(|stored| &stored.manifest), false);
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
        let mut prepared = Prepared { surveys: surveyed, upload, line, held, deadline };

        let has_much_talk = prepared.own_head().is_some_and(|head| talk.outgrows(&head.manifest));
        let standing = if has_much_talk { Standing::Ahead } else { prepared.standing().await };
        // The store's copy of a long manifest is at hand, and much shorter.
        let abridged = || prepared.own_head().filter(|head| head.is_abridged()).cloned();
        let whole =
            || Some(Stored::new(files.outline(self.workspace.places())?.manifest, None, ()));
        let parent = (standing != Standing::Ahead).then(|| abridged().or_else(whole)).flatten();
        let standing = if parent.is_some() { standing } else { Standing::Ahead };
        let has_run_news = talk.has_news()
            || parcel.runs.iter().any(|run| run.has_ended() || occasion == Occasion::Turn);
        let Some(purpose) = standing.purpose(has_run_news, self.sink.capabilities().keeps_history)
        else {
            prepared.upload.abort().await;
            info!("nothing has changed since the last snapshot");
            return Ok(
                parent.map_or(Handoff::NothingDeclared, |parent| Handoff::Unchanged(parent.into()))
            );
        };
        let manifest = self.upload(prepared, parcel, purpose, files).await?;
        self.note_seen([&manifest].into_iter(), false);
        outbox.clear(&manifest);
        talk.note_stored(&manifest, end).await;
        self.workspace.note_own_files(&self.own_files());
        summarise(&manifest);
        Ok(Handoff::Stored(manifest.into()))
    }

    async fn run_script(&self) {
        let Some(script) = &self.options.script else { return };
        self.options.progress.enter("Running the declarations script", 0);
        let (root, patience) = (self.workspace.root(), self.options.script_timeout);
        if let Err(cause) = script::run(script, root, &self.declarer().file, patience).await {
            error!("the declarations script {} failed: {cause}", script.display());
        }
    }

    pub(crate) fn runs(&self) -> leftoff_runs::Runs {
        let own = self.own_files();
        self.workspace.note_own_files(&own);
        leftoff_runs::Runs::new(self.workspace.timeline(Some(self.declarer())).excluding(own))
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
        warn!(target: NOTICE, "credentials stay on this machine, so these were withheld: {}", withheld.join(", "));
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
