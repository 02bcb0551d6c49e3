//! Stores snapshots through presigned URLs, so that a sandbox needs no storage credentials.
//!
//! An [`Issuer`] holds the credentials, hands out URLs, and decides which snapshots exist.
//!
//! | Address | Sink | Stored as |
//! |---|---|---|
//! | `presigned+https://` | [`PresignedSink`] over [`HttpIssuer`] | Chunks, so a checkpoint sends only what is new. |
//! | `oz+https://` | [`OzSink`] | Plain files that any Oz client reads, packed only past Oz's limits. |
//!
//! `docs/stores.md` has the protocol, and `examples/issuer.rs` a whole issuer.

mod api;
mod chunked;
mod config;
mod http;
mod issuer;
mod oz;
mod protocol;
mod target;

pub use chunked::PresignedSink;
pub use config::{OzConfig, PresignedConfig};
pub use issuer::{Commit, Issuer, Limits, Listed, Listing, Wanted};
pub use oz::OzSink;
pub use protocol::HttpIssuer;
pub use target::{Field, FieldValue, SignedUrl, Target};
