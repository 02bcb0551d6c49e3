//! What a run changed: how its two checkpoints differ, without what was out of sight.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use bstr::BString;
use leftoff_core::{Content, Declaration};
use leftoff_timeline::{CheckpointId, Difference, Seen, View};
use leftoff_worktree::{Ignoring, relative, under};
use rayon::prelude::*;

use crate::contents::Contents;
use crate::disk::{Disk, folders_of};
use crate::saved::{Change, Folder, Side, Start};

pub(crate) struct Compared {
    /// Sorted by path.
    pub(crate) changes: Vec<Found>,
    pub(crate) folders: Vec<Folder>,
    pub(crate) new_folders: Vec<BString>,
    pub(crate) unreadable: Vec<BString>,
}

/// A change, with the content of each side that has any.
pub(crate) struct Found {
    pub(crate) change: Change,
    pub(crate) contents: [Option<Arc<dyn Content>>; 2],
}

impl Found {
    /// `kept_in` has the checkpoint of each side, where there is one.
    pub(crate) fn new(
        path: BString,
        sides: [&Seen; 2],
        kept_in: [Option<&CheckpointId>; 2],
    ) -> io::Result<Self> {
        let content =
            |seen: &Seen| if let Seen::File(it) = seen { Some(it.content.clone()) } else { None };
        let mut before = Side::of(sides[0], kept_in[0])?;
        if let [Seen::File(old), Seen::File(new)] = sides
            && new.disproves == Some(old.version.digest)
        {
            before = Side::Unknown;
        }
        Ok(Self {
            change: Change::new(path, before, Side::of(sides[1], kept_in[1])?),
            contents: sides.map(content),
        })
    }
}

pub(crate) struct Comparison<'a> {
    pub(crate) root: &'a Path,
    pub(crate) start: &'a Start,
    pub(crate) before: &'a View,
    pub(crate) after: &'a View,
    /// `None` if `after` is not kept.
    pub(crate) end: Option<&'a CheckpointId>,
    pub(crate) contents: &'a Contents,
}

/// The files that `before` had in sight, and that `after` passed over as ignored.
pub(crate) fn lost_from_sight(before: &View, after: &View) -> io::Result<Vec<Declaration>> {
    let differences =
        if after.ignores_more_than(before) { before.differences(after)? } else { Vec::new() };
    let lost = differences.into_iter().filter(|it| {
        matches!((&it.before, &it.after), (Seen::File(_), Seen::Ignored | Seen::OutOfSight))
            && !before.is_extra(&it.path)
    });
    Ok(lost.map(|it| Declaration::file(it.path)).collect())
}

impl Comparison<'_> {
    pub(crate) fn run(&self) -> io::Result<Compared> {
        let (root, disk, ignoring) = (self.root, Disk::new(self.root), Ignoring::new(self.root));
        let mut differences = self.before.differences(self.after)?;
        let known: HashSet<_> = differences.iter().map(|it| it.path.clone()).collect();
        for path in self.start.earlier.iter().map(|change| under(root, &change.path)) {
            if !known.contains(&path) {
                let (before, after) = (self.before.get(&path)?, self.after.get(&path)?);
                differences.push(Difference { path, before, after });
            }
        }
        let found = differences.into_par_iter().map(|it| self.change(it, &disk, &ignoring));
        let mut changes = found.filter_map(Result::transpose).collect::<io::Result<Vec<_>>>()?;
        changes.sort_by(|a, b| a.change.path.cmp(&b.change.path));

        let inside = |path: &Path| Some(relative(root, path)?.to_owned());
        let had = self.before.folders().filter_map(|(path, version)| {
            Some(Folder { path: inside(&path)?, version, is_gone: false })
        });
        let had: Vec<_> = self.start.folders.iter().cloned().chain(had).collect();
        let mut made: BTreeSet<_> =
            self.after.folders().filter_map(|(it, _)| inside(&it)).collect();
        had.iter().for_each(|folder| _ = made.remove(&folder.path));
        made.retain(|path| disk.birth(path) >= Some(self.start.began));
        let paths = changes.iter().map(|found| &found.change.path).chain(&made);
        let touched: HashSet<_> = paths.flat_map(|path| folders_of(path)).collect();
        let folders = had.into_iter().filter_map(|folder| {
            let is_gone = !disk.is_folder(&folder.path).unwrap_or(true);
            (is_gone || touched.contains(&folder.path[..])).then_some(Folder { is_gone, ..folder })
        });
        let folders = folders.collect();
        let unreadable = self.before.unreadable().chain(self.after.unreadable());
        let unreadable = unreadable.filter(|path| !path.iter().any(|name| name == ".git"));
        let unreadable =
            Vec::from_iter(BTreeSet::from_iter(unreadable.filter_map(|it| inside(it))));
        Ok(Compared { changes, folders, new_folders: Vec::from_iter(made), unreadable })
    }

    fn change(
        &self,
        Difference { path: absolute, before, after }: Difference,
        disk: &Disk<'_>,
        ignoring: &Ignoring,
    ) -> io::Result<Option<Found>> {
        let Some(path) = relative(self.root, &absolute) else { return Ok(None) };
        let after = match after {
            Seen::Ignored | Seen::OutOfSight if matches!(disk.file(path), Ok(None)) => Seen::Absent,
            Seen::File(_) | Seen::Absent => after,
            _ => return Ok(None),
        };
        let earlier = self.start.earlier.binary_search_by(|change| change.path[..].cmp(path));
        let earlier = earlier.ok().map(|at| &self.start.earlier[at]);
        let was_in_sight = matches!(before, Seen::File(_)) && !self.before.is_extra(&absolute);
        let is_since = |time: Option<_>| time.is_some_and(|time| time > self.start.began);
        let is_listed = match before {
            _ if was_in_sight || earlier.is_some() => true,
            Seen::Unreadable => false,
            _ if ignoring.hides(&absolute) => false,
            Seen::File(_) | Seen::Absent => true,
            // It has come into sight, and only its times can tell whether it changed.
            _ => matches!(after, Seen::File(_)) && is_since(disk.last_change(path)),
        };
        if !is_listed {
            return Ok(None);
        }
        let mut found =
            Found::new(path.into(), [&before, &after], [Some(&self.start.state), self.end])?;
        let change = &mut found.change;
        if matches!(before, Seen::OutOfSight) && is_since(disk.birth(path)) {
            change.before = Side::Unseen;
        }
        if let Some(earlier) = earlier {
            let resumed = std::mem::replace(&mut change.before, earlier.before.clone());
            change.mixed =
                earlier.mixed || resumed != Side::Unknown && !resumed.agrees_with(&earlier.after);
            found.contents[0] =
                change.before.file().and_then(|it| self.contents.of(it, &absolute).ok());
        }
        Ok((!found.change.before.agrees_with(&found.change.after)).then_some(found))
    }
}
