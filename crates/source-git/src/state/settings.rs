//! The configuration that decides what `git status` says. Keys and values come from an allow-list,
//! both when they are captured and when they are restored, as git runs what many others name.

use std::collections::BTreeMap;

use bstr::BString;
use leftoff_core::text;
use leftoff_git::{Repo, is_ref_name, is_safe_url, without_secrets};
use serde::{Deserialize, Serialize};

/// The files under `info/` that travel.
pub(crate) const INFO_FILES: [&str; 3] = ["exclude", "attributes", "sparse-checkout"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// The first is the one that history is expected from.
    pub(crate) remotes: Vec<Remote>,
    pub(crate) config: BTreeMap<String, String>,
    /// The content of each of [`INFO_FILES`].
    #[serde(with = "text")]
    pub(crate) info: Vec<BString>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Remote {
    pub(crate) name: String,
    pub(crate) url: String,
    /// What its machine's `url.*.insteadOf` made of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rewritten: Option<String>,
}

impl Remote {
    pub(crate) fn is_safe(&self) -> bool {
        is_remote_name(&self.name) && self.urls().any(|url| is_safe_url(url))
    }

    /// The one that its machine used comes first.
    pub(crate) fn urls(&self) -> impl Iterator<Item = &String> {
        self.rewritten.iter().chain([&self.url])
    }

    /// The safe ones, in the order to try them in a repository on another machine. A whole URL is
    /// likely to work anywhere, and a shorthand only where a rule explains it.
    pub(crate) fn urls_for(&self, repo: &Repo) -> Vec<&String> {
        let mut urls = Vec::from_iter(self.urls().filter(|url| is_safe_url(url)));
        if self.url.contains("://") || repo.rewritten(&self.url).is_some() {
            urls.reverse();
        }
        urls
    }

    pub(crate) fn has_url_of(&self, other: &Self) -> bool {
        let plain = |url: &str| {
            url.trim_start_matches("file://")
                .trim_end_matches('/')
                .trim_end_matches(".git")
                .to_owned()
        };
        self.urls().any(|ours| other.urls().any(|theirs| plain(ours) == plain(theirs)))
    }
}

fn is_remote_name(name: &str) -> bool {
    !name.starts_with('-') && is_ref_name(format!("refs/remotes/{name}/HEAD").as_str().into())
}

/// Whether a restore may set this.
pub(crate) fn is_allowed(key: &str, value: &str) -> bool {
    let is_word = value.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let (Some((section, _)), Some((_, name))) = (key.split_once('.'), key.rsplit_once('.')) else {
        return false;
    };
    !key.contains(char::is_control)
        && match (section, name) {
            (
                "core",
                "autocrlf" | "eol" | "fileMode" | "symlinks" | "sparseCheckout"
                | "sparseCheckoutCone",
            ) => is_word,
            ("branch", "remote") => value == "." || is_remote_name(value),
            ("branch", "merge") => is_ref_name(value.into()),
            ("submodule", "url") => is_safe_url(value),
            ("submodule", "active") | ("index", "sparse") => is_word,
            _ => false,
        }
}

/// Sparseness belongs to one work tree, as `git sparse-checkout` has it.
pub(crate) fn is_per_work_tree(key: &str) -> bool {
    key.starts_with("core.sparse") || key == "index.sparse"
}

impl Settings {
    pub(crate) fn read(repo: &Repo) -> Self {
        let mut config = BTreeMap::new();
        for key in ["core.autocrlf", "core.eol"] {
            config.extend(repo.setting(key).map(|value| (key.to_owned(), value)));
        }
        for key in ["core.sparseCheckout", "core.sparseCheckoutCone", "index.sparse"]
            .into_iter()
            .filter(|key| repo.is_enabled(key))
        {
            config.insert(key.into(), "true".into());
        }
        for key in ["core.fileMode", "core.symlinks"] {
            if repo.setting(key).is_some() && !repo.is_enabled(key) {
                config.insert(key.into(), "false".into());
            }
        }
        for (section, names) in [("branch", ["remote", "merge"]), ("submodule", ["url", "active"])]
        {
            for key in repo
                .subsections(section)
                .iter()
                .flat_map(|sub| names.map(|name| format!("{section}.{sub}.{name}")))
            {
                config.extend(repo.own_setting(&key).map(|value| (key, without_secrets(&value))));
            }
        }
        config.retain(|key, value| is_allowed(key, value));
        let info = INFO_FILES
            .map(|name| std::fs::read(Self::info_path(repo, name)).unwrap_or_default().into());
        Self { remotes: remotes(repo), config, info: info.into() }
    }

    pub(crate) fn info_path(repo: &Repo, name: &str) -> std::path::PathBuf {
        if name == "sparse-checkout" { repo.git_dir() } else { repo.common_dir() }
            .join("info")
            .join(name)
    }

    pub(crate) fn is_sparse(&self) -> bool {
        self.config.contains_key("core.sparseCheckout")
    }

    /// The remote-tracking ref of each branch that has one.
    pub(crate) fn upstreams(&self) -> impl Iterator<Item = BString> {
        self.config.iter().filter_map(|(key, merge)| {
            let remote = self.config.get(&format!("{}.remote", key.strip_suffix(".merge")?))?;
            Some(format!("refs/remotes/{remote}/{}", merge.strip_prefix("refs/heads/")?).into())
        })
    }
}

fn remotes(repo: &Repo) -> Vec<Remote> {
    let remote = |name: String| {
        let anchored = |url: &str| match without_secrets(url) {
            url if url.contains(':') || url.starts_with('/') => Some(url),
            path => Some(repo.root().join(path).canonicalize().ok()?.to_str()?.to_owned()),
        };
        let url = repo.own_setting(&format!("remote.{name}.url"))?;
        let rewritten = repo.rewritten(&url).and_then(|url| anchored(&url));
        let url = anchored(&url).or(rewritten.clone())?;
        Some(Remote { name, rewritten: rewritten.filter(|it| *it != url), url })
    };
    let mut remotes: Vec<_> = repo.subsections("remote").into_iter().filter_map(remote).collect();
    remotes.sort_by_key(|remote| remote.name != "origin");
    remotes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_runs_code_is_allowed() {
        for (key, value) in [
            ("core.fsmonitor", "x"),
            ("core.hooksPath", "x"),
            ("core.sshCommand", "x"),
            ("include.path", "x"),
            ("filter.a.smudge", "x"),
            ("submodule.a.update", "x"),
            ("submodule.a.url", "ext::x"),
            ("branch.a.remote", "ext::x"),
            ("branch.a.mergeOptions", "x"),
            ("branch.a\n[core].remote", "origin"),
        ] {
            assert!(!is_allowed(key, value), "{key}");
        }
        assert!(is_allowed("branch.v1.2.remote", "origin"));
    }
}
