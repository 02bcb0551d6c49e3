//! Turns `s3://`, `gs://` and `az://` addresses into clients.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use leftoff_core::{SinkConfig, SinkError, SinkPlugin, SnapshotSink, inventory};
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig, path::Path};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::ObjectStoreSink;
use crate::connector::Connector;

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
    /// Builds the sink from these variables in place of the process's environment.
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
        let variables = variables.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        let store = client(url.scheme(), bucket, &variables)
            .map_err(|error| SinkError::permanent(format!("cannot use {url}: {error}")))?;
        Ok(ObjectStoreSink::new(Arc::new(PrefixStore::new(store, prefix)), url))
    }
}

type Variables = BTreeMap<String, String>;

fn client(
    scheme: &str,
    bucket: &str,
    variables: &Variables,
) -> Result<Box<dyn ObjectStore>, Box<dyn std::error::Error>> {
    let once = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    Ok(match scheme {
        #[cfg(feature = "s3")]
        "s3" => {
            use object_store::aws::AmazonS3Builder as Builder;
            refuse_disabled_metadata(variables)?;
            let endpoints = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
            let builder = Builder::new().with_http_connector(Connector);
            let builder = apply(builder, Builder::with_config, "AWS_", &endpoints, variables);
            Box::new(builder.with_bucket_name(bucket).with_retry(once).build()?)
        }
        #[cfg(feature = "gcs")]
        "gs" => {
            use object_store::gcp::GoogleCloudStorageBuilder as Builder;
            let endpoints = ["GOOGLE_BASE_URL"];
            let builder = Builder::new().with_http_connector(Connector);
            let builder = apply(builder, Builder::with_config, "GOOGLE_", &endpoints, variables);
            Box::new(builder.with_bucket_name(bucket).with_retry(once).build()?)
        }
        #[cfg(feature = "azure")]
        "az" => {
            use object_store::azure::MicrosoftAzureBuilder as Builder;
            let endpoints = ["AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"];
            let builder = Builder::new().with_http_connector(Connector);
            let builder = apply(builder, Builder::with_config, "AZURE_", &endpoints, variables);
            Box::new(builder.with_container_name(bucket).with_retry(once).build()?)
        }
        _ => return Err(format!("this build has only {}", SCHEMES.join(", ")).into()),
    })
}

/// Gives a builder our defaults, and then the provider's variables. Plain HTTP is allowed if the
/// first of `endpoints` that is set is on loopback.
fn apply<B, K: FromStr>(
    builder: B,
    with: fn(B, K, String) -> B,
    prefix: &str,
    endpoints: &[&str],
    variables: &Variables,
) -> B {
    let own = variables
        .iter()
        .filter(|(name, _)| name.starts_with(prefix) || *name == "IDENTITY_ENDPOINT")
        .map(|(name, value)| (name.to_ascii_lowercase(), value.clone()));
    let endpoint = endpoints.iter().find_map(|&name| variables.get(name));
    let on_loopback = endpoint
        .and_then(|url| Url::parse(url).ok())
        .is_some_and(|url| matches!(url.host_str(), Some("127.0.0.1" | "[::1]" | "localhost")));
    let defaults = DEFAULTS.into_iter().chain(on_loopback.then_some(("allow_http", "true")));
    let settings = defaults.map(|(name, value)| (name.into(), value.into())).chain(own);
    let known = settings.filter_map(|(name, value)| Some((name.parse().ok()?, value)));
    known.fold(builder, |builder, (key, value)| with(builder, key, value))
}

/// The client would ask the instance's metadata service even when told not to.
#[cfg(feature = "s3")]
fn refuse_disabled_metadata(variables: &Variables) -> Result<(), &'static str> {
    let sources =
        ["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_"];
    let has_source =
        variables.keys().any(|name| sources.iter().any(|&start| name.starts_with(start)));
    let disabled = variables.get("AWS_EC2_METADATA_DISABLED");
    if !has_source && disabled.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Err("no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    }
    Ok(())
}
