//! Standard output: one JSON value, or lines for people.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use jiff::Timestamp;
use leftoff_core::text::printable;
use leftoff_driver::settings::variable;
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

/// A line for a person at a terminal. Pipes get nothing.
pub(crate) fn tell(line: impl FnOnce() -> String) {
    if io::stdout().is_terminal() && io::stderr().is_terminal() {
        let _ = writeln!(io::stderr(), "{}", printable(&line()));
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
    lined_up(heading, rows, &[], usize::MAX)
}

/// The same within the terminal's width. The `spare` columns go, in that order, until the last
/// has room, and what still does not fit is cut short.
pub(crate) fn fitted<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    spare: &[&str],
) -> Vec<String> {
    let of_terminal = console::Term::stdout().size_checked().map(|(_, columns)| columns.into());
    let width = variable("COLUMNS").and_then(|it| it.parse().ok()).or(of_terminal);
    lined_up(heading, rows, spare, width.unwrap_or(80).max(40))
}

fn lined_up<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    spare: &[&str],
    width: usize,
) -> Vec<String> {
    const ROOM: usize = 30;
    let rows = [heading.map(String::from)].into_iter().chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|cell| printable(&cell).to_string())).collect();
    let widest = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let mut columns: Vec<_> = (0..N).map(|at| (at, widest(at).unwrap_or(0))).collect();
    for name in spare {
        let needed = columns.iter().map(|&(at, it)| if at + 1 < N { it + 2 } else { it.min(ROOM) });
        if needed.sum::<usize>() > width {
            columns.retain(|&(at, _)| heading[at] != *name);
        }
    }
    let line = |row: &[String; N]| {
        let cells =
            columns.iter().map(|&(at, width)| pad_str(&row[at], width + 2, Alignment::Left, None));
        let line = String::from_iter(cells);
        match line.trim_end() {
            line if measure_text_width(line) > width => truncate_str(line, width, "…").into(),
            line => line.to_owned(),
        }
    };
    rows.iter().map(line).collect()
}
