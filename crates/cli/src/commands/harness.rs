//! Hooking harnesses up.

use std::env::current_exe;
use std::ffi::OsString;

use leftoff_core::{EditHook, HookScope, Registry, Scratch};
use leftoff_driver::install::{Change, Hookup, Wired};
use schemars::JsonSchema;
use serde::Serialize;
use tracing::warn;

use crate::args::Install;
use crate::failure::{COMPLETE, Result};
use crate::output::Output;
use crate::settings::Settings;

/// What became of a harness's settings.
#[derive(Serialize, JsonSchema)]
pub(super) struct Installed {
    file: String,
    changed: bool,
    /// What the user still has to do.
    next_steps: Vec<&'static str>,
}

/// The command that installs a hook in this scope.
pub(super) fn install_command(hook: &dyn EditHook, scope: HookScope) -> String {
    let option = if scope == HookScope::User { " --user" } else { "" };
    format!("leftoff install {}{option}", hook.name())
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
    let installer = settings.installer(current_exe()?, scope)?;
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
    let value = Installed { file: file.display().to_string(), changed, next_steps };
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
    let hook_up = || -> Result<_> {
        let installer = settings.installer(current_exe()?, HookScope::Project)?;
        Ok(installer.hook_up(hook, command, &scratch.folder()?)?)
    };
    let name = hook.name();
    match hook_up() {
        Ok(Hookup::Wired(wired)) => return Some(wired),
        Ok(Hookup::Outdated(scope)) => warn!(
            "{name} cannot be hooked for one run, and its installed hooks are out of date; run `{}` again",
            install_command(hook, scope)
        ),
        Ok(Hookup::Missing) => warn!(
            "{name} cannot be hooked for one run, so ignored and outside files will not travel; run `leftoff install {name}`"
        ),
        Ok(_) => {}
        Err(failure) => warn!("{name} was not hooked: {}", failure.message),
    }
    None
}
