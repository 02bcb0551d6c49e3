//! Reading refs and their logs: through gix, or through git where they are in a reftable.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bstr::{BStr, BString, ByteSlice};
use gix::refs::Target;
use leftoff_core::text;
use serde::{Deserialize, Serialize};

use crate::error::corrupt;
use crate::{Error, Id, Repo, Result};

/// Git follows no more symbolic refs.
const LONGEST_CHAIN: usize = 5;

/// Where HEAD points.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The branch's full name, unless detached.
    #[serde(with = "text")]
    pub branch: Option<BString>,
    /// The commit, unless unborn.
    pub commit: Option<Id>,
}

/// HEAD and everything under `refs/`.
#[derive(Clone, Debug, Default)]
pub struct Refs {
    /// This work tree's HEAD.
    pub head: Head,
    /// Refs that name an object.
    pub direct: BTreeMap<BString, Id>,
    /// Refs that name another ref.
    pub symbolic: BTreeMap<BString, BString>,
    /// Why one could not be read, if one could not.
    pub broken: Option<String>,
}

/// One line of a reflog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEntry {
    /// What the ref was set to.
    pub id: Id,
    /// When, in seconds since 1970.
    pub time: i64,
    /// Why.
    #[serde(with = "text")]
    pub message: BString,
    /// Who.
    #[serde(skip)]
    pub email: BString,
}

/// Whether git accepts this as a full name under `refs/`.
pub fn is_ref_name(name: &BStr) -> bool {
    name.starts_with(b"refs/") && gix::validate::reference::name(name).is_ok()
}

impl Repo {
    /// Whether its refs are in a reftable, and not in files.
    pub fn has_reftable(&self) -> bool {
        self.setting("extensions.refStorage").as_deref() == Some("reftable")
    }

    /// Reads HEAD and all refs. Like git, it passes over a broken ref, unless HEAD depends on it.
    pub fn refs(&self) -> Result<Refs> {
        let mut refs = Refs::default();
        if self.has_reftable() {
            for line in self
                .git("for-each-ref")
                .arg("--format=%(refname) %(objectname) %(symref)")
                .run()?
                .lines()
            {
                match line.fields().collect::<Vec<_>>()[..] {
                    [name, _, target] => _ = refs.symbolic.insert(name.into(), target.into()),
                    [name, id] => refs.direct.extend(Id::from_hex(id).map(|id| (name.into(), id))),
                    _ => {}
                }
            }
            let branch = self
                .git("symbolic-ref")
                .args(["-q", "HEAD"])
                .run()
                .ok()
                .map(|name| name.trim().into());
            refs.head = Head { branch, commit: self.pseudo_ref("HEAD") };
            return Ok(refs);
        }
        let repo = self.gix();
        for found in repo.references().map_err(corrupt)?.all().map_err(corrupt)? {
            let found = match found {
                Ok(found) => found.detach(),
                Err(error) => {
                    refs.broken = Some(error.to_string());
                    continue;
                }
            };
            match found.target {
                Target::Object(id) => _ = refs.direct.insert(found.name.into(), Id(id)),
                Target::Symbolic(target) => {
                    _ = refs.symbolic.insert(found.name.into(), target.into())
                }
            }
        }
        let head = repo.head().map_err(corrupt)?;
        // HEAD may name an alias of the branch.
        let branch = head.referent_name().map(|name| name.as_bstr().to_owned());
        let names = std::iter::successors(branch, |name| refs.symbolic.get(name).cloned());
        refs.head.branch = names.take(LONGEST_CHAIN).last();
        refs.head.commit = head.id().map(|id| Id(id.detach()));
        if refs.head.commit.is_none() && !head.is_unborn() {
            refs.head.commit = Some(Id(repo.head_id().map_err(corrupt)?.detach()));
        }
        Ok(refs)
    }

    /// A ref outside `refs/`, such as `CHERRY_PICK_HEAD`.
    pub fn pseudo_ref(&self, name: &str) -> Option<Id> {
        let content = if self.has_reftable() {
            self.git("show-ref").args(["--verify", "--hash", name]).run().ok()?
        } else {
            std::fs::read(self.git_dir().join(name)).ok()?
        };
        Id::from_hex(content.trim())
    }

    /// The newest `limit` entries of a ref's log, newest first.
    pub fn reflog(&self, name: &BStr, limit: usize) -> Result<Vec<LogEntry>> {
        if self.has_reftable() {
            let format =
                ["--walk-reflogs", "--date=unix", "--format=%H %gd <%ge> %gs", "--ignore-missing"];
            let log = self
                .git("log")
                .args(format)
                .arg(format!("-{}", limit.min(1 << 30)))
                .arg(OsStr::from_bytes(name))
                .arg("--")
                .run()?;
            let entries = log.lines().filter_map(|line| {
                let mut fields = line.splitn_str(3, " ");
                let id = Id::from_hex(fields.next()?)?;
                let time = fields
                    .next()?
                    .rsplit_str("@{")
                    .next()?
                    .strip_suffix(b"}")?
                    .to_str()
                    .ok()?
                    .parse()
                    .ok()?;
                let (email, message) = fields.next()?.strip_prefix(b"<")?.split_once_str("> ")?;
                Some(LogEntry { id, time, message: message.into(), email: email.into() })
            });
            return Ok(entries.collect());
        }
        let mut buffer = Vec::new();
        let repo = self.gix();
        let Some(lines) = repo.refs.reflog_iter(name, &mut buffer).map_err(corrupt)? else {
            return Ok(Vec::new());
        };
        let lines: Vec<_> = lines.flatten().collect();
        let entries = lines.iter().rev().take(limit);
        Ok(entries
            .map(|line| LogEntry {
                id: Id(line.new_oid()),
                time: line.signature.seconds(),
                message: line.message.into(),
                email: line.signature.email.into(),
            })
            .collect())
    }

    /// Each work tree of this repository that has a branch checked out, with that branch.
    pub fn checked_out(&self) -> Result<Vec<(PathBuf, BString)>> {
        if !self.common_dir().join("worktrees").exists() && !self.has_reftable() {
            let branch = self.gix().head_name().map_err(corrupt)?;
            return Ok(branch
                .map(|name| (self.root().to_owned(), name.into()))
                .into_iter()
                .collect());
        }
        // `-z` came with git 2.36. Without it, only a path can hold a line end.
        let list = self.git("worktree").args(["list", "--porcelain"]).run()?;
        let list = [b"\n\n", &list[..]].concat();
        let trees = list.split_str("\n\nworktree ").filter_map(|tree| {
            let (path, fields) = tree.rsplit_once_str("\nHEAD ")?;
            let path = PathBuf::from(OsStr::from_bytes(path));
            // For a submodule, git names its git folder in place of its work tree.
            Some((
                if path == self.git_dir() { self.root().to_owned() } else { path },
                fields.lines().find_map(|line| line.strip_prefix(b"branch "))?.into(),
            ))
        });
        Ok(trees.collect())
    }

    /// Whether all history of `tips` is also history of one of `others`. Missing objects among
    /// `others` are passed over.
    pub fn is_contained(&self, tips: &[Id], others: &[Id]) -> Result<bool> {
        if tips.iter().all(|tip| others.contains(tip)) {
            return Ok(true);
        }
        let others = others.iter().copied().filter(|&id| self.objects().has(id));
        Ok(self.rev_list(&["-1"], tips.iter().copied(), others)?.is_empty())
    }

    /// The output of `git rev-list` for the history of `tips` without that of `excluded`.
    pub fn rev_list(
        &self,
        options: &[&str],
        tips: impl IntoIterator<Item = Id>,
        excluded: impl IntoIterator<Item = Id>,
    ) -> Result<Vec<u8>, Error> {
        let lines = tips
            .into_iter()
            .map(|id| format!("{id}\n"))
            .chain(excluded.into_iter().map(|id| format!("^{id}\n")));
        self.git("rev-list").args(options).arg("--stdin").feed(lines.collect::<String>())
    }
}
