//! Google Cloud Storage, signed in to as Google's libraries are, or else as `gcloud` is.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use leftoff_core::{SinkError, async_trait, token};
use object_store::gcp::{GcpCredential, GoogleCloudStorage, GoogleCloudStorageBuilder as Builder};
use serde_json::Value;

use super::connector::Connector;
use super::sign_in::{Renewing, SignIn, ask, not_understood};
use super::{Unusable, Variables, apply, ini, once};

const KEY_FILES: &[&str] = &["GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH"];
const KEY: &str = "GOOGLE_SERVICE_ACCOUNT_KEY";
const DEFAULT_CREDENTIALS: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const IMPERSONATE: &str = "CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT";

/// `gcloud` prints no expiry, and renews a token that has less than this left.
const ASSUMED_LIFE: Duration = Duration::from_secs(225);

pub(super) fn client(bucket: &str, variables: &Variables) -> Result<GoogleCloudStorage, Unusable> {
    let mut settings = variables.clone();
    let key = match variables.get(KEY) {
        Some(key) => serde_json::from_str(key).ok(),
        None => variables.first(KEY_FILES).and_then(|file| json_in(file.as_ref())),
    };
    settings.or("GOOGLE_BASE_URL", key.as_ref().and_then(|key| key["gcs_base_url"].as_str()));
    let gcloud = choose_source(&mut settings);
    let builder = Builder::new().with_http_connector(Connector);
    let endpoint = settings.get("GOOGLE_BASE_URL");
    let mut builder = apply(builder, Builder::with_config, "GOOGLE_", endpoint, &settings)?;
    if let Some(whose) = gcloud {
        builder = builder.with_credentials(Renewing::new((whose, variables.clone())));
    }
    Ok(builder.with_bucket_name(bucket).with_retry(once()).build()?)
}

fn json_in(file: &Path) -> Option<Value> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}

/// Whose token to ask `gcloud` for.
enum Gcloud {
    /// An external account, an impersonated one, or another kind of default credentials.
    Application,
    /// Whoever `gcloud` itself acts as.
    Own,
}

/// A way to sign in that the client has itself is put in its `settings`.
fn choose_source(settings: &mut Variables) -> Option<Gcloud> {
    if settings.first(&[KEY_FILES, &[KEY, "GOOGLE_BEARER_TOKEN"]].concat()).is_some() {
        return None;
    }
    let folder = settings.path("CLOUDSDK_CONFIG", "~/.config/gcloud");
    let usual = folder.join("application_default_credentials.json");
    let file = settings.get(DEFAULT_CREDENTIALS).map(Into::into);
    let configuration = |heading, name| configured(settings, &folder, heading, name);
    let has_gcloud = settings.has_program("gcloud");
    // To act as another is asked for on purpose, so a file that merely lies there does not win.
    let impersonates = settings.get(IMPERSONATE).is_some();
    if let Some(file) = file.or((usual.exists() && !impersonates).then_some(usual)) {
        let credentials = json_in(&file).unwrap_or_default();
        if !matches!(
            credentials["type"].as_str(),
            None | Some("service_account" | "authorized_user")
        ) {
            return Some(Gcloud::Application);
        }
        settings.or(DEFAULT_CREDENTIALS, file.to_str());
        return None;
    }
    let is_signed_in = configuration("core", "account")
        || configuration("auth", "credential_file_override")
        || configuration("auth", "access_token_file")
        || configuration("auth", "impersonate_service_account");
    if impersonates || (has_gcloud && is_signed_in) {
        return Some(Gcloud::Own);
    }
    let token = settings.get("CLOUDSDK_AUTH_ACCESS_TOKEN").map(String::from);
    settings.or("GOOGLE_BEARER_TOKEN", token);
    None
}

/// Whether `gcloud` has this property, from its variable or its active configuration.
fn configured(variables: &Variables, folder: &Path, heading: &str, name: &str) -> bool {
    let active = std::fs::read_to_string(folder.join("active_config")).unwrap_or("default".into());
    let active = variables.get("CLOUDSDK_ACTIVE_CONFIG_NAME").unwrap_or(active.trim());
    let file = folder.join(format!("configurations/config_{active}"));
    variables.get(&format!("CLOUDSDK_{heading}_{name}").to_ascii_uppercase()).is_some()
        || ini::section(&file, &[heading]).is_some_and(|section| section.contains_key(name))
}

#[async_trait]
impl SignIn for (Gcloud, Variables) {
    type Credential = GcpCredential;

    async fn fetch(&self) -> Result<(GcpCredential, Timestamp), SinkError> {
        let auth: &[_] = match self.0 {
            Gcloud::Application => &["auth", "application-default"],
            Gcloud::Own => &["auth"],
        };
        let args = [auth, &["print-access-token", "--quiet", "--verbosity=error"]].concat();
        let mend = format!("try `gcloud {} login`", auth.join(" "));
        let printed = ask(&self.1, "gcloud", &args, &mend).await?;
        let bearer = token::parse(&printed).map_err(|_| not_understood("`gcloud`"))?;
        Ok((GcpCredential { bearer }, Timestamp::now() + ASSUMED_LIFE))
    }
}
