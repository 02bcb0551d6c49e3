//! Taking files of the workspace into the private store.

use std::io;
use std::path::Path;

use leftoff_core::{Blob, BlobInfo, Cancel, Digest, Version};
use leftoff_worktree::{Algorithm, LARGE, Memory, Observed, Stamp, read_small};

use crate::content::Store;
use crate::saved::{Held, Side};

/// Files are read, packed and compared in batches of about this many bytes.
const BATCH: u64 = 8 << 20;
/// How often a large file that changes while it is stored is tried again.
const ATTEMPTS: usize = 3;

/// Splits work so that no part holds more than a batch of small files in memory.
pub(crate) fn batches<T>(mut items: &mut [T], size: impl Fn(&T) -> u64) -> Vec<&mut [T]> {
    let mut batches = Vec::new();
    while !items.is_empty() {
        let mut total = 0;
        let fitting = items.iter().take_while(|item| {
            total += size(item).min(2 * LARGE);
            total <= BATCH
        });
        let (count, batch);
        count = fitting.count();
        (batch, items) = items.split_at_mut(count);
        batches.push(batch);
    }
    batches
}

/// Reads a file that the store may lack. A large one is stored, and a small one's bytes are given
/// for [`keep`]. If the file has changed since it was `seen`, the result is what it holds now.
pub(crate) fn take_in(
    path: &Path,
    seen: &Observed,
    store: &Store,
    cancel: &Cancel,
) -> io::Result<(Held, Option<Vec<u8>>)> {
    let (mut seen, mut attempts) = (*seen, 0);
    loop {
        let (version, size) = (seen.version, seen.stamp.size);
        if let Some(spans) = store.find(version.digest) {
            return Ok((Held { version, size, spans: Some(spans) }, None));
        }
        let error = match version.digest {
            Digest::Blake3(hash) if size > LARGE => {
                let blob = Blob::in_file(path.to_owned(), BlobInfo { size, hash });
                match store.put_large(version.digest, &blob) {
                    Ok(spans) => return Ok((Held { version, size, spans: Some(spans) }, None)),
                    Err(error) => error,
                }
            }
            digest => match read_small(path, version.kind, cancel)? {
                (stamp, Some(bytes)) => {
                    let is_same = seen.is_settled && stamp == seen.stamp;
                    let digest =
                        if is_same { digest } else { Algorithm::of(digest).digest(&bytes)? };
                    let version = Version::new(version.kind, stamp.permissions(), digest);
                    return Ok((Held { version, size: stamp.size, spans: None }, Some(bytes)));
                }
                (_, None) => io::ErrorKind::InvalidData.into(),
            },
        };
        attempts += 1;
        if error.kind() != io::ErrorKind::InvalidData || attempts == ATTEMPTS {
            return Err(error);
        }
        let stamp = Stamp::of(path)?.ok_or(io::ErrorKind::NotFound)?;
        seen = Observed::new(path, stamp, Algorithm::Blake3, &Memory::default(), cancel)?;
    }
}

/// Packs the small contents that are not stored yet, and notes in each side where its content is.
pub(crate) fn keep<'a>(
    store: &Store,
    sides: impl Iterator<Item = (&'a mut Side, Option<&'a [u8]>)>,
) -> io::Result<()> {
    let new = sides.filter_map(|pair| match pair {
        (Side::File(held), Some(bytes)) if held.spans.is_none() => Some((held, bytes)),
        _ => None,
    });
    let new: Vec<_> = new.collect();
    store.put_small(&Vec::from_iter(
        new.iter().map(|(held, bytes)| (held.version.digest, *bytes)),
    ))?;
    new.into_iter().for_each(|(held, _)| held.spans = store.find(held.version.digest));
    Ok(())
}
