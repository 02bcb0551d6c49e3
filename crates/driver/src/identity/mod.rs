//! Which workspace is at a path.
//!
//! A workspace's state folder is named after its path, so finding it costs nothing. The folder
//! says whose it is. It follows a workspace that has moved, and what it knew of a workspace is
//! parked when another one takes the path.

mod marks;
mod witness;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use leftoff_core::{Hash, create_private_folder, replace_file, text};
use serde::{Deserialize, Serialize};

use crate::held::TaskFiles;
use marks::{Kinship, Marks};
pub(crate) use witness::Witness;

const FILE: &str = "identity.json";
/// What a new workspace must not inherit. Runs and saved work stay with the path, since a folder
/// that was deleted is when they are needed most.
const PERSONAL: [&str; 4] = ["task", "tasks", "restoring.json", FILE];
/// How long parked state waits for its workspace to turn up.
const PARKED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// Whose a state folder is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// It stays the same for the workspace's life.
    pub(crate) id: String,
    #[serde(with = "text")]
    root: PathBuf,
    /// Where the workspace was before.
    #[serde(with = "text")]
    former: Vec<PathBuf>,
    marks: Marks,
}

impl Identity {
    /// Makes `folder` the state of the workspace that is at `root` now, if there is one.
    pub(crate) fn settle(folder: &Path, root: &Path) -> io::Result<Option<Self>> {
        let is_current = |known: &Self| {
            known.root == root && Marks::of(root, Some(&known.marks)).as_ref() == Some(&known.marks)
        };
        if let Some(known) = Self::read(folder).filter(is_current) {
            return Ok(Some(known));
        }
        let all = folder.parent().unwrap_or(folder);
        create_private_folder(all)?;
        let one_at_a_time = File::open(all)?;
        one_at_a_time.lock()?;

        let known = Self::read(folder);
        let Some(marks) = Marks::of(root, known.as_ref().map(|known| &known.marks)) else {
            return Ok(None);
        };
        let kinship = known.as_ref().map(|known| known.marks.kinship(&marks, root));
        let moved = || Self::moved_to(root, &marks, folder);
        let earlier = match (known, kinship) {
            (known, Some(Kinship::Same)) => known,
            (known, _) if let Some((from, moved)) = moved() => {
                park_whole(folder, known.as_ref().map_or("unknown", |known| &known.id))?;
                fs::rename(from, folder)?;
                if !moved.marks.is_renamed_to(&marks, root) {
                    forget_what_is_not_in(root, folder)?;
                }
                Some(moved)
            }
            (Some(known), _) if known.is_beside(root) => known.park(folder, true).map(|()| None)?,
            (known, Some(Kinship::Copy)) => forget_what_is_not_in(root, folder).map(|()| known)?,
            (Some(known), _) => known.park(folder, false).map(|()| None)?,
            // State from before there were identities is this workspace's, unless that is younger.
            (None, _) => {
                let is_older = |files: &TaskFiles| {
                    files.written_at().is_some_and(|at| marks.is_newer_than(at))
                };
                TaskFiles::all_in(folder).filter(is_older).try_for_each(|files| files.forget())?;
                None
            }
        };
        let identity = Self::after(earlier, root, marks);
        replace_file(&folder.join(FILE), &serde_json::to_vec(&identity)?, false)?;
        Ok(Some(identity))
    }

    /// Clears `folder` for a workspace that is about to be made.
    pub(crate) fn vacate(folder: &Path) -> io::Result<()> {
        Self::read(folder).map_or(Ok(()), |gone| gone.park(folder, gone.is_beside(&gone.root)))
    }

    pub(crate) fn has_moved(&self) -> bool {
        !self.former.is_empty()
    }

    /// Where a path that was noted under one of the workspace's former roots is now.
    pub(crate) fn relocated(&self, path: PathBuf) -> PathBuf {
        let rests = self.former.iter().chain([&self.root]).flat_map(|root| path.strip_prefix(root));
        let rest = rests.min_by_key(|rest| rest.as_os_str().len());
        rest.map(|rest| self.root.iter().chain(rest).collect()).unwrap_or(path)
    }

    fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(FILE)).ok()?).ok()
    }

    /// A new id is derived, so that a sandbox with a state folder of its own comes to the same.
    fn after(earlier: Option<Self>, root: &Path, marks: Marks) -> Self {
        let (id, mut former) = match earlier {
            Some(earlier) => (earlier.id, [earlier.former, vec![earlier.root]].concat()),
            None => {
                (format!("{:.16}", Hash::of_json(&(root.to_string_lossy(), &marks))), Vec::new())
            }
        };
        former.retain(|former| former != root);
        former.sort();
        former.dedup();
        Self { id, root: root.to_owned(), former, marks }
    }

    /// The state folder and identity of the workspace that has moved to `root`, if one has.
    fn moved_to(root: &Path, marks: &Marks, except: &Path) -> Option<(PathBuf, Self)> {
        let folders = fs::read_dir(except.parent()?).ok()?.flatten().map(|entry| entry.path());
        let others = folders.filter(|folder| folder != except);
        others.filter_map(|folder| Self::read(&folder).map(|it| (folder, it))).find(|(_, it)| {
            // Between file systems a move is a copy.
            let is_copied = || it.root != root && it.marks.is_copied_to(root);
            let has_left = || it.root == root || !it.is_at(&it.root);
            (it.marks.is_renamed_to(marks, root) || is_copied()) && has_left()
        })
    }

    fn is_at(&self, root: &Path) -> bool {
        Marks::of(root, Some(&self.marks))
            .is_some_and(|now| self.marks.kinship(&now, root) == Kinship::Same)
    }

    /// Whether it was renamed within its parent folder, as to `project.old`.
    fn is_beside(&self, root: &Path) -> bool {
        let beside = root.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
        beside.map(|entry| entry.path()).any(|other| {
            Marks::of(&other, Some(&self.marks))
                .is_some_and(|now| self.marks.is_renamed_to(&now, &other))
        })
    }

    /// Sets this workspace's state aside, where [`moved_to`](Self::moved_to) finds it.
    fn park(&self, folder: &Path, is_alive: bool) -> io::Result<()> {
        if is_alive {
            return park_whole(folder, &self.id);
        }
        let parked = parking_place(folder, &self.id)?;
        create_private_folder(&parked)?;
        let mut present = PERSONAL.iter().filter(|name| folder.join(name).exists());
        present.try_for_each(|name| fs::rename(folder.join(name), parked.join(name)))
    }
}

/// A copy may be older than the last snapshot, and must not claim to have deleted what came since.
fn forget_what_is_not_in(copy: &Path, folder: &Path) -> io::Result<()> {
    let is_in_copy = |files: &TaskFiles| {
        let witnesses = files.held().witnesses;
        !witnesses.is_empty() && witnesses.iter().all(|witness| witness.is_in(copy))
    };
    TaskFiles::all_in(folder).filter(|files| !is_in_copy(files)).try_for_each(|it| it.forget())
}

fn park_whole(folder: &Path, id: &str) -> io::Result<()> {
    if folder.exists() { fs::rename(folder, parking_place(folder, id)?) } else { Ok(()) }
}

/// Also removes what has been parked for too long.
fn parking_place(folder: &Path, id: &str) -> io::Result<PathBuf> {
    let now = Timestamp::now();
    for other in fs::read_dir(folder.parent().unwrap_or(folder))?.flatten().map(|it| it.path()) {
        let parked_at = other.extension().and_then(|time| time.to_str()?.parse().ok());
        if parked_at.is_some_and(|at: i64| at < (now - PARKED_FOR).as_microsecond()) {
            let _ = fs::remove_dir_all(other);
        }
    }
    Ok(folder.with_file_name(format!("{id}.{}", now.as_microsecond())))
}
