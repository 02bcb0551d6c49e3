//! Keeping a repository's index and objects as they are now, whatever git does to them later. Git
//! never rewrites one of these files in place, so a hard link is as good as a copy.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use leftoff_core::{Cancel, Hash, create_private_folder};
use leftoff_git::{Index, Objects, Repo};
use rustix::fs::{AtFlags, CWD};

use crate::disk::changed_at;
use crate::files::{names_in, optional};
use crate::lock::Lock;
use crate::loose::{FROM_PINS, Loose};

/// A repack may remove packs between listing and pinning them.
const ATTEMPTS: usize = 5;
/// Packs of up to this many bytes are copied sooner than git starts.
const CHEAP_COPY: u64 = 4 << 20;
/// Past this many packs of blobs, one is made anew.
const MOST_PACKS: usize = 32;

/// One repository's pinned files.
pub(crate) struct Pins<'a> {
    pub(crate) folder: PathBuf,
    /// Copies of what could not be linked, which later runs link to.
    pub(crate) copies: &'a Path,
    pub(crate) loose: &'a Loose<'a>,
    pub(crate) cancel: &'a Cancel,
}

pub(crate) fn index_in(pins: &Path) -> PathBuf {
    pins.join("index")
}

impl Pins<'_> {
    /// Pins the index, and reads the pinned one.
    pub(crate) fn index(&self, repo: &Repo) -> io::Result<Index> {
        create_private_folder(&self.folder.join("pack"))?;
        let shared = names_in(repo.git_dir())?.into_iter();
        for name in shared.filter(|name| name.starts_with("sharedindex.")) {
            optional(self.pin(repo.git_dir(), &name, false))?;
        }
        optional(self.pin(repo.git_dir(), "index", true))?;
        Ok(Index::read(&index_in(&self.folder), repo.objects())?)
    }

    /// Pins the packs, and the loose objects that `index` needs.
    pub(crate) fn objects(&self, repo: &Repo, index: &Index) -> io::Result<()> {
        let folders = repo.objects().folders()?;
        if self.would_copy_history(&folders, index)? && self.blobs_alone(repo, index).is_ok() {
            return Ok(());
        }
        // Loose ones first, since a repack removes them only after their pack is there.
        for folder in &folders {
            if self.loose.pin(folder, index)? {
                create_private_folder(&self.folder.join("info"))?;
                fs::write(self.folder.join("info/alternates"), FROM_PINS)?;
            }
        }
        let packs = || folders.iter().try_for_each(|folder| self.packs(folder));
        for _ in 1..ATTEMPTS {
            if optional(packs())?.is_some() {
                return Ok(());
            }
        }
        packs()
    }

    /// Whether the packs on other file systems are much larger than the files that they are for.
    fn would_copy_history(&self, folders: &[PathBuf], index: &Index) -> io::Result<bool> {
        let (here, mut foreign) = (self.folder.metadata()?.dev(), 0);
        for packs in folders.iter().map(|folder| folder.join("pack")) {
            let files = names_in(&packs)?.into_iter().flat_map(|name| packs.join(name).metadata());
            foreign += files.filter(|file| file.dev() != here).map(|file| file.len()).sum::<u64>();
        }
        let files = || index.entries().map(|indexed| u64::from(indexed.stat.size)).sum::<u64>();
        Ok(foreign > CHEAP_COPY && foreign > files() && !may_be_sparse(index))
    }

    /// Pins the packs that earlier runs made, and has git pack the index's blobs that they lack.
    fn blobs_alone(&self, repo: &Repo, index: &Index) -> io::Result<()> {
        let _one_at_a_time = Lock::exclusive(self.copies, self.cancel)?;
        let prefix = format!("{:.16}-", Hash::of_json(&repo.common_dir().to_string_lossy()));
        let (packs, mut made) = (self.folder.join("pack"), names_in(self.copies)?);
        made.retain(|name| name.starts_with(&prefix) && name.ends_with(".idx"));
        for name in made.iter().map(Path::new).filter(|_| made.len() <= MOST_PACKS) {
            let link = |name: &Path| fs::hard_link(self.copies.join(name), packs.join(name));
            optional(link(&name.with_extension("pack")).and_then(|()| link(name)))?;
        }
        let pinned = Objects::at(&self.folder, repo.hash_kind())?;
        let ids = index.entries().map(|indexed| indexed.entry.id);
        let lacking = ids.filter(|id| !pinned.has(*id) && repo.objects().has(*id));
        let lacking: String = lacking.map(|id| format!("{id}\n")).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        // Git's temporary files must not land in the repository.
        let git = repo.quarantined(&self.folder.join("packing"))?.git("pack-objects");
        let git = git.args(["--quiet", "--window=0"]).args([packs.join(format!("{prefix}pack"))]);
        git.feed(lacking)?;
        for name in names_in(&packs)? {
            let _ = fs::hard_link(packs.join(&name), self.copies.join(name));
        }
        Ok(())
    }

    fn packs(&self, objects: &Path) -> io::Result<()> {
        let names: HashSet<_> = names_in(&objects.join("pack"))?.into_iter().collect();
        let stems = names.iter().filter_map(|name| name.strip_suffix(".idx"));
        for stem in stems.filter(|stem| names.contains(&format!("{stem}.pack"))) {
            self.pin(objects, &format!("pack/{stem}.pack"), false)?;
            self.pin(objects, &format!("pack/{stem}.idx"), false)?;
        }
        Ok(())
    }

    /// Unless it `is_rewritten`, a file's name says what it holds.
    fn pin(&self, from: &Path, name: &str, is_rewritten: bool) -> io::Result<()> {
        self.cancel.check()?;
        let (source, pinned) = (from.join(name), self.folder.join(name));
        match link(&source, &pinned) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            Err(_) => self.copy(File::open(source)?, name, is_rewritten, &pinned),
        }
    }

    fn copy(&self, source: File, name: &str, is_rewritten: bool, pinned: &Path) -> io::Result<()> {
        let metadata = source.metadata()?;
        let identity =
            is_rewritten.then(|| (metadata.dev(), metadata.ino(), changed_at(&metadata)));
        let shared = self.copies.join(Hash::of_json(&(name, identity)).to_string());
        let _one_at_a_time = Lock::exclusive(self.copies, self.cancel)?;
        let is_whole = shared.metadata().is_ok_and(|copy| copy.len() == metadata.len());
        if is_whole && fs::hard_link(&shared, pinned).is_ok() {
            return Ok(());
        }
        let mut copy = File::create(pinned)?;
        while io::copy(&mut io::Read::take(&source, 16 << 20), &mut copy)? > 0 {
            self.cancel.check()?;
        }
        // An index's time says which of its entries can be trusted.
        copy.set_modified(metadata.modified()?)?;
        optional(fs::remove_file(&shared))?;
        // Where nothing can be linked, each run has its own copy.
        let _ = fs::hard_link(pinned, shared);
        Ok(())
    }
}

/// It follows a link, so as to pin the file itself, and not a name that git may remove.
pub(crate) fn link(file: &Path, pin: &Path) -> io::Result<()> {
    Ok(rustix::fs::linkat(CWD, file, CWD, pin, AtFlags::SYMLINK_FOLLOW)?)
}

/// A sparse index is expanded from trees, which its entries do not name.
pub(crate) fn may_be_sparse(index: &Index) -> bool {
    index.entries().any(|indexed| indexed.flags.skip_worktree)
}

/// The copies that no open run has pinned, with their sizes.
pub(crate) fn unused_copies(copies: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let paths = names_in(copies)?.into_iter().map(|name| copies.join(name));
    let sized = paths.filter_map(|path| {
        let metadata = path.metadata().ok().filter(|metadata| metadata.nlink() == 1)?;
        Some((path, metadata.len()))
    });
    Ok(sized.collect())
}
