//! Requests to an issuer. Only these carry the key, and they never follow a redirect with it.

use leftoff_core::SinkError;
use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::http::{self, Http};

const LARGEST_ANSWER: usize = 32 << 20;

#[derive(Debug)]
pub(crate) struct Api {
    pub(crate) http: Http,
    pub(crate) base: Url,
}

impl Api {
    pub(crate) fn new(base: &str) -> Result<Self, SinkError> {
        let base = http::secure(base.parse())?;
        if base.authority().contains('@') || base.query().or(base.fragment()).is_some() {
            return Err(SinkError::permanent(
                "a store's address cannot hold a password or a query",
            ));
        }
        Ok(Self { http: Http::default(), base })
    }

    /// A POST of `body`, or a GET if there is none.
    pub(crate) fn request(
        &self,
        route: &[&str],
        body: Option<&Value>,
    ) -> Result<RequestBuilder, SinkError> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(route);
        }
        let client = self.http.client(&url)?;
        Ok(match body {
            Some(body) => {
                client.post(url).header(CONTENT_TYPE, "application/json").body(body.to_string())
            }
            None => client.get(url),
        })
    }
}

/// Fails unless the response is a success. The issuer's reason is kept if it is safe to repeat.
pub(crate) async fn accept(response: Response, secrets: &[&str]) -> Result<Response, SinkError> {
    http::accept(response, |status, body| {
        let problem: Value = serde_json::from_str(body).unwrap_or_default();
        let is_safe = |text: &&str| {
            text.len() < 300 && !secrets.iter().chain(&["://", "="]).any(|part| text.contains(part))
        };
        let reason = problem["error"].as_str().filter(is_safe).map(|text| format!(": {text}"));
        let message = format!("the issuer answered HTTP {status}{}", reason.unwrap_or_default());
        SinkError::from_status(status, message)
    })
    .await
}

pub(crate) async fn parse<T: DeserializeOwned>(response: Response) -> Result<T, SinkError> {
    let body = http::read(response, LARGEST_ANSWER).await?;
    // The parser's own message may quote a signed URL.
    serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).map_err(|error| {
        let place = format!("line {}, column {}", error.line(), error.column());
        SinkError::permanent(format!("the issuer's answer is not what was expected, at {place}"))
    })
}
