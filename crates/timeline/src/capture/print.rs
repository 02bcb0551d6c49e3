use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use leftoff_core::{Hash, Places, Survey, WorkHash};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Basis;

/// All sources' fingerprints in one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Print {
    /// Of what any machine with the same work has.
    pub work: WorkHash,
    /// Of what differs from machine to machine.
    pub setup: Hash,
    /// Of the paths that could not be read.
    pub problems: Hash,
}

/// A hash that does not depend on the order.
pub fn combined(mut hashes: Vec<Hash>) -> Hash {
    hashes.sort_unstable();
    Hash::of(hashes.iter().map(|hash| hash.0).collect::<Vec<_>>().as_flattened())
}

impl Print {
    /// It comes with the sum of each path's share in the work, and tells a new base those shares.
    pub(super) fn of<'a>(
        surveys: impl Iterator<Item = &'a dyn Survey>,
        places: &Places,
        basis: &mut Basis,
    ) -> (Self, u128) {
        let [mut inside, mut outside, mut setup, mut problems] = [(); 4].map(|()| Vec::new());
        let mut sum = basis.sum();
        for survey in surveys {
            let fingerprint = survey.fingerprint();
            let portable = |(path, hash): &(PathBuf, Hash)| {
                let at = |path: &Path| Hash::of(&[&hash.0, path.as_os_str().as_bytes()].concat());
                let in_home = || path.strip_prefix(places.home.as_ref()?).ok();
                match path.strip_prefix(&places.workspace) {
                    Ok(relative) => (true, at(relative)),
                    Err(_) => (false, at(in_home().unwrap_or(path))),
                }
            };
            let hashes: Vec<_> = fingerprint.work.par_iter().map(portable).collect();
            for ((path, _), (is_inside, hash)) in fingerprint.work.iter().zip(hashes) {
                if is_inside { &mut inside } else { &mut outside }.push(hash);
                let share = u128::from_le_bytes(hash.0.as_chunks().0[usize::from(is_inside)]);
                sum = sum.wrapping_add(share);
                if let Basis::Founds(files) = basis {
                    files.get_mut(&**path).into_iter().for_each(|file| file.1 = share);
                }
            }
            setup.extend(fingerprint.setup);
            problems.extend(survey.problems().iter().map(|it| Hash::of(it.as_os_str().as_bytes())));
        }
        let outside = (!outside.is_empty()).then(|| combined(outside));
        let work = WorkHash { inside: combined(inside), outside };
        (Self { work, setup: combined(setup), problems: combined(problems) }, sum)
    }
}
