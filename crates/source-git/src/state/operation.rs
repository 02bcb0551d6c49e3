//! A merge, rebase, cherry-pick, revert, `am` or bisect in progress.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::Path;

use bstr::{BString, ByteSlice};
use leftoff_core::text;
use leftoff_git::{Id, ObjectKind, Objects, Repo, Result};
use serde::{Deserialize, Serialize};

use super::harmless::harmless;

/// These are refs, which a reftable holds in place of files.
pub(crate) const PSEUDO_REFS: [&str; 6] = [
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "ORIG_HEAD",
    "MERGE_AUTOSTASH",
    "BISECT_EXPECTED_REV",
];
/// Git leaves these behind, so they count only during an operation.
const LINGERING: [&str; 2] = ["REBASE_HEAD", "ORIG_HEAD"];
pub(super) const FOLDERS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];
pub(super) const FILES: [&str; 9] = [
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "SQUASH_MSG",
    "BISECT_START",
    "BISECT_LOG",
    "BISECT_TERMS",
    "BISECT_NAMES",
    "BISECT_ANCESTORS_OK",
];
/// Files in those folders that name commits.
pub(super) const LISTS: &[&str] = &[
    "onto",
    "orig-head",
    "amend",
    "stopped-sha",
    "squash-onto",
    "autostash",
    "rewritten-list",
    "rewritten-pending",
    "rewritten",
    "done",
    "head",
    "abort-safety",
    "original-commit",
];

/// The files and refs that hold the operation's state, by their path in the git folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Operation(pub(crate) BTreeMap<String, Bytes>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bytes(#[serde(with = "text")] pub(crate) BString);

impl Operation {
    pub(crate) fn read(repo: &Repo) -> Result<Self> {
        let mut names: Vec<_> = FILES.map(String::from).into();
        for folder in FOLDERS {
            let entries = fs::read_dir(repo.git_dir().join(folder)).into_iter().flatten().flatten();
            names.extend(
                entries
                    .filter_map(|entry| Some(format!("{folder}/{}", entry.file_name().to_str()?))),
            );
        }
        let mut operation = Self::default();
        for name in names.into_iter().filter(|name| harmless(name, b"").is_some()) {
            match fs::read(repo.git_dir().join(&name)) {
                Ok(content) => operation.set(&name, content),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        let has_files = !operation.0.is_empty();
        for name in PSEUDO_REFS.into_iter().filter(|name| has_files || !LINGERING.contains(name)) {
            // `git gc` does not keep what these name.
            if let Some(id) = repo.pseudo_ref(name).filter(|&id| repo.objects().has(id)) {
                operation.set(name, format!("{id}\n"));
            }
        }
        Ok(operation)
    }

    pub(crate) fn set(&mut self, name: &str, content: impl Into<BString>) {
        self.0.insert(name.to_owned(), Bytes(content.into()));
    }

    /// Whether git would say that something is in progress. A message left lying is not.
    pub(crate) fn is_in_progress(&self) -> bool {
        self.0.keys().any(|name| !name.ends_with("_MSG") && !LINGERING.contains(&name.as_str()))
    }

    /// The same without anything that would make git run a program or write outside the repository.
    pub(crate) fn made_harmless(&self) -> Self {
        Self(
            self.0
                .iter()
                .filter_map(|(name, content)| {
                    Some((name.clone(), Bytes(harmless(name, &content.0)?.into())))
                })
                .collect(),
        )
    }

    /// The file that names the branch being rebased, and that branch.
    pub(crate) fn rebased_branch(&self) -> Option<(&str, BString)> {
        let (file, name) = self.0.iter().find(|(file, _)| file.ends_with("/head-name"))?;
        name.0.starts_with(b"refs/heads/").then(|| (file.as_str(), name.0.trim().into()))
    }

    /// The stashes that it will apply when it ends, each with the file that names it.
    pub(crate) fn autostashes(&self) -> Vec<(String, Id)> {
        let named =
            self.0.iter().filter(|(name, _)| name.to_ascii_lowercase().ends_with("autostash"));
        named
            .filter_map(|(name, content)| Some((name.clone(), Id::from_hex(content.0.trim())?)))
            .collect()
    }

    /// The commits that continuing or aborting it needs.
    pub(crate) fn commits(&self, objects: &Objects) -> Vec<Id> {
        let names_commits = |name: &str| {
            let file = name.rsplit('/').next().unwrap_or(name);
            PSEUDO_REFS.contains(&name)
                || LISTS.contains(&file)
                || matches!(file, "MERGE_HEAD" | "BISECT_START" | "todo" | "git-rebase-todo")
        };
        let lines = self
            .0
            .iter()
            .filter(|(name, _)| names_commits(name))
            .flat_map(|(_, content)| content.0.lines());
        // An id is a line's first word, or follows a command and perhaps an option.
        let words =
            lines.filter(|line| !line.starts_with(b"#")).flat_map(|line| line.fields().take(3));
        let ids = words
            .filter(|word| word.len() >= 7)
            .filter_map(|word| objects.expand(word.to_str().ok()?));
        ids.filter(|&id| {
            matches!(objects.header(id), Some((ObjectKind::Commit | ObjectKind::Tag, _)))
        })
        .collect()
    }

    /// Replaces the operation in `git_dir` with this one, apart from its refs.
    pub(crate) fn write_files(&self, git_dir: &Path) -> io::Result<()> {
        let removed = FOLDERS.map(|folder| fs::remove_dir_all(git_dir.join(folder))).into_iter();
        for result in removed.chain(FILES.map(|file| fs::remove_file(git_dir.join(file)))) {
            result.or_else(|error| {
                if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
            })?;
        }
        for (name, content) in
            self.0.iter().filter(|(name, _)| !PSEUDO_REFS.contains(&name.as_str()))
        {
            let path = git_dir.join(name);
            fs::create_dir_all(path.parent().unwrap_or(git_dir))?;
            fs::write(path, &content.0)?;
        }
        Ok(())
    }
}
