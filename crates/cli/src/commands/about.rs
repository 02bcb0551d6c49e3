//! What the program says of itself.

use std::io::{self, Write};
use std::path::Path;

use clap::CommandFactory;
use leftoff_core::Registry;
use leftoff_driver::Error;
use schemars::JsonSchema;
use serde::Serialize;

use crate::args::Cli;
use crate::failure::{COMPLETE, Result};
use crate::output::Output;

/// What this program has.
#[derive(Serialize, JsonSchema)]
pub(super) struct Plugins {
    hooks: Vec<&'static str>,
    /// The harnesses whose conversations travel.
    clients: Vec<&'static str>,
    sources: Vec<&'static str>,
    sinks: Vec<&'static str>,
    /// What a store's address may start with.
    schemes: Vec<&'static str>,
}

pub(super) fn plugins(output: Output) -> Result<u8> {
    let hooks: Vec<_> = Registry::hooks()?.iter().map(|hook| hook.name()).collect();
    let sources: Vec<_> = Registry::sources()?.iter().map(|source| source.kind()).collect();
    let sinks = Registry::sinks()?;
    let clients: Vec<_> = leftoff_driver::talk::clients().iter().map(|it| it.name()).collect();
    let value = Plugins {
        clients: clients.clone(),
        hooks: hooks.clone(),
        sources: sources.clone(),
        sinks: sinks.iter().map(|sink| sink.name).collect(),
        schemes: sinks.iter().flat_map(|sink| sink.schemes).copied().collect(),
    };
    output.print(&value, || {
        let sinks: Vec<_> = sinks
            .iter()
            .map(|sink| format!("{} ({}://)", sink.name, sink.schemes.join("://, ")))
            .map(|line| line.replace("+://", "+"))
            .collect();
        vec![
            format!("hooks:   {}", hooks.join(", ")),
            format!("clients: {}", clients.join(", ")),
            format!("sources: {}", sources.join(", ")),
            format!("sinks:   {}", sinks.join(", ")),
        ]
    })?;
    Ok(COMPLETE)
}

pub(super) fn completions(shell: clap_complete::Shell) -> Result<u8> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "leftoff", &mut script);
    io::stdout().write_all(&script)?;
    Ok(COMPLETE)
}

pub(super) fn man(folder: Option<&Path>) -> Result<u8> {
    match folder {
        Some(folder) => std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
            .map_err(|error| Error::At(folder.into(), error))?,
        None => clap_mangen::Man::new(Cli::command()).render(&mut io::stdout())?,
    }
    Ok(COMPLETE)
}
