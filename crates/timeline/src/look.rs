//! Capturing the workspace for a checkpoint.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use leftoff_core::{
    Blob, Cancel, CaptureContext, Declaration, Hash, Keeping, NamedBlob, Snapshot, Status,
    replace_file,
};
use leftoff_worktree::{Ignoring, is_behind_link};
use rayon::prelude::*;

use crate::capture::Base;
use crate::log::Prints;
use crate::{
    Capturer, Checkpoint, CheckpointId, Gathered, Locked, Moment, Print, Surveys, Timeline,
    Trigger, View, combined, real_path, resolved,
};

/// The blob that lists what was passed over as ignored.
pub(crate) const IGNORED: &str = "leftoff-ignored";
/// The blob with what a write that followed was about to do.
pub(crate) const WRITTEN: &str = "leftoff-written";
/// The blob that describes the files which were too large to keep.
pub(crate) const TOO_LARGE: &str = "leftoff-too-large";

/// The file that lists the ignored and outside files which edit tools have written.
const WATCHED: &str = "watched";
const MOST_WATCHED: usize = 1000;

/// The workspace as it is now. Its content is still on disk, and may change.
pub struct Look {
    pub(crate) gathered: Gathered,
    pub(crate) prints: Prints,
    pub(crate) timeline: Timeline,
}

#[derive(Clone, Copy)]
struct Depth {
    /// It need not list the files that a [`Base`] has.
    inherits: bool,
    tells_host: bool,
}

/// What was found, before any of it is read.
pub(crate) struct Glance {
    surveys: Surveys,
    ignored: Blob,
    pub(crate) prints: Prints,
}

/// Paths as one list of bytes.
pub(crate) fn joined(paths: impl IntoIterator<Item = PathBuf>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect()
}

/// The inverse of [`joined`].
pub(crate) fn split(list: &[u8]) -> impl Iterator<Item = &Path> {
    let paths = list.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    paths.map(|path| OsStr::from_bytes(path).as_ref())
}

pub(crate) fn own_blob(name: &str, blob: Blob) -> NamedBlob {
    NamedBlob { name: name.into(), mime_type: "application/octet-stream".into(), blob }
}

impl Look {
    /// As if it had been kept. Only a [listing](Locked::listing) has every file in it.
    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.gathered.snapshot(self.timeline.places.clone());
        snapshot.kept = Some(self.timeline.kept());
        snapshot
    }

    /// Its files.
    pub fn view(&self) -> io::Result<View> {
        let inherited = self.gathered.basis.inheritance().map(|it| self.timeline.inherited(it));
        Ok(View::new(self.snapshot(), &self.timeline.scratch)?.inheriting(inherited.transpose()?))
    }
}

impl Timeline {
    /// Takes a checkpoint if one of the files, which an edit tool is about to write, is one that no
    /// scan sees. Every later checkpoint then has that file too.
    pub fn take_before_edit(
        &self,
        files: &[PathBuf],
        moment: Moment,
        cancel: &Cancel,
    ) -> io::Result<Option<Checkpoint>> {
        let ignoring = Ignoring::new(self.root());
        let unseen = files.iter().map(|file| real_path(file)).filter(|file| ignoring.hides(file));
        let unseen: Vec<_> = unseen.map(|file| self.portable(&file)).collect();
        let Some(label) = unseen.first().map(|file| file.display().to_string()) else {
            return Ok(None);
        };
        let (locked, mut watched) = (self.lock(cancel)?, self.watched());
        let first_kept: Vec<_> = unseen.into_iter().filter(|it| !watched.contains(it)).collect();
        let checkpoint = locked.take(moment.labelled(Some(label)), first_kept.clone())?;
        if !first_kept.is_empty() {
            watched.extend(first_kept);
            let newest = watched.split_off(watched.len().saturating_sub(MOST_WATCHED));
            replace_file(&self.path(WATCHED), &joined(newest), false)?;
        }
        Ok(Some(checkpoint))
    }

    /// Scans all of the workspace, so that a watcher learns of what it could not hear. No checkpoint
    /// waits for that. Says whether the work is still as in a state, and tidies if that is due.
    pub fn rescan(&self, state: Option<&CheckpointId>, cancel: &Cancel) -> io::Result<bool> {
        let depth = Depth { inherits: true, tells_host: true };
        let now = self.clone().asking_watcher(false).glance(Vec::new(), depth, cancel)?.prints;
        if let Some(locked) = self.lock_if_free() {
            self.last()?.inspect(|last| locked.tidy_if_due(last));
        }
        let Some(state) = state else { return Ok(false) };
        let then = self.log().find(state.as_str(), |it| it.checkpoint.state == *state)?;
        Ok(then.and_then(|it| it.prints).is_some_and(|then| then.work == now.work))
    }

    /// Does all that would make the next checkpoint slow, and holds up no other for a full scan.
    pub fn warm_up(&self, cancel: &Cancel) -> io::Result<()> {
        self.glance(Vec::new(), Depth { inherits: true, tells_host: true }, cancel)?;
        self.root().metadata()?;
        self.take_in_haste(Moment::new(Trigger::Timer), cancel).map(drop)
    }

    /// Whether it has so many plain files that its checkpoints inherit them. Those are quick to
    /// take, and slow to compare.
    pub fn inherits(&self) -> bool {
        Base::exists(&self.cache())
    }

    fn glance(
        &self,
        mut declared: Vec<Declaration>,
        depth: Depth,
        cancel: &Cancel,
    ) -> io::Result<Glance> {
        let (root, mut hosts) = (self.root(), self.host.declared());
        let is_whole = |state: &CheckpointId| self.store.is_whole(state.as_str());
        let base = depth.inherits.then(|| Base::load(&self.cache(), is_whole));
        let base = base.map(|base| (base.sift(&mut hosts), base));
        declared.extend(self.watched().iter().map(|path| Declaration::file(root.join(path))));
        let own = declared.into_par_iter().filter(|it| !it.is_file() || !is_behind_link(&it.path));
        // What is in a folder that took a file's place speaks for itself.
        let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|it| it.is_dir());
        let declared = own.chain(resolved(&hosts));
        let declared = declared.filter(|it| !it.is_file() || !is_folder(&it.path)).collect();
        let cache = self.cache();
        let mut context =
            CaptureContext::new(root.into(), cache, self.scratch.clone(), cancel.clone());
        context.excluded.clone_from(&self.excluded);
        context.may_ask_watcher = self.asks_watcher;
        context.keeping = Some(Keeping::new(self.kept(), self.room()? / 2));
        let capturer = Capturer::new(context, self.places.home.clone());
        let mut capturer = capturer.map_err(io::Error::other)?;
        if let Some((sifted, base)) = base {
            capturer = capturer.building_on(base, sifted);
        }
        let surveys = capturer.survey(declared);
        cancel.check()?;
        if depth.tells_host {
            self.host.surveyed(&surveys);
        }
        let ignored = surveys.all().flat_map(|survey| survey.passed_over());
        let ignored = Blob::from_bytes(joined(ignored.map(|path| self.portable(&path))));
        let surroundings = surveys.all().filter_map(|survey| survey.surroundings());
        let Print { setup, problems, .. } = surveys.print();
        let prints = Prints {
            work: Hash::of_json(&(surveys.sum, setup, problems)).into(),
            surroundings: combined(surroundings.collect()).into(),
            ignored: ignored.info().hash.into(),
        };
        Ok(Glance { surveys, ignored, prints })
    }

    fn watched(&self) -> Vec<PathBuf> {
        split(&fs::read(self.path(WATCHED)).unwrap_or_default()).map(Path::to_owned).collect()
    }
}

impl Locked {
    /// Captures the workspace, and what is declared here too.
    pub fn look(&self, also: Vec<Declaration>) -> io::Result<Look> {
        let depth = Depth { inherits: true, tells_host: true };
        self.gather(self.timeline.glance(also, depth, &self.cancel)?)
    }

    /// The same, but it inherits no file from another checkpoint. A write starts from one.
    pub fn listing(&self, also: Vec<Declaration>) -> io::Result<Look> {
        let depth = Depth { inherits: false, tells_host: true };
        self.gather(self.timeline.glance(also, depth, &self.cancel)?)
    }

    pub(crate) fn take(
        &self,
        mut moment: Moment,
        first_kept: Vec<PathBuf>,
    ) -> io::Result<Checkpoint> {
        let also = first_kept.iter().map(|path| Declaration::file(self.timeline.root().join(path)));
        let tells_host = !self.is_hurried && !moment.is_around_tool();
        let depth = Depth { inherits: true, tells_host };
        let glance = self.timeline.glance(also.collect(), depth, &self.cancel)?;
        moment.label =
            moment.label.map(|it| self.timeline.host.label(&it)).filter(|it| !it.is_empty());
        let may_repeat = first_kept.is_empty() && !glance.surveys.founds_base();
        match self.repeat(glance.prints, &moment).filter(|_| may_repeat) {
            Some(last) => self.add_again(last, moment),
            None => self.add(self.gather(glance)?, moment, first_kept, &[]),
        }
    }

    fn gather(&self, Glance { surveys, ignored, prints }: Glance) -> io::Result<Look> {
        let mut gathered = surveys.gather(&[IGNORED, WRITTEN, TOO_LARGE].map(String::from));
        self.cancel.check()?;
        // What cannot be read is an omission, so this is the timeline's own failure.
        let failed = gathered.manifest.entries().find(|(.., it)| it.status == Status::GatherFailed);
        if let Some((path, _, outcome)) = failed {
            let cause = outcome.error.as_deref().unwrap_or_default();
            return Err(io::Error::other(format!("{}: {cause}", path.display())));
        }
        gathered.blobs.push(own_blob(IGNORED, ignored));
        Ok(Look { gathered, prints, timeline: self.timeline.clone() })
    }
}
