use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use leftoff_core::{Hash, Places, Survey, WorkHash};
use rayon::iter::Either;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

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
    pub(super) fn of<'a>(surveys: impl Iterator<Item = &'a dyn Survey>, places: &Places) -> Self {
        let [mut inside, mut outside, mut setup, mut problems] = [(); 4].map(|()| Vec::new());
        for survey in surveys {
            let fingerprint = survey.fingerprint();
            let portable = |(path, hash): (PathBuf, Hash)| {
                let at = |path: &Path| Hash::of(&[&hash.0, path.as_os_str().as_bytes()].concat());
                let in_home = || path.strip_prefix(places.home.as_ref()?).ok();
                match path.strip_prefix(&places.workspace) {
                    Ok(relative) => Either::Left(at(relative)),
                    Err(_) => Either::Right(at(in_home().unwrap_or(&path))),
                }
            };
            let (within, beyond): (Vec<_>, Vec<_>) =
                fingerprint.work.into_par_iter().partition_map(portable);
            inside.extend(within);
            outside.extend(beyond);
            setup.extend(fingerprint.setup);
            problems.extend(survey.problems().iter().map(|it| Hash::of(it.as_os_str().as_bytes())));
        }
        let outside = (!outside.is_empty()).then(|| combined(outside));
        let work = WorkHash { inside: combined(inside), outside };
        Self { work, setup: combined(setup), problems: combined(problems) }
    }
}
