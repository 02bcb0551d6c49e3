//! The presigned sink, against issuers on loopback.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use bytes::Bytes;
use leftoff_core::conformance::{self, blob, id, manifest, save, soon, task, transfer, try_save};
use leftoff_core::{ErrorKind, Manifest, PutOutcome, Registry, SnapshotSink};
use leftoff_sink_presigned::{HttpIssuer, PresignedSink};
use serde_json::{Value, json};

async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    url
}

/// An issuer that is its own storage host. Everything is kept by `/<task>/<name>`.
#[derive(Default)]
struct Memory {
    objects: HashMap<String, Bytes>,
    committed: BTreeSet<String>,
    heads: BTreeSet<String>,
}

impl Memory {
    async fn start() -> (Arc<Mutex<Self>>, PresignedSink) {
        let memory = Arc::new(Mutex::new(Self::default()));
        let shared = memory.clone();
        let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let (mut memory, path) = (shared.lock().unwrap(), uri.path());
            match method {
                Method::GET => memory.objects.get(path).cloned().ok_or(StatusCode::NOT_FOUND),
                Method::PUT => Ok(memory.objects.insert(path.into(), body).unwrap_or_default()),
                _ => {
                    let (host, ask) =
                        (headers["host"].to_str().unwrap(), serde_json::from_slice(&body));
                    Ok(memory.answer(host, path, &ask.unwrap()).to_string().into())
                }
            }
        };
        let url =
            serve(axum::Router::new().fallback(handle).layer(DefaultBodyLimit::disable())).await;
        (memory, PresignedSink::new(HttpIssuer::new(&url, None).unwrap(), url))
    }

    fn answer(&mut self, host: &str, call: &str, ask: &Value) -> Value {
        let folder = format!("/{}/", ask["task"].as_str().unwrap());
        let path = |name: &Value| folder.clone() + name.as_str().unwrap();
        let url = |name: &Value| format!("http://{host}{}", path(name));
        let each = |key: &str| ask[key].as_array().unwrap().iter();
        match call {
            "/list" => {
                let paths = if ask["all"] == true { &self.committed } else { &self.heads };
                let names = paths.iter().filter_map(|path| path.strip_prefix(&folder));
                let listed = names.map(|name| json!({ "name": name, "url": url(&json!(name)) }));
                json!({ "documents": Value::from_iter(listed), "limits": { "batch": 2 } })
            }
            "/uploads" => {
                assert!(each("objects").len() <= 2, "{ask}");
                let target = |object: &Value| match self.objects.get(&path(&object["name"])) {
                    Some(held) if held.len() == object["size"] => Value::Null,
                    _ => json!({ "url": url(&object["name"]), "method": "PUT" }),
                };
                json!({ "targets": Value::from_iter(each("objects").map(target)) })
            }
            "/downloads" => json!({ "urls": Value::from_iter(each("names").map(url)) }),
            _ => {
                assert!(each("objects").all(|name| self.objects.contains_key(&path(name))));
                self.committed.insert(path(&ask["document"]));
                self.heads.extend((ask["head"] == true).then(|| path(&ask["document"])));
                each("replaces").for_each(|old| _ = self.heads.remove(&path(old)));
                Value::Null
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_conforms() {
    conformance::run(async || Memory::start().await.1).await;
}

#[tokio::test]
async fn a_degraded_snapshot_replaces_only_a_degraded_head() {
    let (_, sink) = Memory::start().await;
    let whole = save(&sink, None, &[]).await;
    let mut last = whole.clone();
    for _ in 0..3 {
        last = Manifest { degraded: true, ..manifest(Some(&last), &[]) };
        try_save(&sink, &last, &[]).await.unwrap();
    }
    let latest = sink.latest(&task(), soon()).await.unwrap();
    let heads: BTreeSet<_> = latest.iter().map(|head| id(&head.manifest)).collect();
    assert_eq!(heads, [id(&whole), id(&last)].into());
}

#[tokio::test]
async fn a_lost_chunk_is_noticed_and_stored_again() {
    let ((memory, sink), blobs) = (Memory::start().await, [blob("a", "one")]);
    let first = save(&sink, None, &blobs).await;
    let has_holes = async || sink.open(&task(), soon()).await.unwrap().has_holes(&id(&first)).await;
    assert!(!has_holes().await);
    memory.lock().unwrap().objects.retain(|path, _| path.ends_with(".json"));
    assert!(has_holes().await);
    conformance::assert_head(&sink, &save(&sink, Some(&first), &blobs).await).await;
}

#[tokio::test]
async fn a_document_under_anothers_name_is_damaged() {
    let (memory, sink) = Memory::start().await;
    let first = save(&sink, None, &[]).await;
    let second = save(&sink, Some(&first), &[]).await;
    let path = |manifest| format!("/{}/{}.json", task().key(), id(manifest));
    let older = memory.lock().unwrap().objects[&path(&first)].clone();
    memory.lock().unwrap().objects.insert(path(&second), older);
    assert_eq!(sink.latest(&task(), soon()).await.unwrap_err().kind, ErrorKind::Damaged);
}

/// An issuer that already has every object, and so names no storage host.
async fn sink(limits: Value) -> PresignedSink {
    let answer = axum::Json(json!({ "documents": [], "limits": limits, "targets": [null] }));
    let url = serve(axum::Router::new().fallback(|| async { answer })).await;
    PresignedSink::new(HttpIssuer::new(&url, None).unwrap(), url)
}

#[tokio::test]
async fn a_blob_past_the_limit_is_skipped_and_a_held_one_is_not_sent() {
    use PutOutcome::{Skipped, Stored};
    let mut upload =
        sink(json!({ "snapshot_bytes": 5 })).await.open(&task(), soon()).await.unwrap();
    let outcomes =
        upload.put(&[blob("a", "123"), blob("b", "456"), blob("c", "78")], &transfer()).await;
    assert!(matches!(outcomes[..], [Stored, Skipped(_), Stored]), "{outcomes:?}");
}

#[tokio::test]
async fn an_issuer_with_no_room_for_a_chunk_is_refused_at_once() {
    let opened = sink(json!({ "object_bytes": 1000 })).await.open(&task(), soon()).await;
    assert!(opened.err().unwrap().message.contains("at least 2 MiB"));
}

#[test]
fn plain_http_is_for_loopback_and_an_address_holds_no_secret() {
    let builds =
        |url: &str| Registry::sink_config(&format!("presigned+{url}")).unwrap().build().is_ok();
    assert!(
        ["https://host.invalid/a", "http://127.0.0.1:1", "http://[::1]:1"].into_iter().all(builds)
    );
    let refused = ["http://host.invalid", "http://127.0.0.1.invalid", "https://a:b@host.invalid"];
    assert!(!refused.into_iter().any(builds));
}
