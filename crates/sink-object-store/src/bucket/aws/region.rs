//! A bucket in another region says which. The request is then signed for that one and sent again,
//! and all later ones go there at once.

use std::sync::{Arc, OnceLock};

use leftoff_core::async_trait;
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};

use crate::bucket::connector::{Connector, peek};

#[derive(Debug)]
pub(super) struct Following(Arc<Regions>);

#[derive(Debug)]
struct Regions {
    configured: String,
    found: OnceLock<String>,
    credentials: AwsCredentialProvider,
}

#[derive(Debug)]
struct Service(HttpClient, Arc<Regions>);

impl Following {
    pub(super) fn new(configured: String, credentials: AwsCredentialProvider) -> Self {
        Self(Arc::new(Regions { configured, found: OnceLock::new(), credentials }))
    }
}

impl HttpConnector for Following {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service(Connector.connect(options)?, self.0.clone())))
    }
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Self(client, regions) = self;
        let region = match regions.found.get() {
            Some(region) => region,
            None => {
                let response = client.execute(request.clone()).await?;
                if !matches!(response.status().as_u16(), 301 | 400) {
                    return Ok(response);
                }
                let (body, response) = peek(response).await?;
                match named_in(&response, &body).filter(|&region| region != regions.configured) {
                    Some(region) => regions.found.get_or_init(|| region.into()),
                    None => return Ok(response),
                }
            }
        };
        client.execute(regions.moved(request, region).await?).await
    }
}

/// It becomes part of a host's name, so it can hold nothing else.
fn named_in<'a>(response: &'a HttpResponse, body: &'a [u8]) -> Option<&'a str> {
    let header = response.headers().get("x-amz-bucket-region").and_then(|it| it.to_str().ok());
    let in_body = || Some(str::from_utf8(body).ok()?.split_once("<Region>")?.1.split_once('<')?.0);
    let is_name =
        |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    header.or_else(in_body).filter(|name| !name.is_empty()).filter(is_name)
}

impl Regions {
    async fn moved(&self, mut request: HttpRequest, to: &str) -> Result<HttpRequest, HttpError> {
        let host = request.uri().host().unwrap_or_default();
        let uri = request.uri().to_string().replacen(host, &host_in(host, &self.configured, to), 1);
        *request.uri_mut() = uri.parse().map_err(invalid)?;
        let Some(hash) = request.headers().get("x-amz-content-sha256") else {
            // It was not signed.
            return Ok(request);
        };
        let mut digest = [0; 32];
        let is_hashed = faster_hex::hex_decode(hash.as_bytes(), &mut digest).is_ok();
        let credential = self.credentials.get_credential().await.map_err(invalid)?;
        request.headers_mut().remove("authorization");
        let signer = AwsAuthorizer::new(&credential, "s3", to).with_sign_payload(is_hashed);
        signer.try_authorize(&mut request, Some(&digest)).map_err(invalid)?;
        Ok(request)
    }
}

/// Only S3's own hosts are named after their regions.
fn host_in(host: &str, from: &str, to: &str) -> String {
    let ends = ["s3.{}.amazonaws.com", "s3.dualstack.{}.amazonaws.com", "s3.{}.amazonaws.com.cn"];
    let moved = |end: &&str| {
        Some(host.strip_suffix(&end.replace("{}", from))?.to_owned() + &end.replace("{}", to))
    };
    ends.iter().find_map(moved).unwrap_or(host.into())
}

fn invalid(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::InvalidRequest, error)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_host_of_s3_moves() {
        for (host, moved) in [
            ("s3.us-east-1.amazonaws.com", "s3.eu-west-2.amazonaws.com"),
            ("b.s3.dualstack.us-east-1.amazonaws.com", "b.s3.dualstack.eu-west-2.amazonaws.com"),
            ("sts.us-east-1.amazonaws.com", "sts.us-east-1.amazonaws.com"),
            ("s3.us-east-1.example.com", "s3.us-east-1.example.com"),
        ] {
            assert_eq!(super::host_in(host, "us-east-1", "eu-west-2"), moved);
        }
    }
}
