//! A terminal snapshot as pieces of text with their classes and colours.

use leftoff_terminal::{Color, Line, Snapshot, Style};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::limits;
use crate::text::{clip, clipped, visible};

/// The lines that are in sight at first: a tall screen's worth.
const IN_SIGHT: usize = 60;

/// The first 16 colours, chosen for the dark background that the terminal has in both themes.
const PALETTE: [u32; 16] = [
    0x2e3440, 0xff7b7b, 0x7fd88f, 0xf0c674, 0x79b0ff, 0xd7a0f7, 0x6fd3de, 0xd5dae3, 0x8892a4,
    0xff9d9d, 0xa3eab0, 0xffe09b, 0xa3c9ff, 0xe8c2ff, 0x9be8f0, 0xffffff,
];

pub(crate) struct Terminal {
    pub(crate) columns: u16,
    /// Lines at the start that did not fit the limits.
    pub(crate) dropped: usize,
    pub(crate) earlier: Vec<Vec<Piece>>,
    pub(crate) last: Vec<Vec<Piece>>,
}

#[derive(Clone, Default)]
pub(crate) struct Piece {
    pub(crate) text: String,
    pub(crate) classes: String,
    pub(crate) foreground: Option<String>,
    pub(crate) background: Option<String>,
}

impl Terminal {
    pub(crate) fn new(snapshot: &Snapshot) -> Self {
        let (mut count, mut bytes) = (0, 0);
        let newest_first = snapshot.lines.iter().rev().take(Snapshot::MAX_LINES).map(pieces);
        let mut earlier: Vec<_> = newest_first
            .take_while(|line| {
                count += line.len();
                bytes += line.iter().map(|piece| piece.text.len()).sum::<usize>();
                count <= limits::TERMINAL_PIECES && bytes <= limits::TERMINAL_BYTES
            })
            .collect();
        earlier.reverse();
        let dropped = snapshot.lines.len() - earlier.len();
        let last = earlier.split_off(earlier.len().saturating_sub(IN_SIGHT));
        Self { columns: snapshot.columns, dropped, earlier, last }
    }
}

fn pieces(line: &Line) -> Vec<Piece> {
    let (mut pieces, mut left, mut cut) = (Vec::new(), limits::TERMINAL_LINE, 0);
    for span in &line.spans {
        let (text, rest) = clip(&span.text, left);
        (left, cut) = (left - text.chars().count(), cut + rest);
        let (text, look) = (visible(text), Piece::styled(span.style));
        // No font makes a wide character exactly two cells, so each gets a box that is.
        let is_wide = |cluster: &str| !cluster.is_ascii() && cluster.width() == 2;
        let clusters: Vec<_> = text.graphemes(true).collect();
        for run in clusters.chunk_by(|a, b| !is_wide(a) && !is_wide(b)) {
            let mut piece = Piece { text: run.concat(), ..look.clone() };
            if is_wide(run[0]) {
                piece.classes += " wide";
            }
            pieces.push(piece);
        }
    }
    if cut > 0 {
        pieces.push(Piece { text: clipped(cut), classes: "aside".into(), ..Piece::default() });
    }
    pieces
}

impl Piece {
    fn styled(style: Style) -> Self {
        let classes = [
            (style.bold, "bold"),
            (style.dim, "dim"),
            (style.italic, "italic"),
            (style.underline, "underline"),
            (style.inverse, "inverse"),
            (style.strikethrough, "struck"),
        ];
        let classes: Vec<_> =
            classes.iter().filter_map(|(on, class)| on.then_some(*class)).collect();
        Self {
            text: String::new(),
            classes: classes.join(" "),
            foreground: style.foreground.map(css),
            background: style.background.map(css),
        }
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.classes.is_empty() && self.foreground.is_none() && self.background.is_none()
    }
}

fn css(color: Color) -> String {
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let [red, green, blue] = match color {
        Color::Rgb(red, green, blue) => [red, green, blue],
        Color::Indexed(index @ 0..16) => return format!("#{:06x}", PALETTE[usize::from(index)]),
        Color::Indexed(index @ 16..232) => [36, 6, 1].map(|unit| level((index - 16) / unit % 6)),
        Color::Indexed(index) => [8 + 10 * (index - 232); 3],
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexed_colours_are_those_of_xterm() {
        let colours = [16, 67, 208, 231, 232, 255].map(|index| css(Color::Indexed(index)));
        assert_eq!(colours, ["#000000", "#5f87af", "#ff8700", "#ffffff", "#080808", "#eeeeee"]);
    }
}
