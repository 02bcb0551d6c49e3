//! A manifest that says only where a snapshot stands in history, and which key it takes.

use leftoff_core::{ErrorKind, FORMAT, Manifest, SinkError, Stored, heads};
use serde::{Deserialize, Serialize};

use crate::Key;

/// Its place among a manifest's `sources`, which no source can restore.
const KIND: &str = "leftoff-encrypted";

#[derive(Serialize, Deserialize)]
pub(crate) struct Notice {
    /// The key's id.
    pub(crate) key: String,
    /// The sealed document in base64. Without one, the snapshot is under that key's alias.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) document: Option<String>,
}

impl Notice {
    pub(crate) fn of(manifest: &Manifest) -> Option<Self> {
        Self::deserialize(manifest.sources.get(KIND)?).ok()
    }

    /// The manifest that stands for `real`. It has what a sink needs to tell heads.
    pub(crate) fn standing_for(self, real: &Manifest) -> Manifest {
        Manifest {
            format: FORMAT,
            id: real.id.clone(),
            parent: real.parent.clone(),
            ancestors: real.ancestors.clone(),
            settles: real.settles.clone(),
            ordinal: real.ordinal,
            unchanged: real.unchanged,
            degraded: real.is_degraded(),
            sources: [(KIND.into(), serde_json::json!(self))].into(),
            ..Manifest::default()
        }
    }
}

/// Whether a manifest only stands for an encrypted snapshot, as one that Oz has written out does.
pub fn is_encrypted(manifest: &Manifest) -> bool {
    manifest.sources.contains_key(KIND)
}

/// Takes the notices out. It fails if one is a head, and none of the keys opens what it stands for.
pub(crate) fn take_out(found: &mut Vec<Stored>, keys: &[Key]) -> Result<(), SinkError> {
    if !found.iter().any(|stored| is_encrypted(&stored.manifest)) {
        return Ok(());
    }
    for head in heads(&*found).into_iter().filter(|head| is_encrypted(&head.manifest)) {
        let notice = Notice::of(&head.manifest).ok_or_else(malformed)?;
        if keys.iter().all(|key| key.id() != notice.key) {
            let cause = if keys.is_empty() { "no key is set" } else { "that is not the key given" };
            let message = format!(
                "the task's last snapshot is encrypted with the key {:.8}, and {cause}",
                notice.key
            );
            return Err(SinkError::new(ErrorKind::Key, message));
        }
    }
    found.retain(|stored| !is_encrypted(&stored.manifest));
    Ok(())
}

pub(crate) fn malformed() -> SinkError {
    SinkError::damaged("the snapshot is refused: its encrypted part is damaged or was altered")
}
