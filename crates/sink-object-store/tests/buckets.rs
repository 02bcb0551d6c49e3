//! Real bucket servers, which `scripts/peers.sh` starts, a scripted one, and addresses.
#![cfg(all(feature = "s3", feature = "gcs", feature = "azure"))]

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use leftoff_core::conformance::{self, soon, task};
use leftoff_core::{ErrorKind, SinkError, SnapshotId, SnapshotSink};
use leftoff_sink_object_store::{BucketConfig, ObjectStoreSink};

/// With this the client asks nobody for a token.
const GCS_KEY: &str =
    r#"{"disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""}"#;

fn peer(name: &str) -> String {
    std::env::var(format!("LEFTOFF_PEER_{name}")).expect("run this through scripts/peers.sh")
}

fn build(url: &str, variables: &[(&str, String)]) -> Result<ObjectStoreSink, SinkError> {
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.clone()));
    BucketConfig { url: url.into() }.build_with(variables)
}

fn minio(bucket: &str, secret: String) -> ObjectStoreSink {
    let variables = [
        ("AWS_ENDPOINT_URL", peer("S3")),
        ("AWS_ACCESS_KEY_ID", peer("S3_KEY")),
        ("AWS_SECRET_ACCESS_KEY", secret),
    ];
    build(&format!("s3://{bucket}/a b/{}", SnapshotId::first()), &variables).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/peers.sh"]
async fn the_minio_peer_conforms() {
    conformance::run(async || minio(&peer("BUCKET"), peer("S3_SECRET"))).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/peers.sh"]
async fn the_azurite_peer_conforms() {
    let variables = [
        ("AZURE_STORAGE_ENDPOINT", peer("AZURE")),
        ("AZURE_STORAGE_ACCOUNT_NAME", peer("AZURE_ACCOUNT")),
        ("AZURE_STORAGE_ACCOUNT_KEY", peer("AZURE_KEY")),
    ];
    let url = || format!("az://{}/{}", peer("BUCKET"), SnapshotId::first());
    conformance::run(async || build(&url(), &variables).unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/peers.sh"]
async fn the_gcs_client_conforms_on_the_minio_peer() {
    let variables = [
        ("GOOGLE_BASE_URL", peer("S3")),
        ("GOOGLE_SERVICE_ACCOUNT_KEY", GCS_KEY.into()),
        ("GOOGLE_SKIP_SIGNATURE", "true".into()),
    ];
    let url = || format!("gs://{}/{}", peer("OPEN_BUCKET"), SnapshotId::first());
    conformance::run(async || build(&url(), &variables).unwrap()).await;
}

#[tokio::test]
#[ignore = "needs scripts/peers.sh"]
async fn a_peer_names_a_wrong_key_and_a_missing_bucket() {
    for (sink, message) in [
        (minio(&peer("BUCKET"), "wrong".into()), "403 SignatureDoesNotMatch"),
        (minio("absent", peer("S3_SECRET")), "404 NoSuchBucket"),
    ] {
        let error = sink.get(&task(), &SnapshotId::first(), soon()).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Permanent);
        assert_eq!(error.message, format!("the store answered HTTP {message}"));
    }
}

#[test]
fn bad_settings_are_refused_before_any_request() {
    for url in ["s3://", "s3://key:secret@bucket", "az://container?sig=secret"] {
        assert!(!build(url, &[]).unwrap_err().message.contains("secret"));
    }
    let error = build("s3://bucket", &[("AWS_EC2_METADATA_DISABLED", "true".into())]).unwrap_err();
    assert!(error.message.contains("no credentials"), "{error}");
}

/// The error of a listing, and when each of its requests reached a server that always answers so.
async fn refused(
    scheme: &str,
    status: u16,
    code: &str,
    header: (&'static str, &'static str),
) -> (SinkError, Vec<Instant>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let body = format!("<Error><Code>{code}</Code></Error>");
    let answer = (StatusCode::from_u16(status).unwrap(), [header], body);
    let requests = Arc::new(Mutex::new(Vec::new()));
    let log = requests.clone();
    let router = axum::Router::new().fallback(async move || {
        log.lock().unwrap().push(Instant::now());
        answer
    });
    tokio::spawn(axum::serve(listener, router).into_future());
    let variables = [
        ("AWS_ENDPOINT_URL", url.clone()),
        ("AWS_ACCESS_KEY_ID", "key".into()),
        ("AWS_SECRET_ACCESS_KEY", "secret".into()),
        ("GOOGLE_BASE_URL", url.clone()),
        ("GOOGLE_SERVICE_ACCOUNT_KEY", GCS_KEY.into()),
        ("AZURE_STORAGE_ENDPOINT", url),
        ("AZURE_STORAGE_ACCOUNT_NAME", "account".into()),
        ("AZURE_STORAGE_ACCOUNT_KEY", "a2V5".into()),
    ];
    let sink = build(&format!("{scheme}://bucket"), &variables).unwrap();
    let error = sink.latest(&task(), soon()).await.unwrap_err();
    (error, requests.lock().unwrap().clone())
}

#[tokio::test]
async fn each_provider_keeps_the_retry_rules() {
    let cases = [
        (503, "SlowDown", ("retry-after", "2"), 3, 2000),
        (503, "SlowDown", ("x-amz-retry-after", "1500"), 3, 1500),
        (429, "PastTheDeadline", ("retry-after", "600"), 1, 0),
        (400, "RequestTimeout", ("server", "scripted"), 3, 500),
        (403, "AccessDenied", ("retry-after", "1"), 1, 0),
    ];
    let check = async |(scheme, (status, code, header, count, wait))| {
        let (error, requests) = refused(scheme, status, code, header).await;
        assert_eq!(error.message, format!("the store answered HTTP {status} {code}"));
        assert_eq!(requests.len(), count, "{scheme}: {error}");
        assert!(requests.array_windows().all(|&[a, b]| b - a >= Duration::from_millis(wait)));
    };
    let all = ["s3", "gs", "az"].into_iter().flat_map(|scheme| cases.map(|case| (scheme, case)));
    futures::future::join_all(all.map(check)).await;
}

#[tokio::test]
async fn another_service_on_loopback_does_not_allow_plain_http_to_the_bucket() {
    // An address of this machine that does not count as loopback.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, axum::Router::new()).into_future());
    let variables = [
        ("AWS_ENDPOINT_URL", format!("http://[::ffff:127.0.0.1]:{port}")),
        ("AWS_ENDPOINT_URL_STS", format!("http://127.0.0.1:{port}")),
        ("AWS_ACCESS_KEY_ID", "key".into()),
        ("AWS_SECRET_ACCESS_KEY", "secret".into()),
    ];
    let error = async { build("s3://bucket", &variables)?.latest(&task(), soon()).await };
    let error = error.await.unwrap_err();
    assert!(error.message.contains("scheme is not allowed"), "{error}");
}
