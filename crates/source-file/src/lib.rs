//! The sources for what no repository carries: [`FileSource`] for single files, and
//! [`FolderSource`], which finds the files and repositories in a plain folder.

mod file;
mod folder;
mod kept;
mod past;

pub use file::FileSource;
pub use folder::FolderSource;

use leftoff_core::{SourcePlugin, inventory};

inventory::submit!(SourcePlugin(&FileSource));
inventory::submit!(SourcePlugin(&FolderSource));
