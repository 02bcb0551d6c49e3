//! Keeps snapshots in a folder, in the layout of [`leftoff_sink_object_store`].
//!
//! The folder is made on the first write, readable by its owner alone. A snapshot is on disk
//! before its commit returns. A folder on a network or FUSE mount counts as leaving the machine.

mod config;
mod folders;
mod mount;
mod sink;

pub use config::LocalFsConfig;
pub use sink::LocalFsSink;
