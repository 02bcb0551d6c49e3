use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use leftoff_core::SinkError;
use reqwest::multipart::{Form, Part};
use reqwest::{Client, Method, RequestBuilder};
use serde::{Deserialize, Serialize};
use url::Url;

/// A URL that grants access, and so never shows in logs.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SignedUrl(pub String);

impl fmt::Debug for SignedUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SignedUrl")
    }
}

/// How to send one object. This is Oz's `UploadTarget`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    /// Used as given.
    pub url: SignedUrl,
    /// `PUT` or `POST`, in any case.
    pub method: String,
    /// All are sent.
    pub headers: Option<BTreeMap<String, String>>,
    /// The parts of a form, in order. With none, the object is the body.
    pub fields: Option<Vec<Field>>,
}

/// One part of a form.
#[derive(Clone, Serialize, Deserialize)]
pub struct Field {
    /// The part's name.
    pub name: String,
    /// Its content.
    pub value: FieldValue,
}

/// What goes into a [`Field`].
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum FieldValue {
    /// Some text.
    Static {
        /// The text.
        value: String,
    },
    /// The object's CRC-32C, big-endian, in base64.
    ContentCrc32c,
    /// The object. A form has exactly one.
    ContentData,
}

impl Target {
    pub(crate) fn request(
        &self,
        client: &Client,
        url: Url,
        mime_type: &str,
        body: &Bytes,
    ) -> Result<RequestBuilder, SinkError> {
        let method = match self.method.to_ascii_uppercase().as_str() {
            "PUT" => Method::PUT,
            "POST" => Method::POST,
            _ => return Err(SinkError::permanent("an upload target is neither PUT nor POST")),
        };
        let given = self.headers.iter().flatten();
        let mut headers: BTreeMap<_, _> =
            given.map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect();
        let request = client.request(method, url);
        let request = if let Some(fields) = self.fields.as_ref().filter(|all| !all.is_empty()) {
            // A form has a type and length of its own, and servers refuse a second.
            headers.retain(|name, _| name != "content-type" && name != "content-length");
            request.multipart(form(fields, body)?)
        } else {
            headers.entry("content-type".into()).or_insert_with(|| mime_type.into());
            headers.entry("content-length".into()).or_insert_with(|| body.len().to_string());
            request.body(body.clone())
        };
        Ok(headers.into_iter().fold(request, |request, (name, value)| request.header(name, value)))
    }
}

fn form(fields: &[Field], body: &Bytes) -> Result<Form, SinkError> {
    if fields.iter().filter(|field| matches!(field.value, FieldValue::ContentData)).count() != 1 {
        return Err(SinkError::permanent("an upload form needs exactly one content_data field"));
    }
    let part = |value: &FieldValue| match value {
        FieldValue::Static { value } => Part::text(value.clone()),
        FieldValue::ContentCrc32c => {
            Part::text(BASE64_STANDARD.encode(crc32c::crc32c(body).to_be_bytes()))
        }
        FieldValue::ContentData => Part::stream_with_length(body.clone(), body.len() as u64),
    };
    Ok(fields
        .iter()
        .fold(Form::new(), |form, field| form.part(field.name.clone(), part(&field.value))))
}
