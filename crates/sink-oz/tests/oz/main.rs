//! The Oz sink, against a scripted server.

mod server;

use std::time::Duration;

use leftoff_core::conformance::{
    self, assert_head, blob, manifest, noise, save, soon, task, transfer,
};
use leftoff_core::{Deadline, MANIFEST_NAME, PutOutcome, ShownRun, SnapshotSink};
use leftoff_sink_oz::OzSink;

use crate::server::{BUSY, KEY, Oz, STALL, TOKEN};

impl Oz {
    async fn start() -> (Self, OzSink) {
        let oz = Self::default();
        let sink = OzSink::new(&oz.serve().await, KEY.into(), Some(TOKEN.into())).unwrap();
        (oz, sink)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_conforms() {
    conformance::run(async || Oz::start().await.1).await;
}

#[tokio::test]
async fn a_snapshot_within_the_limits_is_plain_files() {
    let (oz, sink) = Oz::start().await;
    let blobs: Vec<_> = (0..99).map(|n| blob(&format!("file-{n}"), n.to_string())).collect();
    let saved = save(&sink, None, &blobs).await;
    let world = oz.world();
    assert_eq!(world.objects[&world.committed["file-98"]], "98");
    assert_eq!(world.committed.len(), 100);
    assert_eq!(
        leftoff_core::Manifest::parse(&world.objects[&world.committed[MANIFEST_NAME]]).unwrap(),
        saved
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn many_files_and_a_large_one_arrive_whole() {
    let (_, sink) = Oz::start().await;
    let mut blobs: Vec<_> = (0..300).map(|n| blob(&format!("file-{n}"), noise(n, 900))).collect();
    blobs.extend([blob("large", noise(1, 60_000_000)), blob("-not legal", "")]);
    assert_head(&sink, &save(&sink, None, &blobs).await).await;
}

#[tokio::test]
async fn a_full_snapshot_has_no_room_even_for_an_empty_pack() {
    let (_, sink) = Oz::start().await;
    let blobs: Vec<_> = (0..99).map(|n| blob(&format!("file-{n}"), "")).collect();
    let mut upload = sink.open(&task(), soon()).await.unwrap();
    conformance::put_all(&mut *upload, &blobs).await.unwrap();
    let outcomes = upload.put(&[blob("one-more", "")], &transfer()).await;
    assert!(matches!(outcomes[..], [PutOutcome::Skipped(_)]), "{outcomes:?}");
}

#[tokio::test]
async fn a_manifest_past_the_limit_is_named_and_not_sent() {
    let (oz, sink) = Oz::start().await;
    let mut long = manifest(None, &[]);
    long.outline.push("x".repeat(25 << 20));
    let error = conformance::try_save(&sink, &long, &[]).await.unwrap_err();
    assert!(error.message.contains("limit of 25 MiB") && oz.world().requests.is_empty(), "{error}");
}

#[tokio::test]
async fn a_plain_oz_snapshot_reads() {
    let (oz, sink) = Oz::start().await;
    let json = r#"{"version":1,"files":[{"path":"/a","snapshot_file":"a_b","status":"uploaded"}]}"#;
    for (name, content) in [(MANIFEST_NAME, json), ("a_b", "content")] {
        oz.world().objects.insert(name.into(), content.into());
        oz.world().committed.insert(format!("{}_{name}", task()), name.into());
    }
    let stored = &sink.latest(&task(), soon()).await.unwrap()[0];
    let mut fetched = sink.fetch(stored, &stored.manifest.blob_names(), &transfer()).await;
    assert_eq!(fetched.remove(0).unwrap().read().unwrap(), "content");
}

#[tokio::test]
async fn faults_get_the_right_number_of_requests_and_displace_nothing() {
    let (oz, sink) = Oz::start().await;
    let complete = save(&sink, None, &[blob("a", "one")]).await;
    let script = [
        ("heals", vec![408, 429], 3, true),
        ("moved", vec![307], 2, true),
        ("down", vec![503; 9], 3, false),
        ("denied", vec![403; 9], 1, false),
        ("busy", vec![BUSY], 1, false),
        ("stuck", vec![STALL], 1, false),
    ];
    oz.world().faults = script.iter().map(|case| (case.0.into(), case.1.clone())).collect();
    let blobs = script.each_ref().map(|case| blob(case.0, case.0));
    let mut upload = sink.open(&task(), soon()).await.unwrap();
    let brief = transfer().until(Deadline::after(Duration::from_secs(5)));
    let outcomes = upload.put(&blobs, &brief).await;
    for ((name, _, requests, stored), outcome) in script.iter().zip(&outcomes) {
        let seen = (oz.world().requests[*name], matches!(outcome, PutOutcome::Stored));
        assert_eq!(seen, (*requests, *stored), "{name}: {outcome:?}");
    }
    let errors = format!("{outcomes:?}");
    assert!(errors.contains("HTTP 403 Scripted") && !errors.contains("secret"), "{errors}");

    let mut partial = manifest(Some(&complete), &blobs[..2]);
    partial.lost.insert("down".into(), "503".into());
    assert!(upload.commit(&partial).await.is_err());
    assert_head(&sink, &complete).await;
    save(&sink, Some(&complete), &blobs[..2]).await;
    let mut generations = oz.world().generations.clone();
    generations.dedup();
    assert_eq!(generations.len(), 2, "the failed generation is reused, the committed one is not");
}

#[tokio::test]
async fn a_terminal_comes_back_through_a_redirect_without_the_key() {
    let (_, sink) = Oz::start().await;
    let (viewer, mut run) = (sink.viewer().unwrap(), ShownRun::default());
    (run.harness, run.output) = (Some("claude".into()), "bye\n".into());
    let reference = viewer.show(&task(), &run, None, soon()).await.unwrap().unwrap();
    assert_eq!(viewer.output(&task(), &reference, soon()).await.unwrap().unwrap(), b"bye");
    assert_eq!(viewer.output(&task(), "other", soon()).await.unwrap(), None);
    run.harness = Some("oz".into());
    assert_eq!(viewer.show(&task(), &run, None, soon()).await.unwrap(), None);
}
