//! The ways to get keys that the client does not have itself.

use std::time::Duration;

use jiff::Timestamp;
use leftoff_core::{SinkError, async_trait, token};
use object_store::aws::AwsCredential;
use serde::Deserialize;
use url::Url;

use super::profile::Profile;
use crate::bucket::connector::choose_crypto;
use crate::bucket::sign_in::{SignIn, ask, not_understood};
use crate::bucket::{Unusable, Variables, is_loopback};

/// Where ECS and EKS hand out keys, over plain HTTP.
const CONTAINER_HOSTS: [&str; 3] = ["169.254.170.2", "169.254.170.23", "[fd00:ec2::23]"];
const CONTAINER_PATIENCE: Duration = Duration::from_secs(10);
/// Other tools replace the keys in a profile's file while a long run goes on.
const FILE_LASTS: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Keys {
    pub(super) access_key_id: String,
    pub(super) secret_access_key: String,
    #[serde(alias = "Token")]
    pub(super) session_token: Option<String>,
    pub(super) expiration: Option<Timestamp>,
}

pub(super) enum Source {
    /// The keys in the profile.
    File,
    /// A profile's `credential_process`.
    Process {
        program: String,
        args: Vec<String>,
    },
    /// SSO, a role or `aws login`.
    Aws {
        profile: String,
    },
    Container(Url),
}

impl Source {
    pub(super) fn process(line: &str) -> Result<Self, Unusable> {
        let words = shlex::split(line).unwrap_or_default();
        let (program, args) = words.split_first().ok_or("credential_process has an open quote")?;
        Ok(Self::Process { program: program.clone(), args: args.into() })
    }

    pub(super) fn container(url: &str) -> Result<Self, Unusable> {
        let is_safe = |url: &Url| {
            let host = url.host_str().unwrap_or_default();
            url.scheme() == "https" || is_loopback(url) || CONTAINER_HOSTS.contains(&host)
        };
        let url = url.parse().ok().filter(is_safe).ok_or(
            "AWS_CONTAINER_CREDENTIALS_FULL_URI must be https://, on loopback, or ECS's or EKS's",
        )?;
        Ok(Self::Container(url))
    }

    async fn keys(&self, variables: &Variables) -> Result<Keys, SinkError> {
        let (who, json) = match self {
            Self::File => {
                let keys = Profile::read(variables).keys().map_err(SinkError::permanent)?;
                let keys = keys.ok_or_else(|| not_understood("the profile"))?;
                return Ok(Keys { expiration: Some(Timestamp::now() + FILE_LASTS), ..keys });
            }
            Self::Process { program, args } => {
                let who = format!("the credential_process `{program}`");
                let printed = token::printed_by(variables.command(program, args)).await;
                let json = printed.map_err(|token::Failed { cause, .. }| {
                    SinkError::permanent(format!("{who} {cause}; run it to see why"))
                })?;
                (who, json)
            }
            Self::Aws { profile } => {
                let option = format!("--profile={profile}");
                let args = ["configure", "export-credentials", "--format=process", &option];
                let option = shlex::try_quote(profile).unwrap_or_default();
                let mend = format!("with aws 2.9 or later, try `aws s3 ls --profile {option}`");
                ("`aws`".into(), ask(variables, "aws", &args, &mend).await?)
            }
            Self::Container(url) => {
                let token = variables.get("AWS_CONTAINER_AUTHORIZATION_TOKEN");
                ("the container's platform".into(), ask_platform(url, token).await?)
            }
        };
        serde_json::from_slice(&json).map_err(|_| not_understood(&who))
    }
}

async fn ask_platform(url: &Url, token: Option<&str>) -> Result<Vec<u8>, SinkError> {
    choose_crypto();
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let answer = async {
        let mut request = client.timeout(CONTAINER_PATIENCE).build()?.get(url.clone());
        if let Some(token) = token {
            request = request.header("authorization", token);
        }
        request.send().await?.error_for_status()?.bytes().await
    };
    answer.await.map(Into::into).map_err(|error| {
        let status = error.status().map_or(503, |status| status.as_u16());
        let message = format!(
            "cannot get the container's credentials: {}; check AWS_CONTAINER_CREDENTIALS_FULL_URI",
            error.without_url()
        );
        // It must not pass for an object that is not there.
        SinkError::from_status(if status == 404 { 403 } else { status }, message)
    })
}

#[async_trait]
impl SignIn for (Source, Variables) {
    type Credential = AwsCredential;

    async fn fetch(&self) -> Result<(AwsCredential, Timestamp), SinkError> {
        let keys = self.0.keys(&self.1).await?;
        let credential = AwsCredential {
            key_id: keys.access_key_id,
            secret_key: keys.secret_access_key,
            token: keys.session_token.filter(|token| !token.is_empty()),
        };
        Ok((credential, keys.expiration.unwrap_or(Timestamp::MAX)))
    }
}
