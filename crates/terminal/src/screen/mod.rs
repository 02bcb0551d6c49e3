//! The recorded terminal: output goes in, masked snapshots come out.

mod backlog;
mod clusters;
mod emulator;
mod lines;

use std::sync::{Arc, Mutex, MutexGuard};

use crate::{Masker, Snapshot, lock};
use backlog::{Allowance, Backlog};
use emulator::{Emulator, Shown};

/// A terminal's size in cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) columns: u16,
    pub(crate) rows: u16,
}

impl Size {
    pub(crate) const DEFAULT: Self = Self { columns: 80, rows: 24 };
}

/// A handle on a recorded terminal. Clones share it, and it outlives the agent.
#[derive(Clone)]
pub struct Screen(Arc<Shared>);

/// Two locks, taken in this order, so that output keeps flowing while a snapshot is made.
struct Shared {
    emulation: Mutex<Emulation>,
    backlog: Mutex<Backlog>,
    masker: Masker,
}

struct Emulation {
    emulator: Emulator,
    allowance: Allowance,
}

/// What a [`Screen`] showed at one moment. It can only be read through a masker.
pub struct Still(Shown);

impl Still {
    /// The snapshot of it. This is blocking work of some milliseconds.
    pub fn masked(&self, masker: &Masker) -> Snapshot {
        let Self(shown) = self;
        let mut lines = masker.mask_lines(&shown.lines, shown.columns);
        if let Some(first) = lines.first_mut().filter(|_| shown.begins_mid_line) {
            lines::drop_unmaskable_start(first);
        }
        let excess = lines.drain(..lines.len().saturating_sub(Snapshot::MAX_LINES)).count();
        let mut snapshot = Snapshot::new(shown.columns, lines);
        // A first line that has lost its start counts too.
        snapshot.lines_cut = shown.lines_gone + excess.max(shown.begins_mid_line.into());
        snapshot
    }
}

impl Screen {
    /// An empty 80 by 24 screen for output that went to a pipe: a bare newline starts a line.
    pub fn new(masker: Masker) -> Self {
        Self::of_size(Size::DEFAULT, true, masker)
    }

    pub(crate) fn of_size(size: Size, bare_newlines: bool, masker: Masker) -> Self {
        let emulator = Emulator::new(size, bare_newlines);
        let emulation = Mutex::new(Emulation { emulator, allowance: Allowance::full() });
        Self(Arc::new(Shared { emulation, backlog: Mutex::default(), masker }))
    }

    /// Records output, which may be cut anywhere.
    pub fn write(&self, output: &[u8]) {
        for piece in output.chunks(backlog::KEPT) {
            let is_full = lock(&self.0.backlog).push(piece);
            if is_full {
                self.make_room();
            }
        }
    }

    /// What the terminal shows now, masked. This is blocking work of some milliseconds.
    pub fn snapshot(&self) -> Snapshot {
        self.still().masked(&self.0.masker)
    }

    /// What the terminal shows now, for a masker that may know more than the screen's own.
    pub fn still(&self) -> Still {
        Still(self.catch_up().emulator.shown())
    }

    pub(crate) fn resize(&self, size: Size) {
        self.catch_up().emulator.resize(size);
    }

    fn catch_up(&self) -> MutexGuard<'_, Emulation> {
        let mut emulation = lock(&self.0.emulation);
        let output = lock(&self.0.backlog).take();
        emulation.emulator.feed(&output);
        emulation
    }

    fn make_room(&self) {
        let Emulation { emulator, allowance } = &mut *lock(&self.0.emulation);
        lock(&self.0.backlog).shed(|oldest| {
            if allowance.spend(oldest.len()) {
                emulator.feed(oldest)
            } else {
                emulator.skip(oldest)
            }
        });
    }
}
