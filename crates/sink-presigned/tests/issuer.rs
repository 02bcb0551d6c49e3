//! The presigned sink, against issuers on loopback.

use leftoff_core::conformance::{blob, soon, task, transfer};
use leftoff_core::{PutOutcome, Registry, SnapshotSink};
use leftoff_sink_presigned::{HttpIssuer, PresignedSink};
use serde_json::{Value, json};

async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    url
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
