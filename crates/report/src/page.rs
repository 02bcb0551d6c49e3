//! The page around the runs.

use std::collections::HashMap;
use std::io::{self, Write};

use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use leftoff_runs::Status;
use sha2::{Digest, Sha256};

use crate::run::{RunView, label};
use crate::text::{shown, time};
use crate::{Heading, Run, limits};

const STYLE: &str = include_str!("../assets/page.css");
const THEME: &str = include_str!("../assets/theme.js");
const SCRIPT: &str = include_str!("../assets/page.js");

#[derive(Template)]
#[template(path = "start.html")]
struct Start<'a> {
    heading: &'a Heading,
}

#[derive(Template)]
#[template(path = "end.html")]
struct End {
    notes: Vec<String>,
    is_empty: bool,
}

/// Writes the page, with the runs in the order given. Give the newest first: when the page has
/// had its share of syntax colours or of bytes, it is the later runs that go without. In place of
/// a run that could not be read, give a sentence that says so.
pub fn write(
    mut out: impl Write,
    heading: &Heading,
    runs: impl IntoIterator<Item = Result<Run, String>>,
) -> io::Result<()> {
    let mut put = |html: askama::Result<String>| {
        let html = html.map_err(io::Error::other)?;
        out.write_all(html.as_bytes()).map(|()| html.len())
    };
    let mut written = put(Start { heading }.render())?;
    let (mut colour_left, mut uses) = (limits::PAGE_COLOURED, HashMap::new());
    let mut notes = Vec::new();
    for run in runs.into_iter().filter_map(|run| run.map_err(|why| notes.push(why)).ok()) {
        // An id is unique only in its workspace. No key has a `~`.
        let key = run.record.summary.id.key();
        let anchor = match *uses.entry(key.clone()).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => format!("run-{key}"),
            nth => format!("run-{key}~{nth}"),
        };
        let colour_left = (written < limits::PAGE).then_some(&mut colour_left);
        let view = RunView::new(&run, anchor, heading, colour_left);
        written += put(view.render())?;
    }
    notes.extend(heading.notes.iter().cloned());
    put(End { is_empty: uses.is_empty() && notes.is_empty(), notes }.render())?;
    out.flush()
}

/// What lets the Content-Security-Policy tell the page's own code from any other.
fn digest(code: &str) -> String {
    // A browser hashes the text after it has changed a checkout's line ends back.
    BASE64_STANDARD.encode(Sha256::digest(code.replace("\r\n", "\n")))
}
