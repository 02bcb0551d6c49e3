//! Finding the content that a run's record refers to.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use leftoff_core::Content;
use leftoff_timeline::{CheckpointId, Seen, Timeline, View, hash_of};

use crate::saved::FileState;

/// It opens each checkpoint once.
pub(crate) struct Contents {
    timeline: Timeline,
    views: Mutex<HashMap<CheckpointId, Arc<View>>>,
}

impl Contents {
    pub(crate) fn new(timeline: &Timeline) -> Self {
        Self { timeline: timeline.clone(), views: Mutex::default() }
    }

    /// What was at `path`. The error is `InvalidData` if that is not to be had.
    pub(crate) fn of(&self, file: &FileState, path: &Path) -> io::Result<Arc<dyn Content>> {
        let lost = || {
            let cause = format!("the timeline no longer has what {} held", path.display());
            io::Error::new(io::ErrorKind::InvalidData, cause)
        };
        let view = self.view(file.kept_in.as_ref().ok_or_else(lost)?)?;
        // What was migrated is filed under its digest.
        for path in [path, &self.timeline.root().join(file.version.digest.to_string())] {
            if let Seen::File(kept) = view.get(path)?
                && leftoff_core::Digest::Blake3(hash_of(&kept)?) == file.version.digest
            {
                return Ok(kept.content);
            }
        }
        Err(lost())
    }

    pub(crate) fn view(&self, state: &CheckpointId) -> io::Result<Arc<View>> {
        let mut views = self.views.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(view) = views.get(state) {
            return Ok(view.clone());
        }
        let view = Arc::new(self.timeline.view(state)?);
        views.insert(state.clone(), view.clone());
        Ok(view)
    }
}
