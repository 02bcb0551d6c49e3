//! Gives the agent the same kind of stream in each place as we were given.
//!
//! | Ours | The agent's |
//! |---|---|
//! | stdout is a terminal | A controlling pty, also for stdin and stderr if they are that terminal. |
//! | Another output is a terminal | A pty for output alone. Keys and `/dev/tty` stay the real ones. |
//! | An output is anything else | A pipe, and one for both if they are the same file. |
//! | Any other stdin | The very same. |

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::sync::Arc;

use rustix::process::Signal;

use super::Options;
use super::descendants::{FileId, file_id};
use super::keyboard::Keyboard;
use super::pty::Pty;
use super::ready::is_broken;
use super::relay::Relay;
use super::sys::{self, Disposition};
use crate::Screen;
use crate::screen::Size;

pub(super) struct Wiring {
    pub(super) screen: Screen,
    pub(super) relays: Vec<Relay>,
    pub(super) ptys: Vec<Pty>,
    pub(super) keyboard: Option<Arc<Keyboard>>,
    /// The agent's end of the pty that is to be its controlling terminal.
    pub(super) controlling: Option<OwnedFd>,
    /// The agent's ends of its outputs.
    pub(super) outputs: Vec<FileId>,
}

/// What stands between the agent and one of our outputs.
struct Channel {
    agents_end: File,
    our_end: File,
    pty: Option<Pty>,
    destination: File,
}

impl Wiring {
    pub(super) fn connect(command: &mut Command, options: Options) -> io::Result<Self> {
        let (stdin, stdout, stderr) = (own(io::stdin())?, own(io::stdout())?, own(io::stderr())?);
        let (stdin_is_stdout, stderr_is_stdout) = (same(&stdin, &stdout), same(&stderr, &stdout));
        let out = Channel::to(stdout);
        let err = if stderr_is_stdout { None } else { Channel::to(stderr) };
        if let Some(out) = &out {
            command.stdout(out.agents_end.try_clone()?);
        }
        if let Some(err) = if stderr_is_stdout { &out } else { &err } {
            command.stderr(err.agents_end.try_clone()?);
        }

        let (mut keyboard, mut controlling) = (None, None);
        if let Some(Channel { agents_end, pty: Some(pty), destination, .. }) = &out
            && let Some(keys) = if stdin_is_stdout { Some(stdin) } else { keys_of(destination) }
        {
            if stdin_is_stdout {
                command.stdin(agents_end.try_clone()?);
            }
            keyboard = Some(Keyboard::new(keys, pty.master.try_clone()?)?);
            controlling = Some(agents_end.try_clone()?.into());
        }

        let first_pty = out.iter().chain(&err).find_map(|channel| channel.pty.as_ref());
        let size = first_pty.map_or(Size::DEFAULT, Pty::size);
        let is_interactive = keyboard.is_some();
        let screen = Screen::of_size(size, !is_interactive, options.masker);
        let (mut relays, mut ptys, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
        for (channel, observer, is_stdout) in [(out, options.observer, true), (err, None, false)] {
            let Some(Channel { agents_end, our_end, pty, destination }) = channel else { continue };
            let is_controlling = is_stdout && is_interactive;
            if let Some(pty) = pty.as_ref().filter(|_| !is_controlling) {
                pty.pass_output_unchanged()?;
            }
            ptys.extend(pty);
            outputs.push(file_id(&agents_end.metadata()?));
            relays.push(Relay {
                source: our_end,
                destination: Some(destination),
                screen: screen.clone(),
                observer,
                adds_returns: is_interactive && !is_controlling,
            });
        }
        Ok(Self { screen, relays, ptys, keyboard, controlling, outputs })
    }
}

impl Channel {
    /// `None` leaves the agent our own stream, unrecorded, which is better than not running it.
    fn to(destination: File) -> Option<Self> {
        if is_broken(&destination) {
            return None;
        }
        Self::open(destination)
            .inspect_err(|error| tracing::warn!("the agent's output is not recorded: {error}"))
            .ok()
    }

    fn open(destination: File) -> io::Result<Self> {
        let (our_end, agents_end, pty) = if destination.is_terminal() {
            let (pty, agents_end) = Pty::like(&destination)?;
            (pty.master.try_clone()?, agents_end, Some(pty))
        } else {
            let (reader, writer) = io::pipe()?;
            (OwnedFd::from(reader).into(), writer.into(), None)
        };
        Ok(Self { agents_end: agents_end.into(), our_end, pty, destination })
    }
}

/// The keys of a terminal that is not stdin, which a pager at the end of a pipeline reads.
fn keys_of(terminal: &File) -> Option<File> {
    // A script's `&` job stays in the foreground group, and is marked only by ignoring SIGINT.
    let is_background = Disposition::of(Signal::INT).is_ignored();
    let is_controlling = sys::foreground_group(terminal).is_some();
    // macOS can poll a terminal only under its own name.
    let name = if cfg!(target_os = "macos") {
        rustix::termios::ttyname(terminal, Vec::new()).ok()?.into_string().ok()?
    } else {
        "/dev/tty".into()
    };
    (is_controlling && !is_background).then(|| File::open(name).ok())?
}

fn own(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

fn same(one: &File, other: &File) -> bool {
    let id = |file: &File| file.metadata().ok().map(|metadata| file_id(&metadata));
    // The controlling terminal may also have been opened as `/dev/tty`.
    let is_controlling = |file| sys::foreground_group(file).is_some();
    id(one).is_some() && id(one) == id(other) || is_controlling(one) && is_controlling(other)
}
