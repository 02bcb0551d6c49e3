//! Run records and undo through the public API, with git as the judge.

mod format;
mod overlap;
mod processes;
mod property;
mod record;
mod store;
mod undo;
mod world;
