//! A merge, rebase, cherry-pick, revert, `am` or bisect in progress.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::Path;

use bstr::{BString, ByteSlice};
use leftoff_core::text;
use leftoff_git::{Id, ObjectKind, Repo, Result, is_ref_name};
use serde::{Deserialize, Serialize};

/// These are refs, which a reftable holds in place of files.
pub(crate) const PSEUDO_REFS: [&str; 6] = [
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "ORIG_HEAD",
    "MERGE_AUTOSTASH",
    "BISECT_EXPECTED_REV",
];
/// Git leaves these behind, so they count only during an operation.
const LINGERING: [&str; 2] = ["REBASE_HEAD", "ORIG_HEAD"];
const FOLDERS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];
const FILES: [&str; 9] = [
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "SQUASH_MSG",
    "BISECT_START",
    "BISECT_LOG",
    "BISECT_TERMS",
    "BISECT_NAMES",
    "BISECT_ANCESTORS_OK",
];
/// Files in those folders that name commits.
const LISTS: &[&str] = &[
    "onto",
    "orig-head",
    "amend",
    "stopped-sha",
    "squash-onto",
    "autostash",
    "rewritten-list",
    "rewritten-pending",
    "rewritten",
    "done",
    "head",
    "abort-safety",
    "original-commit",
];
/// Files in those folders that git takes as text or as flags.
const PLAIN: &[&str] = &[
    "interactive",
    "msgnum",
    "end",
    "message",
    "message-squash",
    "message-fixup",
    "current-fixups",
    "author-script",
    "patch",
    "quiet",
    "verbose",
    "signoff",
    "refs-to-delete",
    "drop_redundant_commits",
    "keep_redundant_commits",
    "no-reschedule-failed-exec",
    "reschedule-failed-exec",
    "allow_rerere_autoupdate",
    "cdate_is_adate",
    "ignore_date",
    "strategy_opts",
    "gpg_sign_opt",
    "dropped",
    "next",
    "last",
    "applying",
    "rebasing",
    "threeway",
    "sign",
    "utf8",
    "keep",
    "messageid",
    "scissors",
    "quoted-cr",
    "info",
    "msg",
    "final-commit",
    "dirtyindex",
    "rerere-autoupdate",
];
const TODO_COMMANDS: &[&str] = &[
    "pick",
    "p",
    "revert",
    "edit",
    "e",
    "reword",
    "r",
    "fixup",
    "f",
    "squash",
    "s",
    "break",
    "b",
    "label",
    "l",
    "reset",
    "t",
    "merge",
    "m",
    "update-ref",
    "u",
    "noop",
    "drop",
    "d",
];
/// Any other strategy is a program's name.
const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

/// The files and refs that hold the operation's state, by their path in the git folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Operation(pub(crate) BTreeMap<String, Bytes>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bytes(#[serde(with = "text")] pub(crate) BString);

impl Operation {
    pub(crate) fn read(repo: &Repo) -> Result<Self> {
        let mut names: Vec<_> = FILES.map(String::from).into();
        for folder in FOLDERS {
            let entries = fs::read_dir(repo.git_dir().join(folder)).into_iter().flatten().flatten();
            names.extend(
                entries
                    .filter_map(|entry| Some(format!("{folder}/{}", entry.file_name().to_str()?))),
            );
        }
        let mut operation = Self::default();
        for name in names.into_iter().filter(|name| harmless(name, b"").is_some()) {
            match fs::read(repo.git_dir().join(&name)) {
                Ok(content) => operation.set(&name, content),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        let has_files = !operation.0.is_empty();
        for name in PSEUDO_REFS.into_iter().filter(|name| has_files || !LINGERING.contains(name)) {
            if let Some(id) = repo.pseudo_ref(name) {
                operation.set(name, format!("{id}\n"));
            }
        }
        Ok(operation)
    }

    pub(crate) fn set(&mut self, name: &str, content: impl Into<BString>) {
        self.0.insert(name.to_owned(), Bytes(content.into()));
    }

    /// Whether git would say that something is in progress. A message left lying is not.
    pub(crate) fn is_in_progress(&self) -> bool {
        self.0.keys().any(|name| !name.ends_with("_MSG") && !LINGERING.contains(&name.as_str()))
    }

    /// The same without anything that would make git run a program or write outside the repository.
    pub(crate) fn made_harmless(&self) -> Self {
        Self(
            self.0
                .iter()
                .filter_map(|(name, content)| {
                    Some((name.clone(), Bytes(harmless(name, &content.0)?.into())))
                })
                .collect(),
        )
    }

    /// The file that names the branch being rebased, and that branch.
    pub(crate) fn rebased_branch(&self) -> Option<(&str, BString)> {
        let (file, name) = self.0.iter().find(|(file, _)| file.ends_with("/head-name"))?;
        name.0.starts_with(b"refs/heads/").then(|| (file.as_str(), name.0.trim().into()))
    }

    /// The stashes that it will apply when it ends, each with the file that names it.
    pub(crate) fn autostashes(&self) -> Vec<(String, Id)> {
        let named =
            self.0.iter().filter(|(name, _)| name.to_ascii_lowercase().ends_with("autostash"));
        named
            .filter_map(|(name, content)| Some((name.clone(), Id::from_hex(content.0.trim())?)))
            .collect()
    }

    /// The commits that continuing or aborting it needs.
    pub(crate) fn commits(&self, repo: &Repo) -> Vec<Id> {
        let names_commits = |name: &str| {
            let file = name.rsplit('/').next().unwrap_or(name);
            PSEUDO_REFS.contains(&name)
                || LISTS.contains(&file)
                || matches!(file, "MERGE_HEAD" | "BISECT_START" | "todo" | "git-rebase-todo")
        };
        let lines = self
            .0
            .iter()
            .filter(|(name, _)| names_commits(name))
            .flat_map(|(_, content)| content.0.lines());
        // An id is a line's first word, or follows a command and perhaps an option.
        let words =
            lines.filter(|line| !line.starts_with(b"#")).flat_map(|line| line.fields().take(3));
        let ids = words
            .filter(|word| word.len() >= 7)
            .filter_map(|word| repo.objects().expand(word.to_str().ok()?));
        ids.filter(|&id| {
            matches!(repo.objects().header(id), Some((ObjectKind::Commit | ObjectKind::Tag, _)))
        })
        .collect()
    }

    /// Replaces the operation in `git_dir` with this one, apart from its refs.
    pub(crate) fn write_files(&self, git_dir: &Path) -> io::Result<()> {
        let removed = FOLDERS.map(|folder| fs::remove_dir_all(git_dir.join(folder))).into_iter();
        for result in removed.chain(FILES.map(|file| fs::remove_file(git_dir.join(file)))) {
            result.or_else(|error| {
                if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
            })?;
        }
        for (name, content) in
            self.0.iter().filter(|(name, _)| !PSEUDO_REFS.contains(&name.as_str()))
        {
            let path = git_dir.join(name);
            fs::create_dir_all(path.parent().unwrap_or(git_dir))?;
            fs::write(path, &content.0)?;
        }
        Ok(())
    }
}

/// What may be written of an untrusted state file, or `None` if it is not on the allow-list.
fn harmless(name: &str, content: &[u8]) -> Option<Vec<u8>> {
    let keep_if = |is_harmless: bool| (is_harmless || content.is_empty()).then(|| content.to_vec());
    let is_strategy = |name: &[u8]| STRATEGIES.iter().any(|known| known.as_bytes() == name.trim());
    let is_branch = |name: &[u8]| name.starts_with(b"refs/heads/") && is_ref_name(name.as_bstr());
    let Some((folder, file)) = name.split_once('/') else {
        let is_id = || Id::from_hex(content.trim()).is_some();
        return if FILES.contains(&name) {
            keep_if(!content.starts_with(b"-"))
        } else if PSEUDO_REFS.contains(&name) {
            keep_if(is_id())
        } else {
            None
        };
    };
    match file {
        _ if !FOLDERS.contains(&folder) => None,
        "git-rebase-todo" | "git-rebase-todo.backup" | "todo" => {
            Some(disable_lines(content, |line| {
                line.fields().next().is_none_or(|word| {
                    word.starts_with(b"#")
                        || TODO_COMMANDS.iter().any(|known| known.as_bytes() == word)
                })
            }))
        }
        "opts" => Some(disable_lines(content, |line| match line.trim().split_once_str(" = ") {
            Some((b"strategy", strategy)) => is_strategy(strategy),
            Some((key, _)) => {
                !key.eq_ignore_ascii_case(b"strategy")
                    && key.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'-')
                    && !line.contains(&b'\\')
            }
            None => line.trim() == b"[options]" || line.starts_with(b"#"),
        })),
        "strategy" => keep_if(is_strategy(content)),
        "head-name" => keep_if(content.trim() == b"detached HEAD" || is_branch(content.trim())),
        "update-refs" => {
            keep_if(content.lines().all(|line| is_branch(line) || Id::from_hex(line).is_some()))
        }
        "apply-opt" => {
            let is_known = |option: &[u8]| {
                ["'--whitespace=", "'--ignore-", "'--reject'", "'-C", "'-p", "'-q'"]
                    .iter()
                    .any(|known| option.starts_with(known.as_bytes()))
            };
            Some(if content.fields().all(is_known) { content.to_vec() } else { Vec::new() })
        }
        _ if LISTS.contains(&file)
            || PLAIN.contains(&file)
            || (!file.is_empty() && file.bytes().all(|byte| byte.is_ascii_digit())) =>
        {
            keep_if(true)
        }
        _ => None,
    }
}

fn disable_lines(content: &[u8], is_harmless: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let lines = content.lines_with_terminator();
    lines
        .flat_map(|line| {
            [if is_harmless(line) { &b""[..] } else { b"# disabled by leftoff: " }, line].concat()
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exec_lines_arrive_disabled() {
        let todo = harmless(
            "rebase-merge/git-rebase-todo",
            b"pick abc one\n \tx make\nexec\tmake\n\n# note\n",
        )
        .unwrap();
        assert_eq!(
            todo.as_bstr(),
            "pick abc one\n# disabled by leftoff:  \tx make\n# disabled by leftoff: exec\tmake\n\n# note\n"
        );
        assert_eq!(harmless("rebase-merge/git-rebase-todo", &todo).unwrap(), todo);
    }

    #[test]
    fn nothing_else_names_a_program_or_a_path() {
        for (name, content) in [
            ("hooks/pre-commit", "x"),
            ("config", "x"),
            ("rebase-merge/../config", "x"),
            ("rebase-merge/strategy", "evil"),
            ("rebase-merge/head-name", "refs/heads/../../config"),
            ("rebase-merge/update-refs", "../config"),
        ] {
            assert_eq!(harmless(name, content.as_bytes()), None, "{name}");
        }
        let options = harmless(
            "sequencer/opts",
            b"[options]\n\tsignoff = true\n\tStrategy = evil\n\tstrategy=evil\n",
        )
        .unwrap();
        assert_eq!(options.lines().filter(|line| !line.starts_with(b"#")).count(), 2);
        assert_eq!(harmless("rebase-apply/apply-opt", b" '--unsafe-paths'").unwrap(), b"");
    }
}
