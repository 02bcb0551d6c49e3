//! Filters that can make a file again from its blob: Git LFS and git-crypt. A clean file under one
//! of them need not travel, which matters as one is huge and the other secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use leftoff_core::{Blob, BlobInfo};
use leftoff_git::{Id, Objects, Repo};
use serde::{Deserialize, Serialize};

/// Where LFS keeps content, in a git folder.
pub(crate) const OBJECTS: &str = "lfs/objects";
const LARGEST_POINTER: u64 = 1024;
const LARGEST_ENCRYPTED: u64 = 16 << 20;

/// The SHA-256 of the content that a blob points to, if it is an LFS pointer.
pub(crate) fn pointee(objects: &Objects, blob: Id) -> Option<Id> {
    let pointer = objects.small_blob(blob, LARGEST_POINTER);
    let pointer = pointer.filter(|bytes| bytes.starts_with(b"version https://git-lfs"))?;
    pointer.lines().find_map(|line| Id::from_hex(line.strip_prefix(b"oid sha256:")?))
}

/// Where LFS keeps that content.
pub(crate) fn object_path(git_dir: &Path, pointee: Id) -> PathBuf {
    let hex = pointee.to_string();
    git_dir.join(OBJECTS).join(&hex[..2]).join(&hex[2..4]).join(hex)
}

pub(crate) fn is_used(repo: &Repo) -> bool {
    repo.common_dir().join("lfs").exists()
}

/// The LFS objects that some blobs point to, and what each is if it is here.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Pointees(BTreeMap<Id, Option<BlobInfo>>);

impl Pointees {
    pub(crate) fn add(&mut self, repo: &Repo, objects: impl Iterator<Item = Id>) {
        if is_used(repo) {
            self.0.extend(objects.filter_map(|id| Some((pointee(repo.objects(), id)?, None))));
        }
    }

    /// An object may come and go, but never changes, so it is hashed once.
    pub(crate) fn look_again(&mut self, repo: &Repo) {
        for (&id, info) in &mut self.0 {
            let path = object_path(repo.common_dir(), id);
            let known = info.filter(|info| path.metadata().is_ok_and(|it| it.len() == info.size));
            *info = known.or_else(|| Some(Blob::from_file(path).ok()?.info()));
        }
    }

    pub(crate) fn blobs(self, repo: &Repo) -> impl Iterator<Item = (Id, Blob)> {
        self.0.into_iter().filter_map(|(id, info)| {
            Some((id, Blob::in_file(object_path(repo.common_dir(), id), info?)))
        })
    }
}

/// The filter that makes a file from this blob, if it is one of the two.
pub(crate) fn reversible_filter(repo: &Repo, blob: Id) -> Option<&'static str> {
    if pointee(repo.objects(), blob).is_some() {
        return Some("lfs");
    }
    repo.objects()
        .small_blob(blob, LARGEST_ENCRYPTED)?
        .starts_with(b"\0GITCRYPT\0")
        .then_some("git-crypt")
}
