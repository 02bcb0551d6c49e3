//! What a terminal showed, as text with colours and nothing that a terminal could act on.

use std::fmt::Write;

use leftoff_core::text::printable;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::screen::Size;
use crate::{Masker, Screen};

/// The scrollback and the screen, oldest line first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Terminal")]
pub struct Snapshot {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    /// The terminal's width. A line that it wrapped is one longer line here.
    pub columns: u16,
    /// The lines, without blank ones at the end.
    pub lines: Vec<Line>,
    /// At least this many lines came before those, and were not kept.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub lines_cut: usize,
}

/// One line of output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Line {
    /// The line's text from left to right.
    pub spans: Vec<Span>,
}

/// Text in one style.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    /// The text. Control characters in stored JSON are escaped as it is read.
    #[serde(deserialize_with = "printable_text")]
    pub text: String,
    /// How it looks.
    #[serde(flatten)]
    pub style: Style,
}

/// Colours and attributes. The default is the terminal's plain text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Style {
    /// The colour of the text.
    #[serde(rename = "fg", skip_serializing_if = "Option::is_none")]
    pub foreground: Option<Color>,
    /// The colour behind it.
    #[serde(rename = "bg", skip_serializing_if = "Option::is_none")]
    pub background: Option<Color>,
    /// Heavier or brighter.
    #[serde(skip_serializing_if = "is_off")]
    pub bold: bool,
    /// Fainter.
    #[serde(skip_serializing_if = "is_off")]
    pub dim: bool,
    /// Slanted.
    #[serde(skip_serializing_if = "is_off")]
    pub italic: bool,
    /// With a line below.
    #[serde(skip_serializing_if = "is_off")]
    pub underline: bool,
    /// With the two colours swapped.
    #[serde(skip_serializing_if = "is_off")]
    pub inverse: bool,
    /// With a line through it.
    #[serde(skip_serializing_if = "is_off")]
    pub strikethrough: bool,
}

/// A colour as the program chose it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Color {
    /// One of xterm's 256, of which the viewer's theme decides the first 16.
    Indexed(u8),
    /// Red, green and blue.
    Rgb(u8, u8, u8),
}

impl Snapshot {
    /// The format that is written. A later one is refused on reading.
    pub const VERSION: u32 = 1;
    /// The most lines that a recorded snapshot has.
    pub const MAX_LINES: usize = 5000;

    /// A snapshot of these lines, as they are.
    pub fn new(columns: u16, lines: Vec<Line>) -> Self {
        Self { version: Self::VERSION, columns, lines, lines_cut: 0 }
    }

    /// What a terminal would show of any output, masked.
    pub fn from_ansi(output: &[u8], masker: &Masker) -> Self {
        // Wide, as the true width is not known and wrapped rows use up the scrollback.
        let screen = Screen::of_size(Size { columns: 200, rows: 50 }, true, masker.clone());
        screen.write(output);
        screen.snapshot()
    }

    /// The text alone, each line ended by a newline.
    pub fn to_text(&self) -> String {
        self.lines.iter().map(|line| printable(&line.text()).into_owned() + "\n").collect()
    }

    /// The text with SGR sequences and no others. Each line ends in the default style.
    pub fn to_ansi(&self) -> String {
        let mut ansi = String::new();
        for line in &self.lines {
            for Span { text, style } in &line.spans {
                if *style == Style::default() {
                    ansi += &printable(text);
                } else {
                    let _ = write!(ansi, "\x1b[{}m{}\x1b[0m", style.sgr(), printable(text));
                }
            }
            ansi.push('\n');
        }
        ansi
    }
}

impl Line {
    /// The text of all spans.
    pub fn text(&self) -> String {
        self.spans.iter().map(|span| span.text.as_str()).collect()
    }

    pub(crate) fn push(&mut self, text: &str, style: Style) {
        match self.spans.last_mut() {
            _ if text.is_empty() => {}
            Some(last) if last.style == style => last.text += text,
            _ => self.spans.push(Span { text: text.to_owned(), style }),
        }
    }
}

impl Style {
    fn sgr(&self) -> String {
        let attributes = [
            (self.bold, "1"),
            (self.dim, "2"),
            (self.italic, "3"),
            (self.underline, "4"),
            (self.inverse, "7"),
            (self.strikethrough, "9"),
        ];
        let mut codes: Vec<String> =
            attributes.iter().filter(|(on, _)| *on).map(|(_, code)| code.to_string()).collect();
        codes.extend(self.foreground.map(|color| color.sgr(30)));
        codes.extend(self.background.map(|color| color.sgr(40)));
        codes.join(";")
    }
}

impl Color {
    fn sgr(self, black: u8) -> String {
        match self {
            Self::Indexed(index @ 0..8) => (black + index).to_string(),
            Self::Indexed(index @ 8..16) => (black + 60 + index - 8).to_string(),
            Self::Indexed(index) => format!("{};5;{index}", black + 8),
            Self::Rgb(red, green, blue) => format!("{};2;{red};{green};{blue}", black + 8),
        }
    }
}

fn is_off(attribute: &bool) -> bool {
    !attribute
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        Snapshot::VERSION => Ok(Snapshot::VERSION),
        other => Err(de::Error::custom(format!(
            "the terminal snapshot has format {other}, and this version reads format {}",
            Snapshot::VERSION
        ))),
    }
}

fn printable_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    String::deserialize(deserializer).map(|text| printable(&text).into_owned())
}
