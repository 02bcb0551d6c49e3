//! The versions that one file went through in a run, and what it would be without some of them.

use std::io;

use leftoff_core::{Blob, Content, Digest, KeptFile, Version};
use leftoff_timeline::{Seen, has_same_mode};
use leftoff_worktree::patch::{is_binary, weave};

use crate::LARGEST_MERGED;
use crate::spans::Author;

pub(crate) struct Versions {
    first: Seen,
    /// Each differs from the one before.
    later: Vec<(Seen, Author)>,
}

/// A file's change in a run, without what is known to be others'.
pub(crate) struct Share {
    pub(crate) before: Seen,
    pub(crate) author: Author,
    /// If the author is unknown and a part is the run's, the file without just that part. It is
    /// not known if others built on that.
    pub(crate) without_own: Option<Seen>,
}

impl Versions {
    pub(crate) fn new(first: Seen) -> Self {
        Self { first, later: Vec::new() }
    }

    pub(crate) fn last(&self) -> &Seen {
        self.later.last().map_or(&self.first, |(seen, _)| seen)
    }

    pub(crate) fn add(&mut self, seen: Seen, author: Author) {
        if !self.last().agrees_with(&seen) {
            self.later.push((seen, author));
        }
    }

    pub(crate) fn has_changed(&self) -> bool {
        !self.later.is_empty()
    }

    pub(crate) fn has(&self, author: Author) -> bool {
        self.later.iter().any(|(_, by)| *by == author)
    }

    /// `None` if the run's record has nothing to say of the file.
    pub(crate) fn share(&self) -> Option<Share> {
        let is_back = self.first.agrees_with(self.last());
        let share = |before, author| Some(Share { before, author, without_own: None });
        let without_own = || self.without(|by| by == Author::This);
        let without_own = || without_own().filter(|it| !it.agrees_with(self.last()));
        let inseparable = self.has(Author::This).then_some(Seen::Unreadable);
        match (self.has(Author::This), self.has(Author::Unknown)) {
            (true, true) if is_back => share(without_own()?, Author::This),
            _ if is_back => None,
            (false, false) if self.has(Author::Rival) => share(self.first.clone(), Author::Rival),
            (false, false) => None,
            (_, has_unknown) => {
                match self.without(|by| matches!(by, Author::This | Author::Unknown)) {
                    Some(before) if before.agrees_with(self.last()) => None,
                    Some(before) if !has_unknown => share(before, Author::This),
                    before => Some(Share {
                        before: before.unwrap_or_else(|| self.first.clone()),
                        author: Author::Unknown,
                        without_own: without_own().or(inseparable),
                    }),
                }
            }
        }
    }

    /// The last version with some authors' changes taken back, unless others build on those.
    fn without(&self, goes: impl Fn(Author) -> bool) -> Option<Seen> {
        let (mut seen, mut end) = (self.last().clone(), self.later.len());
        for changes in self.later.chunk_by(|a, b| goes(a.1) == goes(b.1)).rev() {
            end -= changes.len();
            let (to, author) = changes.last()?;
            if goes(*author) {
                let from = self.later[..end].last().map_or(&self.first, |(seen, _)| seen);
                seen = taken_back(seen, from, to)?;
            }
        }
        Some(seen)
    }
}

/// What is there `now`, without the change from one version to another.
fn taken_back(now: Seen, from: &Seen, to: &Seen) -> Option<Seen> {
    if now.agrees_with(to) || now.agrees_with(from) {
        return Some(from.clone());
    } else if from.agrees_with(to) {
        return Some(now);
    }
    let (Seen::File(now), Seen::File(to)) = (&now, to) else { return None };
    // Of a file that was new, what others have added to it stays.
    let empty = KeptFile::new(to.version, 0, ());
    let from = if let Seen::File(from) = from { from } else { &empty };
    let text = |file: &KeptFile| {
        (file.version.kind.is_file() && file.size <= LARGEST_MERGED).then_some(())?;
        bytes_of(&*file.content).ok().filter(|bytes| !is_binary(bytes))
    };
    let blob = Blob::from_bytes(weave(&text(to)?, [&text(now)?, &text(from)?])?);
    let mode = if has_same_mode(&from.version, &to.version) { now.version } else { from.version };
    let version = Version { digest: Digest::Blake3(blob.info().hash), ..mode };
    Some(Seen::File(KeptFile::new(version, blob.size(), blob)))
}

pub(crate) fn bytes_of(content: &dyn Content) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    content.write_to(&mut bytes).map(|()| bytes)
}
