//! Text with its layout taken out, to find a secret that a program broke over lines itself.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use super::range_in;

/// A line that ends this close to the right edge may have been broken there.
const MARGIN: usize = 4;

#[derive(Default)]
pub(super) struct View {
    text: String,
    /// Where each piece starts, here and in the original.
    pieces: Vec<(usize, usize)>,
}

/// White space, and the frames and gutters that programs draw around text.
pub(super) fn is_layout(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{2500}'..='\u{259f}' | '⎿')
}

impl View {
    /// Without any layout.
    pub(super) fn squeezed(text: &str) -> Self {
        let mut view = Self::default();
        text.split(is_layout).for_each(|word| view.push(word, text));
        view
    }

    /// With each line that reaches the right edge joined to the next.
    pub(super) fn unwrapped(text: &str, columns: usize) -> Self {
        let mut view = Self::default();
        for line in text.split_inclusive('\n') {
            let width = line.trim_end().width();
            let is_full = width > 0 && (columns - width % columns) % columns <= MARGIN;
            let line = line.trim_start_matches(|c| c != '\n' && is_layout(c));
            view.push(if is_full { line.trim_end_matches(is_layout) } else { line }, text);
        }
        view
    }

    /// Runs a finder on the view, and gives its ranges in the original.
    pub(super) fn find(&self, finder: impl Fn(&str) -> Vec<Range<usize>>) -> Vec<Range<usize>> {
        let original = |at: usize| {
            let (here, there) = self.pieces[self.pieces.partition_point(|piece| piece.0 <= at) - 1];
            there + at - here
        };
        let found = finder(&self.text).into_iter().filter(|range| !range.is_empty());
        found.map(|range| original(range.start)..original(range.end - 1) + 1).collect()
    }

    fn push(&mut self, piece: &str, original: &str) {
        if !piece.is_empty() {
            self.pieces.push((self.text.len(), range_in(original, piece).start));
            self.text += piece;
        }
    }
}
