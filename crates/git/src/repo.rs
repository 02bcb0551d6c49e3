use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use bstr::{BStr, ByteSlice};
use gix::validate::path::component;
use leftoff_core::{Cancel, Scratch};

use crate::error::corrupt;
use crate::ignore::global_file;
use crate::{Error, Git, HashKind, Id, IgnoreRules, Index, Mode, Objects, Result};

/// A repository with a work tree. Any thread may use it, and cloning is cheap.
#[derive(Clone)]
pub struct Repo {
    gix: Arc<gix::ThreadSafeRepository>,
    config: Arc<gix::config::File>,
    root: Arc<Path>,
    git_dir: Arc<Path>,
    common_dir: Arc<Path>,
    /// See [`Self::with_own_cuts`].
    pub(crate) stand_in: Option<Arc<Path>>,
    objects: Arc<Objects>,
    cancel: Cancel,
}

/// Whether `folder` is the root of a work tree, be its repository sound or not.
pub fn is_work_tree(folder: &Path) -> bool {
    let dot_git = &folder.join(".git");
    let Ok(metadata) = dot_git.metadata() else { return false };
    let mut start = [0; 7];
    if metadata.is_file() {
        fs::File::open(dot_git).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && &start == b"gitdir:"
    } else {
        ["HEAD", "objects"]
            .iter()
            .any(|part| dot_git.join(part).try_exists().unwrap_or(metadata.is_dir()))
    }
}

/// Whether a file system could take this name for `.git`.
pub fn is_dot_git(name: &[u8]) -> bool {
    let options =
        component::Options { protect_windows: false, protect_hfs: true, protect_ntfs: false };
    (name.first() == Some(&b'.') || !name.is_ascii())
        && !matches!(name, b"." | b"..")
        && component(name.as_bstr(), None, options).is_err()
}

/// Whether git, with its default safeguards, lets this path into an index or a patch.
pub fn git_accepts_path(path: &BStr, mode: Mode) -> bool {
    let options =
        component::Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };
    let link = (mode == Mode::Link).then_some(component::Mode::Symlink);
    path.split_str("/").all(|name| !name.is_empty())
        && path
            .split(|byte| b"/\\".contains(byte))
            .all(|name| name.is_empty() || component(name.as_bstr(), link, options).is_ok())
}

impl Repo {
    /// Opens the repository whose work tree is `root`, whatever the environment points at.
    pub fn open(root: &Path, cancel: &Cancel) -> Result<Self> {
        if !is_work_tree(root) {
            return Err(Error::Corrupt(format!(
                "{} is not the root of a git repository",
                root.display()
            )));
        }
        let options = gix::open::Options::default().clone_without_trust();
        let repo = gix::open_opts(root, options).map_err(corrupt)?;
        let kind = if repo.object_hash() == gix::hash::Kind::Sha256 {
            HashKind::Sha256
        } else {
            HashKind::Sha1
        };
        let common_dir = repo.common_dir().canonicalize()?;
        Ok(Self {
            config: Arc::new(repo.config_snapshot().plumbing().clone()),
            root: root.into(),
            git_dir: repo.git_dir().canonicalize()?.into(),
            objects: Arc::new(Objects::at(&common_dir.join("objects"), kind)?),
            common_dir: common_dir.into(),
            stand_in: None,
            gix: Arc::new(repo.into_sync()),
            cancel: cancel.clone(),
        })
    }

    /// The same repository, except that new objects go to the empty `folder`.
    pub fn quarantined(&self, folder: &Path) -> Result<Self> {
        self.borrowing(folder, None)
    }

    /// The same, and it also has the objects of `other`.
    pub fn borrowing(&self, folder: &Path, other: Option<&Objects>) -> Result<Self> {
        let others = [&*self.objects].into_iter().chain(other).map(Objects::folder);
        let objects = Objects::over(folder, &Vec::from_iter(others), self.hash_kind())?;
        Ok(Self { objects: Arc::new(objects), ..self.clone() })
    }

    pub(crate) fn gix(&self) -> gix::Repository {
        self.gix.to_thread_local()
    }

    /// The `git` program, aimed at this repository.
    pub fn git(&self, subcommand: &str) -> Git {
        let git = Git::new(subcommand, &self.cancel).within(&self.root);
        self.show_cuts(git, subcommand)
            .env("GIT_DIR", self.git_dir())
            .env("GIT_WORK_TREE", self.root())
            .env("GIT_OBJECT_DIRECTORY", self.objects.folder())
    }

    /// The work tree's root.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder with this work tree's HEAD and index.
    pub fn git_dir(&self) -> &Path {
        &self.git_dir
    }

    /// The folder with what all work trees share.
    pub fn common_dir(&self) -> &Path {
        &self.common_dir
    }

    /// Whether this is a linked worktree.
    pub fn is_linked(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// Whether git would run this repository's configuration: it is this user's, or named safe.
    pub fn is_trusted(&self) -> bool {
        self.gix().git_dir_trust() == gix::sec::Trust::Full || self.is_named_safe_by_environment()
    }

    /// Git heeds `safe.directory` from `GIT_CONFIG_COUNT`, and gix does not.
    fn is_named_safe_by_environment(&self) -> bool {
        let is_given = |meta: &gix::config::file::Metadata| meta.source == gix::config::Source::Env;
        let named = self.config.strings_filter("safe.directory", is_given).unwrap_or_default();
        let real = |path: &[u8]| Path::new(OsStr::from_bytes(path)).canonicalize().ok();
        let mut in_force = named.iter().rev().take_while(|name| !name.is_empty());
        in_force.any(|name| match name.strip_suffix(b"*") {
            Some(b"") => true,
            _ if !name.starts_with(b"/") => false,
            Some(above @ [.., b'/']) => real(above).is_some_and(|it| self.root.starts_with(it)),
            _ => real(name).is_some_and(|it| it == *self.root),
        })
    }

    /// What `url.*.insteadOf` makes of a URL, if a rule speaks of it.
    pub fn rewritten(&self, url: &str) -> Option<String> {
        let sections = self.config.sections_by_name("url").into_iter().flatten();
        let rules = sections.flat_map(|section| {
            let base = section.header().subsection_name().map(ToString::to_string);
            let starts = section.values("insteadOf").into_iter();
            starts.filter_map(move |it| Some((base.clone()?, url.strip_prefix(it.to_str().ok()?)?)))
        });
        rules.min_by_key(|(_, rest)| rest.len()).map(|(base, rest)| base + rest)
    }

    /// Its objects.
    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    /// Its hash function.
    pub fn hash_kind(&self) -> HashKind {
        self.objects.kind()
    }

    /// Reads the index.
    pub fn index(&self) -> Result<Index> {
        Index::read(&self.git_dir.join("index"), &self.objects)
    }

    /// The filter of a partial clone.
    pub fn partial_filter(&self) -> Option<String> {
        self.subsections("remote")
            .iter()
            .find_map(|name| self.setting(&format!("remote.{name}.partialclonefilter")))
    }

    /// The value in effect for a key, as it was when the repository was opened.
    pub fn setting(&self, key: &str) -> Option<String> {
        self.config.string(key).map(|value| value.to_string())
    }

    /// The value that the repository itself gives a key.
    pub fn own_setting(&self, key: &str) -> Option<String> {
        let is_own = |meta: &gix::config::file::Metadata| {
            meta.source.kind() == gix::config::source::Kind::Repository
        };
        self.config.string_filter(key, is_own).map(|value| value.to_string())
    }

    /// Whether a key is true.
    pub fn is_enabled(&self, key: &str) -> bool {
        matches!(self.config.boolean(key), Ok(Some(true)))
    }

    /// The names in sections such as `[remote "name"]`, each once, in order.
    pub fn subsections(&self, section: &str) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let sections = self.config.sections_by_name(section).into_iter().flatten();
        sections
            .filter_map(|section| Some(section.header().subsection_name()?.to_string()))
            .filter(|name| seen.insert(name.clone()))
            .collect()
    }

    /// The ignore rules that do not come from a `.gitignore`.
    pub fn ignore_rules(&self) -> IgnoreRules {
        let global = global_file(Some(&self.config), "core.excludesFile", "ignore")
            .map(|file| self.root.join(file));
        IgnoreRules::from_files(
            global.into_iter().chain([self.common_dir.join("info/exclude")]),
            self.is_enabled("core.ignoreCase"),
        )
    }

    /// Writes a blob of any size.
    pub fn write_blob(&self, id: Id, out: &mut dyn Write, scratch: &Scratch) -> Result<()> {
        self.objects.write_blob(id, out, scratch, &self.cancel)
    }
}
