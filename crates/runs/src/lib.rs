//! Records of what each run changed in a workspace, and undo.
//!
//! A run is two checkpoints on the workspace's [`Timeline`](leftoff_timeline::Timeline), and what is
//! known of who changed what between them. So its record does not depend on whatever happened to
//! the repository meanwhile, and it can be undone for as long as the timeline keeps them. Link the
//! sources that are to capture the workspace. Everything here blocks.
//!
//! ```
//! use leftoff_core::{Cancel, Places};
//! use leftoff_source_file as _;
//! use leftoff_timeline::Timeline;
//! use leftoff_runs::{About, RunId, Runs, Status};
//!
//! # let home = tempfile::tempdir()?;
//! # let (state, workspace) = (home.path().join("state"), home.path().canonicalize()?.join("ws"));
//! # std::fs::create_dir(&workspace)?;
//! # let scratch = leftoff_core::Scratch::new(home.path().join("tmp"));
//! let places = Places { workspace: workspace.clone(), home: None };
//! let runs = Runs::new(Timeline::new(state, places, scratch));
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
mod between;
mod compare;
mod contents;
mod delivery;
mod describe;
mod disk;
mod ending;
mod error;
mod files;
mod id;
mod lifecycle;
mod marks;
mod migrate;
mod outcome;
mod owner;
mod reap;
mod record;
mod refresh;
mod runs;
mod saved;

mod spans;
mod stopped;
mod sweep;
mod trace;
mod undo;
mod versions;

pub use between::Changes;
pub use delivery::Delivery;
pub use error::{Error, Result};
pub use id::RunId;
pub use lifecycle::About;
pub use marks::ToolUse;
pub use owner::Owner;
pub use record::{Attribution, ChangeKind, FORMAT, FileChange, Record, Status, Summary};
pub use runs::Runs;
pub use sweep::Freed;
pub use undo::{Reverted, Spared, UndoOptions, Undone};

/// No larger file is merged by lines.
const LARGEST_MERGED: u64 = 4 << 20;
