//! A harness's session, from one report to the next, which may each come in a new process.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use leftoff_core::{Hash, HookEvent, Task, create_private_folder, replace_file, text};
use leftoff_runs::{RunId, Status};
use serde::{Deserialize, Serialize};

use super::Save;
use super::turn::Change;
use crate::error::at;
use crate::{Result, State, Workspace};

/// A hook that is installed twice reports each prompt twice, within this time.
const ECHO: Duration = Duration::from_secs(2);
/// A harness that reports its first prompt before its start reports both within this time.
const EARLY: Duration = Duration::from_secs(10);
/// In bytes. A longer file starts anew, as only its last line counts.
const LONGEST_FILE: u64 = 16 << 10;

/// What a session was bound to when it started. Where its harness goes later changes nothing.
#[derive(Serialize, Deserialize)]
pub(super) struct Session {
    #[serde(with = "text")]
    pub(super) root: PathBuf,
    /// The working folder of the process that bound it.
    #[serde(default, with = "text")]
    pub(super) folder: PathBuf,
    /// The ids of the processes above its last hook.
    #[serde(default)]
    pub(super) ancestors: Vec<u32>,
    pub(super) task: Option<Task>,
    turn: Option<Turn>,
    #[serde(skip)]
    file: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Turn {
    run: RunId,
    prompt: Hash,
    began: SystemTime,
    /// The agent has answered, and only work that it left in the background goes on.
    #[serde(default)]
    is_answered: bool,
}

impl Turn {
    fn began_within(&self, time: Duration) -> bool {
        self.began.elapsed().is_ok_and(|since| since < time)
    }

    /// How it ends if it has no end of its own.
    fn cut_off(self) -> (RunId, Status) {
        (self.run, if self.is_answered { Status::Completed } else { Status::Cancelled })
    }
}

/// What an event leaves to do, once the session's lock is dropped.
pub(super) enum Work<'a> {
    /// A tool's event, with the run that was open then.
    Observe(Option<RunId>, &'a HookEvent),
    Change(Change),
    Save(Save),
}

fn file_of(state: &State, harness: &str, id: &str) -> PathBuf {
    state.sessions().join(format!("{:.32}", Hash::of_json(&(harness, id))))
}

impl Session {
    pub(super) fn find(state: &State, harness: &str, id: &str) -> Option<Self> {
        let file = file_of(state, harness, id);
        let lines = fs::read(&file).ok()?;
        let mut versions = lines.rsplit(|&byte| byte == b'\n').flat_map(serde_json::from_slice);
        Some(Self { file, ..versions.next()? })
    }

    /// The same session, wherever its workspace has been moved to.
    pub(super) fn following(mut self, state: &State) -> Self {
        // A harness goes on naming the old folder, but starts its hooks in the one that it is in.
        let here = || Workspace::around(".".as_ref(), state.clone()).ok();
        if !self.root.exists()
            && let Some(moved) = here().filter(|here| here.was_at(&self.root))
        {
            (self.root, self.folder) =
                (moved.root().into(), std::env::current_dir().unwrap_or_default());
        }
        self
    }

    /// A session in this workspace, with any turn that it left open there. It lasts once it is
    /// [saved](Self::save).
    pub(super) fn bind(workspace: &Workspace, harness: &str, id: &str, task: Option<Task>) -> Self {
        let earlier = Self::find(workspace.state(), harness, id);
        Self {
            root: workspace.root().to_owned(),
            folder: std::env::current_dir().unwrap_or_default(),
            ancestors: Vec::new(),
            task,
            turn: earlier.filter(|it| it.root == workspace.root()).and_then(|it| it.turn),
            file: file_of(workspace.state(), harness, id),
        }
    }

    /// Keeps other hooks from changing any session until the file is dropped.
    pub(super) fn lock(state: &State) -> Result<File> {
        let folder = state.sessions();
        let file = create_private_folder(&folder)
            .and_then(|()| File::open(&folder))
            .map_err(at(folder))?;
        file.lock()?;
        Ok(file)
    }

    /// Hold the [lock](Self::lock). It adds a line, since replacing a file waits for the disk.
    pub(super) fn save(&self) -> Result<()> {
        let line = [&b"\n"[..], &serde_json::to_vec(self).map_err(io::Error::from)?].concat();
        match File::options().append(true).open(&self.file) {
            Ok(mut file) if file.metadata()?.len() < LONGEST_FILE => file.write_all(&line),
            _ => replace_file(&self.file, &line, false),
        }
        .map_err(at(&self.file))
    }

    /// The run of the turn that is open.
    pub(super) fn turn(&self) -> Option<&RunId> {
        self.turn.as_ref().map(|turn| &turn.run)
    }

    /// The run of a turn that began just now, before the session's start was reported.
    pub(super) fn early_turn(&self) -> Option<&RunId> {
        self.turn.as_ref().filter(|turn| turn.began_within(EARLY)).map(|turn| &turn.run)
    }

    /// Applies one report's events. Those about tools change nothing here.
    pub(super) fn advance<'a>(&mut self, events: &'a [HookEvent]) -> Vec<Work<'a>> {
        let goes_on =
            events.ends_with(&[HookEvent::TurnEnded, HookEvent::TurnStarted { prompt: None }]);
        let mut work = Vec::new();
        for event in events {
            match event {
                HookEvent::TurnStarted { prompt } => work.extend(self.start_turn(prompt, goes_on)),
                HookEvent::TurnEnded => {
                    let turn = if goes_on {
                        self.turn().map(|run| (run.clone(), Status::Running))
                    } else {
                        self.turn.take().map(|turn| (turn.run, Status::Completed))
                    };
                    work.push(Work::Save(Save { turn, is_last: false }));
                }
                HookEvent::SessionEnded => {
                    let turn = self.turn.take().map(Turn::cut_off);
                    work.push(Work::Save(Save { turn, is_last: true }));
                }
                // Where the first prompt comes before the start, only now is the harness known for sure.
                HookEvent::SessionStarted => {
                    work.extend(self.early_turn().cloned().map(Change::Adopt).map(Work::Change))
                }
                _ => work.push(Work::Observe(self.turn().cloned(), event)),
            }
        }
        work
    }

    fn start_turn(&mut self, prompt: &Option<String>, is_answered: bool) -> Vec<Work<'static>> {
        let hash = Hash::of_json(prompt);
        // With no prompt, the agent goes on by itself.
        if let Some(open) = &mut self.turn
            && (prompt.is_none() || open.prompt == hash && open.began_within(ECHO))
        {
            open.is_answered = is_answered;
            return Vec::new();
        }
        let run = RunId::generate();
        let turn = Turn { run: run.clone(), prompt: hash, began: SystemTime::now(), is_answered };
        let end = |it: Turn| Work::Save(Save { turn: Some(it.cut_off()), is_last: false });
        let begin = Work::Change(Change::Begin { run, title: prompt.clone() });
        self.turn.replace(turn).map(end).into_iter().chain([begin]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_whole_save_counts_and_the_file_stays_short() {
        let folder = tempfile::tempdir().unwrap();
        let state = State::at(&folder.path().join("state"));
        let workspace = Workspace::at(folder.path(), state.clone()).unwrap();
        let mut session = Session::bind(&workspace, "harness", "id", None);
        for number in 0..500 {
            session.ancestors = vec![number];
            session.save().unwrap();
            let mut file = File::options().append(true).open(&session.file).unwrap();
            file.write_all(b"\n{\"root\":\"/torn").unwrap();
            assert_eq!(Session::find(&state, "harness", "id").unwrap().ancestors, [number]);
            assert!(file.metadata().unwrap().len() < 2 * LONGEST_FILE);
        }
    }
}
