//! Records of what each run changed in a workspace, and undo.
//!
//! Beginning a run pins git's index and objects with hard links and stores only the dirty files, so
//! it costs one scan. Ending it scans against the pinned index, which makes the record independent
//! of whatever happened to the repository meanwhile. The cost is a copy of git's objects where the
//! state folder is on another file system. Everything here blocks.
//!
//! ```
//! use leftoff_core::Cancel;
//! use leftoff_runs::{About, RunId, Runs, Status};
//!
//! # let home = tempfile::tempdir()?;
//! # let (state, workspace) = (home.path().join("state"), home.path().canonicalize()?.join("ws"));
//! # std::fs::create_dir(&workspace)?;
//! # let scratch = leftoff_core::Scratch::new(home.path().join("tmp"));
//! let runs = Runs::new(state, workspace.clone(), Vec::new(), scratch);
//! let (id, cancel) = (RunId::generate(), Cancel::default());
//! runs.begin(&id, About::default(), &cancel)?;
//! std::fs::write(workspace.join("notes"), "hello\n")?;
//! let record = runs.end(&id, Status::Completed, Some(0), &cancel)?;
//! assert_eq!(record.changed_files.unwrap(), ["notes"]);
//!
//! runs.undo(&id, false, &cancel)?;
//! assert!(!workspace.join("notes").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attribution;
mod baseline;
mod compare;
mod content;
mod describe;
mod disk;
mod ending;
mod error;
mod files;
mod id;
mod intake;
mod lifecycle;
mod lock;
mod loose;
mod owner;
mod pin;
mod reap;
mod record;
mod runs;
mod saved;
mod survey;
mod sweep;
mod undo;

pub use error::{Error, Result};
pub use id::RunId;
pub use lifecycle::About;
pub use owner::Owner;
pub use record::{Attribution, ChangeKind, FORMAT, FileChange, Record, Status, Summary};
pub use runs::Runs;
pub use sweep::Freed;
pub use undo::{Reverted, Spared, Undone};
