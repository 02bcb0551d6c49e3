use std::ffi::OsString;
use std::path::Path;

use leftoff_core::EditHook;

use crate::{InstallError, Installer, files};

/// How to start a harness so that it calls its hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wired {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Environment variables to set on top of the inherited ones.
    pub variables: Vec<(&'static str, OsString)>,
}

impl Installer {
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
