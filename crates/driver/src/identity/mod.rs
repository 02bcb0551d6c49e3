//! Which workspace is at a path.
//!
//! A workspace's state folder is named after its path, so finding it costs nothing. The folder
//! says whose it is. It follows a workspace that has moved, and what it knew of a workspace is
//! parked when another one takes the path.

mod marks;
mod witness;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use leftoff_core::{Hash, Lock, create_private_folder, replace_file, text};
use serde::{Deserialize, Serialize};

use crate::held::TaskFiles;
use crate::tidy::paths_in;
use marks::{Kinship, Marks};
pub(crate) use witness::Witness;

const FILE: &str = "identity.json";
/// What a new workspace must not inherit. Runs and the timeline stay with the path, since a folder
/// that was deleted is when they are needed most.
const PERSONAL: [&str; 4] = ["restoring.json", "task", "tasks", FILE];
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
        let _one_at_a_time = Lock::folder(all, &Default::default())?;

        let known = Self::read(folder);
        let Some(marks) = Marks::of(root, known.as_ref().map(|known| &known.marks)) else {
            return Ok(None);
        };
        let kinship = known.as_ref().map(|known| known.marks.kinship(&marks, root));
        let moved = || Self::moved_to(root, &marks, folder);
        // A `.git` that was taken away and put back brings its workspace along.
        let has_git_back = |known: &Self| {
            !known.marks.has_git()
                && marks.has_git()
                && moved().is_some_and(|(_, it)| it.marks.has_git())
        };
        let earlier = match (known, kinship) {
            (Some(known), Some(Kinship::Same)) if !has_git_back(&known) => Some(known),
            (known, _) if let Some((from, moved)) = moved() => {
                let id = known.as_ref().map_or("unknown", |known| &known.id);
                let is_personal = |path: &PathBuf| PERSONAL.iter().any(|name| path.ends_with(name));
                if paths_in(&from).iter().all(is_personal) {
                    swap_in(&from, folder, id, &PERSONAL)?;
                } else {
                    park_whole(folder, id)?;
                    fs::rename(from, folder)?;
                }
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

    /// The root of the workspace whose state `folder` is.
    pub(crate) fn root_in(folder: &Path) -> Option<PathBuf> {
        Some(Self::read(folder)?.root)
    }

    /// Takes the folder at `root`, which a rewind has made again, for the workspace with this `id`
    /// if that was parked, and else for the one that `folder` has.
    pub(crate) fn revive(folder: &Path, root: &Path, id: Option<&str>) -> io::Result<()> {
        let all = folder.parent().unwrap_or(folder);
        let _one_at_a_time = Lock::folder(all, &Default::default())?;
        let mut known = Self::read(folder);
        let is_wanted = |parked: &PathBuf| {
            parked.extension().is_some()
                && Self::read(parked).is_some_and(|it| Some(&*it.id) == id && it.root == root)
        };
        let is_another = id.is_some() && known.as_ref().map(|known| &*known.id) != id;
        let parked = is_another.then(|| paths_in(all).into_iter().rfind(is_wanted)).flatten();
        if let Some(parked) = parked {
            // The rewind is not done yet, so its journal stays.
            swap_in(
                &parked,
                folder,
                known.as_ref().map_or("unknown", |it| &it.id),
                &PERSONAL[1..],
            )?;
            known = Self::read(folder);
        }
        let Some((known, marks)) =
            known.and_then(|it| Marks::of(root, Some(&it.marks)).map(|now| (it, now)))
        else {
            return Ok(());
        };
        replace_file(&folder.join(FILE), &serde_json::to_vec(&Self { marks, ..known })?, false)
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
        move_all(&PERSONAL, folder, &parking_place(folder, &self.id)?)
    }
}

/// Parks these files of the workspace `id`, and takes the `parked` ones in their place.
fn swap_in(parked: &Path, folder: &Path, id: &str, names: &[&str]) -> io::Result<()> {
    if folder.join(FILE).exists() {
        move_all(names, folder, &parking_place(folder, id)?)?;
    }
    move_all(names, parked, folder)?;
    let _ = fs::remove_dir_all(parked);
    Ok(())
}

fn move_all(names: &[&str], from: &Path, to: &Path) -> io::Result<()> {
    create_private_folder(to)?;
    let mut present = names.iter().filter(|name| from.join(name).exists());
    present.try_for_each(|name| fs::rename(from.join(name), to.join(name)))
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
