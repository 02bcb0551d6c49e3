//! What a run's tools did and when, as its hooks tell. Each note is one append, and takes no lock.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use leftoff_core::{Blob, BlobInfo, Cancel, Digest, Hash, KeptFile, Version, text};
use leftoff_timeline::{CheckpointId, Seen, real_path};
use leftoff_worktree::{Algorithm, Memory, Observed, Stamp};
use serde::{Deserialize, Serialize};

use crate::files::{append, optional};
use crate::{LARGEST_MERGED, Result, RunId, Runs};

const MARKS: &str = "marks";

/// What a hook knows of a run's tools.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ToolUse<'a> {
    /// Every tool that writes will be reported, so what changes between them is not the run's.
    Reported,
    /// This command starts, in this state of the workspace if that could be captured.
    CommandStart(&'a str, Option<&'a CheckpointId>),
    /// It has ended, in this state.
    CommandEnd(&'a str, Option<&'a CheckpointId>),
    /// An edit tool is about to write or delete these absolute paths.
    EditStart(&'a [PathBuf]),
    /// One has written these.
    EditEnd(&'a [PathBuf]),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) time: Timestamp,
    /// The other work tree in which the tool worked.
    #[serde(with = "text")]
    pub(crate) within: Option<PathBuf>,
    pub(crate) event: Event,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    Reported,
    Command { edge: Edge, text: Hash, state: Option<CheckpointId> },
    Edit { edge: Edge, files: Vec<Sighting> },
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Edge {
    Start,
    End,
}

/// One file, which is far quicker to look at than the whole workspace.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sighting {
    /// Absolute, or relative to the workspace.
    #[serde(with = "text")]
    pub(crate) path: PathBuf,
    /// Its version and size, unless it is absent.
    file: Option<(Version, u64)>,
}

impl Event {
    pub(crate) fn is_tool(&self) -> bool {
        !matches!(self, Self::Reported)
    }
}

impl Sighting {
    /// Its content is in the run's `open` folder, if it was small enough to merge.
    pub(crate) fn seen(&self, open: &Path) -> Seen {
        let kept = |(version, size): (Version, u64)| {
            let Digest::Blake3(hash) = version.digest else { return None };
            let copy = Blob::in_file(open.join(hash.to_string()), BlobInfo { size, hash });
            Some(KeptFile::new(version, size, copy))
        };
        self.file.and_then(kept).into()
    }
}

/// Whether these are the marks of a run all of whose tools are reported.
pub(crate) fn are_whole(marks: &[Mark]) -> bool {
    marks
        .iter()
        .any(|it| matches!(it.event, Event::Reported | Event::Command { edge: Edge::End, .. }))
}

impl Runs {
    /// Notes a tool's use, in the workspace or `within` another work tree of its repository. A
    /// run that has ended takes no notes, unless it was only an undo that ended it.
    pub fn mark(
        &self,
        id: &RunId,
        used: ToolUse<'_>,
        within: Option<&Path>,
        cancel: &Cancel,
    ) -> Result<()> {
        if !self.is_open(id) {
            let goes_on = matches!(used, ToolUse::CommandStart(..) | ToolUse::EditStart(_));
            if !(goes_on && self.read(id, |file| file.state())?.is_paused) {
                return Ok(());
            }
            self.begin(id, Default::default(), cancel)?;
        }
        let command = |edge, text: &str, state: Option<&CheckpointId>| Event::Command {
            edge,
            text: Hash::of(text.as_bytes()),
            state: state.cloned(),
        };
        let edit = |edge, paths: &[PathBuf]| Event::Edit {
            edge,
            files: paths.iter().flat_map(|path| self.sight(id, path, cancel)).collect(),
        };
        let event = match used {
            ToolUse::Reported => Event::Reported,
            ToolUse::CommandStart(text, state) => command(Edge::Start, text, state),
            ToolUse::CommandEnd(text, state) => command(Edge::End, text, state),
            ToolUse::EditStart(paths) => edit(Edge::Start, paths),
            ToolUse::EditEnd(paths) => edit(Edge::End, paths),
        };
        let mark = Mark { time: Timestamp::now(), within: within.map(Into::into), event };
        let json = serde_json::to_vec(&mark).map_err(io::Error::from)?;
        Ok(append(&self.marks_file(id), &[b"\n", &json[..]].concat())?)
    }

    /// Oldest first.
    pub(crate) fn marks(&self, id: &RunId) -> io::Result<Vec<Mark>> {
        let lines = optional(fs::read(self.marks_file(id)))?.unwrap_or_default();
        let lines = lines.split(|&byte| byte == b'\n');
        let mut marks: Vec<Mark> = lines.flat_map(serde_json::from_slice).collect();
        marks.sort_by_key(|mark| mark.time);
        Ok(marks)
    }

    pub(crate) fn marks_file(&self, id: &RunId) -> PathBuf {
        self.run_folder(id).join(MARKS)
    }

    /// An edit tool writes through links.
    fn sight(&self, id: &RunId, path: &Path, cancel: &Cancel) -> io::Result<Sighting> {
        let path = real_path(path);
        let observe = |it| Observed::new(&path, it, Algorithm::Blake3, &Memory::default(), cancel);
        let stamp = Stamp::of(&path)?.filter(|it| it.kind().is_some_and(|kind| kind.is_file()));
        let file = stamp.map(observe).transpose()?.map(|it| (it.version, it.stamp.size));
        if let Some((Version { digest: Digest::Blake3(hash), .. }, ..=LARGEST_MERGED)) = file {
            let copy = self.open_folder(id).join(hash.to_string());
            // Without it, only a file that someone else edited too is in doubt.
            let _ = copy.exists() || fs::copy(&path, copy).is_ok();
        }
        Ok(Sighting { path: path.strip_prefix(self.root()).unwrap_or(&path).into(), file })
    }
}
