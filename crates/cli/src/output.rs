//! Standard output: one JSON value, or lines for people.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use jiff::Timestamp;
use leftoff_core::text::printable;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    /// `commands/schema.rs` names the type of each command's value.
    pub(crate) fn print(
        self,
        value: &(impl Serialize + JsonSchema),
        lines: impl FnOnce() -> Vec<String>,
    ) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            serde_json::to_writer_pretty(&mut out, value)?;
            writeln!(out)?;
        } else {
            lines().iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
        }
        out.flush()
    }
}

/// Such as "1 file" or "2 files".
pub(crate) fn count(number: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) => format!("{number} {stem}ies"),
        None => format!("{number} {noun}s"),
    }
}

pub(crate) fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}

pub(crate) fn age(time: Option<Timestamp>) -> String {
    let since = |time| Timestamp::now().duration_since(time).try_into().unwrap_or_default();
    time.map_or("unknown".into(), |time| format!("{:#} ago", indicatif::HumanDuration(since(time))))
}

/// Relative to `root` where it is inside.
pub(crate) fn shown(path: &Path, root: &Path) -> String {
    path.strip_prefix(root)
        .ok()
        .filter(|rest| !rest.as_os_str().is_empty())
        .unwrap_or(path)
        .display()
        .to_string()
}

/// A path as one word of a shell's command.
pub(crate) fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

/// Rows with their columns lined up.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect()
}
