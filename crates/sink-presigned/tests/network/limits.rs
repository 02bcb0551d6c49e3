use leftoff_core::conformance::{blob, soon, task, transfer};
use leftoff_core::{PutOutcome, SnapshotSink};
use leftoff_sink_presigned::{HttpIssuer, PresignedSink};
use serde_json::{Value, json};

use crate::server::serve;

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
