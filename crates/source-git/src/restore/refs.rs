//! Which refs move, and where HEAD goes. No commit that only the target has is ever dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use bstr::{BStr, BString, ByteSlice};
use leftoff_core::{Plan, RestoreContext, SourceError};
use leftoff_git::{Head, Id, Refs, is_ref_name};

use super::objects::{connectivity, id_lines};
use super::ref_plan::{Moves, RefPlan, short};
use super::settings::SettingsPlan;
use super::target::{Standing, Target};
use super::{Result, Sides};
use crate::state::{Alias, Ref, is_carried};

struct Planner<'a> {
    target: &'a Target,
    sides: &'a Sides<'a>,
    /// The target's refs as they will be.
    refs: BTreeMap<BString, Id>,
    symbolic: BTreeMap<BString, BString>,
    /// Branches that are checked out in a work tree which this restore does not touch.
    busy: BTreeSet<BString>,
    moves: Moves,
}

pub(super) fn plan(
    target: &Target,
    sides: &Sides<'_>,
    settings: &SettingsPlan,
    roots: &[PathBuf],
    context: &RestoreContext<'_>,
    plan: &mut Plan,
) -> Result<RefPlan> {
    let wanted = &sides.wanted.state.setup;
    let names = wanted.refs.refs.iter().map(|found| &found.name).chain(&wanted.refs.head.branch);
    if let Some(name) = names.into_iter().find(|name| !is_carried(name.as_ref())) {
        return Err(SourceError::Refused(format!("{name:?} is not the name of a branch or tag")));
    }
    let checked_out = if matches!(target.standing, Standing::New(_)) {
        Vec::new()
    } else {
        target.repo.checked_out()?
    };
    let is_scratch = |root: &PathBuf| {
        context.linked_to.is_none()
            && matches!(target.standing, Standing::Linked(_))
            && root == target.repo.root()
    };
    let busy = checked_out
        .into_iter()
        .filter(|(root, _)| !roots.contains(root) && !is_scratch(root))
        .map(|(_, branch)| branch)
        .collect();
    let Refs { direct: refs, symbolic, .. } = target.repo.refs()?;
    let mut planner = Planner { target, sides, refs, symbolic, busy, moves: Moves::new() };

    let old_aliases = planner.drop_old_aliases();
    planner.delete_what_the_source_deleted()?;
    let current = wanted
        .refs
        .head
        .branch
        .clone()
        .or(wanted.operation.rebased_branch().map(|(_, branch)| branch));
    let (mut stand_in, mut unusable_tags) = (None, planner.unusable_tags());
    for found in wanted.refs.refs.iter().filter(|found| !unusable_tags.contains(&found.name)) {
        let is_current = Some(&found.name) == current.as_ref();
        if planner.try_move(found.name.as_ref(), found)?
            && !(is_current && planner.busy.contains(&found.name))
        {
            continue;
        }
        let why = if planner.busy.contains(&found.name) {
            "is checked out elsewhere"
        } else {
            "has moved on here"
        };
        plan.notes.push(format!("{} {why}, and is left alone", short(found.name.as_ref())));
        if is_current {
            stand_in = Some(planner.stand_in(Some(found), context)?);
        }
    }
    if wanted.refs.head.commit.is_none()
        && current.is_some_and(|unborn| {
            planner.refs.contains_key(&unborn) || planner.busy.contains(&unborn)
        })
    {
        stand_in = Some(planner.stand_in(None, context)?);
    }
    plan.notes.extend(
        stand_in.iter().map(|name| format!("the work arrives on {}", short(name.as_ref()))),
    );
    if let Some(first) = unusable_tags.pop_first() {
        plan.notes.push(format!(
            "{} tags, such as {}, are left out: their commits are not here",
            unusable_tags.len() + 1,
            short(first.as_ref())
        ));
    }
    planner.follow_remotes(settings)?;

    let old_head = target.setup.refs.head.clone();
    let head = Head {
        branch: wanted.refs.head.branch.clone().map(|branch| stand_in.clone().unwrap_or(branch)),
        commit: wanted.refs.head.commit,
    };
    plan.notes.extend(planner.keep_detached_commits(&head)?.map(|name| {
        format!("the commits of the detached HEAD are kept on {}", short(name.as_ref()))
    }));
    Ok(RefPlan {
        has_own_work: planner.has_own_work()?,
        old_aliases,
        new_aliases: planner.new_aliases(&mut plan.notes),
        moves: planner.moves,
        old_head,
        head,
        stand_in,
    })
}

impl Planner<'_> {
    fn set(&mut self, name: &BStr, new: Option<Id>) {
        let old = match new {
            Some(id) => self.refs.insert(name.to_owned(), id),
            None => self.refs.remove(name),
        };
        self.moves.entry(name.to_owned()).or_insert((old, None)).1 = new;
    }

    /// The tips that the snapshot's ancestors had for a ref.
    fn earlier_tips(&self, name: &BStr) -> Vec<Id> {
        self.sides
            .ancestors()
            .filter_map(|ancestor| Some(ancestor.state.setup.refs.get(name)?.id))
            .collect()
    }

    /// `a` and `a/b` cannot both be refs, and an alias is never replaced.
    fn clashes(&self, name: &BStr) -> bool {
        let folder = BString::from([name.as_bytes(), b"/"].concat());
        name.find_iter("/").any(|slash| self.refs.contains_key(&name[..slash]))
            || self.symbolic.keys().any(|alias| {
                alias == name
                    || alias.starts_with(&folder)
                    || name.strip_prefix(&alias[..]).is_some_and(|rest| rest.starts_with(b"/"))
            })
            || self
                .refs
                .range(folder.clone()..)
                .next()
                .is_some_and(|(other, _)| other.starts_with(&folder))
    }

    /// Points `name` at the wanted ref's tip, if the source had all that it points at now.
    fn try_move(&mut self, name: &BStr, wanted: &Ref) -> Result<bool> {
        let objects = self.target.repo.objects();
        let may_move = match self.refs.get(name).copied() {
            Some(tip) if tip == wanted.id => return Ok(true),
            _ if self.busy.contains(name) => false,
            None => !self.clashes(name),
            Some(_)
                if name.starts_with(b"refs/bisect/") || name.starts_with(b"refs/rewritten/") =>
            {
                true
            }
            Some(tip) if wanted.is_tag() => {
                let moved_forward = |(old, new)| {
                    old != new && self.target.repo.is_contained(&[old], &[new]).unwrap_or(false)
                };
                self.earlier_tips(name).contains(&tip)
                    || objects.peel(tip).zip(objects.peel(wanted.id)).is_some_and(moved_forward)
            }
            Some(tip) => self.target.repo.is_contained(
                &[tip],
                &[&[wanted.id], &wanted.former[..], &self.earlier_tips(wanted.name.as_ref())]
                    .concat(),
            )?,
        };
        if may_move {
            self.set(name, Some(wanted.id));
        }
        Ok(may_move)
    }

    fn stand_in(&mut self, wanted: Option<&Ref>, context: &RestoreContext<'_>) -> Result<BString> {
        let task = context.task.map_or("snapshot", |task| task.as_str());
        let plain = task.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let task = if is_ref_name(format!("refs/heads/leftoff/{task}").as_str().into()) {
            task
        } else {
            &plain
        };
        let folder = if self.refs.contains_key(b"refs/heads/leftoff".as_bstr()) {
            "leftoff-"
        } else {
            "leftoff/"
        };
        let candidates = (1..1000).map(|count| {
            if count == 1 {
                format!("refs/heads/{folder}{task}")
            } else {
                format!("refs/heads/{folder}{task}-{count}")
            }
        });
        for name in candidates.map(BString::from) {
            let is_free = !self.busy.contains(&name)
                && self.sides.wanted.state.setup.refs.get(name.as_ref()).is_none();
            if is_free
                && wanted.map_or(Ok(!self.refs.contains_key(&name)), |wanted| {
                    self.try_move(name.as_ref(), wanted)
                })?
            {
                return Ok(name);
            }
        }
        Err(SourceError::Unavailable(format!("no branch name like {folder}{task} is free")))
    }

    /// A ref goes only on evidence that the source had it, at a tip that the source had too.
    fn delete_what_the_source_deleted(&mut self) -> Result<()> {
        let state = &self.sides.wanted.state;
        let wanted = &state.setup.refs;
        let has_all_tags = state.history.shallow.is_empty();
        for found in self.target.setup.refs.refs.iter().filter(|found| {
            wanted.get(found.name.as_ref()).is_none() && !wanted.elsewhere.contains(&found.name)
        }) {
            if state.linked_to.is_some()
                || self.busy.contains(&found.name)
                || self.symbolic.values().any(|target| *target == found.name)
                || (found.is_tag() && !has_all_tags)
            {
                continue;
            }
            let base = self
                .sides
                .base
                .as_ref()
                .and_then(|base| base.state.setup.refs.get(found.name.as_ref()));
            let is_named = wanted.deleted.contains(&found.name);
            if base.is_some_and(|base| base.id == found.id)
                || (is_named && self.target.repo.is_contained(&[found.id], &wanted.visited)?)
            {
                self.set(found.name.as_ref(), None);
            }
        }
        Ok(())
    }

    /// New tags whose history is not here, as in a shallow clone.
    fn unusable_tags(&self) -> BTreeSet<BString> {
        let repo = &self.target.repo;
        let is_new = |found: &&Ref| found.is_tag() && self.refs.get(&found.name) != Some(&found.id);
        let (present, mut unusable): (Vec<_>, Vec<_>) = self
            .sides
            .wanted
            .state
            .setup
            .refs
            .refs
            .iter()
            .filter(is_new)
            .partition(|tag| repo.objects().peel(tag.id).is_some());
        let tips: Vec<_> =
            self.sides.wanted.state.setup.refs.tips().map(|tip| format!("^{tip}\n")).collect();
        let is_whole = |tags: &[&Ref]| {
            tags.is_empty()
                || connectivity(repo)
                    .feed(id_lines(tags.iter().map(|tag| &tag.id)) + &tips.concat())
                    .is_ok()
        };
        if !is_whole(&present) {
            unusable.extend(present.iter().filter(|&&tag| !is_whole(&[tag])));
        }
        unusable.into_iter().map(|tag| tag.name.clone()).collect()
    }

    /// Brings remote-tracking refs forward to where the source had them, so that `git status`
    /// counts the same commits as ahead.
    fn follow_remotes(&mut self, settings: &SettingsPlan) -> Result<()> {
        let (repo, wanted) = (&self.target.repo, &self.sides.wanted.state.setup.refs);
        for tracking in &wanted.tracking {
            let Some(name) = settings
                .tracking_name(tracking.name.as_ref())
                .filter(|name| is_ref_name(name.as_ref()))
            else {
                continue;
            };
            let is_whole = || {
                repo.objects().has(tracking.id)
                    && (wanted.tips().any(|tip| tip == tracking.id)
                        || connectivity(repo).feed(id_lines([&tracking.id])).is_ok())
            };
            let is_forward = match self.refs.get(&name) {
                Some(&tip) => {
                    tip != tracking.id && is_whole() && repo.is_contained(&[tip], &[tracking.id])?
                }
                None => !self.clashes(name.as_ref()) && is_whole(),
            };
            if is_forward {
                self.set(name.as_ref(), Some(tracking.id));
            }
        }
        Ok(())
    }

    /// Takes out the aliases that the source has deleted or changed, and that are here as they were.
    fn drop_old_aliases(&mut self) -> Vec<BString> {
        let wanted = &self.sides.wanted.state.setup.refs.aliases;
        let had = self.sides.base.iter().flat_map(|base| &base.state.setup.refs.aliases);
        let old = had.filter(|alias| {
            !wanted.contains(alias) && self.symbolic.get(&alias.name) == Some(&alias.target)
        });
        let names: Vec<_> =
            old.map(|alias| alias.name.clone()).filter(|name| is_carried(name.as_ref())).collect();
        self.symbolic.retain(|name, _| !names.contains(name));
        names
    }

    /// The source's aliases that are not here yet and whose names are free, each after its target.
    fn new_aliases(&mut self, notes: &mut Vec<String>) -> Vec<Alias> {
        let (mut new, mut left) = (Vec::new(), self.sides.wanted.state.setup.refs.aliases.clone());
        left.retain(|alias| self.symbolic.get(&alias.name) != Some(&alias.target));
        while let Some(at) = left.iter().position(|Alias { name, target }| {
            [name, target].iter().all(|name| is_carried(name.as_ref()))
                && (self.refs.contains_key(target) || self.symbolic.contains_key(target))
                && !self.refs.contains_key(name)
                && !self.clashes(name.as_ref())
        }) {
            let alias = left.remove(at);
            self.symbolic.insert(alias.name.clone(), alias.target.clone());
            new.push(alias);
        }
        notes.extend(left.iter().map(|Alias { name, target }| {
            let (name, target) = (short(name.as_ref()), short(target.as_ref()));
            format!("{name} cannot be another name for {target} here")
        }));
        new
    }

    fn keep_detached_commits(&mut self, head: &Head) -> Result<Option<BString>> {
        let Head { branch: None, commit: Some(commit) } = self.target.setup.refs.head else {
            return Ok(None);
        };
        let once_had =
            self.sides.ancestors().filter_map(|ancestor| ancestor.state.setup.refs.head.commit);
        let kept: Vec<_> = self
            .refs
            .values()
            .copied()
            .chain(head.commit)
            .chain(once_had)
            .chain(self.sides.wanted.state.setup.refs.visited.clone())
            .collect();
        if self.target.repo.is_contained(&[commit], &kept)? {
            return Ok(None);
        }
        let name = BString::from(format!("refs/heads/leftoff-detached-{commit:.12}"));
        self.set(name.as_ref(), Some(commit));
        Ok(Some(name))
    }

    fn has_own_work(&self) -> Result<bool> {
        let wanted = &self.sides.wanted.state.setup.refs;
        let is_own = |(name, id): &(&BString, &Id)| {
            name.starts_with(b"refs/heads/")
                && wanted.get(name.as_ref()).is_none_or(|found| found.id != **id)
                && !wanted.elsewhere.contains(name)
        };
        let own: Vec<_> = self.refs.iter().filter(is_own).map(|(_, &id)| id).collect();
        let published = self
            .refs
            .iter()
            .filter(|(name, _)| name.starts_with(b"refs/remotes/"))
            .map(|(_, &id)| id);
        Ok(self.sides.wanted.state.linked_to.is_none()
            && !self
                .target
                .repo
                .is_contained(&own, &published.chain(wanted.tips()).collect::<Vec<_>>())?)
    }
}
