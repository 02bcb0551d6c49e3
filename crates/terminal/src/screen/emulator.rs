//! avt, with what a record needs on top: bytes for input, and a memory of the last full screen.

use avt::ansi::{DecMode, EdScope, Function, ParserState};
use avt::{Observation, Observer, Operation, Parser, Row, ScreenKind, Terminal};
use bstr::ByteSlice;
use unicode_width::UnicodeWidthChar;

use super::clusters::Clusters;
use super::{Size, lines};
use crate::{Line, Snapshot};

/// avt trims its scrollback between calls, so one call must not print much.
const SLICE: usize = 8 << 10;
/// Bounds on memory, whatever size a terminal claims.
const LARGEST: Size = Size { columns: 1000, rows: 500 };
const SKIPPED: &str = "[output skipped]";
/// Ends any escape sequence.
const CANCEL: &[u8] = b"\x18";

pub(super) struct Emulator {
    parser: Parser,
    terminal: Terminal,
    clusters: Clusters,
    bare_newlines: bool,
    unfinished_character: Vec<u8>,
    is_skipping: bool,
    scrolled_away: ScrolledAway,
    /// The alternate screen as it was when it last had text and was then erased or left.
    full_screen: Vec<Row>,
    /// How many lines of the primary screen came before it, since the start.
    full_screen_place: usize,
}

/// The terminal's content, not yet masked.
pub(super) struct Shown {
    pub(super) lines: Vec<Line>,
    pub(super) columns: u16,
    pub(super) begins_mid_line: bool,
    /// How many have scrolled away.
    pub(super) lines_gone: usize,
}

#[derive(Default)]
struct ScrolledAway {
    lines: usize,
    mid_line: bool,
}

impl Observer for ScrolledAway {
    type Output = ();

    fn evicted(&mut self, _: &mut Observation<'_>, row: &Row) {
        self.mid_line = row.wraps_to_next();
        self.lines += usize::from(!self.mid_line);
    }

    fn end(&mut self, _: &mut Observation<'_>) {}
}

impl Emulator {
    pub(super) fn new(size: Size, bare_newlines: bool) -> Self {
        let (cols, rows) = bounded(size);
        Self {
            parser: Parser::new(),
            terminal: Terminal::with_scrollback(cols, rows, Some(Snapshot::MAX_LINES))
                .expect("a bounded size is not zero"),
            clusters: Clusters::default(),
            bare_newlines,
            unfinished_character: Vec::new(),
            is_skipping: false,
            scrolled_away: ScrolledAway::default(),
            full_screen: Vec::new(),
            full_screen_place: 0,
        }
    }

    pub(super) fn resize(&mut self, size: Size) {
        let (cols, rows) = bounded(size);
        self.terminal.execute_with(Operation::Resize { cols, rows }, &mut self.scrolled_away);
    }

    pub(super) fn feed(&mut self, output: &[u8]) {
        self.is_skipping &= output.is_empty();
        output.chunks(SLICE).for_each(|slice| self.decode(slice));
    }

    /// Passes over output, keeping what later output depends on: which screen is active, the
    /// last colour, and whether a control string is open.
    pub(super) fn skip(&mut self, output: &[u8]) {
        self.unfinished_character.clear();
        let is_in_text = self.parser.state == ParserState::Ground;
        if !self.is_skipping && is_in_text && !self.is_full_screen() {
            self.is_skipping = true;
            if self.terminal.cursor().col > 0 {
                self.execute(Function::Nel);
            }
            self.print(SKIPPED);
            self.execute(Function::Nel);
        }
        let Some(last_escape) = output.rfind_byte(0x1b) else {
            if output.contains(&0x07) {
                self.decode(CANCEL);
            }
            return;
        };
        self.decode(CANCEL);
        let switch = output.find_iter("\x1b[?1049").last().and_then(|at| output.get(at..at + 8));
        let color = output.rsplit_str("\x1b").take(64).find_map(|sequence| {
            let parameters = sequence.strip_prefix(b"[")?;
            let end = parameters.find_not_byteset("0123456789;:")?;
            (parameters[end] == b'm').then(|| [b"\x1b[", &parameters[..=end]].concat())
        });
        self.decode(switch.unwrap_or_default());
        self.decode(&color.unwrap_or_default());
        if let [_, b']' | b'P' | b'_' | b'^' | b'X', string @ ..] = &output[last_escape..]
            && !string.contains(&0x07)
        {
            self.decode(&output[last_escape..][..2]);
        }
    }

    /// The primary screen with its scrollback, and the last full screen where it was shown.
    pub(super) fn shown(&mut self) -> Shown {
        self.remember_full_screen();
        let mut lines = lines::from_rows(self.terminal.primary_screen().all_rows(), &self.clusters);
        let place = if self.is_full_screen() {
            Some(lines.len())
        } else {
            self.full_screen_place.checked_sub(self.scrolled_away.lines)
        };
        let begins_mid_line = self.scrolled_away.mid_line;
        if let Some(place) = place.map(|place| place.max(begins_mid_line.into()).min(lines.len())) {
            lines.splice(place..place, lines::from_rows(self.full_screen.iter(), &self.clusters));
        }
        let (columns, lines_gone) = (self.terminal.size().0 as u16, self.scrolled_away.lines);
        Shown { lines, columns, begins_mid_line, lines_gone }
    }

    fn decode(&mut self, slice: &[u8]) {
        let mut bytes = std::mem::take(&mut self.unfinished_character);
        bytes.extend_from_slice(slice);
        let is_unfinished = |start: &usize| {
            str::from_utf8(&bytes[*start..])
                .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
        };
        if let Some(start) = (bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished) {
            self.unfinished_character = bytes.split_off(start);
        }
        let mut parser = std::mem::take(&mut self.parser);
        parser.feed(&bytes.to_str_lossy()).for_each(|function| self.interpret(function));
        self.parser = parser;
    }

    fn interpret(&mut self, function: Function<'_>) {
        match function {
            Function::Print(text) => self.print(&text),
            Function::Lf if self.bare_newlines => self.execute(Function::Nel),
            Function::Rep(count) => self.execute(Function::Rep(count.min(LARGEST.columns))),
            // avt would move the screen to the scrollback, and so keep every frame of a redraw.
            Function::Ed(EdScope::All) => {
                self.remember_full_screen();
                self.execute(Function::Ed(EdScope::Above));
                self.execute(Function::Ed(EdScope::Below));
            }
            Function::Ed(EdScope::Below) if self.terminal.cursor().row == 0 => {
                self.remember_full_screen();
                self.execute(function);
            }
            Function::Decrst(ref modes) if modes.as_slice().iter().any(is_screen_switch) => {
                self.leave_full_screen(function);
            }
            Function::Ris => self.leave_full_screen(function),
            _ => self.execute(function),
        }
    }

    fn execute(&mut self, function: Function<'_>) {
        self.terminal.execute_with(function, &mut self.scrolled_away);
    }

    fn print(&mut self, text: &str) {
        let mut printed = 0;
        if !text.is_ascii() {
            for (at, mark) in text.char_indices().filter(|(_, c)| c.width() == Some(0)) {
                self.execute(Function::Print(text[printed..at].into()));
                self.combine(mark);
                printed = at + mark.len_utf8();
            }
        }
        self.execute(Function::Print(text[printed..].into()));
    }

    /// Adds a combining mark to the character before the cursor.
    fn combine(&mut self, mark: char) -> Option<()> {
        let cursor = self.terminal.cursor();
        let before = self.terminal.screen().row(cursor.row)?.cells().get(..cursor.col)?;
        let column = before.iter().rposition(|cell| cell.width() > 0)?;
        let cluster = self.clusters.join(&before[column], mark)?;
        self.execute(Function::Cha(column as u16 + 1));
        self.execute(Function::Print(cluster.to_string().into()));
        Some(())
    }

    fn is_full_screen(&self) -> bool {
        self.terminal.active_screen_kind() == ScreenKind::Alternate
    }

    /// Many programs erase the alternate screen just before they leave it.
    fn remember_full_screen(&mut self) {
        let screen = self.terminal.screen();
        if self.is_full_screen() && screen.visible_rows().any(lines::has_text) {
            self.full_screen = screen.visible_rows().cloned().collect();
        }
    }

    fn leave_full_screen(&mut self, function: Function<'_>) {
        let was_full_screen = self.is_full_screen();
        self.remember_full_screen();
        self.execute(function);
        if was_full_screen {
            let screen = self.terminal.screen();
            let scrollback = screen.all_rows().count() - screen.visible_rows().len();
            let above = screen.all_rows().take(scrollback + self.terminal.cursor().row);
            self.full_screen_place =
                self.scrolled_away.lines + above.filter(|row| !row.wraps_to_next()).count();
        }
    }
}

fn is_screen_switch(mode: &DecMode) -> bool {
    matches!(mode, DecMode::AltScreenBuffer | DecMode::SaveCursorAltScreenBuffer)
}

fn bounded(size: Size) -> (usize, usize) {
    (size.columns.clamp(2, LARGEST.columns).into(), size.rows.clamp(1, LARGEST.rows).into())
}
