//! Which snapshot came after which, without clocks.
//!
//! Each workspace numbers its snapshots along its own *line*. A snapshot records the last number
//! it follows on every line, so two manifests are enough to order them, whatever has been removed
//! between them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Manifest, ManifestError, Stored};

/// Names a snapshot: `<line>-<number>-<nonce>`. The nonce keeps two copies of one machine, which
/// share a line, from overwriting each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(extend("pattern" = "^[A-Za-z0-9]+-[0-9]+-[A-Za-z0-9]+$")))]
#[serde(try_from = "String", into = "String")]
pub struct SnapshotId {
    line: String,
    number: u64,
    nonce: String,
}

fn random_hex(digits: usize) -> String {
    // The standard library seeds this from the system, so restored VMs do not repeat each other.
    let random =
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), jiff::Timestamp::now());
    format!("{random:016x}")[..digits].to_owned()
}

impl SnapshotId {
    /// The first id of a new line.
    pub fn first() -> Self {
        Self { line: random_hex(10), number: 1, nonce: random_hex(4) }
    }

    /// The id after this one on its line.
    #[must_use]
    pub fn next(&self) -> Self {
        Self {
            line: self.line.clone(),
            number: self.number.saturating_add(1),
            nonce: random_hex(4),
        }
    }

    /// The workspace's line.
    pub fn line(&self) -> &str {
        &self.line
    }

    /// The place on that line.
    pub fn number(&self) -> u64 {
        self.number
    }
}

impl FromStr for SnapshotId {
    type Err = ManifestError;

    fn from_str(text: &str) -> Result<Self, ManifestError> {
        let is_word = |word: &str| {
            (1..=32).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        match text.split('-').collect::<Vec<_>>()[..] {
            [line, number, nonce] if is_word(line) && is_word(nonce) => number
                .parse()
                .ok()
                .map(|number| Self { line: line.into(), number, nonce: nonce.into() }),
            _ => None,
        }
        .ok_or_else(|| ManifestError::InvalidId(text.to_owned()))
    }
}

impl TryFrom<String> for SnapshotId {
    type Error = ManifestError;

    fn try_from(text: String) -> Result<Self, ManifestError> {
        text.parse()
    }
}

impl From<SnapshotId> for String {
    fn from(id: SnapshotId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for SnapshotId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}-{}-{}", self.line, self.number, self.nonce))
    }
}

/// A set of snapshots: on each line, all up to some number.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Lineage(BTreeMap<String, u64>);

impl Lineage {
    /// Whether `id` is in the set.
    pub fn contains(&self, id: &SnapshotId) -> bool {
        self.0.get(&id.line).is_some_and(|&last| last >= id.number)
    }

    /// Adds `id` and all before it on its line.
    pub fn add(&mut self, id: &SnapshotId) {
        self.raise(&id.line, id.number);
    }

    /// Adds all of another set.
    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(line, &number)| self.raise(line, number));
    }

    /// Adds all that the manifest [`supersedes`](Manifest::supersedes).
    pub fn add_superseded_by(&mut self, manifest: &Manifest) {
        if !manifest.unchanged {
            self.merge(&manifest.ancestors);
            self.merge(&manifest.settles);
        }
    }

    /// Whether it has all of another set.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|(line, number)| self.0.get(line) >= Some(number))
    }

    /// Ends each line before its first snapshot that is in `dropped` and not in `kept`.
    pub fn limit(&mut self, dropped: &Self, kept: &Self) {
        self.0.retain(|line, number| {
            let last_kept = kept.0.get(line).copied().unwrap_or(0);
            if dropped.0.get(line).is_some_and(|&last| last > last_kept) {
                *number = last_kept.min(*number);
            }
            *number > 0
        });
    }

    /// Whether the set is empty.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn raise(&mut self, line: &str, number: u64) {
        let last = self.0.entry(line.to_owned()).or_default();
        *last = number.max(*last);
    }
}

/// Paths at which a workspace never took in what some of its ancestors had. That it lacks such
/// content, or has other, does not mean that it deleted or replaced it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Gap {
    /// Files or folders on the capturing machine. A ref is named as a path under `.git`.
    #[serde(with = "crate::text")]
    #[cfg_attr(feature = "schema", schemars(with = "Vec<String>"))]
    pub paths: Vec<PathBuf>,
    /// The ancestors that it is about, other than those in `seen`.
    pub unseen: Lineage,
    /// Those that were taken in at these paths too.
    pub seen: Lineage,
}

/// The snapshots that none of the others supersedes, the one stored last first. More than one is
/// a fork. A snapshot that only carries a run's record is never a head.
pub fn heads<'a>(snapshots: impl IntoIterator<Item = &'a Stored>) -> Vec<&'a Stored> {
    let mut heads: Vec<_> =
        snapshots.into_iter().filter(|stored| !stored.manifest.unchanged).collect();
    let mut superseded = Lineage::default();
    heads.iter().for_each(|stored| superseded.add_superseded_by(&stored.manifest));
    heads.retain(|stored| !stored.manifest.id.as_ref().is_some_and(|id| superseded.contains(id)));
    heads.sort_by(|a, b| b.order().cmp(&a.order()));
    heads.dedup_by_key(|stored| &stored.manifest.id);
    heads
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(id: &str, ancestors: &[&str], ordinal: u64) -> Stored {
        let mut manifest =
            Manifest { id: Some(id.parse().unwrap()), ordinal, ..Manifest::default() };
        ancestors.iter().for_each(|id| manifest.ancestors.add(&id.parse().unwrap()));
        Stored::new(manifest, None, ())
    }

    fn head_ids(snapshots: &[Stored]) -> Vec<String> {
        heads(snapshots).iter().map(|head| head.manifest.id.clone().unwrap().to_string()).collect()
    }

    #[test]
    fn a_gap_in_the_history_makes_no_fork() {
        assert_eq!(
            head_ids(&[stored("a-1-x", &[], 1), stored("b-4-x", &["a-2-x", "b-3-x"], 2)]),
            ["b-4-x"]
        );
    }

    #[test]
    fn a_fork_lists_the_one_stored_last_first() {
        let fork = [
            stored("a-1-x", &[], 1),
            stored("b-1-x", &["a-1-x"], 2),
            stored("a-2-x", &["a-1-x"], 3),
        ];
        assert_eq!(head_ids(&fork), ["a-2-x", "b-1-x"]);
    }

    #[test]
    fn an_unchanged_workspace_buries_nothing() {
        let mut record = stored("a-2-x", &["a-1-x"], 3);
        record.manifest.unchanged = true;
        assert_eq!(head_ids(&[stored("a-1-x", &[], 1), record]), ["a-1-x"]);
    }

    #[test]
    fn an_id_cannot_be_a_path() {
        assert!("../a-1-x".parse::<SnapshotId>().is_err());
    }
}
