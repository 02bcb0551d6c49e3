//! S3, set up as `aws s3 ls` would be.

mod credentials;
mod profile;
mod region;

use object_store::aws::{AmazonS3, AmazonS3Builder as Builder, AwsCredentialProvider};
use object_store::{Certificate, ClientOptions};

use self::credentials::Source;
use self::profile::Profile;
use self::region::Following;
use super::connector::Connector;
use super::sign_in::Renewing;
use super::{Unusable, Variables, apply, once};

const ENDPOINTS: &[&str] = &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];

/// A profile's settings, each with the variable that wins over it.
const SETTINGS: [(&str, &str); 7] = [
    ("region", "AWS_DEFAULT_REGION"),
    ("ca_bundle", "AWS_CA_BUNDLE"),
    ("s3.use_dualstack_endpoint", "AWS_USE_DUALSTACK_ENDPOINT"),
    ("use_dualstack_endpoint", "AWS_USE_DUALSTACK_ENDPOINT"),
    ("ignore_configured_endpoint_urls", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"),
    ("ec2_metadata_service_endpoint", "AWS_EC2_METADATA_SERVICE_ENDPOINT"),
    ("role_session_name", "AWS_ROLE_SESSION_NAME"),
];

pub(super) fn client(bucket: &str, variables: &Variables) -> Result<AmazonS3, Unusable> {
    let (profile, mut settings) = (Profile::read(variables), variables.clone());
    SETTINGS.iter().for_each(|(setting, name)| settings.or(name, profile.get(setting)));
    let region = settings.first(&["AWS_REGION", "AWS_DEFAULT_REGION"]).unwrap_or("us-east-1");
    let region = region.to_owned();
    choose_endpoint(bucket, &region, &profile, &mut settings);
    let source = choose_source(&profile, &mut settings)?;

    let builder = Builder::new().with_client_options(trusting(&settings)?);
    let builder =
        apply(builder, Builder::with_config, "AWS_", settings.first(ENDPOINTS), &settings)?;
    let builder =
        builder.with_bucket_name(bucket).with_retry(once()).with_http_connector(Connector);
    let credentials: AwsCredentialProvider = match source {
        Some(source) => Renewing::new((source, variables.clone())),
        // Only a client that is built tells which it chose.
        None => builder.clone().with_s3_express(false).build()?.credentials().clone(),
    };
    let following = Following::new(region, credentials.clone());
    Ok(builder.with_credentials(credentials).with_http_connector(following).build()?)
}

fn choose_endpoint(bucket: &str, region: &str, profile: &Profile, settings: &mut Variables) {
    if settings.first(ENDPOINTS).is_some() {
        return;
    }
    let is_ignored = settings.is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS");
    let in_china =
        region.starts_with("cn-").then(|| format!("https://s3.{region}.amazonaws.com.cn"));
    let Some(mut endpoint) = profile.endpoint.clone().filter(|_| !is_ignored).or(in_china) else {
        return;
    };
    let is_virtual = profile.get("s3.addressing_style") == Some("virtual");
    settings.or("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", is_virtual.then_some("true"));
    if settings.is_on("AWS_VIRTUAL_HOSTED_STYLE_REQUEST") {
        endpoint = endpoint.trim_end_matches('/').replacen("://", &format!("://{bucket}."), 1);
    }
    settings.or("AWS_ENDPOINT_URL", Some(endpoint));
}

/// Goes through the ways to sign in, in the order that `aws` does. One that the client has itself
/// is put in its `settings`.
fn choose_source(profile: &Profile, settings: &mut Variables) -> Result<Option<Source>, Unusable> {
    let is_set = |name| settings.get(name).is_some();
    let has = |setting| profile.get(setting).is_some();
    let through_aws = || Ok(Some(Source::Aws { profile: profile.name.clone() }));
    if is_set("AWS_ACCESS_KEY_ID") || settings.is_on("AWS_SKIP_SIGNATURE") {
        return Ok(None);
    }
    profile.check_exists()?;
    if has("role_arn") && !has("web_identity_token_file") {
        return through_aws();
    }
    if is_set("AWS_WEB_IDENTITY_TOKEN_FILE") || has("web_identity_token_file") {
        settings.or("AWS_WEB_IDENTITY_TOKEN_FILE", profile.get("web_identity_token_file"));
        settings.or("AWS_ROLE_ARN", profile.get("role_arn"));
        // Or the client would go on to sign in as the machine.
        settings.get("AWS_ROLE_ARN").ok_or("a web identity needs a role; set AWS_ROLE_ARN")?;
        return Ok(None);
    }
    if has("sso_account_id") || has("sso_role_name") || (has("login_session") && !profile.has_keys)
    {
        return through_aws();
    }
    if let Some(line) = profile.get("credential_process").filter(|_| !profile.has_keys) {
        return Ok(Some(Source::process(line)?));
    }
    if profile.keys()?.is_some() {
        return Ok(Some(Source::File));
    }
    if is_set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") {
        return Ok(None);
    }
    if let Some(url) = settings.get("AWS_CONTAINER_CREDENTIALS_FULL_URI") {
        let has_file = is_set("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
        return (!has_file).then(|| Source::container(url)).transpose();
    }
    // The client would ask the instance's metadata service even when told not to.
    if settings.is_on("AWS_EC2_METADATA_DISABLED") {
        return Err("no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
            or name a profile in AWS_PROFILE"
            .into());
    }
    let metadata = settings.get("AWS_EC2_METADATA_SERVICE_ENDPOINT");
    settings.or("AWS_METADATA_ENDPOINT", metadata.map(|url| url.trim_end_matches('/').to_owned()));
    Ok(None)
}

fn trusting(settings: &Variables) -> Result<ClientOptions, Unusable> {
    let Some(file) = settings.get("AWS_CA_BUNDLE") else { return Ok(ClientOptions::new()) };
    let pem = std::fs::read(settings.expand(file))
        .map_err(|error| format!("cannot read the certificates in {file}: {error}"))?;
    let certificates = Certificate::from_pem_bundle(&pem)?.into_iter();
    Ok(certificates.fold(ClientOptions::new(), ClientOptions::with_root_certificate))
}
