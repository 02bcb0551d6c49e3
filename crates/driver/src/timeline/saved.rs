//! In state format 1, a forced restore saved the workspace as a folder. It becomes a checkpoint.
//! The folder stays until `gc`, since the command that was printed names it.

use std::fs;
use std::path::Path;

use leftoff_core::{Cancel, MANIFEST_NAME, NamedBlob};
use leftoff_timeline::{Gathered, Moment, Trigger};
use tracing::warn;

use crate::{Driver, Error, Result, folder};

const IMPORTED: &str = ".imported";

impl Driver {
    pub(super) fn import_saved(&self) {
        let folders = fs::read_dir(self.workspace.private("saved")).into_iter().flatten().flatten();
        for folder in folders.map(|entry| entry.path()).filter(|it| it.join(MANIFEST_NAME).exists())
        {
            if !folder.join(IMPORTED).exists()
                && let Err(error) = self.import(&folder)
            {
                warn!("{} is not on the timeline: {error}", folder.display());
            }
        }
    }

    fn import(&self, saved: &Path) -> Result<()> {
        let locked = self.timeline().lock(&Cancel::default())?;
        let (manifest, (blobs, failed)) = folder::read(saved)?;
        let is_it = |it: &leftoff_timeline::Checkpoint| Some(it.time) == manifest.created_at;
        if !failed.is_empty() {
            return Err(Error::Damaged(failed));
        } else if self.timeline().list(1, is_it)?.is_empty() {
            let named = |(name, blob)| NamedBlob { name, mime_type: String::new(), blob };
            let moment = Moment::new(Trigger::Restore).labelled(Some("restore --force".into()));
            locked
                .import(Gathered::new(manifest, blobs.into_iter().map(named).collect()), moment)?;
        }
        // Or `gc` would take the folder for a new one.
        let saved_at = saved.metadata()?.modified()?;
        fs::write(saved.join(IMPORTED), "")?;
        Ok(fs::File::open(saved)?.set_modified(saved_at)?)
    }
}
