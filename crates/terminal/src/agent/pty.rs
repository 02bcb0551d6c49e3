//! A pseudo-terminal that stands in for the user's.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::termios::{self, OptionalActions, OutputModes, Winsize};

use super::ready::is_broken;
use crate::screen::Size;

pub(super) struct Pty {
    /// Our end, which does not block.
    pub(super) master: File,
    terminal: File,
}

impl Pty {
    /// A pty with the modes and size of `terminal`, and the agent's end of it.
    pub(super) fn like(terminal: &File) -> io::Result<(Self, OwnedFd)> {
        let modes = termios::tcgetattr(terminal)?;
        let ends = rustix_openpty::openpty(Some(&modes), Some(&window(terminal)))?;
        rustix::io::ioctl_fionbio(&ends.controller, true)?;
        Ok((Self { master: ends.controller.into(), terminal: terminal.try_clone()? }, ends.user))
    }

    /// Leaves newlines alone, for a real terminal that is not raw and will translate them.
    pub(super) fn pass_output_unchanged(&self) -> io::Result<()> {
        let mut modes = termios::tcgetattr(&self.master)?;
        modes.output_modes -= OutputModes::OPOST;
        Ok(termios::tcsetattr(&self.master, OptionalActions::Now, &modes)?)
    }

    pub(super) fn size(&self) -> Size {
        size(window(&self.master))
    }

    /// Takes the terminal's size if that has changed, and says whether it has. `prepare` runs
    /// first, since the agent redraws as soon as the size is set.
    pub(super) fn follow_size(&self, prepare: impl FnOnce(Size)) -> bool {
        let wanted = window(&self.terminal);
        // A terminal that has hung up has no size any more.
        if wanted == window(&self.master) || is_broken(&self.terminal) {
            return false;
        }
        prepare(size(wanted));
        termios::tcsetwinsize(&self.master, wanted).is_ok()
    }
}

fn size(window: Winsize) -> Size {
    Size { columns: window.ws_col, rows: window.ws_row }
}

fn window(terminal: &File) -> Winsize {
    let Size { columns, rows } = Size::DEFAULT;
    termios::tcgetwinsize(terminal)
        .ok()
        .filter(|window| window.ws_col > 0 && window.ws_row > 0)
        .unwrap_or(Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 })
}
