use bstr::{BStr, BString, ByteSlice};
use leftoff_core::text;
use leftoff_git::{Head, Id, LogEntry, Refs, Repo, Result, is_ref_name};
use serde::{Deserialize, Serialize};

use super::Settings;
use super::reflog::Reflog;
const CARRIED: [&str; 5] =
    ["refs/heads/", "refs/tags/", "refs/notes/", "refs/bisect/", "refs/rewritten/"];
/// Where a remote has not said which is its default branch.
const USUAL_DEFAULTS: [&str; 4] = ["main", "master", "trunk", "develop"];

/// Whether refs of this name travel.
pub(crate) fn is_carried(name: &BStr) -> bool {
    CARRIED.iter().any(|prefix| name.starts_with(prefix.as_bytes())) && is_ref_name(name)
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct RefState {
    pub(crate) head: Head,
    /// Sorted by name.
    pub(crate) refs: Vec<Ref>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) aliases: Vec<Alias>,
    /// Oldest first.
    pub(crate) stashes: Vec<Stash>,
    /// The remote-tracking refs that branches follow.
    pub(crate) tracking: Vec<Ref>,
    /// Branches that HEAD was once on, and that are gone.
    #[serde(with = "text")]
    pub(crate) deleted: Vec<BString>,
    /// Branches that travel with a linked work tree.
    #[serde(with = "text")]
    pub(crate) elsewhere: Vec<BString>,
    /// Commits whose history has all that HEAD was once at.
    pub(crate) visited: Vec<Id>,
    /// Why a ref could not be read, if one could not.
    #[serde(skip)]
    pub(crate) broken: Option<String>,
    /// What the remote can be counted on to keep: its default branch. A topic branch may be
    /// deleted or force-pushed before the restore.
    #[serde(skip)]
    pub(crate) lasting: Vec<Id>,
    /// All that the remote is known to have now.
    #[serde(skip)]
    pub(crate) published: Vec<Id>,
    /// Every remote-tracking ref.
    #[serde(skip)]
    pub(crate) remote_refs: Vec<Ref>,
    #[serde(skip)]
    pub(crate) remote_aliases: Vec<Alias>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ref {
    #[serde(with = "text")]
    pub(crate) name: BString,
    pub(crate) id: Id,
    /// The tips that it had before it was rewritten or moved back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) former: Vec<Id>,
}

/// A symbolic ref, such as a `master` that stands for `main`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Alias {
    #[serde(with = "text")]
    pub(crate) name: BString,
    #[serde(with = "text")]
    pub(crate) target: BString,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stash {
    #[serde(flatten)]
    pub(crate) entry: LogEntry,
    /// The stash on the capturing machine, if this is a copy without its credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) original: Option<Id>,
}

impl Stash {
    /// The entry for a stash whose log has expired, so that `git stash list` does not show it.
    pub(crate) fn unlisted(id: Id) -> LogEntry {
        LogEntry { id, time: 0, message: "stash".into(), email: "".into() }
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.entry != Self::unlisted(self.entry.id)
    }
}

impl RefState {
    pub(crate) fn read(repo: &Repo, settings: &Settings) -> Result<Self> {
        let all = repo.refs()?;
        let mut state =
            Self { head: all.head.clone(), broken: all.broken.clone(), ..Self::default() };
        for (name, &id) in all.direct.iter().filter(|(name, _)| is_carried(name.as_ref())) {
            let mut former = Vec::new();
            if name.starts_with(b"refs/heads/") {
                former = Reflog::read(repo, name.as_ref())?.tips();
                former.retain(|&former| former != id);
            }
            state.refs.push(Ref { name: name.clone(), id, former });
        }
        let is_remote = |name: &BStr| name.starts_with(b"refs/remotes/");
        let aliases = |is_wanted: &dyn Fn(&BStr) -> bool| {
            let wanted = all.symbolic.iter().filter(|(name, _)| is_wanted(name.as_ref()));
            wanted.map(|(name, to)| Alias { name: name.clone(), target: to.clone() }).collect()
        };
        (state.aliases, state.remote_aliases) = (aliases(&is_carried), aliases(&is_remote));
        let remote = all.direct.iter().filter(|(name, _)| is_remote(name.as_ref()));
        state.remote_refs =
            remote.map(|(name, &id)| Ref { name: name.clone(), id, former: Vec::new() }).collect();
        if let Some(&id) = all.direct.get(b"refs/stash".as_bstr()) {
            let mut log = repo.reflog("refs/stash".into(), usize::MAX)?;
            if log.is_empty() {
                log.push(Stash::unlisted(id));
            }
            state.stashes =
                log.into_iter().rev().map(|entry| Stash { entry, original: None }).collect();
        }
        let upstreams = settings
            .upstreams()
            .filter_map(|name| Some(Ref { id: *all.direct.get(&name)?, name, former: Vec::new() }));
        state.tracking = upstreams.collect();
        let log = Reflog::read(repo, "HEAD".into())?;
        (state.visited, state.deleted) = (log.tips(), Vec::from_iter(log.branches_left()));
        state.deleted.retain(|name| all.broken.is_none() && !all.direct.contains_key(name));
        if let Some(remote) = settings.remotes.first() {
            state.read_published(&remote.name, &all);
        }
        Ok(state)
    }

    fn read_published(&mut self, remote: &str, all: &Refs) {
        let prefix = format!("refs/remotes/{remote}/");
        let tip = |name: &BString| all.direct.get(name).copied();
        let named = |branch: &str| BString::from(format!("{prefix}{branch}"));
        self.published = all
            .direct
            .iter()
            .filter(|(name, _)| name.starts_with(prefix.as_bytes()))
            .map(|(_, &id)| id)
            .collect();
        let default = all
            .symbolic
            .get(&named("HEAD"))
            .and_then(tip)
            .or_else(|| USUAL_DEFAULTS.iter().find_map(|branch| tip(&named(branch))));
        // A clone of one topic branch knows no better, short of sending all history.
        self.lasting = default.map_or_else(|| self.published.clone(), |default| vec![default]);
    }

    pub(crate) fn get(&self, name: &BStr) -> Option<&Ref> {
        self.refs
            .binary_search_by(|found| found.name.as_bstr().cmp(name))
            .ok()
            .map(|at| &self.refs[at])
    }

    /// What must arrive with all its history: everything but tags.
    pub(crate) fn tips(&self) -> impl Iterator<Item = Id> {
        let refs = self.refs.iter().filter(|found| !found.is_tag()).map(|found| found.id);
        refs.chain(self.head.commit).chain(self.stashes.iter().map(|stash| stash.entry.id))
    }
}

impl Ref {
    pub(crate) fn is_tag(&self) -> bool {
        self.name.starts_with(b"refs/tags/")
    }
}
