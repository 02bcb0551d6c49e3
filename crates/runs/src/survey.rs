//! Pinning one tree, and finding where it differs from its index.

use std::io;
use std::path::Path;

use bstr::{BString, ByteSlice};
use leftoff_core::{Reason, create_private_folder};
use leftoff_git::{IgnoreRules, Index, Objects, Repo, is_attributes_file, is_work_tree};
use leftoff_worktree::{Differences, Memory, Scan, Tree, relative, under};

use crate::Runs;
use crate::baseline::Pinned;
use crate::files::remove_folder;
use crate::pin::Pins;

pub(crate) struct Surveyed {
    pub(crate) tree: Pinned,
    pub(crate) scan: Scan,
    pub(crate) differences: Differences,
    pub(crate) verified: Vec<BString>,
}

pub(crate) fn survey(runs: &Runs, root: BString, pins: &Pins<'_>) -> io::Result<Surveyed> {
    let (path, cancel) = (under(&runs.workspace, &root), pins.cancel);
    let open = || -> io::Result<_> {
        let repo = Repo::open(&path, cancel)?;
        Ok((pins.index(&repo)?, repo))
    };
    let (opened, memory) =
        rayon::join(|| is_work_tree(&path).then(open).transpose(), || runs.memory(&path));
    cancel.check()?;
    let opened = opened.unwrap_or_else(|error| {
        tracing::warn!(
            "recording {path:?} as a plain folder, as git's files are unusable: {error}"
        );
        None
    });
    let (index, repo) = opened.unzip();
    if repo.is_none() {
        remove_folder(&pins.folder)?;
        create_private_folder(&pins.folder)?;
    }
    let kind = repo.as_ref().map(Repo::hash_kind).unwrap_or_default();
    let index = index.unwrap_or_else(|| Index::empty(kind));
    let ignores = repo.as_ref().map_or_else(IgnoreRules::global, Repo::ignore_rules);
    let tree = Tree {
        root: &path,
        index: &index,
        ignores: &ignores,
        excluded: &runs.excluded,
        memory: &memory,
        trail: None,
        cancel,
    };
    let pin = || -> io::Result<Vec<_>> {
        repo.iter().try_for_each(|repo| pins.objects(repo, &index))?;
        Ok(index.attribute_files().collect())
    };
    let (attributes, scan) = rayon::join(pin, || tree.scan());
    let (attributes, mut scan) = (attributes?, scan?);
    (runs.on_scan)(&tree, &scan);

    let suspects = scan.files.iter().map(|(path, _)| path.as_bstr());
    let attributes = attributes.into_iter().chain(suspects.filter(|path| is_attributes_file(path)));
    let conversions = repo.as_ref().map(|repo| repo.conversions(&index, attributes)).transpose()?;
    let resized = scan.files.iter().filter(|(path, stamp)| {
        index.stages(path.as_ref()).any(|indexed| indexed.stat.size != stamp.size as u32)
    });
    let mut verified: Vec<_> = resized.map(|(path, _)| path.clone()).collect();
    let objects = Objects::at(&pins.folder, kind)?;
    let differences = tree.differences(&mut scan, &objects, conversions.flatten().as_ref())?;
    verified.retain(|path| !differences.contains_key(path));
    memory.save();
    let tree = Pinned { root, index, pins: pins.folder.clone(), objects };
    Ok(Surveyed { tree, scan, differences, verified })
}

impl Runs {
    pub(crate) fn memory(&self, root: &Path) -> Memory {
        Memory::load(&self.cache, root).asking_watcher(self.asks_watcher)
    }

    /// The relative paths that a scan left out for this reason.
    pub(crate) fn omitted(&self, scan: &Scan, reason: Reason) -> impl Iterator<Item = BString> {
        let omissions = scan.omissions.iter().filter(move |omission| omission.reason == reason);
        omissions.filter_map(|omission| Some(relative(&self.workspace, &omission.path)?.to_owned()))
    }
}
