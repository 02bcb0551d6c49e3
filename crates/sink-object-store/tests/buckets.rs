//! Real bucket servers, which `scripts/peers.sh` starts, and addresses.
#![cfg(all(feature = "s3", feature = "azure"))]

use leftoff_core::conformance::{self, soon, task};
use leftoff_core::{ErrorKind, SinkError, SnapshotId, SnapshotSink};
use leftoff_sink_object_store::{BucketConfig, ObjectStoreSink};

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
