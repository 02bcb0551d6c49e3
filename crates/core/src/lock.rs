use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use crate::{Cancel, create_private_folder};

/// Keeps other threads and processes out until it is dropped. The system releases it when its
/// process dies, so a crash blocks nobody.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// Waits for the lock on an open file or folder, or gives `None` once `gives_up` says so.
    pub fn wait(file: File, gives_up: impl Fn() -> bool) -> io::Result<Option<Self>> {
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Self(file))),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if gives_up() => return Ok(None),
                // At random, so that many who wait do not all wake at once.
                Err(TryLockError::WouldBlock) => {
                    std::thread::sleep(Duration::from_micros(fastrand::u64(100..2000)));
                }
            }
        }
    }

    /// Waits for the lock on a private folder, which is made if need be.
    pub fn folder(folder: &Path, cancel: &Cancel) -> io::Result<Self> {
        loop {
            let file = match File::open(folder) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    create_private_folder(folder)?;
                    continue;
                }
                file => file?,
            };
            match Self::wait(file, || cancel.check().is_err())? {
                Some(lock) if lock.is_at(folder) => return Ok(lock),
                // Whoever held it last has removed it.
                _ => cancel.check()?,
            }
        }
    }

    /// The lock on a file or folder, if that is there and nobody holds it.
    pub fn if_free(path: &Path) -> Option<Self> {
        Self::wait(File::open(path).ok()?, || true).ok()?
    }

    fn is_at(&self, path: &Path) -> bool {
        self.0.metadata().map(|file| file.ino()).ok() == path.metadata().map(|file| file.ino()).ok()
    }
}

impl Drop for Lock {
    /// Closing is not enough while a child that is being spawned shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
