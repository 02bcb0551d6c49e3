//! Encrypts and authenticates all that goes to a store, whatever its sink.
//!
//! [`protect`] wraps a sink. Each task then has an alias and a cipher of its own, and
//! `leftoff-content` seals every chunk and document with that. A sink that is built on that crate
//! takes the cipher itself. Any other is given sealed chunks as blobs, under a manifest that says
//! nothing; the cost is a copy of them in scratch space. `docs/encryption.md` has the construction.
//!
//! ```
//! # fn example(sink: Box<dyn leftoff_core::SnapshotSink>) -> Result<(), leftoff_encryption::KeyError> {
//! use leftoff_encryption::{Key, protect};
//!
//! let text = Key::generate()?.reveal();
//! let sink = protect(sink, Key::parse_all(&text)?);
//! # Ok(()) }
//! ```

mod alias;
mod census;
mod cipher;
mod covered;
mod key;
mod notice;
mod sink;
mod upload;
mod view;

pub use key::{Key, KeyError};
pub use notice::is_encrypted;
pub use sink::protect;
