//! The Oz API with its documented limits, and a storage host that follows a script of faults.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Json, Router};
use futures::future::BoxFuture;
use serde_json::{Value, json};

pub(crate) const KEY: &str = "the-key";
pub(crate) const TOKEN: &str = "the-token";
pub(crate) const RUN: &str = "0b5e7a52-6f0c-4d0e-9c39-5a1d2f3e4b6c";

/// In place of a status: the request is never answered.
pub(crate) const STALL: u16 = 0;
/// In place of a status: 429, and come back in a minute.
pub(crate) const BUSY: u16 = 1;

#[derive(Default)]
pub(crate) struct World {
    pub(crate) objects: HashMap<String, Bytes>,
    /// Each listed name's object.
    pub(crate) committed: BTreeMap<String, String>,
    /// The statuses that the next requests for a name get.
    pub(crate) faults: HashMap<String, Vec<u16>>,
    pub(crate) requests: HashMap<String, usize>,
    pub(crate) generations: Vec<String>,
    /// Where snapshots go, if not to the scripted host.
    pub(crate) bucket: Option<Bucket>,
    pub(crate) storage: String,
}

/// Signs for a real bucket's keys.
#[derive(Clone, Copy)]
pub(crate) struct Bucket {
    pub(crate) target: fn(&str) -> Value,
    pub(crate) url: fn(String) -> BoxFuture<'static, String>,
}

#[derive(Clone, Default)]
pub(crate) struct Oz(Arc<Mutex<World>>);

pub(crate) async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    url
}

impl Oz {
    /// Gives the API's address.
    pub(crate) async fn serve(&self) -> String {
        let storage = Router::new().fallback(storage).layer(DefaultBodyLimit::max(25 << 20));
        self.world().storage = serve(storage.with_state(self.clone())).await;
        serve(Router::new().fallback(api).with_state(self.clone())).await
    }

    pub(crate) fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    async fn url(&self, key: &str) -> String {
        let bucket = self.world().bucket;
        if let Some(bucket) = bucket {
            return (bucket.url)(key.into()).await;
        }
        format!("{}/{key}?signature=secret", self.world().storage)
    }

    async fn target(&self, key: &str) -> Value {
        if let Some(bucket) = self.world().bucket {
            return (bucket.target)(key);
        }
        json!({ "url": self.url(key).await, "method": "put", "headers": null })
    }
}

async fn api(State(oz): State<Oz>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(headers["x-warp-ambient-workload-token"], TOKEN);
    assert_eq!(headers["x-warp-cloud-agent-id"], RUN);
    let ask: Value = serde_json::from_slice(&body).unwrap_or_default();
    let generation = ask["generation"].as_str().unwrap_or_default();
    let key = |name: &Value| format!("checkpoint_{generation}__{}", name.as_str().unwrap());
    let files = ask["files"].as_array().cloned().unwrap_or_default();
    let route: Vec<_> = uri.path().strip_prefix("/api/v1/").unwrap().split('/').collect();
    let mut items = Vec::new();
    let answer = match route[..] {
        ["harness-support", "upload-snapshot"] => {
            assert!((1..=25).contains(&files.len()) && ask["mode"] == "checkpoint");
            oz.world().generations.push(generation.into());
            for file in files {
                items.push(oz.target(&key(&file["filename"])).await);
            }
            json!({ "uploads": items })
        }
        ["harness-support", "commit-snapshot"] => {
            let mut world = oz.world();
            assert!(files.len() <= 100 && files.last().unwrap() == "snapshot_state.json");
            assert!(
                world.bucket.is_some()
                    || files.iter().all(|name| world.objects.contains_key(&key(name)))
            );
            world.committed =
                files.iter().map(|name| (name.as_str().unwrap().into(), key(name))).collect();
            json!({ "generation": generation })
        }
        ["agent", "runs", _, "handoff", "attachments"] => {
            let committed = oz.world().committed.clone();
            for (n, (name, key)) in committed.iter().enumerate() {
                let url = oz.url(key).await;
                items.push(json!({ "attachment_id": n.to_string(), "filename": name, "download_url": url }));
            }
            json!({ "attachments": items })
        }
        ["harness-support", "external-conversation"] => json!({ "conversation_id": ask["format"] }),
        ["harness-support", "block-snapshot"] => {
            oz.target(ask["conversation_id"].as_str().unwrap()).await
        }
        ["agent", "conversations", id, "block-snapshot"] => {
            return Redirect::temporary(&oz.url(id).await).into_response();
        }
        _ => panic!("no route {uri}"),
    };
    Json(answer).into_response()
}

async fn storage(
    State(oz): State<Oz>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let is_private =
        |name: &str| name.starts_with("x-warp") || ["authorization", "referer"].contains(&name);
    assert!(!headers.keys().any(|name| is_private(name.as_str())), "{headers:?}");
    let key = &uri.path()[1..];
    let name = key.split_once("__").map_or(key, |(_, name)| name);
    *oz.world().requests.entry(name.into()).or_default() += 1;
    let fault = oz.world().faults.get_mut(name).and_then(Vec::pop);
    match fault {
        Some(STALL) => std::future::pending().await,
        Some(BUSY) => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "60")]).into_response(),
        Some(307) => Redirect::temporary(&uri.to_string()).into_response(),
        Some(status) => {
            let body = format!("<Error><Code>Scripted</Code><Url>{uri}</Url></Error>");
            (StatusCode::from_u16(status).unwrap(), body).into_response()
        }
        None if method == Method::PUT => {
            assert_eq!(headers["content-length"], body.len().to_string());
            oz.world().objects.insert(key.into(), body);
            ().into_response()
        }
        None => oz.world().objects.get(key).cloned().ok_or(StatusCode::NOT_FOUND).into_response(),
    }
}
