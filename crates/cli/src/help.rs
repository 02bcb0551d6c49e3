//! The list of commands in `--help`, by job.

use std::fmt::Write;

use clap::Command;

/// The last group also takes every command that none names.
const GROUPS: [(&str, &[&str]); 6] = [
    ("Start here", &["install", "rewind", "snapshot", "resume", "status"]),
    ("Go back", &["undo", "timeline", "checkpoint"]),
    ("Hand off", &["restore", "tasks", "task", "declare", "watch", "download", "key"]),
    ("Record", &["run", "log", "show", "diff", "report", "begin", "end"]),
    ("Look after a store", &["list", "verify", "gc"]),
    ("Set up", &["doctor", "uninstall"]),
];

pub(crate) fn grouped(command: Command) -> Command {
    let mut rest: Vec<_> = command.get_subcommands().filter(|it| !it.is_hide_set()).collect();
    let (styles, mut list) = (command.get_styles(), String::new());
    let (header, literal) = (styles.get_header(), styles.get_literal());
    for (at, (title, names)) in GROUPS.iter().enumerate() {
        let named =
            names.iter().flat_map(|name| rest.extract_if(.., |it| it.get_name() == *name).next());
        let mut group: Vec<_> = named.collect();
        group.extend(rest.extract_if(.., |_| at + 1 == GROUPS.len()));
        let _ = writeln!(list, "{header}{title}:{header:#}");
        for command in group {
            let about = command.get_about().map(ToString::to_string).unwrap_or_default();
            let _ = writeln!(list, "  {literal}{:12}{literal:#} {about}", command.get_name());
        }
        list.push('\n');
    }
    let options = format!("{header}Options:{header:#}\n{{options}}");
    command.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{options}{{after-help}}"
    ))
}
