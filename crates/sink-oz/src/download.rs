use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::sync::Arc;

use futures::future::join_all;
use leftoff_core::{
    Blob, BlobInfo, ChangedWhileRead, Manifest, ManifestError, Scratch, SinkError, Transfer,
    blocking,
};
use leftoff_sink_presigned::{Http, SignedUrl};
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::packing::{LARGEST_FILE, Slice};

/// A connection's buffers grow with its file, so each download takes a share of this by its size.
const ROOM: usize = 100;
const SHARE_BYTES: u64 = 64 << 10;
const LARGEST_SHARE: u64 = 20;
/// For a plain Oz snapshot, which gives no sizes.
const UNKNOWN_SHARE: u64 = 8;
const COPY_BYTES: usize = 1 << 20;

/// Where a snapshot's blobs are: our own key in the manifest's JSON, and the listing.
pub(crate) struct Locator {
    packed: Arc<HashMap<String, Vec<Slice>>>,
    urls: HashMap<String, SignedUrl>,
}

type Fetched = Result<Blob, SinkError>;

impl Locator {
    /// Reads an untrusted manifest. No two slices may overlap, so the blobs are never larger than
    /// what is downloaded.
    pub(crate) fn parse(json: &[u8], urls: HashMap<String, SignedUrl>) -> Result<Self, SinkError> {
        #[derive(Deserialize)]
        struct Document {
            #[serde(default)]
            packed: HashMap<String, Vec<Slice>>,
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let Document { packed } = serde_json::from_slice(json).map_err(ManifestError::from)?;
        let mut slices: Vec<_> = packed.values().flatten().collect();
        slices.sort_by_key(|slice| (&slice.pack, slice.offset, slice.length));
        let end = |slice: &Slice| slice.offset.saturating_add(slice.length);
        if slices.iter().any(|slice| end(slice) > LARGEST_FILE as u64)
            || slices.array_windows().any(|[a, b]| a.pack == b.pack && end(a) > b.offset)
        {
            return Err(SinkError::damaged(
                "the manifest's blobs overlap or lie outside their packs",
            ));
        }
        Ok(Self { packed: Arc::new(packed), urls })
    }

    pub(crate) async fn fetch(
        &self,
        http: &Http,
        manifest: &Manifest,
        names: &[String],
        transfer: &Transfer,
    ) -> Vec<Fetched> {
        let mut needed = BTreeSet::new();
        for name in names {
            match self.packed.get(name) {
                Some(slices) => needed.extend(slices.iter().map(|slice| slice.pack.clone())),
                None => needed.extend([name.clone()]),
            }
        }
        let room = &Semaphore::new(ROOM);
        let download = |name: String| async move {
            let share = match manifest.blobs.get(&name) {
                Some(info) => (info.size / SHARE_BYTES).clamp(1, LARGEST_SHARE),
                None if self.packed.is_empty() => UNKNOWN_SHARE,
                None => LARGEST_SHARE,
            };
            let _share = room.acquire_many(share as u32).await;
            let file = match self.urls.get(&name) {
                Some(url) => http.spool(url, LARGEST_FILE, transfer).await,
                None => Err(SinkError::no_such_blob(&name)),
            };
            (name, file.inspect(|file| transfer.advance(file.size())))
        };
        let files: HashMap<_, _> =
            join_all(needed.into_iter().map(download)).await.into_iter().collect();
        let (packed, scratch) = (self.packed.clone(), transfer.scratch.clone());
        let expected: Vec<_> =
            names.iter().map(|name| (name.clone(), manifest.blobs.get(name).copied())).collect();
        let deadline = transfer.deadline;
        let blob = move |(name, expected): (String, _)| {
            let blob = match packed.get(&name) {
                None => files[&name].clone(),
                Some(slices) => deadline.check().and_then(|()| unpack(slices, &files, &scratch)),
            };
            checked(blob?, expected)
        };
        blocking(move || expected.into_iter().map(blob).collect()).await
    }
}

/// A plain Oz manifest has no hashes.
fn checked(blob: Blob, expected: Option<BlobInfo>) -> Fetched {
    let is_right = expected.is_none_or(|info| info == blob.info());
    is_right.then_some(blob).ok_or_else(|| SinkError::damaged(ChangedWhileRead))
}

/// This blocks.
fn unpack(slices: &[Slice], packs: &HashMap<String, Fetched>, scratch: &Scratch) -> Fetched {
    let no_room = |error| SinkError::scratch(&error);
    let mut spool = scratch.spool_for(slices.iter().map(|slice| slice.length).sum());
    for slice in slices {
        let (pack, end) = (packs[&slice.pack].clone()?, slice.offset + slice.length);
        if end > pack.size() {
            return Err(SinkError::damaged(format!("the pack {:?} is cut short", slice.pack)));
        }
        for at in (slice.offset..end).step_by(COPY_BYTES) {
            let part = pack.read_part(at, COPY_BYTES.min((end - at) as usize));
            part.and_then(|part| spool.write_all(&part)).map_err(no_room)?;
        }
    }
    spool.finish().map_err(no_room)
}
