//! The watcher's thread, which takes in events and answers questions one at a time.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use leftoff_core::create_private_folder;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::root::{Root, TRUSTED_FOR};
use super::{Answer, Question, Request, id_of, joined, socket_in, split};

/// A client that is stopped must not stop the watcher.
const PATIENCE: Duration = Duration::from_secs(1);
const GATHERING: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

/// Tells scans that share a cache folder what has changed, until it is dropped.
pub struct Watcher {
    cache: File,
    last_asked: Arc<Mutex<Instant>>,
    /// Closing them ends the threads.
    _stop: (UnixStream, mpsc::Sender<()>),
}

struct Server {
    /// `None` for a tree that cannot be watched.
    roots: HashMap<PathBuf, Option<Root>>,
    scans: u64,
    last_asked: Arc<Mutex<Instant>>,
}

impl Watcher {
    /// `None` if another one serves this private folder already, or none can.
    /// It calls `rescan` for a full scan before the last one expires, so that nobody waits for one.
    pub fn start(cache: &Path, rescan: impl Fn() + Send + 'static) -> Option<Self> {
        let cache = create_private_folder(cache).and_then(|()| File::open(cache)).ok()?;
        cache.try_lock().ok()?;
        let socket = socket_in(&cache);
        let _ = fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket).ok()?;
        fs::set_permissions(&socket, Permissions::from_mode(0o600))
            .and(listener.set_nonblocking(true))
            .ok()?;
        let ((stop, stopped), (alive, dropped)) = (UnixStream::pair().ok()?, mpsc::channel());
        let last_asked = Arc::new(Mutex::new(Instant::now()));
        let server = Server { roots: HashMap::new(), scans: 0, last_asked: last_asked.clone() };
        std::thread::Builder::new().spawn(move || server.serve(&listener, &stopped)).ok()?;
        let renew = move || {
            while dropped.recv_timeout(TRUSTED_FOR * 4 / 5) == Err(RecvTimeoutError::Timeout) {
                rescan();
            }
        };
        std::thread::Builder::new().spawn(renew).ok()?;
        Some(Self { cache, last_asked, _stop: (stop, alive) })
    }

    /// How long ago it was last asked what has changed.
    pub fn idle_for(&self) -> Duration {
        self.last_asked.lock().unwrap_or_else(PoisonError::into_inner).elapsed()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = fs::remove_file(socket_in(&self.cache));
    }
}

impl Server {
    fn serve(mut self, listener: &UnixListener, stopped: &UnixStream) {
        loop {
            let mut sources =
                vec![PollFd::new(stopped, PollFlags::IN), PollFd::new(listener, PollFlags::IN)];
            sources.extend(
                self.roots
                    .values()
                    .flatten()
                    .map(|root| PollFd::from_borrowed_fd(root.events(), PollFlags::IN)),
            );
            // Events gather for a moment, so that a busy program does not wake this for each file.
            let gathered = poll(&mut sources[..2], Some(&GATHERING));
            if gathered
                .and_then(|_| poll(&mut sources, None))
                .is_err_and(|error| error != rustix::io::Errno::INTR)
                || !sources[0].revents().is_empty()
            {
                return;
            }
            self.roots.values_mut().flatten().for_each(Root::listen);
            if let Ok((stream, _)) = listener.accept() {
                let _ = self.talk(stream);
            }
        }
    }

    fn talk(&mut self, mut stream: UnixStream) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE)))?;
        let mut question = Vec::new();
        stream.read_to_end(&mut question)?;
        let answer = self.answer(postcard::from_bytes(&question).map_err(io::Error::other)?);
        stream.write_all(&postcard::to_stdvec(&answer).map_err(io::Error::other)?)
    }

    fn answer(&mut self, Question { root: path, baseline, root_id, request }: Question) -> Answer {
        if matches!(request, Request::Suspects) {
            *self.last_asked.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        }
        // The asker may be in another mount namespace, where the path is another folder.
        if matches!(self.roots.get(&path), Some(None)) || id_of(&path).ok() != Some(root_id) {
            return Answer::Never;
        }
        let mut root = self.roots.remove(&path).flatten().filter(|root| root.id == root_id);
        root.iter_mut().for_each(Root::listen);
        let answer = match request {
            Request::Suspects => root
                .as_ref()
                .and_then(|root| root.suspects(baseline))
                .map_or(Answer::Unknown, |paths| Answer::Suspects(joined(paths))),
            Request::IsWatched => {
                root.as_ref().map_or(Answer::Unknown, |_| Answer::Suspects(Vec::new()))
            }
            Request::Found { scan, paths } => {
                root.iter_mut().for_each(|root| root.end(scan, split(&paths)));
                Answer::Unknown
            }
            Request::Begin { folders } => {
                self.scans += 1;
                if root.as_ref().is_none_or(|root| root.is_outdated) {
                    root = Root::new(root_id, root).ok();
                }
                root.take_if(|root| {
                    root.begin(&path, self.scans, baseline, split(&folders)).is_err()
                });
                if root.is_none() {
                    self.roots.insert(path, None);
                    return Answer::Never;
                }
                Answer::Begun(self.scans)
            }
        };
        self.roots.extend(root.map(|root| (path, Some(root))));
        answer
    }
}
