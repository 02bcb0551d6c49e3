//! Where a shallow clone's history is cut.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::{Git, Id, Repo};

impl Repo {
    fn shallow_file(&self) -> PathBuf {
        self.stand_in.as_deref().unwrap_or(self.common_dir()).join("shallow")
    }

    /// The commits at which a shallow clone's history is cut.
    pub fn shallow(&self) -> Vec<Id> {
        fs::read(self.shallow_file()).unwrap_or_default().lines().filter_map(Id::from_hex).collect()
    }

    /// Cuts history at these commits, and at no others.
    pub fn set_shallow(&self, cuts: &[Id]) -> io::Result<()> {
        let file = self.shallow_file();
        if cuts == self.shallow() {
            Ok(())
        } else if cuts.is_empty() {
            fs::remove_file(file)
        } else {
            let next = file.with_extension("leftoff");
            fs::write(&next, cuts.iter().map(|id| format!("{id}\n")).collect::<String>())?;
            fs::File::open(&next)?.sync_data()?;
            fs::rename(next, file)
        }
    }

    /// The same repository, except that its cuts are a copy in the empty `folder`. A fetch writes
    /// them to the common folder whatever it is told, so `folder` stands in for that.
    pub fn with_own_cuts(&self, folder: &Path) -> io::Result<Self> {
        for entry in fs::read_dir(self.common_dir())? {
            let entry = entry?;
            if !entry.file_name().as_encoded_bytes().starts_with(b"shallow") {
                symlink(entry.path(), folder.join(entry.file_name()))?;
            }
        }
        let mut repo = self.clone();
        repo.stand_in = Some(folder.into());
        repo.set_shallow(&self.shallow())?;
        Ok(repo)
    }

    pub(crate) fn show_cuts(&self, git: Git, subcommand: &str) -> Git {
        let Some(folder) = self.stand_in.as_deref() else { return git };
        let git = git.env("GIT_SHALLOW_FILE", self.shallow_file());
        if subcommand == "fetch" && !self.shallow().is_empty() {
            git.env("GIT_COMMON_DIR", folder)
        } else {
            git
        }
    }
}
