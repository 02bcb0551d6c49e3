//! What every part of leftoff agrees on: three plugin traits and the data between them.
//!
//! | Trait | Its job |
//! |---|---|
//! | [`EditHook`] | Turns a harness's payload into neutral events. |
//! | [`SnapshotSource`] | Captures one kind of declaration, and plans its restore. |
//! | [`SnapshotSink`] | Stores blobs and, last, the [`Manifest`]. |
//!
//! Plugins are found at run time through the [`Registry`]. This crate names none of them and
//! links neither git nor a storage client, so a plugin pays only for what it uses. The cost is
//! that a binary must name each plugin crate (`use my_plugin as _;`), or the linker drops it.

mod batch;
mod blob;
mod cancel;
mod credentials;
mod declarations;

mod hash;
mod history;
mod hook;
mod lock;
mod manifest;
mod names;
mod own_files;
mod plan;
mod registry;
mod scratch;
pub mod secrets;
mod sink;
mod snapshot;
mod source;
mod task;
pub mod text;

pub use batch::{Batch, Supply};
pub use blob::{Blob, BlobReader, ChangedWhileRead, NamedBlob, open_regular};
pub use cancel::{Cancel, Cancelled};
pub use credentials::Credentials;
pub use declarations::{Declaration, DeclarationsError, DeclarationsFile};

pub use hash::Hash;
pub use history::{Gap, Lineage, SnapshotId, heads};
pub use hook::{
    EditHook, HookError, HookEvent, HookReport, HookScope, HookSettings, HookSetup, Installation,
    OutputReader, Payload, Wiring,
};
pub use lock::Lock;
pub use manifest::{
    BlobInfo, FORMAT, FileEntry, MANIFEST_NAME, Manifest, ManifestError, Omission, Origin, Outcome,
    Reason, RepoEntry, Status, WorkHash,
};
pub use names::{BlobNames, is_blob_name};
pub use own_files::{create_private_folder, rename_over, replace_file, replace_file_with};
pub use plan::{Conflict, Content, Digest, FileKind, Operation, Plan, Step, Version};
pub use registry::{HookPlugin, Registry, RegistryError, SinkPlugin, SourcePlugin};
pub use scratch::{Scratch, Spool};
#[cfg(feature = "conformance")]
pub use sink::conformance;
pub use sink::{
    Capabilities, Catalog, Cipher, Damage, Deadline, ErrorKind, LocalPath, Pick, Privacy,
    PutOutcome, Role, SEAL_BYTES, ShownRun, SinkConfig, SinkError, SnapshotSink, Stored,
    Surroundings, Swept, Transfer, Upload, Viewer, blocking, retry, token,
};
pub use snapshot::{Place, Places, Snapshot};
pub use source::{
    Aim, Arrival, Capture, CaptureContext, Files, Fingerprint, Keeping, KeptFile, Project, Proof,
    RestoreContext, SnapshotSource, SourceError, Survey, Work,
};
pub use task::{InvalidTask, Task};

// Re-exported so that a plugin registers and implements the traits with this crate alone.
pub use {async_trait::async_trait, inventory};
