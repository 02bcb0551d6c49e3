use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use leftoff_terminal::Snapshot;
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::termios::{self, Winsize};

/// A folder to work in, with `wrap` on the path.
pub(crate) struct Bench(tempfile::TempDir);

impl Bench {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub(crate) fn wait_for_line(&self, name: &str) -> String {
        eventually(|| self.read(name).ends_with('\n'), || format!("{name} has no line"));
        self.read(name).trim().to_owned()
    }

    pub(crate) fn recorded(&self) -> String {
        serde_json::from_str::<Snapshot>(&self.read("snapshot.json")).unwrap().to_text()
    }

    /// A script in a session of its own, with no signal ignored, however the tests were started.
    #[allow(unsafe_code)]
    pub(crate) fn shell(&self, script: &str) -> Command {
        let examples =
            std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples");
        assert!(examples.join("wrap").exists(), "run `cargo test` with no target option");
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).current_dir(self.0.path()).stdin(Stdio::null()).env_clear();
        shell.env("PATH", format!("{}:{}", examples.display(), std::env::var("PATH").unwrap()));
        shell.env("WRAP_SNAPSHOT", self.path("snapshot.json")).env("PS1", "prompt> ");
        // SAFETY: the closure makes system calls only.
        unsafe {
            shell.pre_exec(|| {
                (1..32).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
                rustix::process::setsid()?;
                let _ = rustix::process::ioctl_tiocsctty(std::os::fd::BorrowedFd::borrow_raw(0));
                Ok(())
            })
        };
        shell
    }

    pub(crate) fn start(&self, script: &str) -> Job {
        Job(self.shell(script).spawn().unwrap())
    }

    /// Runs a script, and gives its stdout and stderr.
    pub(crate) fn run(&self, script: &str) -> (String, String) {
        self.start(&format!("exec >.out 2>.err; {script}")).code();
        (self.read(".out"), self.read(".err"))
    }

    pub(crate) fn on_pty(&self, script: &str, columns: u16, rows: u16) -> (File, Job) {
        let pty = rustix_openpty::openpty(None, Some(&window(columns, rows))).unwrap();
        let user = || pty.user.try_clone().unwrap();
        let job =
            Job(self.shell(script).stdin(user()).stdout(user()).stderr(user()).spawn().unwrap());
        (pty.controller.into(), job)
    }

    pub(crate) fn at_terminal(&self, script: &str, columns: u16, rows: u16) -> Terminal {
        let (master, job) = self.on_pty(script, columns, rows);
        let shown = Arc::new(Mutex::new(Vec::new()));
        let (mut reader, sink) = (master.try_clone().unwrap(), shown.clone());
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Terminal { job, master, shown }
    }
}

pub(crate) struct Job(pub(crate) Child);

impl Job {
    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    #[track_caller]
    pub(crate) fn code(&mut self) -> Option<i32> {
        eventually(|| self.0.try_wait().unwrap().is_some(), || "it does not end".into());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = kill_process_group(self.pid(), Signal::KILL);
            let _ = self.0.wait();
        }
    }
}

pub(crate) struct Terminal {
    pub(crate) job: Job,
    master: File,
    shown: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    pub(crate) fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for text, and gives all that came before it since the last call.
    #[track_caller]
    pub(crate) fn expect(&self, text: &str) -> String {
        let shown = || String::from_utf8_lossy(&self.shown.lock().unwrap()).into_owned();
        eventually(|| shown().contains(text), || format!("no {text:?} in {:?}", shown()));
        let before = shown().split(text).next().unwrap().to_owned();
        self.shown.lock().unwrap().drain(..before.len() + text.len());
        before
    }

    pub(crate) fn resize(&self, columns: u16, rows: u16) {
        termios::tcsetwinsize(&self.master, window(columns, rows)).unwrap();
    }

    pub(crate) fn is_raw(&self) -> bool {
        !termios::tcgetattr(&self.master).unwrap().local_modes.contains(termios::LocalModes::ISIG)
    }

    #[track_caller]
    pub(crate) fn wait_until_raw(&self) {
        eventually(|| self.is_raw(), || "the terminal is not raw".into());
    }
}

fn window(columns: u16, rows: u16) -> Winsize {
    Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 }
}

pub(crate) fn pid(text: &str) -> Pid {
    Pid::from_raw(text.parse().unwrap()).unwrap()
}

/// The limit only turns a hang into a failure.
#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool, complaint: impl Fn() -> String) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(20), "{}", complaint());
        thread::sleep(Duration::from_millis(5));
    }
}
