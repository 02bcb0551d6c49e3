//! The checkpoint before a write. Rewinding to it takes the write back.

use std::io::{self, BufWriter, IntoInnerError, Write as _};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use leftoff_core::{Blob, Declaration, Scratch, Snapshot, Spool, text};
use leftoff_worktree::{Edit, Replaces, database_of, under};
use rayon::prelude::*;
use serde::{Deserialize, Serializer};
use serde_json::Value;

use super::{Write, WriteError};
use crate::look::{WRITTEN, own_blob};
use crate::{CheckpointId, Locked, Look, Moment, Seen, View};

/// What the write that followed a checkpoint was about to do.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Written {
    /// The files that it made, and all that its steps touched. A rewind to the checkpoint puts
    /// these as they were, although it leaves others of their kind alone.
    #[serde(with = "text")]
    pub paths: Vec<PathBuf>,
    /// What else the writer will need in order to take it back.
    pub note: Option<Value>,
}

impl Written {
    /// There may be too many paths to hold at once.
    fn encode(
        paths: impl Iterator<Item = PathBuf>,
        note: Option<Value>,
        spool: Spool,
    ) -> io::Result<Blob> {
        let mut out = BufWriter::new(spool);
        write!(out, r#"{{"note":{},"paths":"#, note.unwrap_or_default())?;
        let paths = paths.map(|path| text::AsText::to_text(&path));
        serde_json::Serializer::new(&mut out).collect_seq(paths)?;
        out.write_all(b"}")?;
        out.into_inner().map_err(IntoInnerError::into_error)?.finish()
    }

    pub(crate) fn read(blob: &Blob, snapshot: &Snapshot) -> io::Result<Self> {
        let Self { paths, note } = serde_json::from_slice(&blob.read()?)?;
        let paths = paths.iter().filter_map(|path| Some(snapshot.place(path).ok()?.path));
        Ok(Self { paths: paths.collect(), note })
    }
}

/// The first of these files that a view lacks. With `reads`, damaged content counts too.
fn first_lacking<'a>(view: &View, files: &'a [Edit], reads: bool) -> Option<&'a Path> {
    let has = |edit: &Edit| match view.get(&edit.path) {
        // What is committed is not the timeline's only copy.
        Ok(Seen::File(file)) if reads && !file.version.loose_mode => {
            file.content.write_to(&mut io::sink()).is_ok()
        }
        seen => matches!(seen, Ok(Seen::File(_))),
    };
    files.par_iter().find_first(|edit| !has(edit)).map(|edit| edit.path.as_path())
}

/// What a checkpoint must know of the write that follows it.
pub(super) struct Stake {
    /// The edits that overwrite something.
    at_risk: Vec<Edit>,
    written: Blob,
}

impl Stake {
    pub(super) fn of(write: &Write, note: Option<Value>, scratch: &Scratch) -> io::Result<Self> {
        let made = write.edits.iter().filter(|edit| edit.is_leaf() && !edit.exists());
        let batches = write.edits.iter().flat_map(|edit| &edit.batches);
        let size =
            batches.clone().map(|it| it.files.len() * it.folder.as_os_str().len()).sum::<usize>();
        let batched = batches.flat_map(|batch| batch.paths());
        let touched = write.steps.iter().flat_map(|step| step.touches());
        let paths = made.map(|edit| edit.path.clone()).chain(batched).chain(touched);
        Ok(Self {
            at_risk: write.edits.iter().filter(|edit| edit.finds_content()).cloned().collect(),
            written: Written::encode(paths, note, scratch.spool_for(size as u64))?,
        })
    }
}

impl Locked {
    /// Takes a checkpoint that has all that `write` overwrites, ignored or not. `present` is used
    /// if it will do. It is synced to disk with the content that the write stages.
    pub fn save(
        &self,
        write: &Write,
        present: Option<Look>,
        moment: Moment,
        note: Option<Value>,
    ) -> Result<CheckpointId, WriteError> {
        let stake = Stake::of(write, note, &self.timeline.scratch);
        stake.and_then(|stake| self.save_stake(stake, present, moment)).map_err(WriteError::Unsaved)
    }

    pub(super) fn save_stake(
        &self,
        Stake { at_risk, written }: Stake,
        mut present: Option<Look>,
        moment: Moment,
    ) -> io::Result<CheckpointId> {
        let mut needed: Vec<_> = at_risk.iter().map(|edit| edit.path.clone()).collect();
        // A log is brought back only with its database.
        let databases = at_risk.iter().filter_map(|it| database_of(it.path.as_os_str().as_bytes()));
        needed.extend(databases.map(|path| under("".as_ref(), path)).filter(|it| it.is_file()));
        let written = own_blob(WRITTEN, written);
        let precious = at_risk.iter().filter(|edit| edit.replaces != Replaces::Committed);
        let precious: Vec<_> = precious.cloned().collect();

        // Work that the plan did not expect may have been done after the look.
        let will_do = |look: &Look| {
            at_risk.iter().all(|edit| edit.replaces != Replaces::LocalWork)
                && look.view().is_ok_and(|view| first_lacking(&view, &at_risk, false).is_none())
        };
        let mut attempt = || {
            let look = present.take().filter(will_do).map(Ok);
            let files = || needed.iter().map(Declaration::file).collect();
            let mut look = look.unwrap_or_else(|| self.listing(files()))?;
            look.gathered.blobs.push(written.clone());
            let saved = self.add(look, moment.clone(), Vec::new(), &needed)?.id;
            match first_lacking(&self.timeline.view(&saved)?, &precious, true) {
                Some(path) => Err(io::Error::new(
                    io::ErrorKind::InvalidData,
                    format!("{} cannot be read", path.display()),
                )),
                None => Ok(saved),
            }
        };
        match attempt() {
            // Reading removes a damaged chunk, whose content is then stored anew.
            Err(error) if error.kind() == io::ErrorKind::InvalidData => attempt(),
            saved => saved,
        }
    }
}
