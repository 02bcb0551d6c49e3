//! leftoff's only access to a repository.
//!
//! gix does the usual path: configuration, refs, the index and objects. The `git` program does what
//! gix lacks, such as packs, fetches and reftable, and always runs through [`Git`], which removes
//! inherited location variables and turns the user's hooks off.

mod changes;
mod command;
mod conversion;
mod error;
mod extent;
mod id;
mod ignore;
mod index;
mod index_file;
mod lacking;
mod objects;
mod pack;
mod refs;
mod repo;
mod shallow;
mod stream;
mod url;
mod view;

pub use changes::{CommitFiles, TreeChange};
pub use command::Git;
pub use conversion::{Conversion, ConversionLookup, Conversions, is_attributes_file};
pub use error::{Error, Result};
pub use id::{HashKind, Id, Mode, TreeEntry};
pub use ignore::IgnoreRules;
pub use index::{Flags, Index, IndexEntry, IndexStat};
pub use objects::{ObjectKind, Objects};
pub use refs::{Head, LogEntry, Refs, is_ref_name};
pub use repo::{Repo, git_accepts_path, is_dot_git, is_work_tree};
pub use url::{is_safe_url, without_secrets};
pub use view::TreeView;
