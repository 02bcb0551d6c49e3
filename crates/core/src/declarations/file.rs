use std::collections::HashSet;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use tracing::warn;

use super::{Declaration, lines, parse_all};
use crate::{Hash, Lock, Task, create_private_folder, replace_file, text};

const SHARED_FOLDER: &str = "/tmp/oz";
const LARGEST: u64 = 256 << 20;
/// A stopped process may hold the lock for ever. Past this, a repeated line is the lesser harm.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// A declarations file, and a private copy that brings it back after a reboot has cleared it.
#[derive(Clone, Debug)]
pub struct DeclarationsFile {
    path: PathBuf,
    copy: PathBuf,
    workspace: Option<String>,
}

/// Why a declarations file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum DeclarationsError {
    /// Whoever owns it could choose which of this user's files are uploaded.
    #[error("the declarations file {0} is refused: another user owns it or its link")]
    Foreign(PathBuf),
    /// It is past the limit.
    #[error("the declarations file {0} is over the limit of {limit} MiB", limit = LARGEST >> 20)]
    TooLarge(PathBuf),
    /// The system refused.
    #[error("cannot use the declarations file {0}: {1}")]
    Io(PathBuf, io::Error),
}

impl DeclarationsFile {
    /// The file at `path`, with its copy in the private folder `copies`.
    pub fn new(path: PathBuf, copies: &Path) -> Self {
        let copy = copies.join(format!("{:.32}.jsonl", Hash::of(path.as_os_str().as_bytes())));
        Self { path, copy, workspace: None }
    }

    /// The same file, shared with other workspaces. New lines name the one with this id, and
    /// those that name another are passed over.
    #[must_use]
    pub fn shared_by(self, workspace: String) -> Self {
        Self { workspace: Some(workspace), ..self }
    }

    /// Where Oz keeps a task's declarations.
    pub fn default_path(task: Option<&Task>) -> PathBuf {
        let mut path = PathBuf::from(SHARED_FOLDER);
        path.extend(task.map(Task::key));
        path.join("snapshot-declarations.jsonl")
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes sure that the file exists and is this user's, for another program to append to.
    pub fn prepare(&self) -> Result<(), DeclarationsError> {
        self.open(true).map(drop)
    }

    /// The good lines, each once; none if there is no file. Every other line gets a warning.
    /// In a shared file, `is_anothers` judges the path of a line that names no workspace.
    pub fn read(
        &self,
        is_known_kind: impl Fn(&str) -> bool,
        is_anothers: impl Fn(&Path) -> bool,
    ) -> Result<Vec<Declaration>, DeclarationsError> {
        let exists = self.path.symlink_metadata().is_ok();
        if !exists && !self.copy.exists() {
            return Ok(Vec::new());
        }
        let (_, content, _lock) = self.open(!exists)?;
        self.keep_copy(&content, &[]);
        let sharer = self.workspace.as_deref().map(|ours| (ours, &is_anothers as _));
        Ok(parse_all(&content, sharer, is_known_kind, |number, fault| {
            warn!("skipping line {number} of {}: {fault}", self.path.display());
        }))
    }

    /// Appends those of `declarations` that the file lacks, and says how many that was.
    pub fn append(&self, declarations: &[Declaration]) -> Result<usize, DeclarationsError> {
        if declarations.is_empty() {
            return Ok(0);
        }
        let (mut file, content, _lock) = self.open(true)?;
        let repeats = possible_repeats(&content, declarations);
        let ours =
            repeats.filter(|(_, named)| self.workspace.is_none() || *named == self.workspace);
        let mut seen: HashSet<_> = ours.map(|(declaration, _)| declaration).collect();
        let known = seen.len();
        let mut added = Vec::new();
        for declaration in
            declarations.iter().filter(|&declaration| seen.insert(declaration.clone()))
        {
            declaration.write_line(self.workspace.clone(), &mut added);
        }
        if !added.is_empty() {
            if !content.is_empty() && !content.ends_with(b"\n") {
                added.insert(0, b'\n');
            }
            file.write_all(&added).map_err(|error| self.failed(error))?;
            self.keep_copy(&content, &added);
        }
        Ok(seen.len() - known)
    }

    /// Takes out this workspace's declarations whose paths are `unwanted`, and gives those.
    pub fn remove(
        &self,
        unwanted: impl Fn(&Path) -> bool,
    ) -> Result<Vec<PathBuf>, DeclarationsError> {
        let (mut file, content, _lock) = self.open(true)?;
        let (mut rest, mut removed) = (Vec::new(), Vec::new());
        let is_ours = |named: &Option<_>| {
            named.is_none() || self.workspace.is_none() || *named == self.workspace
        };
        for (_, line) in lines(&content) {
            match Declaration::parse(line) {
                Ok((it, named)) if is_ours(&named) && unwanted(&it.path) => removed.push(it.path),
                _ => rest.extend([line, b"\n"].concat()),
            }
        }
        if !removed.is_empty() {
            // Others hold this very file open, and an empty one is filled from the copy.
            self.keep_copy(&rest, &[]);
            file.set_len(0).and_then(|()| file.write_all(&rest)).map_err(|it| self.failed(it))?;
        }
        Ok(removed)
    }

    /// The locked file and its content.
    fn open(&self, writable: bool) -> Result<(File, Vec<u8>, Option<Lock>), DeclarationsError> {
        let io = |error| self.failed(error);
        let is_foreign =
            |metadata: &fs::Metadata| metadata.uid() != rustix::process::geteuid().as_raw();
        let existed = match self.path.symlink_metadata() {
            Ok(metadata) if is_foreign(&metadata) => {
                return Err(DeclarationsError::Foreign(self.path.clone()));
            }
            Ok(_) => true,
            Err(_) => self.create_folder().map(|()| false).map_err(io)?,
        };
        // A link that appears after the check above is not followed.
        let follow =
            if existed { rustix::fs::OFlags::empty() } else { rustix::fs::OFlags::NOFOLLOW };
        let flags = (follow | rustix::fs::OFlags::NONBLOCK).bits().cast_signed();
        let mut options = OpenOptions::new();
        options.read(true).append(writable).create(writable).mode(0o600).custom_flags(flags);
        let mut file = options.open(&self.path).map_err(io)?;
        // A holder that never lets go must not hold up the agent.
        let (start, same) = (Instant::now(), file.try_clone().map_err(io)?);
        let lock = Lock::wait(same, || start.elapsed() > LOCK_PATIENCE).ok().flatten();
        let metadata = file.metadata().map_err(io)?;
        if is_foreign(&metadata) {
            return Err(DeclarationsError::Foreign(self.path.clone()));
        } else if metadata.len() > LARGEST {
            return Err(DeclarationsError::TooLarge(self.path.clone()));
        }
        let mut content = Vec::with_capacity(metadata.len() as usize);
        (&file).take(metadata.len()).read_to_end(&mut content).map_err(io)?;
        if writable && content.is_empty() {
            content = fs::read(&self.copy).unwrap_or_default();
            file.write_all(&content).map_err(io)?;
        }
        Ok((file, content, lock))
    }

    fn create_folder(&self) -> io::Result<()> {
        // Like /tmp itself, so that the first user does not lock out the others.
        if self.path.starts_with(SHARED_FOLDER) && fs::create_dir(SHARED_FOLDER).is_ok() {
            fs::set_permissions(SHARED_FOLDER, Permissions::from_mode(0o1777))?;
        }
        self.path.parent().map_or(Ok(()), create_private_folder)
    }

    /// Makes the copy `content` followed by `added`. The caller holds the file's lock.
    fn keep_copy(&self, content: &[u8], added: &[u8]) {
        let update = || {
            if fs::read(&self.copy).unwrap_or_default() != content {
                replace_file(&self.copy, content, false)?;
            }
            if !added.is_empty() {
                create_private_folder(self.copy.parent().unwrap_or(&self.copy))?;
                OpenOptions::new()
                    .append(true)
                    .create(true)
                    .mode(0o600)
                    .open(&self.copy)?
                    .write_all(added)?;
            }
            io::Result::Ok(())
        };
        if let Err(error) = update() {
            warn!(
                "declarations will not survive a reboot: cannot write {}: {error}",
                self.copy.display()
            );
        }
    }

    fn failed(&self, error: io::Error) -> DeclarationsError {
        DeclarationsError::Io(self.path.clone(), error)
    }
}

/// The declarations in `content` that may equal one of `new`. A hook adds one path at a time, and
/// searching for its name is much cheaper than parsing every line.
fn possible_repeats<'a>(
    content: &'a [u8],
    new: &'a [Declaration],
) -> impl Iterator<Item = (Declaration, Option<String>)> + 'a {
    let name = match new {
        [only] => text::encode(only.path.file_name().unwrap_or_default().as_bytes()).into_owned(),
        _ => String::new(),
    };
    let finder = bstr::Finder::new(&name).into_owned();
    // A line with an escape may spell the name in another way.
    let may_match =
        move |bytes: &[u8]| finder.find(bytes).is_some() || bytes.find_byte(b'\\').is_some();
    let content = if may_match(content) { content } else { &[] };
    lines(content)
        .filter(move |(_, line)| may_match(line))
        .filter_map(|(_, line)| Declaration::parse(line).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_in(folder: &Path) -> DeclarationsFile {
        DeclarationsFile::new(folder.join("shared/d.jsonl"), &folder.join("private"))
    }

    fn declared(path: &str) -> Declaration {
        Declaration::new(Declaration::FILE, path)
    }

    #[test]
    fn a_path_is_written_once_however_it_was_spelled() {
        let folder = tempfile::tempdir().unwrap();
        let file = file_in(folder.path());
        file.prepare().unwrap();
        fs::write(file.path(), r#"{"path": "/caf\u00e9", "version": 1, "kind": "file"}"#).unwrap();
        assert_eq!(file.append(&[declared("/café")]).unwrap(), 0);
        assert_eq!(file.append(&[declared("/b"), declared("/b")]).unwrap(), 1);
        assert_eq!(file.append(&[declared("/b")]).unwrap(), 0);
        assert_eq!(file.read(|_| true, |_| false).unwrap(), [declared("/café"), declared("/b")]);
    }

    #[test]
    fn declarations_survive_their_folder_being_cleared() {
        let folder = tempfile::tempdir().unwrap();
        let file = file_in(folder.path());
        let reboot = || fs::remove_dir_all(folder.path().join("shared")).unwrap();
        file.append(&[declared("/a")]).unwrap();
        reboot();
        file.append(&[declared("/b")]).unwrap();
        reboot();
        assert_eq!(file.read(|_| true, |_| false).unwrap(), [declared("/a"), declared("/b")]);
    }
}
