//! A terminal's colours, and keeping its text readable whichever a program chose.

use std::fmt;

use leftoff_terminal::{Color, Style};

/// Plain text and its background, as the style sheet has them.
pub(crate) const INK: Rgb = Rgb::hex(0xd5dae3);
pub(crate) const PAPER: Rgb = Rgb::hex(0x0d0f14);
const WHITE: Rgb = Rgb::hex(0xffffff);
const BLACK: Rgb = Rgb::hex(0);

/// The first 16 colours, chosen for the dark background that the terminal has in both themes.
const PALETTE: [u32; 16] = [
    0x2e3440, 0xff7b7b, 0x7fd88f, 0xf0c674, 0x79b0ff, 0xd7a0f7, 0x6fd3de, 0xd5dae3, 0x8892a4,
    0xff9d9d, 0xa3eab0, 0xffe09b, 0xa3c9ff, 0xe8c2ff, 0x9be8f0, 0xffffff,
];

/// What WCAG asks of small text. Black or white reaches it on any background.
const LEAST_CONTRAST: f32 = 4.5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rgb([u8; 3]);

/// The colours of the text and of what is behind it.
pub(crate) fn of(style: Style) -> (Rgb, Rgb) {
    let ink = style.foreground.map_or(INK, Rgb::from);
    let paper = style.background.map_or(PAPER, Rgb::from);
    let (ink, paper) = if style.inverse { (paper, ink) } else { (ink, paper) };
    (if style.dim { ink.towards(paper, 0.35) } else { ink }, paper)
}

impl Rgb {
    const fn hex(value: u32) -> Self {
        let [_, red, green, blue] = value.to_be_bytes();
        Self([red, green, blue])
    }

    /// The same hue, made lighter or darker if it would be hard to read.
    pub(crate) fn legible_on(self, paper: Self) -> Self {
        let far = if WHITE.contrast(paper) > BLACK.contrast(paper) { WHITE } else { BLACK };
        let mut shades = (0..8u8).map(|eighths| self.towards(far, f32::from(eighths) / 8.0));
        shades.find(|shade| shade.contrast(paper) >= LEAST_CONTRAST).unwrap_or(far)
    }

    fn towards(self, other: Self, share: f32) -> Self {
        let mix = |from: u8, to: u8| f32::from(from) * (1.0 - share) + f32::from(to) * share;
        Self(std::array::from_fn(|at| mix(self.0[at], other.0[at]).round() as u8))
    }

    fn contrast(self, other: Self) -> f32 {
        let ratio = (self.luminance() + 0.05) / (other.luminance() + 0.05);
        ratio.max(ratio.recip())
    }

    fn luminance(self) -> f32 {
        let [red, green, blue] = self.0.map(|byte| match f32::from(byte) / 255.0 {
            low @ ..=0.04045 => low / 12.92,
            high => ((high + 0.055) / 1.055).powf(2.4),
        });
        0.2126 * red + 0.7152 * green + 0.0722 * blue
    }
}

impl From<Color> for Rgb {
    fn from(color: Color) -> Self {
        let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
        Self(match color {
            Color::Rgb(red, green, blue) => [red, green, blue],
            Color::Indexed(index @ 0..16) => return Self::hex(PALETTE[usize::from(index)]),
            Color::Indexed(index @ 16..232) => {
                [36, 6, 1].map(|unit| level((index - 16) / unit % 6))
            }
            Color::Indexed(index) => [8 + 10 * (index - 232); 3],
        })
    }
}

impl fmt::Display for Rgb {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [red, green, blue] = self.0;
        write!(formatter, "#{red:02x}{green:02x}{blue:02x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexed_colours_are_those_of_xterm() {
        let css = |index| Rgb::from(Color::Indexed(index)).to_string();
        let colours = [16, 67, 208, 231, 232, 255].map(css);
        assert_eq!(colours, ["#000000", "#5f87af", "#ff8700", "#ffffff", "#080808", "#eeeeee"]);
    }

    #[test]
    fn any_ink_is_legible_on_any_paper_and_changes_only_if_it_must() {
        let all = || (0..=255).map(|index| Rgb::from(Color::Indexed(index)));
        for (ink, paper) in all().flat_map(|ink| all().map(move |paper| (ink, paper))) {
            let shown = ink.legible_on(paper);
            assert!(shown.contrast(paper) >= LEAST_CONTRAST, "{ink} on {paper}");
            assert_eq!(shown == ink, ink.contrast(paper) >= LEAST_CONTRAST, "{ink} on {paper}");
        }
    }
}
