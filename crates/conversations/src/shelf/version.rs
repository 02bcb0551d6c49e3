//! A session as it travels.

use std::collections::BTreeMap;

use leftoff_core::BlobInfo;
use serde::{Deserialize, Serialize};

use crate::client::is_plain;
use crate::shape::Unknown;
use crate::strand::Segment;

/// One state of a session. `C` says where a segment of its lines is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version<C = BlobInfo> {
    pub(crate) harness: String,
    pub(crate) id: String,
    /// The same for all copies of a session, whatever their clients call them.
    pub(crate) family: String,
    /// Whether it has marks, which say where each run's turns begin.
    pub(crate) is_marked: bool,
    /// By name. The main transcript's is empty.
    pub(crate) parts: BTreeMap<String, Vec<Segment<C>>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) unknown: Unknown,
}

impl<C> Version<C> {
    pub(crate) fn new(harness: &str, id: &str) -> Self {
        let (is_marked, parts, unknown) = Default::default();
        Self {
            harness: harness.into(),
            id: id.into(),
            family: id.into(),
            is_marked,
            parts,
            unknown,
        }
    }

    pub(crate) fn main(&self) -> &[Segment<C>] {
        self.part("")
    }

    pub(crate) fn part(&self, name: &str) -> &[Segment<C>] {
        self.parts.get(name).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = &Segment<C>> {
        self.parts.values().flatten()
    }

    /// Where each of its segments is.
    pub fn contents(&self) -> impl Iterator<Item = &C> {
        self.segments().map(|segment| &segment.content)
    }

    /// The same with its segments elsewhere, unless one of them cannot be had.
    pub fn map<D>(&self, mut place: impl FnMut(&C) -> Option<D>) -> Option<Version<D>> {
        let mut parts = BTreeMap::new();
        for (name, strand) in &self.parts {
            let moved = strand.iter().map(|it| Some(it.with(place(&it.content)?)));
            parts.insert(name.clone(), moved.collect::<Option<_>>()?);
        }
        Some(Version { parts, ..self.with_main(Vec::new()) })
    }

    /// The same with no other lines than these.
    pub(crate) fn with_main<D>(&self, main: Vec<Segment<D>>) -> Version<D> {
        Version {
            family: self.family.clone(),
            is_marked: self.is_marked,
            parts: [(String::new(), main)].into(),
            unknown: self.unknown.clone(),
            ..Version::new(&self.harness, &self.id)
        }
    }

    pub(crate) fn is_kin_of<D>(&self, other: &Version<D>) -> bool {
        self.harness == other.harness && self.family == other.family
    }

    /// Whether its names can be parts of paths and of command lines.
    pub(crate) fn is_safe(&self) -> bool {
        is_plain(&self.id) && self.parts.keys().all(|name| name.is_empty() || is_part_name(name))
    }

    /// What could not be carried.
    pub(crate) fn gaps(&self) -> Option<String> {
        let kinds =
            self.unknown.iter().take(16).map(|(kind, count)| format!("{kind:.40} ({count})"));
        (!self.unknown.is_empty()).then(|| {
            format!(
                "leftoff does not know these kinds of line or block in the session {}, and left them out: {}",
                self.id,
                kinds.collect::<Vec<_>>().join(", ")
            )
        })
    }
}

pub(super) fn is_part_name(name: &str) -> bool {
    name.split('/').all(is_plain)
}
