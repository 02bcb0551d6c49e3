//! leftoff's storage layout over any [`ObjectStore`](object_store::ObjectStore).
//!
//! ```text
//! tasks/<task>/chunks/<hash>-<upload>     content
//! tasks/<task>/snapshots/<id>.json        every manifest, with where its blobs are
//! tasks/<task>/heads/<id>.json            a copy of those that a restore may want
//! tasks/<task>/writers/<upload>-<seconds> a lease for each upload or removal in progress
//! tasks/<task>/last-removal               changes whenever manifests are removed
//! ```
//!
//! No object is changed in place and no write is conditional, so machines never wait for each
//! other. The cost is that space is freed only while nobody writes to the task. `docs/store-layouts.md`
//! has the invariants.

#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
mod bucket;
mod catalog;
mod error;
mod lease;
mod objects;
mod sink;
mod upkeep;
mod upload;

#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
pub use bucket::BucketConfig;
pub use object_store;
pub use objects::task_folders;
pub use sink::ObjectStoreSink;
