//! What a workspace never took in of the snapshots that it descends from. Each later snapshot says
//! so, until the work comes to a workspace that has seen it all.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use leftoff_core::{Gap, Lineage, Manifest, Snapshot, SnapshotId};
use serde::{Deserialize, Serialize};

/// By their paths on this machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Gap>", into = "Vec<Gap>")]
pub(crate) struct Gaps(BTreeMap<PathBuf, Span>);

/// The snapshots in `unseen` that are not in `seen`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    unseen: Lineage,
    seen: Lineage,
}

impl Gaps {
    /// Those of a snapshot's workspace, and what the snapshot itself leaves out.
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        Self::except(snapshot, &[])
    }

    /// The same without repositories whose patch did not arrive, since it still says what the
    /// source had in them.
    pub(crate) fn of_source(snapshot: &Snapshot) -> Self {
        let Manifest { repos, blobs, .. } = &snapshot.manifest;
        let known = repos
            .iter()
            .filter(|it| it.state_file.as_ref().is_some_and(|it| blobs.contains_key(it)));
        let unsent = known.filter(|repo| repo.outcome.is_problem()).map(|repo| &repo.path);
        let is_omitted =
            |path: &&PathBuf| snapshot.manifest.omissions.iter().any(|it| it.path == **path);
        Self::except(snapshot, &Vec::from_iter(unsent.filter(|path| !is_omitted(path))))
    }

    fn except(snapshot: &Snapshot, known: &[&PathBuf]) -> Self {
        let (manifest, mut gaps) = (&snapshot.manifest, Self::from(snapshot.manifest.gaps.clone()));
        let lacking = manifest.lacking().map(|(path, _)| path).filter(|path| !known.contains(path));
        gaps.add(lacking.cloned(), &manifest.ancestors);
        gaps.moved(|recorded| Some(snapshot.place(&recorded).ok()?.path))
    }

    /// Notes that nothing of `unseen` was taken in at these paths.
    pub(crate) fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>, unseen: &Lineage) {
        let span = Span { unseen: unseen.clone(), seen: Lineage::default() };
        paths.into_iter().for_each(|path| self.widen(path, &span));
    }

    /// The same at other paths.
    pub(crate) fn moved(self, place: impl Fn(PathBuf) -> Option<PathBuf>) -> Self {
        let mut moved = Self::default();
        for (path, span) in self.0 {
            place(path).into_iter().for_each(|path| moved.widen(path, &span));
        }
        moved
    }

    /// What is still unseen once two lineages, each with its gaps, have come together.
    pub(crate) fn joined(sides: [(&Self, &Lineage); 2]) -> Self {
        let mut joined = Self::default();
        for (path, Span { unseen, .. }) in sides.iter().flat_map(|(gaps, _)| &gaps.0) {
            let mut seen = Lineage::default();
            sides.iter().for_each(|(gaps, lineage)| seen.merge(&gaps.seen_at(path, lineage)));
            if !seen.covers(unseen) {
                joined.widen(path.clone(), &Span { unseen: unseen.clone(), seen });
            }
        }
        joined
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether what the snapshot `id` had at `path` was never taken in.
    pub(crate) fn hide(&self, id: &SnapshotId, path: &Path) -> bool {
        self.over(path).any(|span| span.unseen.contains(id) && !span.seen.contains(id))
    }

    /// Whether there is any at or above `path`.
    pub(crate) fn cover(&self, path: &Path) -> bool {
        self.over(path).next().is_some()
    }

    fn over(&self, path: &Path) -> impl Iterator<Item = &Span> {
        path.ancestors().take_while(|_| !self.is_empty()).filter_map(|path| self.0.get(path))
    }

    /// The part of `lineage` that is sure to have been taken in at `path`.
    fn seen_at(&self, path: &Path, lineage: &Lineage) -> Lineage {
        let mut seen = lineage.clone();
        self.over(path).for_each(|span| seen.limit(&span.unseen, &span.seen));
        seen
    }

    fn widen(&mut self, path: PathBuf, more: &Span) {
        let span = self.0.entry(path).or_insert_with(|| more.clone());
        let mut seen = span.seen.clone();
        seen.merge(&more.seen);
        [&*span, more].iter().for_each(|it| seen.limit(&it.unseen, &it.seen));
        span.unseen.merge(&more.unseen);
        span.seen = seen;
    }
}

impl From<Vec<Gap>> for Gaps {
    fn from(listed: Vec<Gap>) -> Self {
        let mut gaps = Self::default();
        for Gap { paths, unseen, seen } in listed {
            let span = Span { unseen, seen };
            paths.into_iter().for_each(|path| gaps.widen(path, &span));
        }
        gaps
    }
}

impl From<Gaps> for Vec<Gap> {
    fn from(gaps: Gaps) -> Self {
        let mut by_span = BTreeMap::<_, Vec<_>>::new();
        gaps.0.into_iter().for_each(|(path, span)| by_span.entry(span).or_default().push(path));
        by_span
            .into_iter()
            .map(|(Span { unseen, seen }, paths)| Gap { paths, unseen, seen })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lineage(ids: &[&str]) -> Lineage {
        let mut lineage = Lineage::default();
        ids.iter().for_each(|id| lineage.add(&id.parse().unwrap()));
        lineage
    }

    fn hidden(gaps: &Gaps, path: &str) -> Vec<&'static str> {
        let hides = |id: &&str| gaps.hide(&id.parse().unwrap(), path.as_ref());
        ["a-1-x", "a-2-x", "b-1-x", "b-2-x"].into_iter().filter(hides).collect()
    }

    #[test]
    fn a_gap_is_passed_on_until_it_meets_a_workspace_that_has_seen_it_all() {
        let (of_a, of_b, none) =
            (lineage(&["a-2-x"]), lineage(&["a-2-x", "b-1-x"]), Gaps::default());
        let mut gaps = Gaps::default();
        gaps.add(["/w/folder".into()], &of_a);
        assert!(hidden(&gaps, "/w/folder-2").is_empty());

        let after = |held: &[&str]| Gaps::joined([(&gaps, &of_b), (&none, &lineage(held))]);
        assert_eq!(hidden(&after(&[]), "/w/folder/file"), ["a-1-x", "a-2-x"]);
        assert_eq!(hidden(&after(&["a-1-x"]), "/w/folder/file"), ["a-2-x"]);
        assert!(after(&["a-2-x"]).is_empty());
    }

    #[test]
    fn each_side_vouches_for_its_own_line() {
        let (both, mut of_a, mut of_b) =
            (lineage(&["a-2-x", "b-2-x"]), Gaps::default(), Gaps::default());
        of_a.add(["/w/file".into()], &lineage(&["b-1-x"]));
        of_b.add(["/w/file".into()], &lineage(&["a-1-x"]));
        assert!(Gaps::joined([(&of_a, &both), (&of_b, &both)]).is_empty());
        of_b.add(["/w".into()], &lineage(&["b-2-x"]));
        assert_eq!(hidden(&Gaps::joined([(&of_a, &both), (&of_b, &both)]), "/w/file"), ["b-1-x"]);
    }
}
