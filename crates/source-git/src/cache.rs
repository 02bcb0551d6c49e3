//! What is kept of a repository between snapshots. Any of it may be lost or damaged, and is then
//! as if it had never been there.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use leftoff_core::{Blob, BlobInfo, Hash, create_private_folder, replace_file};
use leftoff_git::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

/// A smaller file is quicker to hash at each use than to sync once.
const WORTH_SYNCING: u64 = 1 << 20;

const RECORD: &str = "record";

/// A folder of records, which are named `*.record`, and of files, which are named by their hash.
#[derive(Clone)]
pub(crate) struct Cache(PathBuf);

/// A file in a [`Cache`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Kept {
    pub(crate) info: BlobInfo,
    /// While this is its change time, it need not be hashed again.
    changed: Option<(i64, i64)>,
}

fn changed(path: &Path) -> Option<(i64, i64)> {
    path.metadata().ok().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()))
}

impl Cache {
    /// The part of the workspace's `cache` for the repository at `root`.
    pub(crate) fn new(cache: &Path, workspace: &Path, root: &Path, purpose: &str) -> Self {
        let place = root.strip_prefix(workspace).unwrap_or(root);
        Self(cache.join(format!("{:.32}.{purpose}", Hash::of(place.as_os_str().as_bytes()))))
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let record = fs::read(self.record(name)).ok()?;
        let (hash, body) = record.split_first_chunk()?;
        (*hash == Hash::of(body).0).then(|| postcard::from_bytes(body).ok())?
    }

    /// Not as JSON, since a record may list every object that is not pushed.
    pub(crate) fn write(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_stdvec(value).map_err(io::Error::other)?;
        let record = [&Hash::of(&body).0[..], &body].concat();
        replace_file(&self.record(name), &record, false)
    }

    pub(crate) fn forget(&self, name: &str) {
        let _ = fs::remove_file(self.record(name));
    }

    fn record(&self, name: &str) -> PathBuf {
        self.0.join(name).with_extension(RECORD)
    }

    /// Adds a file. `fill` may read it too.
    pub(crate) fn keep(&self, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<Kept> {
        create_private_folder(&self.0)?;
        let mut file = NamedTempFile::new_in(&self.0)?;
        fill(file.as_file_mut())?;
        let info = Blob::from_file(file.path().to_owned())?.info();
        let is_synced = info.size >= WORTH_SYNCING && file.as_file().sync_all().map(|()| true)?;
        file.persist(self.file(info)).map_err(io::Error::from)?;
        Ok(Kept { info, changed: changed(&self.file(info)).filter(|_| is_synced) })
    }

    fn file(&self, info: BlobInfo) -> PathBuf {
        self.0.join(info.hash.to_string())
    }

    pub(crate) fn blob(&self, kept: Kept) -> Blob {
        Blob::in_file(self.file(kept.info), kept.info)
    }

    pub(crate) fn has(&self, kept: Kept) -> bool {
        let file = self.file(kept.info);
        (kept.changed.is_some() && kept.changed == changed(&file))
            || Blob::from_file(file).is_ok_and(|blob| blob.info() == kept.info)
    }

    /// Removes all other files.
    pub(crate) fn retain(&self, files: impl IntoIterator<Item = Kept>) {
        let files: HashSet<_> = files.into_iter().map(|kept| self.file(kept.info)).collect();
        for path in fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path())
        {
            if !files.contains(&path) && path.extension().is_none_or(|it| it != RECORD) {
                let _ = fs::remove_file(path);
            }
        }
    }

    /// What `make` last gave for these inputs, as long as its files are here.
    pub(crate) fn get<T: Serialize + DeserializeOwned>(
        &self,
        inputs: &impl Serialize,
        make: impl FnOnce() -> Result<(T, Vec<Kept>)>,
    ) -> Result<(T, Vec<Blob>)> {
        let key = Hash::of_json(inputs);
        let (value, files) = match self.read::<(Hash, T, Vec<Kept>)>("last") {
            Some((known, value, files))
                if known == key && files.iter().all(|&kept| self.has(kept)) =>
            {
                (value, files)
            }
            _ => {
                let (value, files) = make()?;
                self.write("last", &(key, &value, &files))?;
                self.retain(files.iter().copied());
                (value, files)
            }
        };
        Ok((value, files.into_iter().map(|kept| self.blob(kept)).collect()))
    }
}
