use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use leftoff_core::{Cancel, create_private_folder};

use crate::files::optional;

/// A lock on a folder. The system releases it when its process dies.
pub(crate) struct Lock(File);

impl Lock {
    pub(crate) fn exclusive(folder: &Path, cancel: &Cancel) -> io::Result<Self> {
        Self::wait(folder, File::try_lock, cancel)
    }

    pub(crate) fn shared(folder: &Path, cancel: &Cancel) -> io::Result<Self> {
        Self::wait(folder, File::try_lock_shared, cancel)
    }

    pub(crate) fn if_free(folder: &Path) -> Option<Self> {
        File::open(folder).ok().filter(|file| file.try_lock().is_ok()).map(Self)
    }

    fn wait(
        folder: &Path,
        attempt: fn(&File) -> Result<(), TryLockError>,
        cancel: &Cancel,
    ) -> io::Result<Self> {
        let mut pause = Duration::from_micros(200);
        loop {
            let Some(file) = optional(File::open(folder))? else {
                create_private_folder(folder)?;
                continue;
            };
            match attempt(&file) {
                // Whoever held it last may have removed it.
                Ok(()) if !is_at(&file, folder) => continue,
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => cancel.check()?,
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(20));
        }
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    file.metadata().map(|file| file.ino()).ok() == path.metadata().map(|file| file.ino()).ok()
}

impl Drop for Lock {
    /// Closing is not enough while a child that is being spawned shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
