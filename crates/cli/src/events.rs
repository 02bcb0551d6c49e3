//! Writes a run's events as JSON lines. A thread does it, so that a pipe which nobody reads
//! cannot hold up the agent.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use leftoff_driver::RunEvent;
use tracing::warn;

/// How long the last events may wait for their reader.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct EventsFile {
    pub(crate) sender: Sender<RunEvent>,
    ended: Receiver<()>,
}

impl EventsFile {
    pub(crate) fn open(path: PathBuf) -> Self {
        let ((sender, events), (writing, ended)) = (mpsc::channel(), mpsc::channel());
        let spawned = std::thread::Builder::new().spawn(move || {
            if let Err(error) = append(&path, events) {
                warn!("cannot write the events file {}: {error}", path.display());
            }
            drop(writing);
        });
        spawned.err().iter().for_each(|error| warn!("no events are written: {error}"));
        Self { sender, ended }
    }

    pub(crate) fn close(self) {
        drop(self.sender);
        let _ = self.ended.recv_timeout(PATIENCE);
    }
}

fn append(path: &Path, events: Receiver<RunEvent>) -> io::Result<()> {
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    // One write for each line, so that a reader never sees half of one.
    events
        .iter()
        .try_for_each(|event| file.write_all((serde_json::to_string(&event)? + "\n").as_bytes()))
}
