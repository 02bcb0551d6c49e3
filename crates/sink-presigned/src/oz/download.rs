use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};

use futures::future::join_all;
use leftoff_core::{
    Blob, BlobInfo, ChangedWhileRead, ErrorKind, Manifest, Scratch, SinkError, Transfer, blocking,
};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::packing::{LARGEST_FILE, Slice};
use crate::SignedUrl;
use crate::http::Http;

/// A connection's buffers grow with its file, so each download takes a share of this by its size.
const ROOM: usize = 100;
const SHARE_BYTES: u64 = 64 << 10;
const LARGEST_SHARE: u64 = 20;
/// For a plain Oz snapshot, which gives no sizes.
const UNKNOWN_SHARE: u64 = 8;

/// Where a snapshot's blobs are: our own key in the manifest's JSON, and the listing.
#[derive(Deserialize)]
pub(super) struct Locator {
    #[serde(default)]
    packed: HashMap<String, Vec<Slice>>,
    #[serde(skip)]
    pub(super) urls: HashMap<String, SignedUrl>,
}

type Fetched = Result<Blob, SinkError>;

impl Locator {
    pub(super) async fn fetch(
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
        let mut results = Vec::new();
        for name in names {
            let expected = manifest.blobs.get(name).copied();
            let blob = match self.packed.get(name) {
                None => files[name].clone(),
                Some(slices) => unpack(slices, &files, transfer).await,
            };
            results.push(blob.and_then(|blob| checked(blob, expected)));
        }
        results
    }
}

/// A plain Oz manifest has no hashes.
fn checked(blob: Blob, expected: Option<BlobInfo>) -> Fetched {
    let is_right = expected.is_none_or(|info| info == blob.info());
    is_right.then_some(blob).ok_or_else(|| SinkError::new(ErrorKind::Damaged, ChangedWhileRead))
}

async fn unpack(
    slices: &[Slice],
    packs: &HashMap<String, Fetched>,
    transfer: &Transfer,
) -> Fetched {
    transfer.deadline.check()?;
    // A blob has one slice in a pack, so it is never larger than what was downloaded.
    if slices.iter().map(|slice| &slice.pack).collect::<BTreeSet<_>>().len() < slices.len() {
        return Err(SinkError::new(ErrorKind::Damaged, "a blob repeats a pack"));
    }
    let parts = slices.iter().map(|slice| Ok((packs[&slice.pack].clone()?, slice.clone())));
    let parts = parts.collect::<Result<Vec<_>, SinkError>>()?;
    let scratch = transfer.scratch.clone();
    blocking(move || join(parts, &scratch)).await.map_err(|error| SinkError::scratch(&error))
}

fn join(parts: Vec<(Blob, Slice)>, scratch: &Scratch) -> io::Result<Blob> {
    let mut spool =
        scratch.spool_for(parts.iter().fold(0, |sum, part| part.1.length.saturating_add(sum)));
    for (pack, Slice { offset, length, .. }) in parts {
        if let Some(bytes) = pack.as_bytes() {
            io::copy(
                &mut bytes.get(offset as usize..).unwrap_or_default().take(length),
                &mut spool,
            )?;
        } else {
            let mut reader = pack.open()?;
            io::copy(&mut reader.by_ref().take(offset), &mut io::sink())?;
            io::copy(&mut reader.take(length), &mut spool)?;
        }
    }
    spool.finish()
}
