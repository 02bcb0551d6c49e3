//! What a run changed: how its two checkpoints differ, without what was out of sight.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use bstr::BString;
use leftoff_core::{Content, Declaration};
use leftoff_timeline::{CheckpointId, Difference, Seen, View};
use leftoff_worktree::{Ignoring, relative};
use rayon::prelude::*;

use crate::contents::Contents;
use crate::disk::{Disk, absolute, folders_of, spelled};
use crate::saved::{Change, Folder, Side, Start};
use crate::spans::Author;
use crate::stopped::Stopped;
use crate::trace::Trace;
use crate::versions::Share;

pub(crate) struct Compared {
    /// Sorted by path.
    pub(crate) changes: Vec<Found>,
    /// The same for ignored and outside files.
    pub(crate) hidden: Vec<Found>,
    pub(crate) folders: Vec<Folder>,
    pub(crate) new_folders: Vec<BString>,
    pub(crate) unreadable: Vec<BString>,
}

/// A change, with the content of each side that has any.
pub(crate) struct Found {
    pub(crate) change: Change,
    pub(crate) contents: [Option<Arc<dyn Content>>; 2],
    /// That of [`Change::own`].
    pub(crate) own_content: Option<Arc<dyn Content>>,
}

fn content(seen: &Seen) -> Option<Arc<dyn Content>> {
    if let Seen::File(it) = seen { Some(it.content.clone()) } else { None }
}

impl Found {
    /// `kept_in` has the checkpoint of each side, where there is one.
    pub(crate) fn new(
        path: BString,
        sides: [&Seen; 2],
        kept_in: [Option<&CheckpointId>; 2],
    ) -> io::Result<Self> {
        let mut before = Side::of(sides[0], kept_in[0])?;
        if let [Seen::File(old), Seen::File(new)] = sides
            && new.disproves == Some(old.version.digest)
        {
            before = Side::Unknown;
        }
        Ok(Self {
            change: Change::new(path, before, Side::of(sides[1], kept_in[1])?),
            contents: sides.map(content),
            own_content: None,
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
    pub(crate) stopped: Option<&'a Stopped>,
    pub(crate) contents: &'a Contents,
    pub(crate) trace: &'a Trace,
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
        let earlier = self.start.earlier.iter().map(|change| absolute(root, &change.path));
        let written = self.trace.files.iter().filter(|(_, versions)| versions.has(Author::This));
        for path in HashSet::<_>::from_iter(earlier.chain(written.map(|(path, _)| path.clone()))) {
            if !known.contains(&path) {
                let (before, after) = (self.before.get(&path)?, self.after.get(&path)?);
                differences.push(Difference { path, before, after });
            }
        }
        let found = differences.into_par_iter().map(|it| self.change(it, &disk, &ignoring));
        let mut changes = found.filter_map(Result::transpose).collect::<io::Result<Vec<_>>>()?;
        changes.sort_by(|(a, _), (b, _)| a.change.path.cmp(&b.change.path));
        let hidden =
            changes.extract_if(.., |(_, is_listed)| !*is_listed).map(|(it, _)| it).collect();
        let changes: Vec<_> = changes.into_iter().map(|(found, _)| found).collect();

        let inside = |path: &Path| Some(relative(root, path)?.to_owned());
        let had = self.before.folders().filter_map(|(path, version)| {
            Some(Folder { path: inside(&path)?, version, is_gone: false })
        });
        let had: Vec<_> = self.start.folders.iter().cloned().chain(had).collect();
        let mut made: BTreeSet<_> =
            self.after.folders().filter_map(|(it, _)| inside(&it)).collect();
        had.iter().for_each(|folder| _ = made.remove(&folder.path));
        let is_own = |born| born >= self.start.began && self.trace.may_have_made(born);
        made.retain(|path| disk.birth(path).is_some_and(is_own));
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
        Ok(Compared { changes, hidden, folders, new_folders: Vec::from_iter(made), unreadable })
    }

    /// It comes with whether the record lists it.
    fn change(
        &self,
        Difference { path: absolute, before, after }: Difference,
        disk: &Disk<'_>,
        ignoring: &Ignoring,
    ) -> io::Result<Option<(Found, bool)>> {
        let path = &spelled(self.root, &absolute)[..];
        let earlier = self.start.earlier.binary_search_by(|change| change.path[..].cmp(path));
        let earlier = earlier.ok().map(|at| &self.start.earlier[at]);
        let is_inside = absolute.starts_with(self.root);
        let is_in_reach = is_inside || self.trace.entered.iter().any(|it| absolute.starts_with(it));
        if !is_in_reach && earlier.is_none() && !self.trace.edited.contains(&absolute) {
            return Ok(None);
        }
        let after = match after {
            Seen::Ignored | Seen::OutOfSight if matches!(disk.file(path), Ok(None)) => Seen::Absent,
            Seen::File(_) | Seen::Absent => after,
            _ => return Ok(None),
        };
        let was_in_sight = matches!(before, Seen::File(_)) && !self.before.is_extra(&absolute);
        let share = self.trace.share(&absolute, [&before, &after], is_inside);
        let end = self.stopped.and_then(|it| it.mended.get(&absolute)).or(self.end);
        if let Some(earlier) = earlier {
            let found = Found::new(path.into(), [&before, &after], [None, end])?;
            let author = share.map_or(Author::This, |share| share.author);
            return Ok(self.resumed(found, earlier, author, &absolute).map(|found| (found, true)));
        }
        let Some(Share { before: then, author, without_own }) = share else { return Ok(None) };
        let is_start = !then.is_known() || then.agrees_with(&before);
        let (before, kept_in) =
            if is_start { (before, Some(&self.start.state)) } else { (then, None) };

        let is_since = |time: Option<_>| time.is_some_and(|time| time > self.start.began);
        let is_listed = match before {
            _ if was_in_sight && is_in_reach => true,
            Seen::Unreadable => false,
            _ if !is_inside => is_in_reach && before.is_known() && !self.after.is_extra(&absolute),
            _ if ignoring.hides(&absolute) => false,
            Seen::File(_) | Seen::Absent => true,
            // It has come into sight, and only its times can tell whether it changed.
            _ => matches!(after, Seen::File(_)) && is_since(disk.last_change(path)),
        };
        if !is_listed && !self.trace.has_own_tools_at(&absolute) {
            return Ok(None);
        }
        // An outside file stays where it is when the workspace moves.
        let name =
            if is_listed || is_inside { path } else { absolute.as_os_str().as_encoded_bytes() };
        let mut found = Found::new(name.into(), [&before, &after], [kept_in, end])?;
        let change = &mut found.change;
        (change.mixed, change.is_rivals) = (author == Author::Unknown, author == Author::Rival);
        if let Some(rest) = without_own {
            (change.own, found.own_content) = (Some(Side::of(&rest, None)?), content(&rest));
        }
        if matches!(before, Seen::OutOfSight) && is_since(disk.birth(path)) {
            change.before = Side::Unseen;
        }
        Ok((!change.before.agrees_with(&change.after)).then_some((found, is_listed)))
    }

    /// Joins a change to what the run had done at that path before it was begun again.
    fn resumed(
        &self,
        mut found: Found,
        earlier: &Change,
        author: Author,
        path: &Path,
    ) -> Option<Found> {
        let change = &mut found.change;
        let resumed = std::mem::replace(&mut change.before, earlier.before.clone());
        let has_new_author =
            author == Author::Unknown || (author == Author::Rival) != earlier.is_rivals;
        change.is_rivals = earlier.is_rivals;
        change.mixed = earlier.mixed
            || has_new_author && !resumed.agrees_with(&change.after)
            || resumed != Side::Unknown && !resumed.agrees_with(&earlier.after);
        found.contents[0] = change.before.file().and_then(|it| self.contents.of(it, path).ok());
        (!change.before.agrees_with(&change.after)).then_some(found)
    }
}
