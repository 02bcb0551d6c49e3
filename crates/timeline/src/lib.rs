//! A workspace's timeline: its checkpoints, and the one way to write into it.
//!
//! A [`Checkpoint`] is the whole state of a workspace at one moment, as the registered sources
//! capture it. It stores only what differs from what is committed, and shares that with the one
//! before. The cost is that sources must keep what is committed, as the git source does with hard
//! links. A snapshot is made by the same [`Capturer`], for a store that has no such help.
//!
//! To write, [`Timeline::lock`] the workspace, [`save`](Locked::save) a checkpoint and
//! [`apply`](Locked::apply) a plan. Restore, rewind and undo all do that. Everything here blocks.

mod budget;
mod capture;
mod checkpoint;
mod import;
mod inherited;
mod keep;
mod log;
mod look;
mod read;
mod tidy;
mod timeline;
mod view;
mod write;

pub use budget::{DEFAULT_BUDGET, Usage, free_space, size_of};
pub use capture::{Capturer, Failures, Gathered, Print, Surveys, combined, real_path, resolved};
pub use checkpoint::{Checkpoint, CheckpointId, Moment, Trigger, random_name};
pub use look::Look;
pub use read::Opened;
pub use tidy::{Freed, thinning_slot};
pub use timeline::{Host, Locked, Timeline};
pub use view::{Difference, Seen, View, has_same_mode, hash_of};
pub use write::{Extent, Unfinished, Write, WriteError, Written};
