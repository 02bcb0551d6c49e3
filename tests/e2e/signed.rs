//! Both sinks that are given signed URLs, against MinIO. These need `scripts/peers.sh`.

use std::time::Duration;

use axum::http::Method;
use base64::prelude::{BASE64_STANDARD, Engine};
use leftoff_core::conformance::{self, save, soon, task};
use leftoff_core::{ErrorKind, SnapshotId, SnapshotSink};
use leftoff_sink_object_store::object_store::aws::AmazonS3;
use leftoff_sink_object_store::object_store::signer::Signer;
use leftoff_sink_oz::OzSink;
use leftoff_sink_presigned::{HttpIssuer, PresignedSink};
use ring::hmac;
use serde_json::{Value, json};

use crate::stores::server::{Bucket, KEY, Oz, TOKEN, serve};
use crate::stores::{issuer, minio, peer};

async fn download_url(key: String) -> String {
    static BUCKET: std::sync::LazyLock<AmazonS3> = std::sync::LazyLock::new(minio);
    BUCKET.signed_url(Method::GET, &key.into(), Duration::from_secs(600)).await.unwrap().into()
}

/// A form with a Signature Version 4 policy, whose checksum MinIO checks.
fn form_target(key: &str) -> Value {
    let now = jiff::Timestamp::now();
    let scope = format!("{}/us-east-1/s3/aws4_request", now.strftime("%Y%m%d"));
    let mut fields = vec![
        ("key", key.to_owned()),
        ("x-amz-algorithm", "AWS4-HMAC-SHA256".into()),
        ("x-amz-credential", format!("{}/{scope}", peer("S3_KEY"))),
        ("x-amz-date", now.strftime("%Y%m%dT%H%M%SZ").to_string()),
        ("x-amz-checksum-algorithm", "CRC32C".into()),
    ];
    let mut conditions: Vec<_> =
        fields.iter().map(|(name, value)| json!({ *name: value })).collect();
    conditions.push(json!({ "bucket": peer("BUCKET") }));
    conditions.push(json!(["starts-with", "$x-amz-checksum-crc32c", ""]));
    let policy = json!({ "expiration": now + Duration::from_secs(600), "conditions": conditions });
    let policy = BASE64_STANDARD.encode(policy.to_string());
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let secret = format!("AWS4{}", peer("S3_SECRET")).into_bytes();
    let signature = scope.split('/').chain([policy.as_str()]).fold(secret, sign);
    fields.push(("x-amz-signature", signature.iter().map(|byte| format!("{byte:02x}")).collect()));
    fields.push(("policy", policy));
    let fixed =
        |(name, value)| json!({ "name": name, "value": { "kind": "static", "value": value } });
    let mut fields: Vec<_> = fields.into_iter().map(fixed).collect();
    fields.push(json!({ "name": "x-amz-checksum-crc32c", "value": { "kind": "content_crc32c" } }));
    fields.push(json!({ "name": "file", "value": { "kind": "content_data" } }));
    json!({ "url": format!("{}/{}", peer("S3"), peer("BUCKET")), "method": "POST", "fields": fields })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/peers.sh"]
async fn oz_forms_conform_on_the_minio_peer() {
    conformance::run(async || {
        let oz = Oz::default();
        oz.world().bucket =
            Some(Bucket { target: form_target, url: |key| Box::pin(download_url(key)) });
        OzSink::new(&oz.serve().await, KEY.into(), Some(TOKEN.into())).unwrap()
    })
    .await;
}

async fn example_issuer(token_file: &std::path::Path) -> PresignedSink {
    let prefix = SnapshotId::first().to_string();
    let url = serve(issuer::router(minio(), "right", &prefix)).await;
    PresignedSink::new(HttpIssuer::new(&url, Some(token_file.into())).unwrap(), url)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/peers.sh"]
async fn the_example_issuer_conforms_on_the_minio_peer() {
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, "\u{feff}right\r\n").unwrap();
    conformance::run(async || example_issuer(token.path()).await).await;

    let sink = example_issuer(token.path()).await;
    save(&sink, None, &[]).await;
    std::fs::write(&token, "wrong").unwrap();
    let refusal = sink.latest(&task(), soon()).await.unwrap_err();
    assert_eq!(
        (refusal.kind, &*refusal.message),
        (ErrorKind::Permanent, "the issuer answered HTTP 401")
    );
}
