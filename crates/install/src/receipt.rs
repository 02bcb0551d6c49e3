use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use leftoff_core::{Hash, create_private_folder};
use serde::{Deserialize, Serialize};

use crate::{InstallError, files};

/// What an installation changed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// The file without the hook, or none if there was no file.
    pub(crate) before: Option<String>,
    /// The file as it was written.
    pub(crate) after: Hash,
    /// How many of the folders above the file were made for it.
    pub(crate) new_folders: usize,
}

/// Where the receipt for one harness and one settings file is kept.
pub(crate) struct ReceiptFile<'a> {
    folder: &'a Path,
    path: PathBuf,
}

impl<'a> ReceiptFile<'a> {
    pub(crate) fn new(folder: &'a Path, harness: &str, settings: &Path) -> Self {
        let name = format!("{harness}-{}.json", Hash::of(settings.as_os_str().as_bytes()));
        Self { folder, path: folder.join(name) }
    }

    /// A lost or damaged receipt is none: the hook's entries can be removed without it.
    pub(crate) fn load(&self) -> Option<Receipt> {
        serde_json::from_slice(&fs::read(&self.path).ok()?).ok()
    }

    pub(crate) fn save(&self, receipt: &Receipt) -> Result<(), InstallError> {
        create_private_folder(self.folder).map_err(InstallError::io("create", self.folder))?;
        files::write(&self.path, &serde_json::json!(receipt).to_string(), 0o600)
    }

    pub(crate) fn discard(&self) {
        let _ = fs::remove_file(&self.path);
    }
}
