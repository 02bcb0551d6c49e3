//! A terminal snapshot as pieces of text with their classes and colours.

use leftoff_terminal::{Snapshot, Style};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::colour::{self, Rgb};
use crate::limits;
use crate::text::{clip, clipped, is_long, visible};

/// The lines that are in sight at first: a tall screen's worth.
const IN_SIGHT: usize = 60;

pub(crate) struct Terminal {
    pub(crate) columns: u16,
    /// What the record itself lacks at its start, if anything.
    pub(crate) unrecorded: Option<String>,
    /// Lines at the start that did not fit the limits.
    pub(crate) dropped: usize,
    pub(crate) earlier: Vec<Line>,
    pub(crate) last: Vec<Line>,
}

pub(crate) struct Line {
    pub(crate) pieces: Vec<Piece>,
}

#[derive(Clone, Default)]
pub(crate) struct Piece {
    pub(crate) text: String,
    pub(crate) classes: String,
    pub(crate) foreground: Option<Rgb>,
    pub(crate) background: Option<Rgb>,
}

impl Terminal {
    pub(crate) fn new(snapshot: &Snapshot) -> Self {
        let (mut count, mut bytes) = (0, 0);
        let newest_first = snapshot.lines.iter().rev().take(Snapshot::MAX_LINES).map(Line::new);
        let mut earlier: Vec<_> = newest_first
            .take_while(|line| {
                count += line.pieces.len();
                bytes += line.pieces.iter().map(|piece| piece.text.len()).sum::<usize>();
                count <= limits::TERMINAL_PIECES && bytes <= limits::TERMINAL_BYTES
            })
            .collect();
        earlier.reverse();
        let dropped = snapshot.lines.len() - earlier.len();
        let last = earlier.split_off(earlier.len().saturating_sub(IN_SIGHT));
        let unrecorded = match snapshot.lines_cut {
            // Release 0.1.0 did not count them.
            0 if snapshot.lines.len() == Snapshot::MAX_LINES => Some("Any earlier lines".into()),
            0 => None,
            lines => Some(format!("At least {}", crate::text::count(lines, "earlier line"))),
        };
        Self { columns: snapshot.columns, unrecorded, dropped, earlier, last }
    }
}

impl Line {
    pub(crate) fn is_long(&self) -> bool {
        is_long(self.pieces.iter().map(|piece| piece.text.as_str()))
    }

    fn new(line: &leftoff_terminal::Line) -> Self {
        let (mut pieces, mut left, mut cut) = (Vec::new(), limits::TERMINAL_LINE, 0);
        for span in &line.spans {
            let (text, rest) = clip(&span.text, left);
            (left, cut) = (left - text.chars().count(), cut + rest);
            let (text, look) = (visible(text), Piece::styled(span.style, text));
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
        Self { pieces }
    }
}

impl Piece {
    fn styled(style: Style, text: &str) -> Self {
        let classes = [
            (style.bold, "bold"),
            (style.italic, "italic"),
            (style.underline, "underline"),
            (style.strikethrough, "struck"),
        ];
        let classes: Vec<_> =
            classes.iter().filter_map(|(on, class)| on.then_some(*class)).collect();
        // Lines and blocks make a picture, whose colours are meant as they are.
        let is_picture = text.chars().all(|it| matches!(it, ' ' | '\u{2500}'..='\u{259f}'));
        let (ink, paper) = colour::of(style);
        let ink = if is_picture { ink } else { ink.legible_on(paper) };
        Self {
            text: String::new(),
            classes: classes.join(" "),
            foreground: Some(ink).filter(|ink| *ink != colour::INK),
            background: Some(paper).filter(|paper| *paper != colour::PAPER),
        }
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.classes.is_empty() && self.foreground.is_none() && self.background.is_none()
    }
}
