//! Which of a workspace's files are worth reading for secrets. The cost is bounded in any tree.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use leftoff_core::Survey;
use leftoff_core::secrets::Suspicion;
use leftoff_timeline::Surveys;
use leftoff_worktree::is_staged_name;
use rayon::prelude::*;

/// How many names are read in one folder, and in all of a tree's ignored folders.
const NAMES_IN_FOLDER: usize = 1000;
const NAMES_IGNORED: usize = 3000;
/// How many are read when no agent waits.
const NAMES_AT_LEISURE: usize = 200_000;
/// How many files are read: those whose names hint at secrets, and other settings.
const MOST_NAMED: usize = 400;
const MOST_SETTINGS: usize = 100;
/// Folders of other people's code, or of what was built.
const PASSED_OVER: &str = ".git node_modules target vendor venv .venv __pycache__ .tox .mypy_cache \
    .next .nuxt .cache .gradle Pods";

pub(super) fn at_the_top(root: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten().take(NAMES_IN_FOLDER);
    let names = entries.map(|entry| PathBuf::from(entry.file_name()));
    names.filter(|name| Suspicion::of(name) < Suspicion::Settings).collect()
}

pub(super) fn throughout(root: &Path) -> Vec<PathBuf> {
    likeliest(listed(root, vec![PathBuf::new()], NAMES_AT_LEISURE).into_par_iter())
}

/// The scan has named all that is uncommitted, except what is inside ignored folders.
pub(super) fn after_scan(root: &Path, surveys: &Surveys, and_committed: bool) -> Vec<PathBuf> {
    let inside = |paths: fn(&dyn Survey) -> Vec<PathBuf>| -> Vec<PathBuf> {
        surveys
            .all()
            .flat_map(paths)
            .filter_map(|it| Some(it.strip_prefix(root).ok()?.into()))
            .collect()
    };
    let ignored = inside(|survey| survey.passed_over());
    // It does not say which of these are folders.
    let mut folders = ignored.clone();
    folders.sort_by_cached_key(|path| (path.extension().is_some(), depth(path)));
    folders.truncate(NAMES_IGNORED / 10);

    let tracked = if and_committed {
        inside(|survey| survey.committed(&hints_at_secrets))
    } else {
        Vec::new()
    };
    let changed = inside(|survey| survey.listed()).into_par_iter();
    likeliest(changed.chain(tracked).chain(ignored).chain(listed(root, folders, NAMES_IGNORED)))
}

/// A test that is quick enough for every committed file.
fn hints_at_secrets(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    let hints = |part: &[u8]| {
        matches!(part, b".env" | b".key" | b"secr" | b"cred" | b"toke" | b"auth" | b"tfva")
    };
    name.starts_with(b".") || name.windows(4).any(hints)
}

/// The files under these folders, nearest first, until `most` names have been read.
fn listed(root: &Path, folders: Vec<PathBuf>, mut most: usize) -> Vec<PathBuf> {
    let (mut folders, mut files) = (VecDeque::from(folders), Vec::new());
    let is_passed_over = |name: &OsStr| PASSED_OVER.split(' ').any(|known| name == known);
    while let Some(folder) = folders.pop_front().filter(|_| most > 0) {
        if folder.file_name().is_some_and(is_passed_over) {
            continue;
        }
        let entries = fs::read_dir(root.join(&folder)).into_iter().flatten().flatten();
        let entries = entries.filter(|it| !is_staged_name(it.file_name().as_encoded_bytes()));
        for entry in entries.take(NAMES_IN_FOLDER.min(most)) {
            most -= 1;
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push_back(folder.join(entry.file_name())),
                _ => files.push(folder.join(entry.file_name())),
            }
        }
    }
    files
}

fn likeliest(files: impl ParallelIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let ranked = files.map(|file| (Suspicion::of(&file), file));
    let ranked = ranked.filter(|(suspicion, _)| *suspicion != Suspicion::None);
    let mut ranked: Vec<_> =
        ranked.map(|(suspicion, file)| (suspicion, depth(&file), file)).collect();
    ranked.par_sort_unstable();
    let named = ranked.partition_point(|(suspicion, ..)| *suspicion < Suspicion::Settings);
    let settings = ranked.split_off(named).into_iter().take(MOST_SETTINGS);
    ranked.into_iter().take(MOST_NAMED).chain(settings).map(|(.., file)| file).collect()
}

fn depth(path: &Path) -> usize {
    path.components().count()
}
