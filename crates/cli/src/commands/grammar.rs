//! The commands and their arguments as JSON, from which clients are generated.

use std::any::TypeId;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Arg, ArgAction, CommandFactory};
use schemars::JsonSchema;
use serde::Serialize;

use crate::args::Cli;

/// The command line.
#[derive(Serialize, JsonSchema)]
pub(super) struct Grammar {
    version: &'static str,
    /// What every command takes.
    global: Vec<Argument>,
    commands: Vec<Command>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CommandSyntax")]
struct Command {
    /// Such as `restore`, or several words.
    name: String,
    help: String,
    arguments: Vec<Argument>,
}

#[derive(Serialize, JsonSchema)]
struct Argument {
    name: String,
    help: String,
    place: Place,
    value: Value,
    /// The only values that it takes, if there is such a list.
    choices: Vec<String>,
    required: bool,
    repeats: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ArgumentPlace")]
enum Place {
    /// As `--name`.
    Option,
    Positional,
    /// After `--`.
    Last,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ArgumentValue")]
enum Value {
    Switch,
    Integer,
    Path,
    Text,
}

pub(super) fn grammar() -> Grammar {
    let cli = Cli::command();
    let commands = cli.get_subcommands().flat_map(|command| leaves(command, "")).collect();
    Grammar { version: env!("CARGO_PKG_VERSION"), global: arguments(&cli), commands }
}

fn leaves(command: &clap::Command, above: &str) -> Vec<Command> {
    let name = format!("{above}{command}");
    if command.is_hide_set() {
        Vec::new()
    } else if command.has_subcommands() {
        command.get_subcommands().flat_map(|below| leaves(below, &format!("{name} "))).collect()
    } else {
        let help = command.get_about().map(ToString::to_string).unwrap_or_default();
        vec![Command { name, help, arguments: arguments(command) }]
    }
}

fn arguments(command: &clap::Command) -> Vec<Argument> {
    let is_named = |arg: &&Arg| arg.is_positional() || arg.get_long().is_some();
    command
        .get_arguments()
        .filter(is_named)
        .filter(|arg| !arg.is_hide_set())
        .map(argument)
        .collect()
}

fn argument(arg: &Arg) -> Argument {
    let is_one_of =
        |types: &[TypeId]| types.iter().any(|it| arg.get_value_parser().type_id() == *it);
    let integers = [
        TypeId::of::<i32>(),
        TypeId::of::<u32>(),
        TypeId::of::<u64>(),
        TypeId::of::<usize>(),
        TypeId::of::<NonZeroUsize>(),
    ];
    Argument {
        name: arg.get_long().unwrap_or(arg.get_id().as_str()).into(),
        help: arg.get_help().map(ToString::to_string).unwrap_or_default(),
        place: match arg.get_long() {
            Some(_) => Place::Option,
            None if arg.is_last_set() => Place::Last,
            None => Place::Positional,
        },
        value: if !arg.get_action().takes_values() {
            Value::Switch
        } else if is_one_of(&integers) {
            Value::Integer
        } else if is_one_of(&[TypeId::of::<PathBuf>(), TypeId::of::<OsString>()]) {
            Value::Path
        } else {
            Value::Text
        },
        choices: arg.get_possible_values().iter().map(|it| it.get_name().into()).collect(),
        required: arg.is_required_set(),
        repeats: matches!(arg.get_action(), ArgAction::Append),
    }
}
