//! Changing refs as planned.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bstr::{BStr, BString, ByteSlice};
use leftoff_git::{Head, Id, Repo};

use super::Result;
use crate::state::Alias;
use crate::state::reflog::{RETURN, SWITCH};

/// Each ref's value before and after.
pub(super) type Moves = BTreeMap<BString, (Option<Id>, Option<Id>)>;

pub(super) struct RefPlan {
    pub(super) moves: Moves,
    /// For the reflogs.
    pub(super) message: &'static str,
    pub(super) old_aliases: Vec<BString>,
    pub(super) new_aliases: Vec<Alias>,
    pub(super) old_head: Head,
    pub(super) head: Head,
    /// The branch that stands in for the snapshot's current one, which could not be moved.
    pub(super) stand_in: Option<BString>,
    /// The target has commits that neither the snapshot nor a remote has.
    pub(super) has_own_work: bool,
}

pub(super) fn short(name: &BStr) -> &BStr {
    ["refs/heads/", "refs/tags/", "refs/"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix.as_bytes()))
        .unwrap_or(name)
        .as_bstr()
}

impl RefPlan {
    pub(super) fn describe(&self) -> Vec<String> {
        let moves = self.moves.iter().map(|(name, ids)| match (short(name.as_ref()), ids) {
            (name, (Some(old), Some(new))) => format!("move {name} from {old:.12} to {new:.12}"),
            (name, (None, Some(new))) => format!("create {name} at {new:.12}"),
            (name, (old, None)) => {
                format!("delete {name} (was {:.12})", old.map(String::from).unwrap_or_default())
            }
        });
        let switch = match &self.head {
            Head { branch: Some(branch), .. } => (self.old_head.branch != self.head.branch)
                .then(|| format!("switch to {}", short(branch.as_ref()))),
            Head { commit, .. } => commit
                .filter(|_| self.old_head != self.head)
                .map(|commit| format!("detach HEAD at {commit:.12}")),
        };
        let aliases = self.new_aliases.iter().map(|Alias { name, target }| {
            format!("make {} another name for {}", short(name.as_ref()), short(target.as_ref()))
        });
        let dropped =
            self.old_aliases.iter().map(|name| format!("delete {}", short(name.as_ref())));
        dropped.chain(moves).chain(aliases).chain(switch).collect()
    }

    pub(super) fn touches(&self) -> impl Iterator<Item = BString> {
        let aliases = self.new_aliases.iter().map(|alias| &alias.name).chain(&self.old_aliases);
        self.moves.keys().chain(aliases).cloned()
    }

    /// In git's own words, by which `git switch -` and later snapshots know the branch that was left.
    fn switch_message(&self) -> Vec<u8> {
        let name = |head: &Head| {
            let branch = head.branch.as_ref().map(|branch| short(branch.as_ref()).to_vec());
            branch.or(head.commit.map(|commit| commit.to_string().into()))
        };
        match (name(&self.old_head), name(&self.head)) {
            (Some(from), Some(to)) if self.message != RETURN && self.old_head.commit.is_some() => {
                [SWITCH.as_bytes(), &from, b" to ", &to].concat()
            }
            _ => self.message.into(),
        }
    }

    /// HEAD goes to its commit first, so that it agrees with the files wherever this is killed.
    pub(super) fn apply(&self, repo: &Repo) -> Result<()> {
        // It may name its branch by an alias that goes.
        let switches = self.old_head.branch != self.head.branch
            || !self.old_aliases.is_empty()
            || (self.head.branch.is_none() && self.old_head != self.head);
        if let Some(commit) = self.head.commit.filter(|_| switches) {
            repo.git("update-ref")
                .args([
                    "--no-deref".as_ref(),
                    "-m".as_ref(),
                    OsStr::from_bytes(&self.switch_message()),
                ])
                .args(["HEAD", &commit.to_string()])
                .run()?;
        }
        for name in &self.old_aliases {
            repo.git("symbolic-ref").arg("--delete").arg(OsStr::from_bytes(name)).run()?;
        }
        // Deletions go first and apart, since one transaction cannot turn `a` into `a/b`.
        for deleting in [true, false] {
            let null = repo.hash_kind().null();
            let moves = self.moves.iter().filter(|(_, (_, new))| new.is_none() == deleting);
            let commands: Vec<_> = moves
                .flat_map(|(name, (old, new))| {
                    [
                        b"update ",
                        &name[..],
                        format!("\0{}\0{}\0", new.unwrap_or(null), old.unwrap_or(null)).as_bytes(),
                    ]
                    .concat()
                })
                .collect();
            if !commands.is_empty() {
                repo.git("update-ref")
                    .args(["--no-deref", "-m", self.message, "-z", "--stdin"])
                    .feed(commands)?;
            }
        }
        let aliases = self.new_aliases.iter().map(|alias| (&alias.name[..], &alias.target));
        let head =
            self.head.branch.iter().filter(|_| switches).map(|branch| (&b"HEAD"[..], branch));
        for (name, target) in aliases.chain(head) {
            let names = [name, target].map(OsStr::from_bytes);
            repo.git("symbolic-ref").args(["-m", self.message]).args(names).run()?;
        }
        Ok(())
    }
}
