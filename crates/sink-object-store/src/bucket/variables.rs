//! The environment that a client is built from.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// An empty variable counts as not set.
#[derive(Clone)]
pub(super) struct Variables(BTreeMap<String, String>);

impl Variables {
    pub(super) fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(variables.into_iter().filter(|(_, value)| !value.is_empty()).collect())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The first of these that is set.
    pub(super) fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    pub(super) fn is_on(&self, name: &str) -> bool {
        let value = self.get(name).unwrap_or_default().to_ascii_lowercase();
        ["1", "true", "on", "yes", "y"].contains(&value.as_str())
    }

    /// Sets one, unless it is set already.
    pub(super) fn or(&mut self, name: &str, value: Option<impl Into<String>>) {
        if let Some(value) = value {
            self.0.entry(name.into()).or_insert(value.into());
        }
    }

    /// The path that a variable holds, or else `usual`. Either may start with `~/`.
    pub(super) fn path(&self, name: &str, usual: &str) -> PathBuf {
        self.expand(self.get(name).unwrap_or(usual))
    }

    pub(super) fn expand(&self, path: &str) -> PathBuf {
        match path.strip_prefix("~/") {
            Some(rest) => Path::new(self.get("HOME").unwrap_or("/nonexistent")).join(rest),
            None => path.into(),
        }
    }

    pub(super) fn has_program(&self, name: &str) -> bool {
        let runs =
            |file: std::fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 > 0;
        let mut folders = self.get("PATH").into_iter().flat_map(std::env::split_paths);
        folders.any(|folder| folder.join(name).metadata().is_ok_and(runs))
    }

    /// A program that sees these variables and no others.
    pub(super) fn command(&self, program: &str, args: &[impl AsRef<str>]) -> Command {
        let mut command = Command::new(program);
        command.args(args.iter().map(AsRef::as_ref)).env_clear().envs(&self.0);
        command
    }
}
