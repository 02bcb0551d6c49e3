//! Hooking harnesses up.

use std::ffi::OsString;

use leftoff_core::{EditHook, HookScope, Registry, Scratch};
use leftoff_install::{Change, Installer, State, Wired};
use serde_json::json;
use tracing::warn;

use crate::args::Install;
use crate::failure::{COMPLETE, Result};
use crate::output::Output;
use crate::settings::Settings;

pub(super) fn installer(settings: &Settings, scope: HookScope) -> Result<Installer> {
    let home = settings.state.home.clone().unwrap_or_default();
    Ok(Installer {
        program: std::env::current_exe()?,
        project: if scope == HookScope::User {
            home.clone()
        } else {
            settings.workspace()?.root().to_owned()
        },
        home,
        receipts: settings.state.folder.join("receipts"),
        variables: std::env::vars_os().collect(),
    })
}

pub(super) fn install(
    settings: &Settings,
    args: &Install,
    adds: bool,
    output: Output,
) -> Result<u8> {
    let (hook, scope) = (
        Registry::hook(&args.harness)?,
        if args.user { HookScope::User } else { HookScope::Project },
    );
    let installer = installer(settings, scope)?;
    let change =
        if adds { installer.install(hook, scope) } else { installer.uninstall(hook, scope) }?;
    let no_task = adds && settings.task().is_ok_and(|task| task.is_none());
    let Change { file, changed, next_steps } = change;
    let what = match (adds, changed) {
        (true, true) => "Added the hooks to",
        (true, false) => "The hooks are already in",
        (false, true) => "Removed the hooks from",
        (false, false) => "There are no hooks in",
    };
    let mut lines = vec![format!("{what} {}", file.display())];
    lines.extend(next_steps.iter().map(ToString::to_string));
    if no_task {
        lines.push("Turns will be recorded. To hand them off too, run `leftoff task NAME`.".into());
    }
    let value =
        json!({ "file": file.to_string_lossy(), "changed": changed, "next_steps": next_steps });
    output.print(&value, || lines)?;
    Ok(COMPLETE)
}

/// Wires a hook into one run, unless it is installed already. A failure is a warning.
pub(super) fn wire(
    settings: &Settings,
    hook: &dyn EditHook,
    command: &[OsString],
    scratch: &Scratch,
) -> Option<Wired> {
    let wire = || -> Result<_> {
        let installer = installer(settings, HookScope::Project)?;
        let is_installed = |scope| {
            installer.status(hook, scope).is_ok_and(|status| status.state == State::Current)
        };
        if hook.output_reader().is_some()
            || [HookScope::Project, HookScope::User].into_iter().any(is_installed)
        {
            return Ok(None);
        }
        let wired = installer.wire(hook, command, &scratch.folder()?)?;
        if wired.is_none() {
            warn!(
                "{0} cannot be hooked for one run, so ignored and outside files will not travel; run `leftoff install {0}`",
                hook.name()
            );
        }
        Ok(wired)
    };
    wire()
        .inspect_err(|failure| warn!("{} was not hooked: {}", hook.name(), failure.message))
        .ok()?
}
