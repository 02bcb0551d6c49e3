//! Which refs move, and where HEAD goes. No commit that only the target has is ever dropped.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use bstr::{BStr, BString, ByteSlice};
use leftoff_core::{Aim, Plan, RestoreContext, SourceError};
use leftoff_git::{Head, Id, Refs, is_ref_name};
use leftoff_worktree::{folded, folds_case};

use super::arrival::Arrival;
use super::objects::{connectivity, id_lines};
use super::ref_plan::{Moves, RefPlan, short};
use super::settings::SettingsPlan;
use super::target::{Standing, Target};
use super::{Recorded, Result, Sides};
use crate::state::reflog::{RESTORE, RESTORE_FORWARD, RETURN, Reflog};
use crate::state::{Alias, Local, Ref, Scope, is_carried, ref_path};

/// Starts the name of a branch that keeps the commits of a detached HEAD.
const DETACHED: &str = "refs/heads/leftoff-detached-";

struct Planner<'a> {
    target: &'a Target,
    sides: &'a Sides<'a>,
    /// The target's refs as they will be.
    refs: BTreeMap<BString, Id>,
    symbolic: BTreeMap<BString, BString>,
    /// Their folded names, if each is a file on a disk that folds case.
    folded: Option<BTreeSet<Vec<u8>>>,
    /// Branches that are checked out in a work tree which this restore does not touch.
    busy: BTreeSet<BString>,
    moves: Moves,
    /// A branch moves to a commit that does not build on its tip.
    rewrites: bool,
    aim: Aim,
    /// The tags of the target's remote, asked for if one is in dispute.
    remote_tags: OnceCell<BTreeMap<BString, Id>>,
}

pub(super) fn plan(
    arrival: &Arrival<'_>,
    scope: &mut Scope,
    settings: &SettingsPlan,
    roots: &[PathBuf],
    plan: &mut Plan,
) -> Result<RefPlan> {
    let Arrival { target, sides, context, .. } = *arrival;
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
    let folds = !target.repo.has_reftable() && folds_case(&target.root);
    let mut planner = Planner {
        folded: folds.then(|| refs.keys().map(|name| folded(name)).collect()),
        target,
        sides,
        refs,
        symbolic,
        busy,
        moves: Moves::new(),
        rewrites: false,
        aim: context.aim,
        remote_tags: OnceCell::new(),
    };
    let old_aliases = planner.drop_old_aliases();

    // A deletion may make room for a new name, and may depend on which of the others arrive.
    let mut unusable_tags = planner.unusable_tags();
    let usable = wanted.refs.refs.iter().filter(|found| !unusable_tags.contains(&found.name));
    let (known, new): (Vec<_>, _) =
        usable.partition(|found| planner.refs.contains_key(&found.name));
    let mut left_alone = planner.move_all(known)?;
    planner.delete_what_the_source_deleted(arrival, scope, &left_alone, &mut plan.notes)?;
    left_alone.extend(planner.move_all(new)?);

    let (current, mut stand_in) = (wanted.branch(), None);
    for found in &wanted.refs.refs {
        let (is_current, is_busy) =
            (Some(&found.name) == current.as_ref(), planner.busy.contains(&found.name));
        if left_alone.contains(&found.name) || is_current && is_busy {
            let moved =
                if context.aim == Aim::Rewind { "has moved since" } else { "has moved on here" };
            let why = match planner.has_twin(found.name.as_ref()) {
                _ if is_busy => "is checked out elsewhere",
                true => "differs only in case from another on this disk",
                false => moved,
            };
            plan.notes.push(format!("{} {why}, and is left alone", short(found.name.as_ref())));
            if is_current {
                stand_in = Some(planner.stand_in(Some(found), "", context)?);
            }
        }
    }
    stand_in.iter().chain(&current).take(1).for_each(|branch| scope.enter(branch.clone()));
    let foreign =
        wanted.refs.refs.iter().map(|found| &found.name).filter(|name| !scope.has(name.as_bstr()));
    let left_out = left_alone.iter().chain(&unusable_tags).chain(foreign);
    plan.left_out.extend(left_out.map(|name| ref_path(&target.root, name)));
    if wanted.refs.head.commit.is_none()
        && current.is_some_and(|unborn| {
            planner.refs.contains_key(&unborn) || planner.busy.contains(&unborn)
        })
    {
        stand_in = Some(planner.stand_in(None, "", context)?);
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
    let remote_aliases = match &sides.wanted.state.local {
        // They come with the main work tree.
        Some(_) if sides.wanted.state.linked_to.is_some() => Vec::new(),
        Some(local) => planner.bring_back_remotes(local),
        None => planner.follow_remotes(settings).map(|()| Vec::new())?,
    };

    for found in wanted.refs.refs.iter().filter(|found| left_alone.contains(&found.name)) {
        if planner.would_strand(found)? {
            let branch = short(found.name.as_ref());
            let name = planner.stand_in(
                Some(found),
                &format!("-{:.100}", branch.to_str_lossy()),
                context,
            )?;
            plan.notes.push(format!("the snapshot's {branch} arrives as {}", short(name.as_ref())));
        }
    }

    let old_head = target.setup.refs.head.clone();
    let head = Head {
        branch: wanted.refs.head.branch.clone().map(|branch| stand_in.clone().unwrap_or(branch)),
        commit: wanted.refs.head.commit,
    };
    // What a rewind takes back is in the checkpoint that it saves.
    let kept = (context.aim != Aim::Rewind).then(|| planner.keep_detached_commits(&head));
    plan.notes.extend(kept.transpose()?.flatten().map(|name| {
        format!("the commits of the detached HEAD are kept on {}", short(name.as_ref()))
    }));
    Ok(RefPlan {
        has_own_work: target.pool.is_some() || planner.has_own_work(scope)?,
        message: match context.aim {
            Aim::Return | Aim::Rewind => RETURN,
            _ if planner.rewrites => RESTORE,
            _ => RESTORE_FORWARD,
        },
        old_aliases,
        new_aliases: [planner.new_aliases(plan), remote_aliases].concat(),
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
        if let Some(names) = &mut self.folded {
            let _ = if new.is_some() {
                names.insert(folded(name))
            } else {
                names.remove(&folded(name))
            };
        }
    }

    fn has_twin(&self, name: &BStr) -> bool {
        let is_taken = self.folded.as_ref().is_some_and(|names| names.contains(&folded(name)));
        is_taken && !self.refs.contains_key(name)
    }

    /// The tips that the source has replaced since the base. One from before that is here only
    /// because someone went back to it.
    fn replaced_tips(&self, wanted: &Ref) -> Vec<Id> {
        let name = wanted.name.as_bstr();
        let older = self.in_base(name).map_or(&[][..], |had| &had.former);
        let former = wanted.former.iter().copied().filter(|tip| !older.contains(tip));
        let had = self.sides.ancestors().filter_map(|side| side.state.setup.refs.get(name));
        had.map(|had| had.id).chain(former).collect()
    }

    fn in_base(&self, name: &BStr) -> Option<&Ref> {
        self.sides.base.as_ref()?.state.setup.refs.get(name)
    }

    /// Whether a tag is just as the remote has it, so that every clone had it and it cannot be lost.
    fn is_remotes(&self, tag: &BStr, id: Id) -> bool {
        let ask = || {
            let remote = self.target.setup.settings.remotes.first()?;
            let list = self
                .target
                .repo
                .git("ls-remote")
                .args(["--tags", "--", &remote.name])
                .run()
                .ok()?;
            let lines = list.lines().filter_map(|line| line.split_once_str("\t"));
            Some(lines.filter_map(|(id, name)| Some((name.into(), Id::from_hex(id)?))).collect())
        };
        self.remote_tags.get_or_init(|| ask().unwrap_or_default()).get(tag) == Some(&id)
    }

    /// `a` and `a/b` cannot both be refs, and an alias is never replaced.
    fn clashes(&self, name: &BStr) -> bool {
        let folder = BString::from([name.as_bytes(), b"/"].concat());
        name.find_iter("/").any(|slash| self.refs.contains_key(&name[..slash]))
            || self.has_twin(name)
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

    /// Gives the names of those that are left alone.
    fn move_all(&mut self, wanted: Vec<&Ref>) -> Result<BTreeSet<BString>> {
        let mut left_alone = BTreeSet::new();
        for found in wanted {
            if !self.try_move(found.name.as_ref(), found)? {
                left_alone.insert(found.name.clone());
            }
        }
        Ok(left_alone)
    }

    /// Points `name` at the wanted ref's tip, if the source had all that it points at now.
    fn try_move(&mut self, name: &BStr, wanted: &Ref) -> Result<bool> {
        let repo = &self.target.repo;
        let may_move = match self.refs.get(name).copied() {
            Some(tip) if tip == wanted.id => return Ok(true),
            _ if self.busy.contains(name) => false,
            None => !self.clashes(name),
            Some(_)
                if name.starts_with(b"refs/bisect/") || name.starts_with(b"refs/rewritten/") =>
            {
                true
            }
            Some(_) if self.aim == Aim::Rewind => {
                Some(name) == self.sides.wanted.state.setup.branch().as_ref().map(AsRef::as_ref)
                    || self.in_base(name).is_some()
            }
            Some(tip) if wanted.is_tag() => {
                let is_as_before = self.in_base(name).is_some_and(|had| had.id == wanted.id);
                self.replaced_tips(wanted).contains(&tip)
                    || !is_as_before && self.is_remotes(name, tip)
            }
            Some(tip) if repo.is_contained(&[tip], &[wanted.id])? => true,
            Some(tip) => {
                self.rewrites = true;
                repo.is_contained(&[tip], &self.replaced_tips(wanted))?
            }
        };
        if may_move {
            self.set(name, Some(wanted.id));
        }
        Ok(may_move)
    }

    /// Whether a branch that is left alone has commits which are new here, and which no ref reaches.
    fn would_strand(&self, wanted: &Ref) -> Result<bool> {
        let name = wanted.name.as_bstr();
        if !name.starts_with(b"refs/heads/") || matches!(self.aim, Aim::Return | Aim::Rewind) {
            return Ok(false);
        }
        let ours = self.target.setup.refs.get(name).into_iter().flat_map(|it| &it.former);
        let seen = ours.chain(self.in_base(name).map(|had| &had.id));
        let head = &self.sides.wanted.state.setup.refs.head.commit;
        let known: Vec<_> = self.refs.values().chain(head).chain(seen).copied().collect();
        Ok(!self.target.repo.is_contained(&[wanted.id], &known)?)
    }

    /// A branch for what cannot have its own name, called after the task and the `suffix`.
    fn stand_in(
        &mut self,
        wanted: Option<&Ref>,
        suffix: &str,
        context: &RestoreContext<'_>,
    ) -> Result<BString> {
        let plain =
            |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let task = context.task.map_or("snapshot", |task| task.as_str());
        let is_name = is_ref_name(format!("refs/heads/leftoff/{task}").as_str().into());
        let task = if is_name { task.to_owned() } else { plain(task) } + &plain(suffix);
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
                self.busy.insert(name.clone());
                return Ok(name);
            }
        }
        Err(SourceError::Unavailable(format!("no branch name like {folder}{task} is free")))
    }

    /// A ref goes only on evidence that the source had it, at a tip that the source had too.
    fn delete_what_the_source_deleted(
        &mut self,
        arrival: &Arrival<'_>,
        scope: &Scope,
        left_alone: &BTreeSet<BString>,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        let (repo, RestoreContext { base, proof, .. }) = (&self.target.repo, *arrival.context);
        let state = &self.sides.wanted.state;
        let wanted = &state.setup.refs;
        let has_all_tags = state.history.shallow.is_empty();
        let arriving =
            wanted.refs.iter().filter(|found| !found.is_tag() && !left_alone.contains(&found.name));
        let lasting = wanted.head.commit.iter().chain(&self.target.setup.refs.lasting).copied();
        let staying: Vec<_> = arriving.map(|found| found.id).chain(lasting).collect();
        for found in self.target.setup.refs.refs.iter().filter(|found| {
            wanted.get(found.name.as_ref()).is_none() && !wanted.elsewhere.contains(&found.name)
        }) {
            let (name, path) = (found.name.as_bstr(), ref_path(&self.target.root, &found.name));
            let is_proven = base.is_some_and(|base| proof.holds(base, &path));
            // A write that is taken back may have made a branch that its work tree was never on.
            let is_ours = scope.has(name) || self.aim == Aim::Rewind && is_proven;
            if state.linked_to.is_some()
                || self.busy.contains(&found.name)
                || !is_ours
                || self.symbolic.values().any(|target| *target == found.name)
                || (found.is_tag() && !has_all_tags)
            {
                continue;
            }
            let is_in = |side: &Recorded<'_>| {
                side.state.setup.refs.get(name).is_some_and(|had| had.id == found.id)
            };
            let is_transient =
                [&b"refs/bisect/"[..], b"refs/rewritten/"].iter().any(|it| name.starts_with(it));
            let was_deleted = match &self.sides.base {
                _ if self.aim == Aim::Rewind && is_transient => true,
                Some(side) if is_proven => is_in(side),
                _ if self.aim == Aim::Rewind => {
                    notes.push(format!("{} was made since, and stays", short(name)));
                    false
                }
                _ => {
                    wanted.deleted.contains(&found.name)
                        && repo.is_contained(&[found.id], &wanted.visited)?
                }
            };
            let is_spare = || {
                !name.starts_with(b"refs/heads/")
                    || !name.starts_with(DETACHED.as_bytes())
                        && Reflog::read(repo, name).is_ok_and(|log| log.is_brought())
                    || repo.is_contained(&[found.id], &staying).unwrap_or(false)
                    || arrival.has_branch(found.id)
            };
            if was_deleted && arrival.lets_go(is_in, is_spare) {
                self.set(name, None);
            } else if was_deleted {
                notes.push(format!(
                    "the snapshot lacks {}, which stays as it was made here",
                    short(name)
                ));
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

    /// Gives each remote that has no remote-tracking refs left those that it had, and gives their
    /// aliases. Any other remote's are no older than the checkpoint's.
    fn bring_back_remotes(&mut self, local: &Local) -> Vec<Alias> {
        let remote_of = |name: &BString| name.split_str("/").nth(2).map(<[u8]>::to_vec);
        let tracked: BTreeSet<_> =
            self.target.setup.refs.remote_refs.iter().map(|it| remote_of(&it.name)).collect();
        for Ref { name, id, .. } in
            local.remote_refs.iter().filter(|it| !tracked.contains(&remote_of(&it.name)))
        {
            if self.target.repo.objects().has(*id) {
                self.set(name.as_ref(), Some(*id));
            }
        }
        local
            .remote_aliases
            .iter()
            .filter(|it| self.moves.contains_key(&it.target))
            .cloned()
            .collect()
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
    fn new_aliases(&mut self, plan: &mut Plan) -> Vec<Alias> {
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
        plan.left_out.extend(left.iter().map(|alias| ref_path(&self.target.root, &alias.name)));
        plan.notes.extend(left.iter().map(|Alias { name, target }| {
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
        let name = BString::from(format!("{DETACHED}{commit:.12}"));
        self.set(name.as_ref(), Some(commit));
        Ok(Some(name))
    }

    fn has_own_work(&self, scope: &Scope) -> Result<bool> {
        let wanted = &self.sides.wanted.state.setup.refs;
        let is_own = |(name, id): &(&BString, &Id)| {
            name.starts_with(b"refs/heads/")
                && wanted.get(name.as_ref()).is_none_or(|found| found.id != **id)
                && !wanted.elsewhere.contains(name)
                && scope.has(name.as_bstr())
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
