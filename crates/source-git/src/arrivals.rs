//! What a pull, a merge or a switch brought between two checkpoints.
//!
//! Only HEAD's log tells those from a commit that was made and pushed here.

use std::io;

use bstr::{BStr, ByteSlice};
use leftoff_core::{Arrival, Cancel, KeptFile};
use leftoff_git::{Id, LogEntry, Repo, TreeChange, TreeEntry};
use leftoff_worktree::{Algorithm, LARGE, under};

use crate::checkouts::{Checkout, lost};
use crate::lfs;
use crate::state::{Change, with_crlf};

/// How git's messages start for a move of HEAD to what other commits hold.
const BRINGING: [&str; 4] = ["pull", "merge ", "checkout: ", "rebase"];
const MOST_MOVES: usize = 10_000;

/// HEAD went from one commit, if any, to another.
type Move = (Option<Id>, Id);

impl Checkout {
    /// `earlier` is the same work tree then, if it was seen.
    pub(crate) fn arrivals(&self, earlier: Option<&Self>) -> io::Result<Vec<Arrival>> {
        let (objects, mut arrivals) = (self.pool.objects(), Vec::new());
        for (from, to) in self.moves(earlier).unwrap_or_default() {
            if !from.iter().chain([&to]).all(|&commit| objects.has(commit)) {
                continue;
            }
            for TreeChange { path, old, new } in objects.changes(from, to).map_err(lost)? {
                let then = earlier.filter(|it| it.head() == from);
                let now = Some(self).filter(|it| it.head() == Some(to));
                let sides =
                    [self.file(path.as_ref(), old, then)?, self.file(path.as_ref(), new, now)?];
                arrivals.push(Arrival { path: under(&self.root, &path), sides });
            }
        }
        // A merge that stopped has written its files, and not yet moved HEAD.
        let begun = self.merging().filter(|_| earlier.is_some_and(|it| it.merging().is_none()));
        if let Some(theirs) = begun.filter(|&commit| objects.has(commit)) {
            let is_staged = |it: &TreeChange| {
                self.state.index.staged.binary_search_by(|staged| staged.path.cmp(&it.path)).is_ok()
            };
            let changes = objects.changes(self.head(), theirs).map_err(lost)?;
            for TreeChange { path, old, .. } in changes.into_iter().filter(is_staged) {
                let sides = [self.file(path.as_ref(), old, earlier)?, self.get(path.as_ref())?];
                arrivals.push(Arrival { path: under(&self.root, &path), sides });
            }
        }
        Ok(arrivals)
    }

    fn head(&self) -> Option<Id> {
        self.state.setup.refs.head.commit
    }

    fn merging(&self) -> Option<Id> {
        Id::from_hex(self.state.setup.operation.0.get("MERGE_HEAD")?.0.lines().next()?)
    }

    /// A commit's file, with its bytes on disk if a `checkout` of that commit has it converted.
    fn file(
        &self,
        path: &BStr,
        entry: Option<TreeEntry>,
        checkout: Option<&Self>,
    ) -> io::Result<Option<KeptFile>> {
        let Some((version, id)) = entry.and_then(|it| Some((it.version()?, it.id))) else {
            return Ok(None);
        };
        let objects = self.pool.objects();
        // Git calls no file clean that was written in the same tick as the index.
        let is_converted = |change: &Change| {
            let with_crlf = |digest| {
                Algorithm::of(digest).digest(&with_crlf(&objects.small_blob(id, LARGE)?)).ok()
            };
            change.clean
                || lfs::pointee(objects, id).is_some()
                || change.version.is_some_and(|it| with_crlf(it.digest) == Some(it.digest))
        };
        match checkout.filter(|it| it.state.change(path).is_some_and(is_converted)) {
            Some(checkout) => checkout.get(path),
            None => self.blob(version, id).map(Some),
        }
    }

    /// Oldest first, with those in a row joined. `None` if there are none, or the log does not say.
    fn moves(&self, earlier: Option<&Self>) -> Option<Vec<Move>> {
        let local = self.state.local.as_ref()?;
        // A new clone is someone's doing, and a new linked work tree only shows what was there.
        earlier.map_or(local.main.is_some(), |it| it.head() != self.head()).then_some(())?;
        let repo = Repo::open(&self.root, &Cancel::default()).ok()?;
        let log = repo.reflog("HEAD".into(), MOST_MOVES).ok()?;
        let place = |log: &[LogEntry], last: &LogEntry| {
            log.iter()
                .position(|it| (it.id, it.time, &it.message) == (last.id, last.time, &last.message))
        };
        let mut log = &log[place(&log, local.last_move.as_ref()?)?..];
        if let Some(last) = earlier.and_then(|it| it.state.local.as_ref()?.last_move.as_ref()) {
            log = &log[..place(log, last)?];
        }
        let was_merging = earlier.is_some_and(|it| it.merging().is_some());
        let (mut moves, mut from) = (Vec::<Move>::new(), earlier.and_then(Self::head));
        for LogEntry { id, message, .. } in log.iter().rev() {
            let is_forward = |from| repo.is_contained(&[from], &[*id]).unwrap_or(false);
            let brings = BRINGING.iter().any(|start| message.starts_with_str(start))
                || message.starts_with_str("commit (merge)") && !was_merging
                || message.starts_with_str("reset: ") && from.is_some_and(is_forward)
                || from.is_none() && earlier.is_none();
            match moves.last_mut() {
                Some((_, reached)) if brings && Some(*reached) == from => *reached = *id,
                _ => moves.extend(brings.then_some((from, *id))),
            }
            from = Some(*id);
        }
        Some(moves)
    }
}
