//! What should travel: one JSON object to a line, in a file that many processes append to.

mod file;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use foldhash::fast::RandomState;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use file::{DeclarationsError, DeclarationsFile};

use crate::text;

const VERSION: u32 = 1;
/// Fewer are not worth another thread.
const LINES_PER_JOB: usize = 1000;

/// A path that a source should capture.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Declaration {
    /// Which source takes it; see [`SnapshotSource::kind`](crate::SnapshotSource::kind).
    pub kind: String,
    /// Absolute.
    #[serde(with = "text")]
    pub path: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    kind: String,
    #[serde(with = "text")]
    path: PathBuf,
    /// Whose it is, in a file that workspaces share.
    #[serde(skip_serializing_if = "Option::is_none")]
    workspace: Option<String>,
}

impl Declaration {
    /// The kind for one file, which is what an edit hook declares.
    pub const FILE: &str = "file";
    /// The kind for a repository's work tree.
    pub const REPO: &str = "repo";
    /// The kind for all that is in a folder and not ignored, repositories included.
    pub const FOLDER: &str = "folder";

    /// A declaration of any kind.
    pub fn new(kind: &str, path: impl Into<PathBuf>) -> Self {
        Self { kind: kind.to_owned(), path: path.into() }
    }

    /// A declaration of one file.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Self::FILE, path)
    }

    /// Whether it is of one file, which any source may turn out to carry.
    pub fn is_file(&self) -> bool {
        self.kind == Self::FILE
    }

    /// Also gives the id of its workspace, if it names one.
    fn parse(line: &[u8]) -> Result<(Self, Option<String>), String> {
        let Line { version, kind, path, workspace } =
            serde_json::from_slice(line).map_err(|error| error.to_string())?;
        if version != VERSION {
            Err(format!("unsupported version {version}"))
        } else if !path.is_absolute() {
            Err(format!("the path {path:?} is not absolute"))
        } else {
            Ok((Self { kind, path }, workspace))
        }
    }

    fn write_line(&self, workspace: Option<String>, out: &mut Vec<u8>) {
        let Self { kind, path } = self.clone();
        // Strings written to memory cannot fail.
        let _ = serde_json::to_writer(&mut *out, &Line { version: VERSION, kind, path, workspace });
        out.push(b'\n');
    }
}

/// The lines that are not blank, each with its number. Files joined by `cat` have a BOM midway.
fn lines(content: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let trimmed =
        content.lines().map(|line| line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line).trim());
    (1..).zip(trimmed).filter(|(_, line)| !line.is_empty())
}

/// In a shared file: the reader's id, and what says that a path is another workspace's.
type Sharer<'a> = (&'a str, &'a dyn Fn(&Path) -> bool);

/// The good lines, each once. The others are given to `skip` with their number and fault, unless
/// they name another workspace than the `sharer`'s.
fn parse_all(
    content: &[u8],
    sharer: Option<Sharer<'_>>,
    is_known: impl Fn(&str) -> bool,
    mut skip: impl FnMut(usize, String),
) -> Vec<Declaration> {
    let lines = Vec::from_iter(lines(content)).into_par_iter().with_min_len(LINES_PER_JOB);
    let parsed: Vec<_> = lines.map(|(number, line)| (number, Declaration::parse(line))).collect();
    let mut declarations = Vec::with_capacity(parsed.len());
    for (number, parsed) in parsed {
        match parsed {
            Ok((_, Some(named))) if sharer.is_some_and(|(ours, _)| named != ours) => {}
            Ok((declaration, None))
                if sharer.is_some_and(|(_, is_anothers)| is_anothers(&declaration.path)) =>
            {
                skip(number, "its path lies in another workspace of this task".into())
            }
            Ok((declaration, _)) if !is_known(&declaration.kind) => {
                skip(number, format!("unknown kind {:?}", declaration.kind))
            }
            Ok((declaration, _)) => declarations.push(declaration),
            Err(fault) => skip(number, fault),
        }
    }
    let mut seen = HashSet::with_capacity_and_hasher(declarations.len(), RandomState::default());
    let are_first = declarations.iter().map(|it| seen.insert((&it.kind, it.path.as_os_str())));
    let mut are_first = Vec::from_iter(are_first).into_iter();
    declarations.retain(|_| are_first.next() == Some(true));
    declarations
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn good_lines_survive_bad_ones() {
        let content = b"\xef\xbb\xbf{\"version\":1,\"kind\":\"file\",\"path\":\"/a\"}\r\n\r\n\
            not json\n\
            {\"version\":1,\"kind\":\"file\",\"path\":\"/caf\xe9\"}\n\
            {\"kind\":\"file\",\"path\":\"/b\"}\n\
            {\"version\":2,\"kind\":\"file\",\"path\":\"/b\"}\n\
            {\"version\":1,\"kind\":\"pipe\",\"path\":\"/b\"}\n\
            {\"version\":1,\"kind\":\"file\",\"path\":\"b\"}\n\
            {\"version\":1,\"kind\":\"file\"}\n\
            {\"version\":1,\"kind\":\"file\",\"path\":\"/a\"}\n  \
            {\"path\": \"/a\", \"kind\": \"repo\", \"version\": 1, \"note\": 0}";
        let mut skipped = Vec::new();
        let good =
            parse_all(content, None, |kind| kind != "pipe", |number, _| skipped.push(number));
        assert_eq!(good, [Declaration::new("file", "/a"), Declaration::new("repo", "/a")]);
        assert_eq!(skipped, [3, 4, 5, 6, 7, 8, 9]);
    }
}
