//! Azure Blob Storage, set up as `az storage` would be.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use leftoff_core::{SinkError, async_trait};
use object_store::azure::{AzureCredential, MicrosoftAzure, MicrosoftAzureBuilder as Builder};
use serde::Deserialize;
use serde_json::Value;

use super::connector::Connector;
use super::ini::{Section, section};
use super::sign_in::{Renewing, SignIn, ask, not_understood};
use super::{Unusable, Variables, apply, once};

const ACCOUNT: &str = "AZURE_STORAGE_ACCOUNT_NAME";
const ENDPOINTS: &[&str] = &["AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"];

/// With any of these, the client knows how to sign in.
const SIGN_INS: &[&str] = &[
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_ACCESS_KEY",
    "AZURE_STORAGE_MASTER_KEY",
    "AZURE_STORAGE_SAS_KEY",
    "AZURE_STORAGE_SAS_TOKEN",
    "AZURE_STORAGE_TOKEN",
    "AZURE_CLIENT_SECRET",
    "AZURE_STORAGE_CLIENT_SECRET",
    "AZURE_FEDERATED_TOKEN_FILE",
    "AZURE_FABRIC_SESSION_TOKEN",
    "AZURE_CREDENTIAL_TYPE",
    "AZURE_MSI_ENDPOINT",
    "AZURE_MSI_RESOURCE_ID",
    "AZURE_IDENTITY_ENDPOINT",
    "AZURE_OBJECT_ID",
];

/// `az` before 2.54 prints only a local time, and renews a token that has less than this left.
const ASSUMED_LIFE: Duration = Duration::from_secs(300);

pub(super) fn client(container: &str, variables: &Variables) -> Result<MicrosoftAzure, Unusable> {
    let (folder, mut settings) =
        (variables.path("AZURE_CONFIG_DIR", "~/.azure"), variables.clone());
    let account = Account::read(variables, &folder.join("config"))?;
    // One account's key and address are never used for another.
    let is_other = |name: &str| account.name.as_ref().is_some_and(|own| own != name);
    if !variables.get(ACCOUNT).is_some_and(is_other) {
        account.fill_in(&mut settings);
    }
    if settings.get(ACCOUNT).is_none() && !settings.is_on("AZURE_STORAGE_USE_EMULATOR") {
        return Err("no storage account is named; set AZURE_STORAGE_ACCOUNT".into());
    }
    let builder = Builder::new().with_http_connector(Connector);
    let endpoint = settings.first(ENDPOINTS);
    let mut builder = apply(builder, Builder::with_config, "AZURE_", endpoint, &settings)?;
    let is_asked_for = settings.is_on("AZURE_USE_AZURE_CLI") || account.wants_login;
    if settings.first(SIGN_INS).is_none()
        && (is_asked_for || (is_logged_in(&folder) && variables.has_program("az")))
    {
        builder = builder.with_credentials(Renewing::new(Az(variables.clone())));
    }
    Ok(builder.with_container_name(container).with_retry(once()).build()?)
}

/// What `az` knows of the storage account, from its variables and then its config file.
#[derive(Default)]
struct Account {
    name: Option<String>,
    key: Option<String>,
    sas: Option<String>,
    endpoint: Option<String>,
    is_emulator: bool,
    wants_login: bool,
}

impl Account {
    fn read(variables: &Variables, config: &Path) -> Result<Self, Unusable> {
        let variable =
            |name: &str| variables.get(&format!("AZURE_STORAGE_{}", name.to_uppercase()));
        let mut stored = section(config, &["storage"]).unwrap_or_default();
        if variable("account").is_some_and(|name| stored.get("account").is_none_or(|it| it != name))
        {
            stored.retain(|setting, _| setting == "auth_mode");
        }
        let get = |name: &str| variable(name).map(String::from).or(stored.get(name).cloned());
        let mut account = match get("connection_string") {
            Some(text) => Self::parse(&text)?,
            None => {
                let cloud = section(config, &["cloud"]).and_then(|mut cloud| cloud.remove("name"));
                let cloud = variables.get("AZURE_CLOUD_NAME").or(cloud.as_deref());
                let name = get("account");
                let sovereign = name.as_ref().zip(cloud.and_then(suffix_of));
                let sovereign =
                    sovereign.map(|(name, suffix)| format!("https://{name}.blob.{suffix}"));
                let endpoint = get("service_endpoint").or(sovereign);
                Self { name, key: get("key"), sas: get("sas_token"), endpoint, ..Self::default() }
            }
        };
        if get("auth_mode").is_some_and(|mode| mode == "login") {
            (account.key, account.sas, account.wants_login) = (None, None, true);
        }
        Ok(account)
    }

    fn parse(connection_string: &str) -> Result<Self, Unusable> {
        let pairs = connection_string.split(';').filter_map(|pair| pair.split_once('='));
        let pairs = pairs.map(|(name, value)| (name.trim().to_lowercase(), value.trim().into()));
        let fields = Section::from_iter(pairs);
        let get = |name: &str| fields.get(name).cloned();
        if get("usedevelopmentstorage").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Ok(Self { is_emulator: true, ..Self::default() });
        }
        let in_host = || Some(get("blobendpoint")?.split_once("://")?.1.split('.').next()?.into());
        let name = get("accountname").or_else(in_host).ok_or(
            "the connection string has neither AccountName nor BlobEndpoint; \
             `az storage account show-connection-string` prints a whole one",
        )?;
        let endpoint = get("blobendpoint").unwrap_or_else(|| {
            let scheme = get("defaultendpointsprotocol").unwrap_or("https".into());
            let suffix = get("endpointsuffix").unwrap_or("core.windows.net".into());
            format!("{scheme}://{name}.blob.{suffix}")
        });
        let (key, sas) = (get("accountkey"), get("sharedaccesssignature"));
        Ok(Self { name: Some(name), key, sas, endpoint: Some(endpoint), ..Self::default() })
    }

    /// The client's own variables win.
    fn fill_in(&self, settings: &mut Variables) {
        let is_named = settings.get(ACCOUNT).is_some();
        settings.or(ACCOUNT, self.name.as_ref());
        settings
            .or("AZURE_STORAGE_USE_EMULATOR", (self.is_emulator && !is_named).then_some("true"));
        if settings.first(ENDPOINTS).is_none() {
            settings.or(ENDPOINTS[0], self.endpoint.as_ref());
        }
        if !is_named || settings.first(SIGN_INS).is_none() {
            settings.or("AZURE_STORAGE_ACCOUNT_KEY", self.key.as_ref());
            settings.or("AZURE_STORAGE_SAS_TOKEN", self.sas.as_ref());
        }
    }
}

fn suffix_of(cloud: &str) -> Option<&'static str> {
    match cloud {
        "AzureChinaCloud" => Some("core.chinacloudapi.cn"),
        "AzureUSGovernment" => Some("core.usgovcloudapi.net"),
        _ => None,
    }
}

/// `az logout` leaves the file, with an empty list.
fn is_logged_in(folder: &Path) -> bool {
    let text = std::fs::read_to_string(folder.join("azureProfile.json")).unwrap_or_default();
    let profile = serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}'));
    profile.is_ok_and(|profile| profile["subscriptions"].get(0).is_some())
}

struct Az(Variables);

#[async_trait]
impl SignIn for Az {
    type Credential = AzureCredential;

    async fn fetch(&self) -> Result<(AzureCredential, Timestamp), SinkError> {
        #[derive(Deserialize)]
        struct Token {
            #[serde(rename = "accessToken")]
            bearer: String,
            expires_on: Option<i64>,
        }
        let resource = "--resource=https://storage.azure.com";
        let args = ["account", "get-access-token", resource, "--output=json"];
        let printed = ask(&self.0, "az", &args, "try `az login`").await?;
        let token: Token = serde_json::from_slice(&printed).map_err(|_| not_understood("`az`"))?;
        let expiry = token.expires_on.and_then(|second| Timestamp::from_second(second).ok());
        let expiry = expiry.unwrap_or_else(|| Timestamp::now() + ASSUMED_LIFE);
        Ok((AzureCredential::BearerToken(token.bearer), expiry))
    }
}
