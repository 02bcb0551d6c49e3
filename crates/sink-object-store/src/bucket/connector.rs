//! What the bucket client's errors leave out is read here, before it sees an answer.

use std::sync::OnceLock;

use bytes::Bytes;
use leftoff_core::{ErrorKind, SinkError, async_trait};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

#[derive(Debug)]
pub(super) struct Connector;

#[derive(Debug)]
struct Heeding {
    options: ClientOptions,
    /// Made when first used, since loading the system's certificates takes time.
    client: OnceLock<Result<HttpClient, SinkError>>,
}

pub(super) fn choose_crypto() {
    // This fails only if the program has chosen a provider already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Takes an error of ours through the client unchanged.
pub(super) fn carrying(error: SinkError) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

/// A small answer's body, and the answer as it was.
pub(super) async fn peek(response: HttpResponse) -> Result<(Bytes, HttpResponse), HttpError> {
    let (head, body) = response.into_parts();
    let body = body.bytes().await?;
    Ok((body.clone(), HttpResponse::from_parts(head, body.into())))
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Heeding { options: options.clone(), client: OnceLock::new() }))
    }
}

#[async_trait]
impl HttpService for Heeding {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_batch =
            request.uri().query().unwrap_or_default().split('&').any(|it| it == "comp=batch");
        let client = self.client.get_or_init(|| {
            choose_crypto();
            ReqwestConnector::default().connect(&self.options).map_err(SinkError::permanent)
        });
        let response = client.clone().map_err(carrying)?.execute(request).await?;
        if is_batch && response.status().is_success() {
            let (body, response) = peek(response).await?;
            let refusal = refusal_in_batch(&String::from_utf8_lossy(&body));
            return refusal.map_or(Ok(response), |refusal| Err(carrying(refusal)));
        }
        let status = response.status().as_u16();
        let retry_after = SinkError::wait_asked(|name| response.headers().get(name)?.to_str().ok());
        if retry_after.is_none() || SinkError::from_status(status, "").kind != ErrorKind::Transient
        {
            return Ok(response);
        }
        let body = response.into_body().bytes().await.unwrap_or_default();
        let refusal = SinkError::from_storage(status, &String::from_utf8_lossy(&body));
        Err(carrying(refusal.with_wait(retry_after)))
    }
}

/// Azure deletes only in batches. It accepts each with 202, and the real answers are in the body.
fn refusal_in_batch(body: &str) -> Option<SinkError> {
    body.split("\nHTTP/1.1 ").skip(1).find_map(|answer| {
        let status =
            answer.get(..3)?.parse().ok().filter(|status| !matches!(status, ..300 | 404))?;
        let header = |name: &str| {
            let mut headers = answer.lines().filter_map(|line| line.split_once(':'));
            Some(headers.find(|(found, _)| found.eq_ignore_ascii_case(name))?.1.trim())
        };
        Some(SinkError::from_storage(status, answer).with_wait(SinkError::wait_asked(header)))
    })
}
