//! From a scan's suspects to exact differences, by hashing.

use std::collections::BTreeMap;
use std::io;

use bstr::{BStr, BString, ByteSlice};
use leftoff_core::Omission;
use leftoff_git::{Conversions, IndexEntry, Mode, Objects};
use rayon::prelude::*;

use super::{Scan, Tree};
use crate::{Algorithm, LARGE, Memory, Observed, Stamp, under};

/// Index entries are checked for conversion, and remembered, in runs of about this many.
const RUN_LENGTH: u8 = 64;

/// Every path at which the disk is not the index's blob, byte for byte and with a usual mode.
/// `None` is a path in the index with no file on disk. A [`LARGE`] file has a BLAKE3 digest, and
/// any other has git's.
pub type Differences = BTreeMap<BString, Option<Observed>>;

impl Tree<'_> {
    /// Hashes what the scan could not vouch for. What cannot be read joins its omissions.
    ///
    /// Under `conversions`, a file that git calls clean may still differ from its blob.
    pub fn differences(
        &self,
        scan: &mut Scan,
        objects: &Objects,
        conversions: Option<&Conversions>,
    ) -> io::Result<Differences> {
        let mut suspects = std::mem::take(&mut scan.files);
        if let Some(conversions) = conversions {
            let is_new = |path: &&BStr| {
                suspects.binary_search_by(|(known, _)| known.as_bstr().cmp(path)).is_err()
                    && scan.absent.binary_search_by(|absent| absent.as_bstr().cmp(path)).is_err()
            };
            let converted =
                self.maybe_converted(objects, conversions).into_par_iter().filter(is_new);
            let mut converted = converted
                .filter_map(|path| {
                    Some((path.to_owned(), Stamp::of(&under(self.root, path)).ok()??))
                })
                .collect();
            suspects.append(&mut converted);
        }
        let observed: Vec<_> = suspects
            .into_par_iter()
            .map(|(path, stamp)| (self.difference(path.as_ref(), stamp, objects), path))
            .collect();
        self.cancel.check()?;
        let mut differences: Vec<_> = scan.absent.iter().map(|path| (path.clone(), None)).collect();
        for (result, path) in observed {
            match result {
                Ok(None) => {}
                Ok(observed) => differences.push((path, observed)),
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    scan.omissions.push(Omission::unreadable(under(self.root, &path), error))
                }
                Err(_) if self.index.stages(path.as_ref()).next().is_some() => {
                    differences.push((path, None))
                }
                Err(_) => {}
            }
        }
        Ok(differences.into_iter().collect())
    }

    /// Hashes one path in the way that [`Differences`] has it.
    pub fn observe(&self, path: &BStr, stamp: Stamp, objects: &Objects) -> io::Result<Observed> {
        self.hash(
            path,
            stamp,
            if stamp.size > LARGE { Algorithm::Blake3 } else { Algorithm::Git(objects.kind()) },
        )
    }

    fn hash(&self, path: &BStr, stamp: Stamp, algorithm: Algorithm) -> io::Result<Observed> {
        let path = under(self.root, path);
        match self.trail {
            Some(trail) => trail.observe(&path, stamp, algorithm, self.memory),
            None => Observed::new(&path, stamp, algorithm, self.memory, self.cancel),
        }
    }

    /// The stamp of what the scan left at a path that is not among the [`Differences`].
    pub fn stamp(&self, path: &BStr) -> io::Result<Option<Stamp>> {
        let absolute = under(self.root, path);
        let Some(trail) = self.trail else { return Stamp::of(&absolute) };
        match trail.follow(&absolute, |at| Stamp::of(at)?.ok_or(io::ErrorKind::NotFound.into())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.index.stages(path).for_each(|indexed| trail.missed_clean(indexed.stat.ino));
                Ok(None)
            }
            stamp => stamp.map(Some),
        }
    }

    fn difference(
        &self,
        path: &BStr,
        stamp: Stamp,
        objects: &Objects,
    ) -> io::Result<Option<Observed>> {
        let staged = self.index.staged(path).filter(|_| stamp.has_usual_mode());
        let is_unchanged = |observed: &Observed| {
            staged
                .and_then(|staged| staged.version())
                .is_some_and(|staged| staged.agrees_with(&observed.version))
        };
        let has_staged_size = || {
            staged
                .and_then(|staged| objects.header(staged.id))
                .is_some_and(|(_, size)| size == stamp.size)
        };
        if stamp.size > LARGE
            && has_staged_size()
            && is_unchanged(&self.hash(path, stamp, Algorithm::Git(objects.kind()))?)
        {
            return Ok(None);
        }
        self.observe(path, stamp, objects)
            .map(|observed| Some(observed).filter(|observed| !is_unchanged(observed)))
    }

    /// The paths under a filter, and those whose size on disk was not their blob's when git last
    /// looked.
    fn maybe_converted(&self, objects: &Objects, conversions: &Conversions) -> Vec<&BStr> {
        let key = self.index.checksum().map(|checksum| {
            Memory::key(&[b"converted", &conversions.fingerprint().0, checksum.as_bytes()])
        });
        let places = key.and_then(|key| self.memory.recall(&key)).unwrap_or_else(|| {
            let places = self.converted_places(objects, conversions);
            key.into_iter().for_each(|key| self.memory.learn(key, &places));
            places
        });
        let places = places.into_iter().filter(|&at| at < self.index.len());
        places.map(|at| self.index.path(at)).collect()
    }

    /// Runs end where an id says so, so that one changed entry leaves the others' keys.
    fn converted_places(&self, objects: &Objects, conversions: &Conversions) -> Vec<usize> {
        let is_file = |(_, indexed): &(usize, IndexEntry<'_>)| {
            matches!(indexed.entry.mode, Mode::File | Mode::Executable)
        };
        let ends = (0..self.index.len())
            .filter(|&at| self.index.entry(at).entry.id.as_bytes()[0].is_multiple_of(RUN_LENGTH))
            .map(|at| at + 1);
        let bounds: Vec<_> = [0].into_iter().chain(ends).chain([self.index.len()]).collect();
        let runs = bounds.par_windows(2).map_init(
            || (conversions.lookup(), Vec::new()),
            |(lookup, described), run| {
                let entries = (run[0]..run[1]).map(|at| (at, self.index.entry(at))).filter(is_file);
                described.clear();
                for (_, indexed) in entries.clone() {
                    [
                        indexed.path,
                        indexed.entry.id.as_bytes().as_bstr(),
                        indexed.stat.size.to_le_bytes().as_bstr(),
                    ]
                    .iter()
                    .for_each(|part| described.extend_from_slice(part));
                }
                let key = Memory::key(&[b"unconverted", &conversions.fingerprint().0, described]);
                if self.memory.recall::<()>(&key).is_some() {
                    return Vec::new();
                }
                let converted = entries.filter(|(_, indexed)| {
                    lookup.of(indexed.path).may_alter(|| {
                        let header = objects.header(indexed.entry.id);
                        header.is_none_or(|(_, size)| size as u32 == indexed.stat.size)
                    })
                });
                let converted: Vec<_> = converted.map(|(at, _)| at).collect();
                if converted.is_empty() {
                    self.memory.learn(key, &());
                }
                converted
            },
        );
        runs.flatten_iter().collect()
    }
}
