use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use leftoff_core::{ErrorKind, Manifest, SinkError, Stored};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::index::Index;
use crate::sealing::Sealing;
use crate::{Chunk, ChunkStore, document_name};

const PLAIN_LAYOUT: u32 = 1;
/// The manifest is abridged, and its files are in pages.
const PAGED_LAYOUT: u32 = 2;

/// A snapshot as one document: `{"layout": 1, "manifest": ..., "content": ...}`.
#[derive(Debug)]
pub struct Envelope {
    pub(crate) manifest: Manifest,
    pub(crate) content: Index,
}

#[derive(Serialize, Deserialize)]
struct Wire<M, C> {
    layout: u32,
    manifest: M,
    content: C,
}

/// How a [`Stored`] finds its blobs.
pub(crate) struct Locator {
    pub(crate) store: Arc<dyn ChunkStore>,
    pub(crate) content: Index,
}

impl Envelope {
    /// The most bytes that an envelope may have, and that its pages may unpack to.
    pub const LARGEST: usize = Manifest::LARGEST + Manifest::LARGEST / 2;

    /// Reads an untrusted document. A newer one is [`ErrorKind::Unsupported`], never damaged.
    pub fn parse(json: &[u8]) -> Result<Self, SinkError> {
        let envelope = Self::parse_own(json)?;
        // Its whole manifest could not be asked for, so the abridged one would pass for that.
        if envelope.content.is_paged() && envelope.manifest.id.is_none() {
            return Err(damaged("it does not fit its layout"));
        }
        Ok(envelope)
    }

    /// The same for a caller that reads the pages itself.
    pub(crate) fn parse_own(json: &[u8]) -> Result<Self, SinkError> {
        let wire: Wire<Option<&RawValue>, Option<&RawValue>> =
            serde_json::from_slice(json).map_err(damaged)?;
        if wire.layout > PAGED_LAYOUT {
            let message = format!(
                "the snapshot has layout {}, and this leftoff reads up to {PAGED_LAYOUT}; upgrade leftoff",
                wire.layout
            );
            return Err(SinkError::new(ErrorKind::Unsupported, message));
        }
        let (manifest, content) =
            wire.manifest.zip(wire.content).ok_or_else(|| damaged("a field is missing"))?;
        let manifest = Manifest::parse(manifest.get().as_bytes())?;
        let content: Index = serde_json::from_str(content.get()).map_err(damaged)?;
        let content = content.checked().map_err(damaged)?;
        // Or an abridged manifest would pass for a whole one.
        if wire.layout != layout_of(&content) {
            return Err(damaged("it does not fit its layout"));
        }
        Self { manifest, content }.checked()
    }

    pub(crate) fn checked(self) -> Result<Self, SinkError> {
        match self.manifest.blobs.iter().find(|(_, info)| self.content.spans(**info).is_none()) {
            Some((name, _)) => Err(damaged(format!("nothing says where {name:?} is"))),
            None => Ok(self),
        }
    }

    /// The snapshot whose chunks are in `store`, as the other parts of this crate take it.
    pub fn into_stored(self, store: Arc<dyn ChunkStore>, stored_at: Option<Timestamp>) -> Stored {
        let Self { manifest, content } = self;
        let unlisted = content.pages.iter().map(|page| page.bytes).reduce(u64::saturating_add);
        let stored = Stored::new(manifest, stored_at, Locator { store, content });
        unlisted.into_iter().fold(stored, Stored::abridged_by)
    }

    /// The document that a snapshot came from.
    pub fn encode(stored: &Stored) -> Result<Bytes, SinkError> {
        let Locator { store, content } = stored.locator()?;
        encode(&stored.manifest, content, &Sealing::of(&**store))
    }
}

/// Every chunk that a snapshot needs, even if it is abridged.
pub fn chunks_of(stored: &Stored) -> Result<&[Chunk], SinkError> {
    Ok(&stored.locator::<Locator>()?.content.chunks)
}

/// It refuses to write what nobody could read.
pub(crate) fn encode(
    manifest: &Manifest,
    content: &Index,
    sealing: &Sealing,
) -> Result<Bytes, SinkError> {
    content.check_pages().map_err(SinkError::permanent)?;
    let wire = Wire { layout: layout_of(content), manifest, content };
    let json = serde_json::to_vec(&wire).map_err(SinkError::permanent)?;
    if json.len() > Manifest::LARGEST {
        return Err(SinkError::permanent(leftoff_core::ManifestError::TooLarge));
    }
    let name = manifest.id.as_ref().map(document_name).unwrap_or_default();
    sealing.encode_document(&name, json.into())
}

fn layout_of(content: &Index) -> u32 {
    if content.is_paged() { PAGED_LAYOUT } else { PLAIN_LAYOUT }
}

pub(crate) fn damaged(cause: impl Display) -> SinkError {
    SinkError::damaged(format!("the snapshot is damaged: {cause}"))
}
