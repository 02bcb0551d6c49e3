//! A long list of files is kept in pages, which are stored like blobs and so shared by snapshots.
//!
//! A page has two parts. An edit changes only where its blobs are, and that hardly compresses. A
//! new file may renumber the names in the entries of many pages, but those compress well.

use std::collections::HashSet;
use std::io::Read;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use leftoff_core::{
    Blob, BlobInfo, Deadline, FileEntry, Hash, Manifest, Scratch, SinkError, Stored, Transfer,
    blocking,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::envelope::{Locator, damaged};
use crate::index::{Index, IndexBuilder, Span};
use crate::{Chunk, Envelope, compress, reader};

/// A manifest with no more files stays in one document, which saves a request each way.
pub(crate) const MOST_UNPAGED: usize = 1000;
const FEWEST_FILES: usize = 512;
const MOST_FILES: usize = 4 << 10;
/// Unpacked. It has room for the longest paths, or for the places of 400 GB.
pub(crate) const LARGEST_PART: u64 = 64 << 20;

/// A run of a manifest's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Page {
    /// A list of [`FileEntry`].
    files: Part,
    /// Their [`Whereabouts`].
    places: Part,
    /// In their blobs.
    pub(crate) bytes: u64,
}

/// JSON of `size` bytes, compressed like a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) size: u64,
    pub(crate) packed: BlobInfo,
}

/// It has its own list of chunks, so that it stays the same while other pages change.
#[derive(Serialize, Deserialize)]
struct Whereabouts {
    chunks: Vec<Chunk>,
    /// The size, hash and spans of each file's blob, if it has one.
    blobs: Vec<Option<(u64, Hash, Vec<Span>)>>,
}

/// A page that is long enough ends after a path whose hash says so, as one in 256 does. So a new
/// file seldom moves the ends of other pages.
pub(crate) fn cut(mut files: &[FileEntry]) -> impl Iterator<Item = &[FileEntry]> {
    let ends_a_page =
        |file: &FileEntry| Hash::of(file.path.as_os_str().as_encoded_bytes()).0[0] == 0;
    std::iter::from_fn(move || {
        let most = files.len().min(MOST_FILES);
        let length = (FEWEST_FILES..most).find(|&length| ends_a_page(&files[length - 1]));
        files.split_off(..length.unwrap_or(most)).filter(|page| !page.is_empty())
    })
}

impl Page {
    pub(crate) fn parts(&self) -> [Part; 2] {
        [self.files, self.places]
    }

    /// The page for some of a manifest's files, and the blobs of its parts. It adds the chunks
    /// that it names to `needed`.
    pub(crate) fn write(
        files: &[FileEntry],
        manifest: &Manifest,
        held: &Index,
        needed: &mut IndexBuilder,
    ) -> Result<(Self, [Blob; 2]), SinkError> {
        let (mut own, mut blobs, mut bytes) = (IndexBuilder::default(), Vec::new(), 0u64);
        for file in files {
            let stored =
                file.snapshot_file.as_ref().and_then(|it| manifest.blobs.get_key_value(it));
            let place = stored.map(|(name, &info)| {
                let spans = held.spans(info).ok_or_else(|| SinkError::never_stored(name))?;
                bytes = bytes.saturating_add(info.size);
                Ok::<_, SinkError>((info.size, info.hash, own.adopt(spans, held)))
            });
            blobs.push(place.transpose()?);
        }
        needed.merge(&own.index, |_| true);
        let (places, places_blob) = Part::pack(&Whereabouts { chunks: own.index.chunks, blobs })?;
        let (files, files_blob) = Part::pack(&files)?;
        Ok((Self { files, places, bytes }, [files_blob, places_blob]))
    }
}

impl Part {
    fn pack(value: &impl Serialize) -> Result<(Self, Blob), SinkError> {
        let json = serde_json::to_vec(value).map_err(SinkError::permanent)?;
        let size = json.len() as u64;
        // The copy frees the room that was made for the worst case.
        let blob = Blob::from_bytes(Bytes::copy_from_slice(&compress(json.into())));
        Ok((Self { size, packed: blob.info() }, blob))
    }

    fn unpack<T: DeserializeOwned>(&self, blob: &Blob) -> Result<T, SinkError> {
        let packed = blob.read().map_err(damaged)?;
        if blob.size() == self.size {
            return serde_json::from_slice(&packed).map_err(damaged);
        }
        // The claimed size only ends the reading, so a false one takes no memory.
        let mut json = Vec::new();
        let frame = zstd::Decoder::with_buffer(&packed[..]).map_err(damaged)?;
        frame.take(self.size).read_to_end(&mut json).map_err(damaged)?;
        serde_json::from_slice(&json).map_err(damaged)
    }
}

/// A page whose parts match their hashes. Unpacking it blocks.
pub(crate) struct PackedPage {
    page: Page,
    files: Blob,
    places: Blob,
}

impl PackedPage {
    /// The blobs are those of its [parts](Page::parts).
    pub(crate) fn new(page: Page, [files, places]: [Blob; 2]) -> Self {
        Self { page, files, places }
    }

    /// Each file's blob, and where they are.
    pub(crate) fn places(&self) -> Result<(Vec<Option<BlobInfo>>, Index), SinkError> {
        let Whereabouts { chunks, blobs } = self.page.places.unpack(&self.places)?;
        if blobs.len() > MOST_FILES {
            return Err(damaged(format!("a page is over the limit of {MOST_FILES} files")));
        }
        let infos =
            blobs.iter().map(|it| it.as_ref().map(|&(size, hash, _)| BlobInfo { size, hash }));
        let infos = infos.collect();
        let blobs = blobs.into_iter().flatten().map(|(_, hash, spans)| (hash, spans)).collect();
        Ok((infos, Index { chunks, blobs, pages: Vec::new() }.checked().map_err(damaged)?))
    }

    /// The page as a snapshot of nothing but its files.
    pub(crate) fn unpack(&self) -> Result<Envelope, SinkError> {
        let (infos, content) = self.places()?;
        let files: Vec<FileEntry> = self.page.files.unpack(&self.files)?;
        if infos.len() != files.len() {
            return Err(damaged("the parts of a page do not match"));
        }
        let named = |(file, info): (&FileEntry, _)| file.snapshot_file.clone().zip(info);
        let blobs = files.iter().zip(infos).filter_map(named).collect();
        let manifest = Manifest { files, blobs, ..Manifest::default() };
        manifest.check_names()?;
        Envelope { manifest, content }.checked()
    }
}

/// Gives a result for each of these pages of a snapshot, in order.
pub(crate) async fn fetch(
    Locator { store, content }: &Locator,
    pages: &[Page],
    by: Deadline,
) -> Vec<Result<PackedPage, SinkError>> {
    let parts = pages.iter().flat_map(Page::parts).map(|part| Ok(part.packed)).collect();
    let transfer = Transfer::new(by, Scratch::in_memory());
    let blobs = reader::read(store.clone(), content, parts, &HashSet::new(), &transfer).await;
    let fetched = |(&page, [files, places]): (&Page, &[Result<Blob, SinkError>; 2])| {
        Ok(PackedPage { page, files: files.clone()?, places: places.clone()? })
    };
    pages.iter().zip(blobs.as_chunks().0).map(fetched).collect()
}

/// The snapshots, each with all of its manifest.
pub async fn unabridge(
    snapshots: impl IntoIterator<Item = Stored>,
    by: Deadline,
) -> Result<Vec<Stored>, SinkError> {
    stream::iter(snapshots).then(|stored| with_pages(stored, by)).try_collect().await
}

async fn with_pages(stored: Stored, by: Deadline) -> Result<Stored, SinkError> {
    if !stored.is_abridged() {
        return Ok(stored);
    }
    let locator: &Locator = stored.locator()?;
    let (store, mut content) = (locator.store.clone(), IndexBuilder::default());
    content.merge(&locator.content, |_| true);
    let pages = fetch(locator, &locator.content.pages, by).await;
    blocking(move || {
        let mut manifest = Manifest { files: Vec::new(), ..stored.manifest };
        for page in pages {
            let page = page?.unpack()?;
            manifest.files.extend(page.manifest.files);
            manifest.blobs.extend(page.manifest.blobs);
            content.merge(&page.content, |_| true);
        }
        Ok(Envelope { manifest, content: content.index }.into_stored(store, stored.stored_at))
    })
    .await
}
