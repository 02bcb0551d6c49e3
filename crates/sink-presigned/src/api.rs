//! Requests to an issuer. Only these carry the key, and they never follow a redirect with it.

use bytes::Bytes;
use leftoff_core::SinkError;
use reqwest::RequestBuilder;
use reqwest::header::CONTENT_TYPE;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::SignedUrl;
use crate::http::{self, Http};

const LARGEST_ANSWER: usize = 32 << 20;

/// A service that takes JSON and hands out signed URLs.
#[derive(Debug)]
pub struct Api {
    /// For the URLs that it hands out.
    pub http: Http,
    base: Url,
}

impl Api {
    /// The service at `base`, which must be `https://` or on loopback.
    pub fn new(base: &str) -> Result<Self, SinkError> {
        let base = http::secure(base.parse())?;
        if base.authority().contains('@') || base.query().or(base.fragment()).is_some() {
            return Err(SinkError::permanent(
                "a store's address cannot hold a password or a query",
            ));
        }
        Ok(Self { http: Http::default(), base })
    }

    /// Where it is. This holds no secret.
    pub fn base(&self) -> &str {
        self.base.as_str()
    }

    /// A POST of `body`, or a GET if there is none.
    pub fn request(&self, route: &[&str], body: Option<&Value>) -> Result<Request<'_>, SinkError> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(route);
        }
        let client = self.http.client(&url)?;
        let builder = match body {
            Some(body) => {
                client.post(url).header(CONTENT_TYPE, "application/json").body(body.to_string())
            }
            None => client.get(url),
        };
        Ok(Request { http: &self.http, builder, is_get: body.is_none(), secrets: Vec::new() })
    }
}

/// One attempt at a call. A GET that is redirected goes on to storage, without its headers.
#[must_use]
pub struct Request<'a> {
    http: &'a Http,
    builder: RequestBuilder,
    is_get: bool,
    secrets: Vec<String>,
}

impl Request<'_> {
    /// Adds a header.
    pub fn header(self, name: &str, value: &str) -> Self {
        Self { builder: self.builder.header(name, value), ..self }
    }

    /// Adds a header whose value no error may repeat.
    pub fn secret_header(mut self, name: &str, value: &str) -> Self {
        self.secrets.push(value.into());
        self.header(name, value)
    }

    /// Adds a bearer token, which no error may repeat.
    pub fn bearer(mut self, token: &str) -> Self {
        self.secrets.push(token.into());
        Self { builder: self.builder.bearer_auth(token), ..self }
    }

    /// Sends it, and reads an answer of up to `limit` bytes.
    pub async fn bytes(self, limit: usize) -> Result<Bytes, SinkError> {
        let response = http::send(self.builder, 0).await?;
        let response = match http::redirect(&response).filter(|_| self.is_get) {
            Some(url) => self.http.get(&SignedUrl(url?.into())).await,
            None => {
                http::accept(response, |status, body| refusal(status, body, &self.secrets)).await
            }
        };
        http::read(response?, limit).await
    }

    /// Sends it, and reads its answer as JSON. An empty one is `null`.
    pub async fn json<T: DeserializeOwned>(self) -> Result<T, SinkError> {
        let body = self.bytes(LARGEST_ANSWER).await?;
        // The parser's own message may quote a signed URL.
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).map_err(|error| {
            let place = format!("line {}, column {}", error.line(), error.column());
            SinkError::permanent(format!(
                "the issuer's answer is not what was expected, at {place}"
            ))
        })
    }
}

/// The issuer's reason is kept if it is safe to repeat.
fn refusal(status: u16, body: &str, secrets: &[String]) -> SinkError {
    let problem: Value = serde_json::from_str(body).unwrap_or_default();
    let is_safe = |text: &&str| {
        let mut forbidden = secrets.iter().map(String::as_str).chain(["://", "="]);
        text.len() < 300 && !forbidden.any(|part| text.contains(part))
    };
    let reason = problem["error"].as_str().filter(is_safe).map(|text| format!(": {text}"));
    let message = format!("the issuer answered HTTP {status}{}", reason.unwrap_or_default());
    SinkError::from_status(status, message)
}
