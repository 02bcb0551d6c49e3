use leftoff_core::{ErrorKind, Manifest, SinkError};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Index;

const LAYOUT: u32 = 1;

/// A snapshot as one document: `{"layout": 1, "manifest": ..., "content": ...}`.
#[derive(Debug)]
pub struct Envelope {
    /// What the snapshot holds.
    pub manifest: Manifest,
    /// Where its blobs are.
    pub content: Index,
}

#[derive(Serialize, Deserialize)]
struct Wire<M, C> {
    layout: u32,
    manifest: M,
    content: C,
}

impl Envelope {
    /// The most bytes that an envelope may have.
    pub const LARGEST: usize = Manifest::LARGEST + Manifest::LARGEST / 2;

    /// The document for a manifest and its index.
    pub fn encode(manifest: &Manifest, content: &Index) -> Vec<u8> {
        // Every key is a string, so this cannot fail.
        serde_json::to_vec(&Wire { layout: LAYOUT, manifest, content }).unwrap_or_default()
    }

    /// Reads an untrusted document. A newer one is [`ErrorKind::Unsupported`], never damaged.
    pub fn parse(json: &[u8]) -> Result<Self, SinkError> {
        let damaged = |error: &dyn std::fmt::Display| {
            SinkError::new(ErrorKind::Damaged, format!("the snapshot is damaged: {error}"))
        };
        let wire: Wire<Option<&RawValue>, Option<&RawValue>> =
            serde_json::from_slice(json).map_err(|error| damaged(&error))?;
        if wire.layout > LAYOUT {
            let message = format!(
                "the snapshot has layout {}, and this leftoff reads up to {LAYOUT}; upgrade leftoff",
                wire.layout
            );
            return Err(SinkError::new(ErrorKind::Unsupported, message));
        }
        let (manifest, content) =
            wire.manifest.zip(wire.content).ok_or_else(|| damaged(&"a field is missing"))?;
        let manifest = Manifest::parse(manifest.get().as_bytes())?;
        let content: Index =
            serde_json::from_str(content.get()).map_err(|error| damaged(&error))?;
        match manifest.blobs.iter().find(|(_, info)| content.spans(**info).is_none()) {
            Some((name, _)) => Err(damaged(&format!("nothing says where {name:?} is"))),
            None => Ok(Self { manifest, content }),
        }
    }
}
