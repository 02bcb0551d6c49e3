//! Whether a surveyed workspace is worth storing.

use leftoff_core::{Deadline, Stored, Upload, heads};
use leftoff_timeline::Surveys;

use crate::held::{Held, Line};

/// What is known once the workspace has been surveyed and the store has answered.
pub(super) struct Prepared {
    pub(super) surveys: Surveys,
    pub(super) upload: Box<dyn Upload>,
    pub(super) line: Line,
    pub(super) held: Held,
    /// By when the blobs must be stored.
    pub(super) deadline: Deadline,
}

/// How the workspace stands to what the store has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// The store lacks its work, or has a choice between heads to learn of.
    Ahead,
    /// It is as a head that is whole.
    AtHead,
    /// It is as a snapshot from which others have gone on.
    Behind,
}

/// What a snapshot is stored for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Work,
    /// It takes no place in the task's history.
    RunAlone,
}

impl Standing {
    /// `None` if nothing is to be stored.
    pub(super) fn purpose(self, has_run_news: bool, keeps_history: bool) -> Option<Purpose> {
        match self {
            Self::Ahead => Some(Purpose::Work),
            _ if !has_run_news => None,
            _ if keeps_history => Some(Purpose::RunAlone),
            // Without history, each snapshot takes the place of the last, which may be newer.
            Self::AtHead => Some(Purpose::Work),
            Self::Behind => None,
        }
    }
}

impl Prepared {
    fn heads(&self) -> impl Iterator<Item = &Stored> {
        heads(self.upload.latest()).into_iter()
    }

    pub(super) fn own_head(&self) -> Option<&Stored> {
        self.heads().find(|head| head.manifest.id == self.held.id)
    }

    pub(super) async fn standing(&mut self) -> Standing {
        let Some(id) = self.held.id.clone().filter(|_| self.is_unchanged()) else {
            return Standing::Ahead;
        };
        if self.own_head().is_none() {
            Standing::Behind
        } else if self.upload.has_holes(&id).await {
            Standing::Ahead
        } else {
            Standing::AtHead
        }
    }

    fn is_unchanged(&self) -> bool {
        let Some(parent) = &self.held.id else { return false };
        let is_stored = self.heads().any(|head| {
            head.manifest.id.as_ref() == Some(parent) || head.manifest.supersedes(parent)
        });
        // The workspace has given up a head that it once held, or was told to choose another.
        let (taken, is_head) = (self.held.taken(&self.line), self.own_head().is_some());
        let is_given_up = |id| taken.contains(id) || is_head && self.held.chosen_over.contains(id);
        let mut others = self.heads().flat_map(|head| &head.manifest.id).filter(|id| *id != parent);
        self.held.print == Some(self.surveys.print())
            && self.held.line_at == self.line.last
            && is_stored
            && !others.any(is_given_up)
    }
}
