//! The secrets in a workspace's credential files.
//!
//! The scans that a run makes anyway show where those files are. Their paths are remembered, so
//! that any process can read them again at once. So are the prints of their values, which stay
//! secret after a file has changed or gone.

mod outgoing;
mod search;
mod variables;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use leftoff_core::secrets::{self, Suspicion};
use leftoff_core::{Hash, open_regular, replace_file, text};
use leftoff_terminal::{Masker, Print};
use leftoff_timeline::Surveys;
use serde::{Deserialize, Serialize};
use tracing::warn;

pub(crate) use outgoing::{mask_errors, masked_terminal, shareable};

use crate::{Result, Workspace};

const FILE: &str = "secrets";
/// Beyond these, the oldest are forgotten.
const MOST_FILES: usize = 500;
const MOST_PRINTS: usize = 20_000;

/// Each list is oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Known {
    /// Relative to the workspace.
    #[serde(with = "text")]
    files: Vec<PathBuf>,
    prints: Vec<Print>,
    /// Names the commits whose files were last searched.
    #[serde(default)]
    searched: Option<Hash>,
}

impl Known {
    fn with(mut self, more: &Self) -> Self {
        append(&mut self.files, &more.files, MOST_FILES);
        append(&mut self.prints, &more.prints, MOST_PRINTS);
        Self { searched: more.searched.or(self.searched), ..self }
    }
}

fn append<T: Clone + Ord>(list: &mut Vec<T>, more: &[T], most: usize) {
    let mut seen: BTreeSet<_> = list.iter().cloned().collect();
    list.extend(more.iter().filter(|&item| seen.insert(item.clone())).cloned());
    list.drain(..list.len().saturating_sub(most));
}

impl Workspace {
    /// Masks the secrets of this process's environment and of the credential files that are at
    /// the root or that a run has come across. This reads those files, and scans nothing.
    pub fn masker(&self) -> Masker {
        self.masker_with(search::at_the_top(self.root()))
    }

    /// The same after a search of its own, for what no run here has recorded.
    pub fn masker_after_search(&self) -> Masker {
        self.masker_with(search::throughout(self.root()))
    }

    fn masker_with(&self, files: Vec<PathBuf>) -> Masker {
        let known = self.known_secrets();
        let values = self.learn_secrets(known.files.iter().cloned().chain(files).collect(), None);
        Masker::from_env().with_prints(known.prints).with_values(&values)
    }

    pub(crate) fn learn_from(&self, surveys: &Surveys) {
        let commits = Vec::from_iter(surveys.all().filter_map(|survey| survey.surroundings()));
        let commits =
            Some(Hash::of_json(&commits)).filter(|it| self.known_secrets().searched != Some(*it));
        let files = search::after_scan(self.root(), surveys, commits.is_some());
        self.learn_secrets(files.into_iter().collect(), commits);
    }

    /// Changes when more secrets of credential files become known.
    pub(crate) fn edition_of_secrets(&self) -> Hash {
        self.masker();
        Hash::of_json(&self.known_secrets().prints)
    }

    fn known_secrets(&self) -> Known {
        serde_json::from_slice(&fs::read(self.private(FILE)).unwrap_or_default())
            .unwrap_or_default()
    }

    /// Gives the secrets in these files, and remembers them.
    fn learn_secrets(&self, files: BTreeSet<PathBuf>, searched: Option<Hash>) -> Vec<String> {
        let (mut found, mut values) = (Known { searched, ..Known::default() }, Vec::new());
        for file in files {
            let secrets = secrets_in(self.root(), &file).unwrap_or_default();
            found.files.extend((!secrets.is_empty()).then_some(file));
            found.prints.extend(secrets.iter().filter_map(|secret| Print::of(secret)));
            values.extend(secrets);
        }
        if found != Known::default()
            && let Err(error) = self.remember_secrets(&found)
        {
            warn!("the secrets of credential files may not be masked: {error}");
        }
        values
    }

    fn remember_secrets(&self, found: &Known) -> Result<()> {
        let known = self.known_secrets();
        if known.clone().with(found) == known {
            return Ok(());
        }
        let only_writer = self.lock_file("secrets.lock")?;
        only_writer.lock()?;
        let json =
            serde_json::to_vec(&self.known_secrets().with(found)).map_err(io::Error::from)?;
        Ok(replace_file(&self.private(FILE), &json, false)?)
    }
}

/// Follows a link, as work trees often share one `.env`. A pipe in its place is not opened.
fn secrets_in(root: &Path, file: &Path) -> Option<Vec<String>> {
    let (path, mut start) = (root.join(file).canonicalize().ok()?, Vec::new());
    let content = path.is_file().then(|| open_regular(&path))?.ok()?;
    content.take(Suspicion::of(file).telling_bytes()).read_to_end(&mut start).ok()?;
    Some(secrets::of_file(file, &start))
}
