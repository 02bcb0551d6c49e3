//! Changing refs as planned.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bstr::{BStr, BString, ByteSlice};
use leftoff_git::{Head, Id, Repo};

use super::Result;
use crate::state::Alias;

const REFLOG_MESSAGE: &str = "leftoff: restore";

/// Each ref's value before and after.
pub(super) type Moves = BTreeMap<BString, (Option<Id>, Option<Id>)>;

pub(super) struct RefPlan {
    pub(super) moves: Moves,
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

    /// HEAD goes to its commit first, so that it agrees with the files wherever this is killed.
    pub(super) fn apply(&self, repo: &Repo) -> Result<()> {
        // It may name its branch by an alias that goes.
        let switches = self.old_head.branch != self.head.branch
            || !self.old_aliases.is_empty()
            || (self.head.branch.is_none() && self.old_head != self.head);
        if let Some(commit) = self.head.commit.filter(|_| switches) {
            repo.git("update-ref")
                .args(["--no-deref", "-m", REFLOG_MESSAGE, "HEAD", &commit.to_string()])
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
                    .args(["--no-deref", "-m", REFLOG_MESSAGE, "-z", "--stdin"])
                    .feed(commands)?;
            }
        }
        let aliases = self.new_aliases.iter().map(|alias| (&alias.name[..], &alias.target));
        let head =
            self.head.branch.iter().filter(|_| switches).map(|branch| (&b"HEAD"[..], branch));
        for (name, target) in aliases.chain(head) {
            let names = [name, target].map(OsStr::from_bytes);
            repo.git("symbolic-ref").args(["-m", REFLOG_MESSAGE]).args(names).run()?;
        }
        Ok(())
    }
}
