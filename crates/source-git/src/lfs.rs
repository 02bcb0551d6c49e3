//! Filters that can make a file again from its blob: Git LFS and git-crypt. A clean file under one
//! of them need not travel, which matters as one is huge and the other secret.

use std::path::PathBuf;

use bstr::ByteSlice;
use leftoff_git::{Id, Repo};

const LARGEST_POINTER: u64 = 1024;
const LARGEST_ENCRYPTED: u64 = 16 << 20;

/// The SHA-256 of the content that a blob points to, if it is an LFS pointer.
pub(crate) fn pointee(repo: &Repo, blob: Id) -> Option<Id> {
    let pointer = repo.objects().small_blob(blob, LARGEST_POINTER);
    let pointer = pointer.filter(|bytes| bytes.starts_with(b"version https://git-lfs"))?;
    pointer.lines().find_map(|line| Id::from_hex(line.strip_prefix(b"oid sha256:")?))
}

/// Where LFS keeps that content.
pub(crate) fn object_path(repo: &Repo, pointee: Id) -> PathBuf {
    let hex = pointee.to_string();
    repo.common_dir().join("lfs/objects").join(&hex[..2]).join(&hex[2..4]).join(hex)
}

/// The filter that makes a file from this blob, if it is one of the two.
pub(crate) fn reversible_filter(repo: &Repo, blob: Id) -> Option<&'static str> {
    if pointee(repo, blob).is_some() {
        return Some("lfs");
    }
    repo.objects()
        .small_blob(blob, LARGEST_ENCRYPTED)?
        .starts_with(b"\0GITCRYPT\0")
        .then_some("git-crypt")
}
