//! Stores snapshots through the Oz API, at `oz+https://` addresses, and shows runs in Warp's viewer.
//!
//! A snapshot is plain files that any Oz client reads, and is packed only past Oz's limits. The
//! cost is that snapshots share nothing, so each sends all of its content.

mod block;
mod client;
mod config;
mod download;
mod packing;
mod sink;
mod upload;
mod workload;

pub use config::OzConfig;
pub use sink::OzSink;
