//! The secrets in an agent's environment. Its conversation may be copied later, by a process that
//! has another.

use std::{fs, io};

use leftoff_core::replace_file;
use leftoff_core::secrets::of_variable;
use leftoff_terminal::Print;
use tracing::warn;

use super::{MOST_PRINTS, append};
use crate::{Result, Workspace};

const FILE: &str = "secret-variables";

impl Workspace {
    pub(crate) fn remembered_variables(&self) -> Vec<Print> {
        serde_json::from_slice(&fs::read(self.private(FILE)).unwrap_or_default())
            .unwrap_or_default()
    }

    pub(crate) fn remember_variables(&self) {
        let values = std::env::vars_os().flat_map(|(name, value)| {
            of_variable(&name.to_string_lossy(), &value.to_string_lossy())
        });
        let (prints, known) = (values.filter_map(|it| Print::of(&it)), self.remembered_variables());
        let new: Vec<_> = prints.filter(|print| !known.contains(print)).collect();
        let remember = || -> Result<()> {
            let only_writer = self.lock_file("secrets.lock")?;
            only_writer.lock()?;
            let mut known = self.remembered_variables();
            append(&mut known, &new, MOST_PRINTS);
            let json = serde_json::to_vec(&known).map_err(io::Error::from)?;
            Ok(replace_file(&self.private(FILE), &json, false)?)
        };
        if let Some(Err(error)) = (!new.is_empty()).then(remember) {
            warn!("the secrets in the agent's environment may not be masked: {error}");
        }
    }
}
