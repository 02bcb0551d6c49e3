//! Turns `s3://`, `gs://` and `az://` addresses into clients, signed in as `aws`, `gcloud` or
//! `az` would be. Keys and settings are read from those programs' files. A sign-in that takes an
//! exchange which `object_store` lacks is left to the program itself: the vendors' SDK crates would
//! add minutes to the build, and still know fewer ways in.

#![cfg_attr(
    not(all(feature = "s3", feature = "gcs", feature = "azure")),
    allow(dead_code, reason = "no provider uses all that they share")
)]

#[cfg(feature = "s3")]
mod aws;
#[cfg(feature = "azure")]
mod azure;
mod connector;
#[cfg(feature = "gcs")]
mod google;
mod ini;
mod sign_in;
mod variables;

use std::str::FromStr;
use std::sync::Arc;

use leftoff_core::{SinkConfig, SinkError, SinkPlugin, SnapshotSink, inventory};
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig, path::Path};
use serde::{Deserialize, Serialize};
use url::Url;

use self::variables::Variables;
use crate::ObjectStoreSink;

/// Why settings make no client.
type Unusable = Box<dyn std::error::Error>;

/// A setting that a provider does not know is passed over.
const DEFAULTS: [(&str, &str); 3] = [
    // The client's own limit is on a whole request, which a slow link would never finish.
    ("timeout", "1h"),
    ("read_timeout", "60s"),
    // A batch of one gains nothing, and hides the status that says whether to try again.
    ("disable_bulk_delete", "true"),
];

const SCHEMES: &[&str] = &[
    #[cfg(feature = "s3")]
    "s3",
    #[cfg(feature = "gcs")]
    "gs",
    #[cfg(feature = "azure")]
    "az",
];

inventory::submit!(SinkPlugin {
    name: "bucket",
    schemes: SCHEMES,
    configure: |address| Ok(Box::new(BucketConfig { url: address.into() })),
});

/// The settings of a bucket store, under `type = "bucket"`. The rest come from the environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BucketConfig {
    /// `s3://bucket/prefix`, `gs://bucket/prefix` or `az://container/prefix`.
    pub url: String,
}

#[typetag::serde(name = "bucket")]
impl SinkConfig for BucketConfig {
    fn build(&self) -> Result<Box<dyn SnapshotSink>, SinkError> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Ok(Box::new(self.build_with(variables)?))
    }
}

impl BucketConfig {
    /// Builds the sink from these variables in place of the process's environment. Their `HOME`
    /// and `PATH` say where the vendors' files and programs are.
    pub fn build_with(
        &self,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<ObjectStoreSink, SinkError> {
        // The address is not repeated, as a wrong one may hold a key.
        let malformed = || SinkError::permanent("a bucket's address is scheme://bucket/prefix");
        let url = Url::parse(&self.url).map_err(|_| malformed())?;
        let is_plain =
            url.query().or(url.fragment()).is_none() && !url.authority().contains(['@', ':']);
        let bucket = url.host_str().filter(|_| is_plain).ok_or_else(malformed)?;
        let prefix = Path::from_url_path(url.path()).map_err(|_| malformed())?;
        let variables = Variables::new(variables);
        let store = client(url.scheme(), bucket, &variables)
            .map_err(|error| SinkError::permanent(format!("cannot use {url}: {error}")))?;
        Ok(ObjectStoreSink::new(Arc::new(PrefixStore::new(store, prefix)), url))
    }
}

fn client(
    scheme: &str,
    bucket: &str,
    variables: &Variables,
) -> Result<Box<dyn ObjectStore>, Unusable> {
    Ok(match scheme {
        #[cfg(feature = "s3")]
        "s3" => Box::new(aws::client(bucket, variables)?),
        #[cfg(feature = "gcs")]
        "gs" => Box::new(google::client(bucket, variables)?),
        #[cfg(feature = "azure")]
        "az" => Box::new(azure::client(bucket, variables)?),
        _ => return Err(format!("this build has only {}", SCHEMES.join(", ")).into()),
    })
}

/// Retries are the sink's business.
fn once() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

fn is_loopback(url: &Url) -> bool {
    matches!(url.host_str(), Some("127.0.0.1" | "[::1]" | "localhost"))
}

/// Gives a builder our defaults, and then the settings that start with `prefix`. Plain HTTP is
/// allowed if the endpoint is on loopback.
fn apply<B, K: FromStr>(
    builder: B,
    with: fn(B, K, String) -> B,
    prefix: &str,
    endpoint: Option<&str>,
    settings: &Variables,
) -> Result<B, Unusable> {
    let url = endpoint.and_then(|url| Url::parse(url).ok());
    let (on_loopback, allow) =
        (url.as_ref().is_some_and(is_loopback), format!("{prefix}ALLOW_HTTP"));
    if url.is_some_and(|url| url.scheme() == "http") && !on_loopback && !settings.is_on(&allow) {
        let cause = "its endpoint is plain HTTP, and that scheme is not allowed off loopback";
        return Err(format!("{cause}; use https://, or set {allow}=true").into());
    }
    let own = settings
        .iter()
        .filter(|(name, _)| name.starts_with(prefix) || *name == "IDENTITY_ENDPOINT")
        .map(|(name, value)| (name.to_ascii_lowercase(), value.clone()));
    let plain_http = ("allow_http", if on_loopback { "true" } else { "false" });
    let defaults = DEFAULTS.into_iter().chain([plain_http]);
    let settings = defaults.map(|(name, value)| (name.into(), value.into())).chain(own);
    let known = settings.filter_map(|(name, value)| Some((name.parse().ok()?, value)));
    Ok(known.fold(builder, |builder, (key, value)| with(builder, key, value)))
}
