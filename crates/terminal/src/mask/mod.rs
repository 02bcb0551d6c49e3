//! Finds secrets in text and replaces them.
//!
//! Each finder returns byte ranges of plain text, so colours and the way the output was cut into
//! writes make no difference. There are no patterns to compile.

mod keys;
mod values;
mod view;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use leftoff_core::secrets::{find_labelled, find_tokens, of_variable};

use crate::{Line, Snapshot, Style};
pub use values::Print;
use view::View;

const MASK: &str = "[masked]";

/// Masks secret values, well-known token shapes, passwords in URLs and private keys.
/// The default knows no values, only shapes. It is cheap to build and to clone.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Masker {
    prints: Arc<BTreeSet<Print>>,
}

impl Masker {
    /// Knows the secrets in this process's environment.
    pub fn from_env() -> Self {
        Self::from_vars(std::env::vars_os())
    }

    /// Knows the values of those variables that look secret.
    pub fn from_vars(
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        let values = variables.into_iter().flat_map(|(name, value)| {
            of_variable(&name.as_ref().to_string_lossy(), &value.as_ref().to_string_lossy())
        });
        Self::default().with_values(&values.collect::<Vec<_>>())
    }

    /// Knows these values too.
    #[must_use]
    pub fn with_values(self, values: &[String]) -> Self {
        self.with_prints(values.iter().flat_map(|value| values::prints(value)))
    }

    /// Knows the values that have these prints too.
    #[must_use]
    pub fn with_prints(mut self, prints: impl IntoIterator<Item = Print>) -> Self {
        Arc::make_mut(&mut self.prints).extend(prints);
        self
    }

    /// The text with `[masked]` in place of each secret, for a title or a command.
    pub fn mask(&self, text: &str) -> String {
        self.mask_parts(&[text], "").concat()
    }

    /// Masks the parts of one text, such as a command's words, that have `separator` between them.
    pub fn mask_parts(&self, parts: &[impl AsRef<str>], separator: &str) -> Vec<String> {
        let text = parts.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(separator);
        let (secrets, mut at) = (merged(self.find(&text)), 0);
        let mask_part = |length: usize| {
            let mut masked = Line::default();
            copy(&text, at..at + length, &secrets, Style::default(), &mut masked);
            at += length + separator.len();
            masked.text()
        };
        parts.iter().map(|part| part.as_ref().len()).map(mask_part).collect()
    }

    /// Masks what was not known when the snapshot was taken.
    pub fn mask_snapshot(&self, snapshot: &Snapshot) -> Snapshot {
        let lines = self.mask_lines(&snapshot.lines, snapshot.columns.max(1));
        let mut masked = Snapshot::new(snapshot.columns, lines);
        masked.lines_cut = snapshot.lines_cut;
        masked
    }

    pub(crate) fn mask_lines(&self, lines: &[Line], columns: u16) -> Vec<Line> {
        let text: String = lines.iter().map(|line| line.text() + "\n").collect();
        let mut secrets = self.find(&text);
        secrets.extend(View::unwrapped(&text, columns.into()).find(find_tokens));
        let secrets = merged(secrets);

        let mut at = 0;
        let mask_line = |line: &Line| {
            let mut masked = Line::default();
            for span in &line.spans {
                copy(&text, at..at + span.text.len(), &secrets, span.style, &mut masked);
                at += span.text.len();
            }
            at += 1;
            masked
        };
        lines.iter().map(mask_line).collect()
    }

    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut secrets = find_labelled(text);
        // A value that is shown with its name is a secret where it stands alone, too.
        let labelled = secrets.iter().filter_map(|at| Print::of(&text[at.clone()])).collect();
        for prints in [&*self.prints, &labelled].into_iter().filter(|prints| !prints.is_empty()) {
            secrets.extend(View::squeezed(text).find(|text| values::find(text, prints)));
        }
        secrets.extend(find_tokens(text));
        secrets.extend(keys::find(text));
        secrets
    }
}

impl fmt::Debug for Masker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Masker").finish_non_exhaustive()
    }
}

/// Sorts ranges, and joins those that touch.
fn merged(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    ranges
}

/// Copies `part` of the text. A secret is marked where it starts and on each line that it goes on.
fn copy(text: &str, part: Range<usize>, secrets: &[Range<usize>], style: Style, to: &mut Line) {
    let mut at = part.start;
    let first = secrets.partition_point(|secret| secret.end <= part.start);
    for secret in secrets[first..].iter().take_while(|secret| secret.start < part.end) {
        to.push(&text[at..secret.start.max(at)], style);
        if secret.start >= at || to.spans.is_empty() {
            to.push(MASK, style);
        }
        at = secret.end.min(part.end);
    }
    to.push(&text[at..part.end], style);
}

/// The length of the longest prefix whose bytes all pass.
fn prefix_length(text: &str, passes: impl Fn(u8) -> bool) -> usize {
    text.bytes().take_while(|&byte| passes(byte)).count()
}

/// Where `part`, which is a slice of `text`, lies in it.
fn range_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}
