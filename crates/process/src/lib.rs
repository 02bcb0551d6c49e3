//! What the system tells about other processes. A process can end at any moment, and `/proc` can
//! hide it or be missing, so each answer may be none. Without `/proc`, as on macOS, there is only
//! [`Process::status`] and [`Process::environment`].

mod environment;
mod stat;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
pub use stat::Status;

/// A process, by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(pub u32);

impl Process {
    /// Every process that can be seen. Before you signal one, ask whether the [`ids_are_ours`].
    pub fn all() -> impl Iterator<Item = Self> {
        entries("/proc".into()).filter_map(|path| Self::named(&path))
    }

    /// The file that one of its descriptors has open.
    pub fn descriptor(self, number: u32) -> Option<fs::Metadata> {
        fs::metadata(self.file(&format!("fd/{number}"))).ok()
    }

    /// The files that it has open, or has mapped to share.
    pub fn files_in_use(self) -> Vec<PathBuf> {
        // In this order, since a file is mapped before it is closed.
        let mut files: Vec<_> = entries(self.file("fd")).flat_map(fs::read_link).collect();
        for line in fs::read(self.file("maps")).unwrap_or_default().lines() {
            if line.fields().nth(1).is_some_and(|access| access.ends_with(b"s"))
                && let Some(start) = line.find_byte(b'/')
            {
                files.push(OsStr::from_bytes(&line[start..].replace(r"\012", "\n")).into());
            }
        }
        files
    }

    fn named(folder: &Path) -> Option<Self> {
        folder.file_name()?.to_str()?.parse().ok().map(Self)
    }

    fn file(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// These files claim to be empty, so with no room at the start each would take many reads.
    fn read(self, name: &str) -> Option<Vec<u8>> {
        let (mut file, mut bytes) =
            (std::fs::File::open(self.file(name)).ok()?, Vec::with_capacity(8192));
        std::io::Read::read_to_end(&mut file, &mut bytes).ok().map(|_| bytes)
    }
}

/// False if `/proc` is of another pid namespace, where the ids mean other processes.
pub fn ids_are_ours() -> bool {
    let is_this = |folder: PathBuf| Process::named(&folder) == Some(Process(std::process::id()));
    cfg!(not(target_os = "linux")) || fs::read_link("/proc/self").is_ok_and(is_this)
}

/// A name for this boot of this machine.
pub fn boot() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}

/// A name for this process's pid namespace, during this [`boot`].
pub fn namespace() -> Option<String> {
    Some(fs::read_link("/proc/self/ns/pid").ok()?.display().to_string())
}

/// Each file or folder on which something is mounted, as this process sees them.
pub fn mount_points() -> HashSet<PathBuf> {
    let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let escaped = mounts.lines().filter_map(|mount| mount.split_str(" ").nth(4));
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    let plain = |path: &[u8]| escapes.iter().fold(path.to_vec(), |it, (a, b)| it.replace(a, b));
    escaped.map(|path| OsStr::from_bytes(&plain(path)).into()).collect()
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
