//! What a later execution of a task gets from the earlier ones.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use leftoff_core::Deadline;
use tracing::{info, warn};

use crate::choice::Choice;
use crate::held::TaskFiles;
use crate::{Driver, Error, Pipeline, RestoreOptions, Restored, Result};

/// Other runs in this workspace may still be reading the older ones.
const ATTACHMENTS_KEPT: usize = 3;

/// A store that does not answer must not keep the agent waiting.
const LISTING_PATIENCE: Duration = Duration::from_secs(5);

impl Driver {
    pub(super) async fn restore_first(
        &self,
        how: Option<&RestoreOptions>,
    ) -> Result<Option<Restored>> {
        let Some(how) = how else { return Ok(None) };
        let pipeline = self.pipeline.as_ref().ok_or(Error::NoHandoff)?;
        let Some(choice) = pipeline.news().await? else { return Ok(None) };
        let restored = pipeline.restore_choice(choice, how).await?;
        restored.gaps().iter().for_each(|gap| warn!("{gap}"));
        Ok(Some(restored))
    }

    /// Best effort. Gives the folder only if something landed in it.
    pub(super) async fn attach_last_snapshot(&self) -> Option<PathBuf> {
        let pipeline = self.pipeline.as_ref()?;
        let download = async {
            let news = Deadline::after(LISTING_PATIENCE).bound(async { Ok(pipeline.news().await) });
            let Some(choice) = news.await?? else { return Ok(None) };
            let parent = self.workspace.private("attachments");
            let mut older: Vec<_> = fs::read_dir(&parent)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
                .collect();
            older.sort();
            older
                .iter()
                .rev()
                .skip(ATTACHMENTS_KEPT - 1)
                .for_each(|old| _ = fs::remove_dir_all(old));
            Ok(pipeline
                .download_stored(choice.stored, &parent.join(crate::state::name_by_time()))
                .await?
                .attachments_dir)
        };
        let downloaded: Result<_> = tokio::time::timeout(pipeline.options.upload_timeout, download)
            .await
            .unwrap_or(Err(Error::TimedOut));
        downloaded
            .inspect_err(|error| warn!("the last snapshot was not downloaded: {error}"))
            .ok()?
    }
}

impl Pipeline {
    /// The last snapshot, unless the store confirms that there is none, or this workspace has held
    /// it or chosen another.
    async fn news(&self) -> Result<Option<Choice>> {
        let choice = match self.choose(None).await {
            Err(Error::NoSnapshot { .. }) => return Ok(None),
            // A remote that several people share has tasks under the keys of each.
            Err(Error::MaybeLocked(_)) if !self.sink.privacy().key_ids.is_empty() => {
                return Ok(None);
            }
            // Such a store may not show yet what this workspace has sent it.
            Err(error @ Error::RolledBack { .. }) if !self.sink.capabilities().keeps_history => {
                warn!("{error}");
                return Ok(None);
            }
            choice => choice?,
        };
        let files = TaskFiles::new(&self.workspace, Some(&self.task));
        let held = files.held();
        let is_known = |id| held.taken(&files.line()).contains(id) || held.chosen_over.contains(id);
        if choice.stored.manifest.id.as_ref().is_some_and(is_known)
            && !self.workspace.is_half_restored()
        {
            info!("this workspace already holds the last snapshot");
            choice.doubts().iter().for_each(|doubt| warn!("{doubt}"));
            return Ok(None);
        }
        Ok(Some(choice))
    }
}
