//! The bucket client's errors have no headers, so `Retry-After` is read before it sees them.

use leftoff_core::{ErrorKind, SinkError, async_trait};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

#[derive(Debug)]
pub(crate) struct Connector;

#[derive(Debug)]
struct Heeding(HttpClient);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // This fails only if the program has chosen a provider already.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Ok(HttpClient::new(Heeding(ReqwestConnector::default().connect(options)?)))
    }
}

#[async_trait]
impl HttpService for Heeding {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.0.execute(request).await?;
        let status = response.status().as_u16();
        let retry_after = SinkError::wait_asked(|name| response.headers().get(name)?.to_str().ok());
        if retry_after.is_none() || SinkError::from_status(status, "").kind != ErrorKind::Transient
        {
            return Ok(response);
        }
        let body = response.into_body().bytes().await.unwrap_or_default();
        let refusal = SinkError::from_storage(status, &String::from_utf8_lossy(&body));
        Err(HttpError::new(HttpErrorKind::Unknown, refusal.with_wait(retry_after)))
    }
}
