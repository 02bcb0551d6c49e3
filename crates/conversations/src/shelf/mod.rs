//! A workspace's copies of its sessions.

mod compare;
mod follow;
mod fork;
mod heard;
mod place;
mod retell;
mod travel;
mod version;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use leftoff_core::{Hash, Lineage, Lock, RegistryError, Task, replace_file};
use serde::{Deserialize, Serialize};

pub use fork::{Cut, Fork};
pub use heard::Heard;
pub use place::Placed;
pub use travel::{Arrival, Carried, Origin, Parcel};
pub use version::Version;

use crate::strand::Segments;
use crate::{Client, Conversation, Mask, Site, Span, client};

const INDEX: &str = "index.json";
/// Past this many, the sessions that were used longest ago are forgotten.
const MOST_SESSIONS: usize = 100;

/// Why a conversation cannot be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing was said here, and nothing has arrived.
    #[error("there is no conversation to go on with")]
    NoConversation,
    /// No session, or more than one, has an id that starts so. The ids that there are follow.
    #[error("{:?} is not the id of one session; there are: {}", .0, .1.join(", "))]
    NoSuchSession(String, Vec<String>),
    /// Nothing had been said by then.
    #[error("no conversation is known from that moment")]
    NothingThen,
    /// This program cannot read or write that client's sessions.
    #[error(transparent)]
    Client(#[from] RegistryError),
    /// The disk or the client's program failed.
    #[error("the conversation cannot be read or written: {0}")]
    Io(#[from] io::Error),
}

/// What is masked.
#[derive(Clone, Copy)]
pub struct Secrets<'a> {
    /// Masks them.
    pub mask: Mask<'a>,
    /// Changes when more of them become known.
    pub edition: &'a dyn Fn() -> Hash,
}

/// The sessions of one workspace. It is locked while it is open, and changes once it is
/// [saved](Self::save).
pub struct Shelf {
    folder: PathBuf,
    site: Site,
    segments: Segments,
    index: Index,
    /// The index as it is on disk.
    saved: Vec<u8>,
    _lock: Lock,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Index {
    sessions: Vec<Session>,
    /// Counts what has been said here.
    revision: u64,
    tasks: BTreeMap<Task, Exchange>,
    /// When each client's folders were last searched.
    searched: BTreeMap<String, SystemTime>,
}

/// What has gone to and come from a task's store.
#[derive(Default, Serialize, Deserialize)]
struct Exchange {
    sent: u64,
    /// The snapshots whose conversations are here.
    seen: Lineage,
    /// Those of them that the workspace went on from.
    followed: Lineage,
}

#[derive(Clone, Serialize, Deserialize)]
struct Session {
    version: Version,
    /// With none, it joins the first task that takes a snapshot.
    tasks: BTreeSet<Task>,
    /// By this machine's clock: when it last went on, or arrived.
    used: Timestamp,
    /// The shelf's revision when it last went on here.
    revision: u64,
    /// The edition of the secrets that are masked in it. One that has only arrived has none.
    masked: Option<Hash>,
    /// Set if a client on this machine has it.
    local: Option<follow::Local>,
}

impl Session {
    fn new(version: Version, tasks: impl IntoIterator<Item = Task>) -> Self {
        let (tasks, used) = (tasks.into_iter().collect(), Timestamp::now());
        Self { version, tasks, used, revision: 0, masked: None, local: None }
    }

    fn belongs_to(&self, task: Option<&Task>) -> bool {
        self.tasks.is_empty() || task.is_none_or(|task| self.tasks.contains(task))
    }

    fn client(&self) -> Result<&'static dyn Client, RegistryError> {
        client(&self.version.harness)
    }
}

impl Shelf {
    /// Waits for the shelf in this private folder, and takes in what hooks have [heard](Heard).
    pub fn open(folder: &Path, site: Site) -> io::Result<Self> {
        let _lock = Lock::folder(folder, &site.cancel)?;
        let saved = std::fs::read(folder.join(INDEX)).unwrap_or_default();
        // All of it can be had again, from the clients or from the store.
        let index = serde_json::from_slice(&saved).unwrap_or_default();
        let segments = Segments(folder.join("segments"));
        let mut shelf = Self { folder: folder.into(), site, segments, index, saved, _lock };
        shelf.forget_damaged();
        shelf.take_heard()?;
        Ok(shelf)
    }

    /// Makes the changes last, and removes what nothing needs any more.
    pub fn save(&mut self) -> io::Result<()> {
        let sessions = &mut self.index.sessions;
        sessions.sort_by_key(|session| session.used);
        sessions.drain(..sessions.len().saturating_sub(MOST_SESSIONS));
        let json = serde_json::to_vec(&self.index)?;
        if json != self.saved {
            replace_file(&self.folder.join(INDEX), &json, false)?;
            self.saved = json;
            self.segments.sweep(self.index.sessions.iter().flat_map(|it| it.version.segments()));
        }
        Ok(())
    }

    /// What was said in one run.
    pub fn of_run(
        &mut self,
        span: &Span,
        secrets: Secrets<'_>,
    ) -> io::Result<Option<Conversation>> {
        self.refresh_since(span.start, secrets);
        self.save()?;
        let versions = self.index.sessions.iter().filter_map(|it| span.narrow(&it.version));
        let readable = versions
            .map(|it| it.with_main(it.main().iter().map(|it| self.segments.blob(it)).collect()));
        crate::of_run(span, &readable.collect::<Vec<_>>())
    }

    /// A crash can leave a segment short. The client, or the store, still has what was in it.
    fn forget_damaged(&mut self) {
        for session in &mut self.index.sessions {
            if !session.version.contents().all(|info| self.segments.has(info)) {
                session.start_over();
                let forget = |it: &mut Exchange| (it.seen, it.followed) = Default::default();
                self.index.tasks.values_mut().for_each(forget);
            }
        }
    }

    fn local(&self, harness: &str, id: &str) -> Option<usize> {
        let is_it = |it: &Session| it.version.harness == harness && it.version.id == id;
        self.index.sessions.iter().position(|it| it.local.is_some() && is_it(it))
    }

    /// Adds a session that began here, and gives its place.
    fn add(&mut self, mut session: Session) -> usize {
        self.index.revision += 1;
        session.revision = self.index.revision;
        self.index.sessions.push(session);
        self.index.sessions.len() - 1
    }
}
