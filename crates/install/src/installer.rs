use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use leftoff_core::{EditHook, Hash, HookScope, HookSettings, HookSetup, Installation};
use serde::Deserialize;

use crate::command::{command, program_in};
use crate::merge::Document;
use crate::receipt::{Receipt, ReceiptFile};
use crate::{InstallError, SettingsError, files};

/// Hooks harnesses up to one copy of leftoff. All its paths are absolute.
#[derive(Clone, Debug)]
pub struct Installer {
    /// The leftoff program.
    pub program: PathBuf,
    /// The project's root.
    pub project: PathBuf,
    /// The user's home folder.
    pub home: PathBuf,
    /// A private folder for receipts, which is made when it is needed.
    pub receipts: PathBuf,
    /// The environment that the harness will have: usually `std::env::vars_os().collect()`.
    pub variables: HashMap<OsString, OsString>,
}

/// What installing or uninstalling did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The settings file.
    pub file: PathBuf,
    /// False if it was as wanted already.
    pub changed: bool,
    /// What the user must still do, in whole sentences.
    pub next_steps: Vec<&'static str>,
}

/// What a settings file says about a hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// The settings file.
    pub file: PathBuf,
    /// What is in it.
    pub state: State,
    /// What else the harness needs before it runs the hook, in whole sentences.
    pub next_steps: Vec<&'static str>,
}

/// Whether a hook is installed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It is not.
    Absent,
    /// It is, just as installing would leave it.
    Current,
    /// It is, with the same entries, but for another copy of leftoff.
    Elsewhere {
        /// The program that it calls, which may be gone.
        program: PathBuf,
    },
    /// It is, with other entries, such as those of an earlier release. Events may be missing.
    Outdated {
        /// The program that it calls, which may be gone.
        program: PathBuf,
    },
}

impl Installer {
    /// Adds the hook to the harness's settings, or brings it up to date.
    pub fn install(&self, hook: &dyn EditHook, scope: HookScope) -> Result<Change, InstallError> {
        let target = self.target(hook, scope)?;
        let text = target.with_hook()?;
        let changed = target.text.as_ref() != Some(&text);
        if changed {
            let missing = target.resolved.ancestors().skip(1).take_while(|folder| !folder.exists());
            let new_folders =
                missing.count().max(target.receipt.as_ref().map_or(0, |r| r.new_folders));
            let after = Hash::of(text.as_bytes());
            target.receipt_file.save(&Receipt {
                before: target.without_hook()?,
                after,
                new_folders,
            })?;
            files::write(&target.resolved, &text, 0o666)?;
        }
        let Installation { file, next_steps, .. } = target.installation;
        Ok(Change { file, changed, next_steps })
    }

    /// Takes the hook out again. A file that has not changed since it was installed gets its
    /// old bytes back, and a file or folder that was made only for the hook goes.
    pub fn uninstall(&self, hook: &dyn EditHook, scope: HookScope) -> Result<Change, InstallError> {
        let target = self.target(hook, scope)?;
        let text = target.without_hook()?;
        let changed = text != target.text;
        let file = &target.resolved;
        match text {
            _ if !changed => {}
            Some(text) => files::write(file, &text, 0o666)?,
            None => fs::remove_file(file).map_err(InstallError::io("remove", file))?,
        }
        let new_folders = target.receipt.map_or(0, |receipt| receipt.new_folders);
        // This stops at the first folder that has gained something else.
        let _ = file.ancestors().skip(1).take(new_folders).try_for_each(fs::remove_dir);
        target.receipt_file.discard();
        Ok(Change { file: target.installation.file, changed, next_steps: Vec::new() })
    }

    /// Whether the hook is installed. It writes nothing.
    pub fn status(&self, hook: &dyn EditHook, scope: HookScope) -> Result<Status, InstallError> {
        let target = self.target(hook, scope)?;
        let is_current = target.is_current()?;
        let state = match target.program().map(PathBuf::from) {
            None => State::Absent,
            Some(_) if is_current => State::Current,
            Some(program) => {
                let theirs = Self { program: program.clone(), ..self.clone() };
                if theirs.target(hook, scope)?.is_current()? {
                    State::Elsewhere { program }
                } else {
                    State::Outdated { program }
                }
            }
        };
        let Installation { file, next_steps, .. } = target.installation;
        Ok(Status { file, state, next_steps })
    }

    pub(crate) fn setup(&self, hook: &dyn EditHook) -> Result<impl HookSetup, InstallError> {
        let program = self.program.to_str().filter(|_| self.program.is_absolute());
        let program = program.ok_or_else(|| InstallError::Program(self.program.clone()))?;
        Ok(Setup { installer: self, program, harness: hook.name() })
    }

    fn target(&self, hook: &dyn EditHook, scope: HookScope) -> Result<Target<'_>, InstallError> {
        let harness = hook.name();
        let mut installation = hook
            .installation(scope, &self.setup(hook)?)
            .ok_or(InstallError::Unsupported(harness))?;
        installation.file = self.project.join(&installation.file);
        let file = &installation.file;
        let resolved = files::resolve(file).map_err(InstallError::io("find", file))?;
        let text = files::read(file)?;
        let receipt_file = ReceiptFile::new(&self.receipts, harness, &resolved);
        let mut target =
            Target { harness, installation, resolved, text, receipt_file, receipt: None };
        // A receipt speaks for a file only while the hook is in it.
        target.receipt = target.program().and_then(|_| target.receipt_file.load());
        Ok(target)
    }
}

struct Setup<'a> {
    installer: &'a Installer,
    program: &'a str,
    harness: &'static str,
}

impl HookSetup for Setup<'_> {
    fn command(&self, event: Option<&str>) -> String {
        command(self.program, self.harness, event)
    }

    fn home(&self) -> &Path {
        &self.installer.home
    }

    fn variable(&self, name: &str) -> Option<OsString> {
        self.installer.variables.get(OsStr::new(name)).filter(|value| !value.is_empty()).cloned()
    }
}

/// A settings file as it is now.
struct Target<'a> {
    harness: &'static str,
    installation: Installation,
    resolved: PathBuf,
    text: Option<String>,
    receipt_file: ReceiptFile<'a>,
    receipt: Option<Receipt>,
}

impl Target<'_> {
    /// The program in the first string of the file that is the hook's command.
    fn program(&self) -> Option<String> {
        let text = self.text.as_deref()?;
        text.match_indices('"').find_map(|(start, _)| {
            let string =
                String::deserialize(&mut serde_json::Deserializer::from_str(&text[start..]));
            program_in(&string.ok()?, self.harness)
        })
    }

    fn is_current(&self) -> Result<bool, InstallError> {
        Ok(Some(self.with_hook()?) == self.text)
    }

    fn with_hook(&self) -> Result<String, InstallError> {
        match &self.installation.settings {
            HookSettings::Merged(wanted) => {
                let document = self.document()?;
                document.add(wanted).map_err(|problem| self.refused(problem))?;
                Ok(document.text())
            }
            HookSettings::WholeFile(_) if self.text.is_some() && self.program().is_none() => {
                Err(self.refused(SettingsError::Foreign))
            }
            HookSettings::WholeFile(text) => Ok(text.clone()),
            _ => Err(InstallError::Unsupported(self.harness)),
        }
    }

    fn without_hook(&self) -> Result<Option<String>, InstallError> {
        let Some(text) = &self.text else { return Ok(None) };
        let HookSettings::Merged(wanted) = &self.installation.settings else {
            return Ok(self.program().is_none().then(|| text.clone()));
        };
        let document = self.document()?;
        if self.program().is_none() {
            return Ok(Some(text.clone()));
        }
        let before = match &self.receipt {
            Some(receipt) if receipt.after == Hash::of(text.as_bytes()) => {
                return Ok(receipt.before.clone());
            }
            Some(receipt) => receipt.before.as_deref(),
            None => None,
        };
        let settings_before = before.and_then(|text| Document::parse(text, self.harness).ok());
        document.remove(&settings_before.map(|before| before.value()).unwrap_or_default());
        let only_ours = before.is_none()
            && !self.installation.file.is_symlink()
            && document.has_nothing_but(wanted);
        Ok((!only_ours).then(|| document.text()))
    }

    fn document(&self) -> Result<Document<'_>, InstallError> {
        let text = self.text.as_deref().unwrap_or_default();
        Document::parse(text, self.harness).map_err(|problem| self.refused(problem))
    }

    fn refused(&self, problem: SettingsError) -> InstallError {
        InstallError::refused(&self.installation.file, problem)
    }
}
