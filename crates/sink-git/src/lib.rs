//! Keeps encrypted snapshots in any git remote, under refs that a clone does not fetch.
//!
//! ```text
//! refs/leftoff/<task>/chunks/<name>.<size>   content
//! refs/leftoff/<task>/snapshots/<id>         every document
//! refs/leftoff/<task>/heads/<id>             those that a restore may want
//! refs/leftoff/<task>/turn                   moves with every change
//! ```
//!
//! Each ref is a commit with no parent and one file, so any object can be fetched or dropped
//! alone. The cost is a ref for each megabyte. Every push is atomic, and holds only if `turn` is
//! where its writer saw it, so there is no lease and no clock. All goes through temporary
//! repositories. `docs/store-layouts.md` has the invariants.

mod access;
mod config;
mod listing;
mod remote;
mod shelf;
mod sink;
mod upkeep;
mod upload;

pub use config::GitConfig;
pub use sink::GitSink;
