//! The profile in `~/.aws/config` and `~/.aws/credentials`.

use std::path::PathBuf;

use super::credentials::Keys;
use crate::bucket::ini::{Section, section};
use crate::bucket::{Unusable, Variables};

pub(super) struct Profile {
    pub(super) name: String,
    /// For S3.
    pub(super) endpoint: Option<String>,
    /// Keys in the credentials file win over a process, and those in the config file do not.
    pub(super) has_keys: bool,
    settings: Section,
    /// The files, if a profile was named and they do not have it.
    missing_from: Option<[PathBuf; 2]>,
}

impl Profile {
    pub(super) fn read(variables: &Variables) -> Self {
        let name = variables.first(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]).unwrap_or("default");
        let config = variables.path("AWS_CONFIG_FILE", "~/.aws/config");
        let credentials = variables.path("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
        let (heading, is_default) = (format!("profile {name}"), name == "default");
        let configured = section(&config, &[&heading, if is_default { name } else { &heading }]);
        let keys = section(&credentials, &[name]);
        let is_missing = !is_default && configured.is_none() && keys.is_none();
        let has_keys = keys.as_ref().is_some_and(|keys| keys.contains_key("aws_access_key_id"));

        let mut settings = configured.unwrap_or_default();
        if has_keys {
            settings.remove("aws_session_token");
        }
        settings.extend(keys.unwrap_or_default());
        let services = settings.get("services");
        let services = services.and_then(|name| section(&config, &[&format!("services {name}")]));
        let endpoint = services.and_then(|mut services| services.remove("s3.endpoint_url"));
        Self {
            name: name.into(),
            endpoint: endpoint.or_else(|| settings.get("endpoint_url").cloned()),
            has_keys,
            settings,
            missing_from: is_missing.then_some([config, credentials]),
        }
    }

    pub(super) fn get(&self, setting: &str) -> Option<&str> {
        self.settings.get(setting).map(String::as_str)
    }

    pub(super) fn check_exists(&self) -> Result<(), Unusable> {
        let Some([config, credentials]) = &self.missing_from else { return Ok(()) };
        let (name, config, credentials) = (&self.name, config.display(), credentials.display());
        Err(format!(
            "there is no profile {name:?} in {config} or {credentials}; \
             `aws configure list-profiles` lists them"
        )
        .into())
    }

    pub(super) fn keys(&self) -> Result<Option<Keys>, Unusable> {
        let Some(id) = self.get("aws_access_key_id") else { return Ok(None) };
        let secret = self.get("aws_secret_access_key").ok_or_else(|| {
            format!("the profile {:?} has no aws_secret_access_key; run `aws configure`", self.name)
        })?;
        let token = self.get("aws_session_token").or(self.get("aws_security_token"));
        Ok(Some(Keys {
            access_key_id: id.into(),
            secret_access_key: secret.into(),
            session_token: token.map(Into::into),
            expiration: None,
        }))
    }
}
