//! Stores snapshots through presigned URLs, so that a sandbox needs no storage credentials.
//!
//! An [`Issuer`] holds the credentials, hands out URLs, and decides which snapshots exist.
//! `presigned+https://` is a [`PresignedSink`] over an [`HttpIssuer`]. It stores chunks, so a
//! checkpoint sends only what is new. `docs/store-layouts.md` has the protocol, and `examples/issuer.rs`
//! a whole issuer.
//!
//! A sink for a service with a protocol of its own asks that service through [`Api`], and follows
//! the URLs that it gives through [`Http`].

mod api;
mod config;
mod http;
mod issuer;
mod objects;
mod protocol;
mod sink;
mod target;
mod upload;

pub use api::{Api, Request};
pub use config::PresignedConfig;
pub use http::Http;
pub use issuer::{Commit, Issuer, Limits, Listed, Listing, Wanted};
pub use protocol::HttpIssuer;
pub use sink::PresignedSink;
pub use target::{Field, FieldValue, SignedUrl, Target};
