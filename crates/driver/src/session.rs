//! A harness's session, across the many short processes that its hook runs as.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use leftoff_core::{Deadline, Hash, Task, create_private_folder, replace_file, text};
use leftoff_runs::RunId;
use serde::{Deserialize, Serialize};

use crate::capture::Occasion;
use crate::error::at;
use crate::{Pipeline, Result, State, Workspace};

/// A hook that is installed twice reports each prompt twice, within this time.
const ECHO: Duration = Duration::from_secs(2);
/// A harness that reports its first prompt before its start reports both within this time.
const EARLY: Duration = Duration::from_secs(10);

/// What a session was bound to when it started. Where its harness goes later changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    #[serde(with = "text")]
    root: PathBuf,
    #[serde(default, with = "text")]
    folder: PathBuf,
    #[serde(default)]
    ancestors: Vec<u32>,
    /// Its task.
    pub task: Option<Task>,
    turn: Option<Turn>,
    #[serde(skip)]
    file: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Turn {
    run: RunId,
    prompt: Hash,
    began: SystemTime,
}

impl Turn {
    fn began_within(&self, time: Duration) -> bool {
        self.began.elapsed().is_ok_and(|since| since < time)
    }
}

fn file_of(state: &State, harness: &str, id: &str) -> PathBuf {
    state.sessions().join(format!("{:.32}", Hash::of_json(&(harness, id))))
}

impl Session {
    /// The session of this harness with this id, if it is bound.
    pub fn find(state: &State, harness: &str, id: &str) -> Option<Self> {
        let file = file_of(state, harness, id);
        Some(Self { file: file.clone(), ..serde_json::from_slice(&fs::read(file).ok()?).ok()? })
    }

    /// A session in this workspace. It lasts once it is [saved](Self::save).
    pub fn bind(workspace: &Workspace, harness: &str, id: &str, task: Option<Task>) -> Self {
        Self {
            root: workspace.root().to_owned(),
            folder: std::env::current_dir().unwrap_or_default(),
            ancestors: Vec::new(),
            task,
            turn: None,
            file: file_of(workspace.state(), harness, id),
        }
    }

    /// Keeps other hooks from changing any session until the file is dropped.
    pub fn lock(state: &State) -> Result<File> {
        let folder = state.sessions();
        let file = create_private_folder(&folder)
            .and_then(|()| File::open(&folder))
            .map_err(at(folder))?;
        file.lock()?;
        Ok(file)
    }

    /// Writes it down. Hold the [lock](Self::lock).
    pub fn save(&self) -> Result<()> {
        replace_file(&self.file, &serde_json::to_vec(self).map_err(io::Error::from)?, false)
            .map_err(at(&self.file))
    }

    /// Its workspace.
    pub fn workspace(&self, state: State) -> Result<Workspace> {
        Workspace::named(self.root.clone(), state)
    }

    /// The working folder of the process that bound it.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Keeps the ids of the processes above this hook, and gives those above the last one.
    pub fn note_ancestors(&mut self, ids: Vec<u32>) -> Vec<u32> {
        std::mem::replace(&mut self.ancestors, ids)
    }

    /// The run of a turn that began just now, before the session's start was reported.
    pub fn early_turn(&self) -> Option<&RunId> {
        self.turn.as_ref().filter(|turn| turn.began_within(EARLY)).map(|turn| &turn.run)
    }

    /// The run of the turn that is open.
    pub fn turn(&self) -> Option<&RunId> {
        self.turn.as_ref().map(|turn| &turn.run)
    }

    /// Whether the open turn is this very prompt's, reported again.
    pub fn is_echo(&self, prompt: Option<&str>) -> bool {
        self.turn
            .as_ref()
            .is_some_and(|turn| turn.prompt == Hash::of_json(&prompt) && turn.began_within(ECHO))
    }

    /// Opens a turn, and gives its run's id.
    pub fn open_turn(&mut self, prompt: Option<&str>) -> RunId {
        self.turn
            .insert(Turn {
                run: RunId::generate(),
                prompt: Hash::of_json(&prompt),
                began: SystemTime::now(),
            })
            .run
            .clone()
    }

    /// Closes the open turn, and gives its run's id.
    pub fn close_turn(&mut self) -> Option<RunId> {
        self.turn.take().map(|turn| turn.run)
    }
}

impl Pipeline {
    /// A [`checkpoint`](Self::checkpoint) for callers that come in bursts. At most one waits for the
    /// one in progress, and takes in the changes of all that came meanwhile.
    /// The last of a session always scans, and so has a queue of its own.
    pub async fn checkpoint_coalesced(&self, is_last: bool) -> Result<()> {
        let (occasion, queue) =
            if is_last { (Occasion::Last, "last") } else { (Occasion::Usual, "waiting") };
        let waiting = self.workspace.lock_file(&format!("{}.{queue}", self.task.key()))?;
        if waiting.try_lock().is_err() {
            return Ok(());
        }
        let _turn =
            self.workspace.lock_named("checkpointing", Deadline::after(Duration::MAX)).await?;
        drop(waiting);
        self.checkpoint_with(occasion, async {}).await;
        Ok(())
    }
}
