//! Turns the emulator's rows of cells into lines of spans.

use avt::{Cell, Pen, Row};

use super::clusters::Clusters;
use crate::{Color, Line, Style};

/// Longer than any token is likely to be.
const UNMASKABLE_BYTES: usize = 4096;

/// Joins wrapped rows, and drops blank cells and lines from the end.
pub(super) fn from_rows<'a>(rows: impl Iterator<Item = &'a Row>, clusters: &Clusters) -> Vec<Line> {
    let mut lines = vec![Line::default()];
    let mut rows = rows.peekable();
    while let (Some(row), Some(line)) = (rows.next(), lines.last_mut()) {
        let continuation = rows.peek().filter(|_| row.wraps_to_next());
        let blanks = row.cells().iter().rev().take_while(|cell| is_blank(cell)).count();
        let padding = match continuation.and_then(|next| next.cells().first()) {
            // A wide character that did not fit left the last cell empty.
            Some(next) if next.width() == 2 => blanks.min(1),
            Some(_) => 0,
            None => blanks,
        };
        for cell in row.cells()[..row.len() - padding].iter().filter(|cell| cell.width() > 0) {
            line.push(clusters.text(cell.char(), &mut [0; 4]), style(cell.pen()));
        }
        if continuation.is_none() {
            lines.push(Line::default());
        }
    }
    while lines.pop_if(|line| line.spans.is_empty()).is_some() {}
    lines
}

/// A line whose start has scrolled away may begin with the rest of a token that nothing marks.
pub(super) fn drop_unmaskable_start(line: &mut Line) {
    let mut left = UNMASKABLE_BYTES;
    line.spans.retain_mut(|span| {
        left = left.saturating_sub(span.text.drain(..span.text.ceil_char_boundary(left)).count());
        !span.text.is_empty()
    });
}

pub(super) fn has_text(row: &Row) -> bool {
    row.chars().any(|character| character != ' ')
}

fn is_blank(cell: &Cell) -> bool {
    let pen = cell.pen();
    cell.char() == ' ' && pen.background().is_none() && !pen.is_inverse()
}

fn style(pen: &Pen) -> Style {
    let color = |color| match color {
        avt::Color::Indexed(index) => Color::Indexed(index),
        avt::Color::RGB(rgb) => Color::Rgb(rgb.r, rgb.g, rgb.b),
    };
    Style {
        foreground: pen.foreground().map(color),
        background: pen.background().map(color),
        bold: pen.is_bold(),
        dim: pen.is_faint(),
        italic: pen.is_italic(),
        underline: pen.is_underline(),
        inverse: pen.is_inverse(),
        strikethrough: pen.is_strikethrough(),
    }
}
