//! Single requests to the remote, and the temporary repositories that they go through.

use std::fs;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Buf, Bytes};
use leftoff_core::{Cancel, Deadline, ErrorKind, Scratch, SinkError, blocking, retry};

use crate::access::{Access, REMOTE};
use crate::listing::{Listing, ROOT};

/// A listing that takes longer has stalled, as when a helper waits for a person.
const LISTING_PATIENCE: Duration = Duration::from_secs(120);

/// What git prints of a failure that may pass.
const PASSING: &[&str] = &[
    "Could not resolve host",
    "Failed to connect",
    "Couldn't connect",
    "Connection refused",
    "Connection reset",
    "Connection closed",
    "timed out",
    "too slow",
    "early EOF",
    "hung up unexpectedly",
    "returned error: 5",
    "returned error: 408",
    "returned error: 429",
];
/// What it prints when another push is under way.
const LOCKED: &[&str] = &["cannot lock ref", ".lock'"];
const LOCK_WAIT: Duration = Duration::from_secs(4);
const NOT_SIGNED_IN: &[&str] = &[
    "terminal prompts disabled",
    "Authentication failed",
    "Permission denied (",
    "Host key verification failed",
];

pub(crate) struct Remote {
    pub(crate) access: Access,
    /// Whether its objects are named by SHA-256, as far as is known.
    is_sha256: AtomicBool,
}

/// A bare repository that goes when it is dropped.
pub(crate) struct Repository {
    path: PathBuf,
    _scratch: Scratch,
}

/// One atomic change of refs, by their whole names.
#[derive(Clone)]
pub(crate) struct Push {
    /// Each content, and the refs that are to hold it.
    pub(crate) objects: Vec<(Vec<String>, Bytes)>,
    pub(crate) deletions: Vec<String>,
    /// It holds only if this ref is at this commit, or with none is not there.
    pub(crate) lease: (String, Option<String>),
}

struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Output that may not grow past a limit.
struct Limited(Vec<u8>, usize);

impl Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1 = self.1.checked_sub(bytes.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn classify(error: impl ToString) -> SinkError {
    let message = error.to_string();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(NOT_SIGNED_IN) {
        SinkError::permanent(format!(
            "git is not signed in to the remote, and leftoff never asks; \
             it needs a credential helper, or an ssh key and a known host: {message}"
        ))
    } else if says(PASSING) {
        SinkError::new(ErrorKind::Transient, message)
    } else {
        SinkError::permanent(message)
    }
}

/// `report` is what `git push --porcelain` printed.
fn push_failure(error: &leftoff_git::Error, report: &str) -> SinkError {
    let mut reasons = report.lines().filter_map(|line| Some(line.split_once("rejected] ")?.1));
    let reason = reasons.clone().find(|reason| !reason.contains("atomic")).or(reasons.next());
    let failure = classify(error);
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| failure.message.contains(phrase));
    if says(LOCKED) {
        return SinkError::new(ErrorKind::Transient, error).with_wait(Some(LOCK_WAIT));
    }
    let unable = says(&["does not support --atomic"]).then_some("(it cannot push atomically)");
    reason.or(unable).map_or(failure, |reason| {
        SinkError::permanent(format!("the remote refuses the refs under {ROOT} {reason}: {error}"))
    })
}

impl Remote {
    pub(crate) fn new(access: Access) -> Self {
        Self { access, is_sha256: AtomicBool::new(false) }
    }

    /// Runs git off the runtime, and ends it at the deadline.
    async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        by: Deadline,
        work: impl FnOnce(&Self, &Cancel) -> Result<T, SinkError> + Send + 'static,
    ) -> Result<T, SinkError> {
        let cancel = CancelOnDrop(Cancel::default());
        let (remote, flag) = (self.clone(), cancel.0.clone());
        by.bound(blocking(move || work(&remote, &flag))).await
    }

    /// The refs whose names start with `prefix`.
    pub(crate) async fn list(
        self: &Arc<Self>,
        prefix: &str,
        by: Deadline,
    ) -> Result<Listing, SinkError> {
        let patterns = || [format!("{prefix}*"), "HEAD".into()];
        let list = || {
            let patterns = patterns();
            self.run(by.min(Deadline::after(LISTING_PATIENCE)), |remote, cancel| {
                let git = remote.access.signed_in("ls-remote", None, cancel);
                git.arg(REMOTE).args(patterns).run().map_err(classify)
            })
        };
        let mut listing = Listing::default();
        for line in String::from_utf8_lossy(&retry(by, list).await?).lines() {
            let is_id = |id: &str| id.bytes().all(|byte| byte.is_ascii_hexdigit());
            if let Some((commit, name)) = line.split_once('\t').filter(|(id, _)| is_id(id)) {
                self.is_sha256.store(commit.len() == 64, Relaxed);
                listing
                    .0
                    .extend(name.strip_prefix(prefix).map(|name| (name.into(), commit.into())));
            }
        }
        Ok(listing)
    }

    /// This blocks.
    fn repository(&self) -> Result<Repository, SinkError> {
        let format = if self.is_sha256.load(Relaxed) { "sha256" } else { "sha1" };
        let config = format!(
            "[core]\nrepositoryFormatVersion = 1\nbare = true\n[extensions]\nobjectFormat = {format}\n"
        );
        let scratch = self.access.scratch();
        let make = || {
            let path = scratch.folder()?;
            ["objects", "refs"].iter().try_for_each(|folder| fs::create_dir(path.join(folder)))?;
            fs::write(path.join("HEAD"), "ref: refs/heads/none\n")?;
            fs::write(path.join("config"), config).map(|()| path)
        };
        Ok(Repository {
            path: make().map_err(|error| SinkError::scratch(&error))?,
            _scratch: scratch,
        })
    }

    pub(crate) async fn new_repository(
        self: &Arc<Self>,
        by: Deadline,
    ) -> Result<Arc<Repository>, SinkError> {
        self.run(by, |remote, _| remote.repository().map(Arc::new)).await
    }

    /// Fetches these commits and nothing else.
    pub(crate) async fn fetch(
        self: &Arc<Self>,
        into: &Arc<Repository>,
        commits: &[String],
        by: Deadline,
    ) -> Result<(), SinkError> {
        let fetch = || {
            let (into, commits) = (into.clone(), commits.join("\n") + "\n");
            self.run(by, move |remote, cancel| {
                (remote.access.signed_in("fetch", Some(&into.path), cancel))
                    .setting("fetch.unpackLimit", "1")
                    .setting("fetch.negotiationAlgorithm", "noop")
                    .args(["--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head"])
                    .args(["--no-auto-maintenance", "--no-write-commit-graph"])
                    .args(["--no-recurse-submodules", "--stdin", REMOTE])
                    .feed(commits)
                    .map_err(classify)
            })
        };
        retry(by, fetch).await.map(drop)
    }

    /// What each of these fetched commits holds, which together is at most `limit` bytes. One that
    /// is not ours holds nothing.
    pub(crate) async fn read(
        self: &Arc<Self>,
        from: Arc<Repository>,
        commits: &[String],
        limit: usize,
        by: Deadline,
    ) -> Result<Vec<Bytes>, SinkError> {
        let (count, asked): (_, String) =
            (commits.len(), commits.iter().map(|commit| format!("{commit}:data\n")).collect());
        let read = move |remote: &Self, cancel: &Cancel| {
            let mut output = Limited(Vec::new(), limit + 100 * count);
            let git = remote.access.git("cat-file", Some(&from.path), cancel);
            let read = git.arg("--batch=%(objectsize)").stream(asked.as_bytes(), &mut output);
            read.map_err(|error| SinkError::damaged(format!("an object cannot be read: {error}")))?;
            Ok(Bytes::from(output.0))
        };
        let mut output = self.run(by, read).await?;
        let mut next = || {
            let header = output.split_to(output.iter().position(|&byte| byte == b'\n')? + 1);
            let size: usize = str::from_utf8(&header).ok()?.trim_end().parse().ok()?;
            (size < output.len()).then(|| output.split_to(size + 1).slice(..size))
        };
        Ok((0..count).map(|_| next().unwrap_or_default()).collect())
    }

    /// Makes one attempt, and gives the commit of each object.
    pub(crate) async fn push(
        self: &Arc<Self>,
        push: Push,
        by: Deadline,
    ) -> Result<Vec<String>, SinkError> {
        self.run(by, move |remote, cancel| match remote.push_now(&push, cancel) {
            // A remote with no refs does not show how it names objects.
            Err(error) if error.message.contains("hash algorithm") => {
                remote.is_sha256.fetch_not(Relaxed);
                remote.push_now(&push, cancel)
            }
            pushed => pushed,
        })
        .await
    }

    fn push_now(&self, push: &Push, cancel: &Cancel) -> Result<Vec<String>, SinkError> {
        let repository = self.repository()?;
        let commits = self.import(&repository, push, cancel)?;
        let (leased, expected) = (&push.lease.0, push.lease.1.as_deref().unwrap_or_default());
        let updates = push.objects.iter().zip(&commits).flat_map(|((names, _), commit)| {
            // A plus would override the lease.
            let force = move |name| if name == leased { "" } else { "+" };
            names.iter().map(move |name| format!("{}{commit}:{name}", force(name)))
        });
        let mut report = Vec::new();
        let pushed = (self.access.signed_in("push", Some(&repository.path), cancel))
            .setting("push.negotiate", "false")
            .setting("push.pushOption", "")
            .args(["--atomic", "--porcelain", "--no-verify", "--no-signed", "--no-follow-tags"])
            .args(["--no-recurse-submodules", "--no-force-if-includes"])
            .args([&format!("--force-with-lease={leased}:{expected}"), REMOTE])
            .args(updates.chain(push.deletions.iter().map(|name| format!(":{name}"))))
            .stream(io::empty(), &mut report);
        pushed.map_err(|error| push_failure(&error, &String::from_utf8_lossy(&report)))?;
        Ok(commits)
    }

    /// Makes a commit of each object. It says nothing of who made it, or when.
    fn import(
        &self,
        into: &Repository,
        push: &Push,
        cancel: &Cancel,
    ) -> Result<Vec<String>, SinkError> {
        let mut stream: Box<dyn Read + Send> = Box::new(io::empty());
        for (_, content) in &push.objects {
            let start = format!(
                "reset refs/new\ncommit refs/new\nmark :1\n\
                 committer leftoff <leftoff@invalid> 0 +0000\ndata 0\n\
                 M 100644 inline data\ndata {}\n",
                content.len()
            );
            let commit = Read::chain(io::Cursor::new(start), content.clone().reader());
            stream = Box::new(stream.chain(commit).chain(&b"\n\nget-mark :1\n"[..]));
        }
        let mut commits = Vec::new();
        (self.access.git("fast-import", Some(&into.path), cancel))
            .setting("fastimport.unpackLimit", "0")
            .args(["--quiet", "--force", "--big-file-threshold=1"])
            .stream(stream, &mut commits)
            .map_err(SinkError::permanent)?;
        Ok(String::from_utf8_lossy(&commits).lines().map(Into::into).collect())
    }
}
