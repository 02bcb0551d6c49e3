//! Requests to storage hosts. They carry no key of ours, and their errors no URL.

use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use leftoff_core::{Blob, Deadline, ErrorKind, SinkError, Transfer, blocking, retry};
use reqwest::header::LOCATION;
use reqwest::{Client, RequestBuilder, Response, redirect::Policy};
use url::{Host, Url};

use crate::{SignedUrl, Target};

/// A connection that is silent for this long is given up, and tried again.
const PATIENCE: Duration = Duration::from_secs(20);
/// Sending shows no progress, so a body gets as long as this many bytes a second would take.
const SLOWEST: usize = 32 << 10;
const MOST_REDIRECTS: usize = 3;

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Refuses a URL over which content would cross a network in the clear.
pub(crate) fn secure(url: Result<Url, url::ParseError>) -> Result<Url, SinkError> {
    let url = url.map_err(|error| SinkError::permanent(format!("a URL is malformed: {error}")))?;
    let is_secure = url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url));
    let refusal = || SinkError::permanent("a URL is not https; plain http is for loopback only");
    is_secure.then_some(url).ok_or_else(refusal)
}

/// Sends and reads objects at signed URLs, under the retry policy.
#[derive(Clone, Debug, Default)]
pub struct Http {
    /// Each client is made on first use, as reading the system's certificates takes time.
    tls: Arc<OnceLock<Result<Client, SinkError>>>,
    plain: Arc<OnceLock<Result<Client, SinkError>>>,
}

impl Http {
    /// The client for a URL that is [`secure`].
    pub(crate) fn client(&self, url: &Url) -> Result<Client, SinkError> {
        let is_plain = url.scheme() == "http";
        let build = || {
            // This fails only if the program has chosen a provider already.
            #[allow(
                deprecated,
                reason = "ring lacks post-quantum key exchange, but builds anywhere"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
            // Redirects are followed by hand, as the client would pass on headers and the signed URL.
            let builder = Client::builder().redirect(Policy::none());
            // A proxy would take a key that is meant for loopback across a network, in the clear.
            let builder = if is_plain { builder.no_proxy().tls_certs_only([]) } else { builder };
            builder.build().map_err(unreachable)
        };
        if is_plain { &self.plain } else { &self.tls }.get_or_init(build).clone()
    }

    /// Sends an object as the target says.
    pub async fn upload(
        &self,
        target: &Target,
        mime_type: &str,
        body: &Bytes,
        deadline: Deadline,
    ) -> Result<(), SinkError> {
        let request = |client: Client, url| target.request(&client, url, mime_type, body);
        retry(deadline, || self.follow(&target.url, body.len(), request)).await.map(drop)
    }

    /// One attempt at a download, up to its headers.
    pub(crate) async fn get(&self, url: &SignedUrl) -> Result<Response, SinkError> {
        self.follow(url, 0, |client, url| Ok(client.get(url))).await
    }

    /// Reads an object of up to `limit` bytes into memory.
    pub async fn download(
        &self,
        url: &SignedUrl,
        limit: usize,
        deadline: Deadline,
    ) -> Result<Bytes, SinkError> {
        retry(deadline, || async { read(self.get(url).await?, limit).await }).await
    }

    /// Reads an object of up to `limit` bytes into scratch space.
    pub async fn spool(
        &self,
        url: &SignedUrl,
        limit: usize,
        transfer: &Transfer,
    ) -> Result<Blob, SinkError> {
        let attempt = || async {
            let mut response = self.get(url).await?;
            let mut spool = transfer.scratch.spool_for(response.content_length().unwrap_or(0));
            while let Some(bytes) = next(&mut response, spool.size() as usize, limit).await? {
                let written = blocking(move || spool.write_all(&bytes).map(|()| spool)).await;
                spool = written.map_err(|error| SinkError::scratch(&error))?;
            }
            blocking(|| spool.finish()).await.map_err(|error| SinkError::scratch(&error))
        };
        retry(transfer.deadline, attempt).await
    }

    async fn follow(
        &self,
        url: &SignedUrl,
        size: usize,
        request: impl Fn(Client, Url) -> Result<RequestBuilder, SinkError>,
    ) -> Result<Response, SinkError> {
        let mut url = secure(url.0.parse())?;
        for _ in 0..=MOST_REDIRECTS {
            let response = send(request(self.client(&url)?, url)?, size).await?;
            match redirect(&response) {
                Some(next) => url = next?,
                None => return accept(response, SinkError::from_storage).await,
            }
        }
        Err(SinkError::permanent("the store redirects too often"))
    }
}

pub(crate) async fn send(request: RequestBuilder, size: usize) -> Result<Response, SinkError> {
    patiently(PATIENCE + Duration::from_secs((size / SLOWEST) as u64), request.send()).await
}

pub(crate) fn redirect(response: &Response) -> Option<Result<Url, SinkError>> {
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    response.status().is_redirection().then(|| secure(response.url().join(location)))
}

/// Passes a success on, and has `refusal` make an error of any other status and its body.
pub(crate) async fn accept(
    response: Response,
    refusal: impl FnOnce(u16, &str) -> SinkError,
) -> Result<Response, SinkError> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let retry_after = SinkError::wait_asked(|name| response.headers().get(name)?.to_str().ok());
    let body = read(response, 64 << 10).await.unwrap_or_default();
    Err(refusal(status.as_u16(), &String::from_utf8_lossy(&body)).with_wait(retry_after))
}

pub(crate) async fn read(mut response: Response, limit: usize) -> Result<Bytes, SinkError> {
    let mut body = Vec::new();
    while let Some(bytes) = next(&mut response, body.len(), limit).await? {
        body.extend_from_slice(&bytes);
    }
    Ok(body.into())
}

async fn next(
    response: &mut Response,
    had: usize,
    limit: usize,
) -> Result<Option<Bytes>, SinkError> {
    match patiently(PATIENCE, response.chunk()).await? {
        Some(bytes) if had + bytes.len() > limit => {
            Err(SinkError::damaged(format!("an answer is over {limit} bytes")))
        }
        bytes => Ok(bytes),
    }
}

async fn patiently<T>(
    time: Duration,
    work: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, SinkError> {
    let stalled = |_| SinkError::new(ErrorKind::Transient, "the connection stalled");
    tokio::time::timeout(time, work).await.map_err(stalled)?.map_err(unreachable)
}

fn unreachable(error: reqwest::Error) -> SinkError {
    let is_ours = error.is_builder();
    let error = SinkError::unreachable(&error.without_url());
    if is_ours { SinkError::permanent(error) } else { error }
}
