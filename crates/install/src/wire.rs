use std::ffi::OsString;
use std::path::Path;

use leftoff_core::{EditHook, HookScope};

use crate::{InstallError, Installer, State, files};

/// How to start a harness so that it calls its hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wired {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Environment variables to set on top of the inherited ones.
    pub variables: Vec<(&'static str, OsString)>,
}

/// How a harness's hook is called during one run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hookup {
    /// Nothing is needed: the hook is installed, or reads the harness's output.
    Ready,
    /// The harness must be started in this way.
    Wired(Wired),
    /// It cannot be wired, and only these [outdated](State::Outdated) settings call the hook.
    Outdated(HookScope),
    /// It cannot be wired, and is not installed.
    Missing,
}

impl Installer {
    /// [Wires](Self::wire) the hook, unless it is installed just as this installer would do it.
    /// Other settings stay in force beside the wiring. That doubles no turn, since all hooks under
    /// a run join that run.
    pub fn hook_up(
        &self,
        hook: &dyn EditHook,
        command: &[OsString],
        folder: &Path,
    ) -> Result<Hookup, InstallError> {
        let states = [HookScope::Project, HookScope::User].map(|scope| {
            (scope, self.status(hook, scope).map_or(State::Absent, |status| status.state))
        });
        let find = |is: fn(&State) -> bool| states.iter().find(|it| is(&it.1)).map(|it| it.0);
        if hook.output_reader().is_some() || find(|it| *it == State::Current).is_some() {
            return Ok(Hookup::Ready);
        }
        if let Some(wired) = self.wire(hook, command, folder)? {
            return Ok(Hookup::Wired(wired));
        }
        let elsewhere = find(|it| matches!(it, State::Elsewhere { program } if program.exists()));
        let outdated = find(|it| matches!(it, State::Outdated { program } if program.exists()));
        Ok(elsewhere
            .map(|_| Hookup::Ready)
            .or(outdated.map(Hookup::Outdated))
            .unwrap_or(Hookup::Missing))
    }

    /// Wires the hook into one run of `command`, and changes no settings. Its files go in
    /// `folder`, which is absolute and private, and which the caller removes after the run.
    ///
    /// It gives none if the harness allows no wiring, or needs arguments and is not the
    /// command's program: a wrapper could take them for its own. An installed hook still works
    /// then. With a hook both installed and wired, each event may arrive twice.
    pub fn wire(
        &self,
        hook: &dyn EditHook,
        command: &[OsString],
        folder: &Path,
    ) -> Result<Option<Wired>, InstallError> {
        let wiring = hook.wiring(folder, &self.setup(hook)?);
        let (Some(wiring), Some((program, arguments))) = (wiring, command.split_first()) else {
            return Ok(None);
        };
        if !wiring.arguments.is_empty() && !Path::new(program).ends_with(hook.name()) {
            return Ok(None);
        }
        for (name, text) in &wiring.files {
            files::write(&folder.join(name), text, 0o600)?;
        }
        let command = [program].into_iter().chain(&wiring.arguments).chain(arguments);
        Ok(Some(Wired { command: command.cloned().collect(), variables: wiring.variables }))
    }
}
