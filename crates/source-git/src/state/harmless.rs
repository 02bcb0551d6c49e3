//! The allow-list for the state files of an operation in progress, some of which name programs.

use bstr::ByteSlice;
use leftoff_git::{Id, is_ref_name};

use super::operation::{FILES, FOLDERS, LISTS, PSEUDO_REFS};

/// Files in an operation's folder that git takes as text or as flags.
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

/// What may be written of an untrusted state file, or `None` if it is not on the allow-list.
pub(super) fn harmless(name: &str, content: &[u8]) -> Option<Vec<u8>> {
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
