//! What each command prints with `--json`.
//!
//! A new command derives `JsonSchema` for what it prints, and adds a line to [`OUTPUTS`]. A field
//! with `#[serde(with = "text")]` or a `Timestamp` also needs `#[schemars(with = "String")]`.

use leftoff_core::Manifest;
use leftoff_driver::runs::{Record, Undone};
use leftoff_driver::{Downloaded, Listed, Preview, Restored, StoredTask};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::*;
use crate::failure::{COMPLETE, Failed};

type Describe = fn(&mut SchemaGenerator) -> Schema;

/// An option that changes the shape has a line of its own, such as `"snapshot --dry-run"`.
const OUTPUTS: &[(&str, Describe)] = &[
    ("begin", of::<record::Begun>),
    ("checkpoint", of::<timeline::Taken>),
    ("declare", of::<Option<declare::Declared>>),
    ("declare --list", of::<Vec<declare::ListedDeclaration>>),
    ("declare --remove", of::<declare::Undeclared>),
    ("diff", of::<compare::Difference>),
    ("doctor", of::<doctor::Diagnosis>),
    ("download", of::<Option<Downloaded>>),
    ("end", of::<Record>),
    ("error", of::<Failed>),
    ("gc", of::<upkeep::Cleaned>),
    ("install", of::<harness::Installed>),
    ("key new", of::<key::NewKey>),
    ("list", of::<Vec<upkeep::ListedSnapshot>>),
    ("log", of::<Vec<Listed>>),
    ("plugins", of::<about::Plugins>),
    ("report", of::<report::Page>),
    ("restore", of::<Restored>),
    ("resume", of::<conversation::Resumed>),
    ("rewind", of::<timeline::Rewound>),
    ("run --events-file", of::<leftoff_driver::RunEvent>),
    ("run --result-file", of::<run::RunResult>),
    ("schema --commands", of::<grammar::Grammar>),
    ("show", of::<compare::Shown>),
    ("snapshot", of::<Option<Manifest>>),
    ("snapshot --dry-run", of::<Preview>),
    ("status", of::<status::WorkspaceStatus>),
    ("task", of::<declare::Tasked>),
    ("tasks", of::<Vec<StoredTask>>),
    ("timeline", of::<Vec<timeline::ListedCheckpoint>>),
    ("undo", of::<Undone>),
    ("uninstall", of::<harness::Installed>),
    ("verify", of::<Vec<upkeep::Checked>>),
];

fn of<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    generator.subschema_for::<T>()
}

/// One JSON Schema, with a property for each command.
fn outputs() -> Value {
    let mut generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let outputs = OUTPUTS.iter().map(|&(name, of)| (name.into(), of(&mut generator).into()));
    let outputs = Map::from_iter(outputs);
    json!({
        "$schema": generator.settings().meta_schema,
        "title": "leftoff's JSON output, by command",
        "type": "object",
        "properties": outputs,
        "$defs": generator.take_definitions(true),
    })
}

pub(super) fn schema(commands: bool) -> Result<u8> {
    let output = Output { json: true };
    if commands {
        output.print(&grammar::grammar(), Vec::new)?;
    } else {
        output.print(&outputs(), Vec::new)?;
    }
    Ok(COMPLETE)
}
