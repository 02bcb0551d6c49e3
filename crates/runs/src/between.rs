//! How any two moments differ, in the form of a run's changes.

use std::io;
use std::path::{Path, PathBuf};

use bstr::BString;
use leftoff_core::text;
use leftoff_timeline::{Difference, View};
use leftoff_worktree::relative;
use rayon::prelude::*;
use serde::Serialize;

use crate::FileChange;
use crate::compare::Found;
use crate::describe::describe;

/// How the files of a workspace differ at two moments.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Changes {
    /// One entry for each path that differs, sorted.
    pub files: Vec<FileChange>,
    /// A unified diff, as in a [`Record`](crate::Record).
    #[serde(with = "text")]
    pub diff: BString,
}

impl Changes {
    /// Of the files under `root` that both views had in sight. With `paths`, which are absolute,
    /// only of those at or under one of them.
    pub fn between(
        before: &View,
        after: &View,
        root: &Path,
        paths: &[PathBuf],
    ) -> io::Result<Self> {
        let found = |Difference { path, before, after }: Difference| {
            let is_wanted = paths.is_empty() || paths.iter().any(|it| path.starts_with(it));
            let sides = [&before, &after];
            let are_known = sides.iter().all(|it| it.is_known());
            let path = relative(root, &path).filter(|_| is_wanted && are_known)?;
            Some(Found::new(path.into(), sides, [None; 2]))
        };
        let found = before.differences(after)?.into_par_iter().filter_map(found);
        let (files, diff) = describe(&mut found.collect::<io::Result<Vec<_>>>()?)?;
        Ok(Self { files, diff })
    }
}
