//! The routes of the Oz API.

use std::collections::HashMap;

use bytes::Bytes;
use leftoff_core::{Deadline, SinkError, Task, retry};
use leftoff_sink_presigned::{Api, Request, SignedUrl, Target};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::workload::WorkloadToken;

const LARGEST_TERMINAL: usize = 64 << 20;

pub(crate) struct Client {
    pub(crate) api: Api,
    pub(crate) key: String,
    pub(crate) workload_token: Option<WorkloadToken>,
}

impl Client {
    async fn request(
        &self,
        run: &Task,
        route: &[&str],
        body: Option<&Value>,
    ) -> Result<Request<'_>, SinkError> {
        let request = self.api.request(&[&["api", "v1"], route].concat(), body)?;
        let request = request.bearer(&self.key).header("X-Warp-Cloud-Agent-ID", &run.key());
        Ok(match &self.workload_token {
            Some(token) => {
                request.secret_header("X-Warp-Ambient-Workload-Token", &token.get().await?)
            }
            None => request,
        })
    }

    async fn call<T: DeserializeOwned>(
        &self,
        run: &Task,
        route: &[&str],
        body: Option<Value>,
        by: Deadline,
    ) -> Result<T, SinkError> {
        retry(by, || async { self.request(run, route, body.as_ref()).await?.json().await }).await
    }

    /// The run's files, under every name that a manifest may know them by.
    pub(crate) async fn attachments(
        &self,
        run: &Task,
        by: Deadline,
    ) -> Result<HashMap<String, SignedUrl>, SinkError> {
        #[derive(Deserialize)]
        struct Answer {
            attachments: Option<Vec<Attachment>>,
        }
        #[derive(Deserialize)]
        struct Attachment {
            attachment_id: String,
            filename: String,
            download_url: SignedUrl,
        }
        let route = ["agent", "runs", &run.key(), "handoff", "attachments"];
        let listed =
            self.call::<Answer>(run, &route, None, by).await?.attachments.unwrap_or_default();
        // From the loosest match to the best, which then wins.
        let spellings: [fn(&Attachment) -> &str; 4] = [
            |file| without_prefix(&file.attachment_id),
            |file| &file.attachment_id,
            |file| without_prefix(&file.filename),
            |file| &file.filename,
        ];
        let named = spellings.iter().flat_map(|spell| {
            listed.iter().map(move |file| (spell(file).to_owned(), file.download_url.clone()))
        });
        Ok(named.collect())
    }

    /// Targets by position, for names with their MIME types. There may be fewer than asked for.
    pub(crate) async fn targets(
        &self,
        run: &Task,
        generation: &str,
        files: Vec<(String, String)>,
        by: Deadline,
    ) -> Result<Vec<Target>, SinkError> {
        #[derive(Deserialize)]
        struct Answer {
            uploads: Vec<Target>,
        }
        let files: Vec<_> = files
            .iter()
            .map(|(name, mime)| json!({ "filename": name, "mime_type": mime }))
            .collect();
        let body = json!({ "files": files, "mode": "checkpoint", "generation": generation });
        let route = ["harness-support", "upload-snapshot"];
        Ok(self.call::<Answer>(run, &route, Some(body), by).await?.uploads)
    }

    pub(crate) async fn commit(
        &self,
        run: &Task,
        generation: &str,
        files: &[&str],
        by: Deadline,
    ) -> Result<(), SinkError> {
        let body = json!({ "generation": generation, "files": files });
        let route = ["harness-support", "commit-snapshot"];
        self.call::<IgnoredAny>(run, &route, Some(body), by).await.map(drop)
    }

    pub(crate) async fn new_conversation(
        &self,
        run: &Task,
        format: &str,
        by: Deadline,
    ) -> Result<String, SinkError> {
        #[derive(Deserialize)]
        struct Answer {
            conversation_id: String,
        }
        let (route, body) =
            (["harness-support", "external-conversation"], json!({ "format": format }));
        Ok(self.call::<Answer>(run, &route, Some(body), by).await?.conversation_id)
    }

    pub(crate) async fn put_block(
        &self,
        run: &Task,
        conversation: &str,
        json: Bytes,
        by: Deadline,
    ) -> Result<(), SinkError> {
        let body = json!({ "conversation_id": conversation });
        let target = self.call(run, &["harness-support", "block-snapshot"], Some(body), by).await?;
        self.api.http.upload(&target, "application/json", &json, by).await
    }

    pub(crate) async fn block(
        &self,
        run: &Task,
        conversation: &str,
        by: Deadline,
    ) -> Result<Option<Bytes>, SinkError> {
        let route = ["agent", "conversations", conversation, "block-snapshot"];
        let get = || async { self.request(run, &route, None).await?.bytes(LARGEST_TERMINAL).await };
        retry(by, get).await.map(Some).or_else(SinkError::none_if_not_found)
    }
}

/// A stored name without its `<uuid>_` or `checkpoint_<generation>__`.
fn without_prefix(name: &str) -> &str {
    let is_uuid = |text: &str| text.len() == 36 && text.split('-').count() == 5;
    let checkpoint = name.strip_prefix("checkpoint_").and_then(|rest| rest.split_once("__"));
    let legacy = name.split_once('_').filter(|(prefix, _)| is_uuid(prefix));
    checkpoint.or(legacy).map_or(name, |(_, logical)| logical)
}
