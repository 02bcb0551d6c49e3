//! Remotes, configuration and the files under `info/`. What the target chose for itself stays.

use std::collections::BTreeMap;
use std::fs;

use bstr::{BStr, BString, ByteSlice};
use leftoff_git::Repo;

use super::target::{Standing, Target};
use super::{Result, Sides};
use crate::state::{INFO_FILES, Settings, is_allowed, is_per_work_tree};

#[derive(Default)]
pub(super) struct SettingsPlan {
    /// What each of the source's remotes is called here.
    remote_names: BTreeMap<String, String>,
    /// The name and the URL of each one to add.
    remotes: Vec<(String, String)>,
    config: BTreeMap<String, Option<String>>,
    info: Vec<(&'static str, BString)>,
}

pub(super) fn plan(target: &Target, sides: &Sides<'_>) -> SettingsPlan {
    let (ours, wanted) = (&target.setup.settings, &sides.wanted.state.setup.settings);
    let base = sides.base.as_ref().map(|base| &base.state.setup.settings);
    let mut plan = SettingsPlan::default();
    for (at, remote) in wanted.remotes.iter().enumerate() {
        let by_url = ours.remotes.iter().find(|ours| ours.has_url_of(remote));
        let by_name = || ours.remotes.iter().find(|ours| ours.name == remote.name);
        match by_url.or_else(by_name).or(ours.remotes.first().filter(|_| at == 0)) {
            Some(ours) => _ = plan.remote_names.insert(remote.name.clone(), ours.name.clone()),
            None if remote.is_safe() => {
                plan.remote_names.insert(remote.name.clone(), remote.name.clone());
                let url = remote.urls_for(&target.repo).into_iter().next();
                plan.remotes.extend(url.map(|url| (remote.name.clone(), url.clone())));
            }
            None => {}
        }
    }

    let names = &plan.remote_names;
    let as_here = |settings: &Settings, key: &str| match settings
        .config
        .get(key)
        .filter(|value| is_allowed(key, value))?
    {
        remote if key.ends_with(".remote") && remote != "." => names.get(remote).cloned(),
        value => Some(value.clone()),
    };
    for key in wanted.config.keys().chain(base.iter().flat_map(|base| base.config.keys())) {
        let (value, found) = (as_here(wanted, key), ours.config.get(key).cloned());
        let is_branch_key = key.starts_with("branch.") && value.is_some();
        let is_own_choice = found.is_some()
            && target.repo.own_setting(key).is_some()
            && base.is_none_or(|base| as_here(base, key) != found);
        let is_unset_already = value.is_none() && target.repo.own_setting(key).is_none();
        if value != found && (is_branch_key || !is_own_choice) && !is_unset_already {
            plan.config.insert(key.clone(), value);
        }
    }

    for (at, name) in INFO_FILES.into_iter().enumerate() {
        let content = |settings: &Settings| settings.info.get(at).cloned().unwrap_or_default();
        let (found, wanted_content) = (content(ours), content(wanted));
        let next = match name {
            "sparse-checkout" => Some(wanted_content).filter(|next| {
                wanted.is_sparse() && (*next != found || target.standing != Standing::Existing)
            }),
            _ if base.is_some_and(|base| content(base) == found) => {
                Some(wanted_content).filter(|next| *next != found)
            }
            _ => with_missing_rules(&found, &wanted_content),
        };
        plan.info.extend(next.map(|next| (name, next)));
    }
    plan
}

fn with_missing_rules(found: &[u8], wanted: &[u8]) -> Option<BString> {
    let missing: Vec<_> = wanted
        .lines()
        .filter(|line| {
            !line.is_empty() && !line.starts_with(b"#") && !found.lines().any(|ours| ours == *line)
        })
        .collect();
    (!missing.is_empty()).then(|| {
        found
            .lines()
            .chain(missing)
            .flat_map(|line| [line, b"\n"].concat())
            .collect::<Vec<_>>()
            .into()
    })
}

impl SettingsPlan {
    /// The name here of one of the source's remote-tracking refs.
    pub(super) fn tracking_name(&self, name: &BStr) -> Option<BString> {
        self.remote_names.iter().find_map(|(theirs, ours)| {
            let branch = name.strip_prefix(format!("refs/remotes/{theirs}/").as_bytes())?;
            Some([format!("refs/remotes/{ours}/").as_bytes(), branch].concat().into())
        })
    }

    pub(super) fn describe(&self) -> Vec<String> {
        let remotes =
            self.remotes.iter().map(|(name, url)| format!("add the remote {name} ({url})"));
        let config = self.config.iter().map(|(key, value)| {
            value
                .as_ref()
                .map_or_else(|| format!("unset {key}"), |value| format!("set {key} to {value}"))
        });
        remotes
            .chain(config)
            .chain(self.info.iter().map(|(name, _)| format!("update info/{name}")))
            .collect()
    }

    pub(super) fn apply(&self, repo: &Repo) -> Result<()> {
        for (name, url) in self
            .remotes
            .iter()
            .filter(|(name, _)| repo.own_setting(&format!("remote.{name}.url")).is_none())
        {
            repo.git("remote").args(["add", "--", name, url]).run()?;
        }
        for (key, value) in &self.config {
            let per_work_tree = is_per_work_tree(key);
            if per_work_tree {
                repo.git("config").args(["extensions.worktreeConfig", "true"]).run()?;
            }
            let config =
                repo.git("config").arg(if per_work_tree { "--worktree" } else { "--local" });
            match value {
                Some(value) => config.args(["--replace-all", "--", key, value]).run()?,
                None if per_work_tree => {
                    config.args(["--replace-all", "--", key, "false"]).run()?
                }
                None => config.args(["--unset-all", "--", key]).run()?,
            };
        }
        for (name, content) in &self.info {
            let path = Settings::info_path(repo, name);
            let next = path.with_extension("leftoff");
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            fs::write(&next, content).and_then(|()| fs::rename(&next, &path))?;
        }
        Ok(())
    }
}
