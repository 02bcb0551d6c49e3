//! A run's record, for a runner that starts the agent itself.

use leftoff_core::Cancel;
use leftoff_driver::runs::{About, RunId, Status};
use schemars::JsonSchema;
use serde::Serialize;

use crate::args;
use crate::failure::{COMPLETE, Result};
use crate::output::{Output, count};
use crate::settings::Settings;

/// A run that is open.
#[derive(Serialize, JsonSchema)]
pub(super) struct Begun {
    id: RunId,
    status: Status,
}

pub(super) fn begin(settings: &Settings, args: args::Begin, output: Output) -> Result<u8> {
    let about =
        About { title: args.title, harness: args.harness, owner: args.pid, ..About::default() };
    settings.driver()?.begin(&args.run, about, &Cancel::default())?;
    output.print(&Begun { id: args.run, status: Status::Running }, Vec::new)?;
    Ok(COMPLETE)
}

pub(super) fn end(
    settings: &Settings,
    run: &RunId,
    status: Status,
    exit_code: Option<i32>,
    output: Output,
) -> Result<u8> {
    let record = settings.driver()?.end(run, status, exit_code, &Cancel::default())?;
    let changed =
        record.changed_files.as_ref().map_or("its changes were not captured".into(), |files| {
            format!("{} changed", count(files.len(), "file"))
        });
    output
        .print(&record, || vec![format!("{run} is {}: {changed}", record.summary.status.name())])?;
    Ok(COMPLETE)
}
