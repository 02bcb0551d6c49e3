//! What a hook tells the shelf. It adds one line to a file, and so never waits for the shelf.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use leftoff_core::{Hash, Task, create_private_folder};
use serde::{Deserialize, Serialize};

use super::follow::{Local, Pending};
use super::{Session, Shelf, Version};
use crate::client::is_plain;
use crate::lines::Lines;
use crate::strand::Mark;
use crate::{Client, Site};

const FILE: &str = "heard";

/// A turn of a session has begun or ended.
#[derive(Serialize, Deserialize)]
pub struct Heard {
    harness: String,
    id: String,
    time: Timestamp,
    hint: Option<PathBuf>,
    task: Option<Task>,
    turn: Option<Pending>,
}

impl Heard {
    /// The end of a turn or of the session. For `hint`, see [`Client::hint`].
    pub fn new(client: &dyn Client, id: &str, hint: Option<PathBuf>, task: Option<Task>) -> Self {
        let hint = hint.filter(|path| path.is_absolute() && path.to_str().is_some());
        let (harness, time) = (client.name().into(), Timestamp::now());
        Self { harness, id: id.into(), time, hint, task, turn: None }
    }

    /// The start of a turn that belongs to this run.
    #[must_use]
    pub fn starting(self, site: &Site, run: &str, prompt: Option<&str>) -> Self {
        let client = crate::client(&self.harness).ok().filter(|it| it.database().is_none());
        let transcript = || self.hint.clone().filter(|it| it.is_file());
        let found = client.filter(|_| is_plain(&self.id)).map(|client| {
            let file = transcript().or_else(|| client.find(site, &self.id));
            file.and_then(|file| file.metadata().ok()).map_or(0, |file| file.len())
        });
        let mark = Mark { run: run.into(), time: self.time };
        let prompt = prompt.map(|text| Hash::of(text.trim().as_bytes()));
        Self { turn: Some(Pending { mark, offset: found, prompt }), ..self }
    }

    /// Leaves it for the shelf in this folder.
    pub fn tell(&self, folder: &Path) -> io::Result<()> {
        create_private_folder(folder)?;
        let mut file = File::options().append(true).create(true).open(folder.join(FILE))?;
        file.lock()?;
        // The line before may have been cut off by a full disk.
        file.write_all(&[b"\n", &serde_json::to_vec(self)?[..], b"\n"].concat())
    }
}

impl Shelf {
    pub(super) fn take_heard(&mut self) -> io::Result<()> {
        let Ok(file) = File::options().read(true).write(true).open(self.folder.join(FILE)) else {
            return Ok(());
        };
        file.lock()?;
        let mut lines = Lines::new(&file, 0);
        while let Some(line) = lines.next()? {
            serde_json::from_slice(line).into_iter().for_each(|heard| self.hear(heard));
        }
        self.save()?;
        file.set_len(0)
    }

    fn hear(&mut self, heard: Heard) {
        if !is_plain(&heard.id) {
            return;
        }
        let at = self.adopt(&heard.harness, &heard.id, heard.time);
        let session = &mut self.index.sessions[at];
        session.tasks.extend(heard.task);
        let local = session.local.get_or_insert_default();
        local.hint = heard.hint.or(local.hint.take());
        (local.heard, local.is_in_turn) = (Some(heard.time), heard.turn.is_some());
        local.pending.extend(heard.turn);
    }

    /// The place of a session that a client here has. It is added if it is new.
    pub(super) fn adopt(&mut self, harness: &str, id: &str, used: Timestamp) -> usize {
        self.local(harness, id).unwrap_or_else(|| {
            let new = Session::new(Version::new(harness, id), None);
            self.index.sessions.push(Session { used, local: Some(Local::default()), ..new });
            self.index.sessions.len() - 1
        })
    }
}
