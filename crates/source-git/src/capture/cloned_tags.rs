//! Which tags are the remote's. Git notes that for branches and not for tags, and a capture asks no
//! remote. But a clone writes all that it brought to `packed-refs`, where a tag that is made later
//! lands only when the file is written again.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use bstr::ByteSlice;
use leftoff_git::{Id, Repo, Result};

use crate::cache::Cache;
use crate::state::{Ref, Remote};

/// Up to this many bytes of them travel all the same, since a remote may drop a tag.
const WORTH_LEAVING: u64 = 32 << 10;

/// Those of the tags that need not travel. `published` is what else the remote is known to have.
pub(super) fn left_to_remote<'a>(
    repo: &Repo,
    remote: &Remote,
    tags: &[&'a Ref],
    published: &BTreeSet<Id>,
    cache: &Cache,
) -> Result<Vec<&'a Ref>> {
    let packed = packed_by_clone(repo, remote).unwrap_or_default();
    let lines: BTreeSet<_> = packed.lines().filter_map(|it| it.split_once_str(" ")).collect();
    let is_cloned = |tag: &&Ref| lines.contains(&(tag.id.to_string().as_bytes(), &tag.name[..]));
    let cloned: Vec<_> = tags.iter().copied().filter(is_cloned).collect();
    if cloned.is_empty() {
        return Ok(cloned);
    }
    let ids: BTreeSet<_> = cloned.iter().map(|tag| tag.id).collect();
    let (is_much, _) = cache.get(&(&ids, published), || {
        let options = ["--objects", "--no-object-names", "--missing=allow-any"];
        let listed = repo.rev_list(&options, ids.iter().copied(), published.iter().copied())?;
        let headers = listed.lines().filter_map(|id| repo.objects().header(Id::from_hex(id)?));
        let mut totals = headers.scan(0, |total, (_, size)| {
            *total += size;
            Some(*total)
        });
        Ok((totals.any(|total| total > WORTH_LEAVING), Vec::new()))
    })?;
    Ok(if is_much { cloned } else { Vec::new() })
}

/// The content of `packed-refs`, if it is just as a clone of this remote left it. A clone writes
/// that, and then the one line in the log of the remote's HEAD.
fn packed_by_clone(repo: &Repo, remote: &Remote) -> Option<Vec<u8>> {
    let head = format!("refs/remotes/{}/HEAD", remote.name);
    let [cloning] = &repo.reflog(head.as_str().into(), 2).ok()?[..] else { return None };
    let url = cloning.message.strip_prefix(b"clone: from ")?.to_str().ok()?;
    let log = repo.common_dir().join("logs").join(head).metadata().ok()?;
    let (mut file, mut packed) =
        (File::open(repo.common_dir().join("packed-refs")).ok()?, Vec::new());
    file.read_to_end(&mut packed).ok()?;
    // A copy may have lost its times, or their fractions.
    let has_true_times = log.mtime().abs_diff(cloning.time) <= 1 && log.mtime_nsec() != 0;
    let is_untouched = file.metadata().ok()?.modified().ok()? <= log.modified().ok()?
        && !packed.contains_str(" refs/heads/");
    let is_same_remote = remote.urls().any(|own| place(own) == place(url));
    (has_true_times && is_untouched && is_same_remote).then_some(packed)
}

/// A URL without its scheme and user, since git logs no user.
fn place(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    rest.split_once('@').filter(|(user, _)| !user.contains('/')).map_or(rest, |(_, rest)| rest)
}
