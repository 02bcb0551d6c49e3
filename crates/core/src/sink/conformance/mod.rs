//! The checks that every [`SnapshotSink`] and every source must pass, and fixtures for a sink's own
//! tests.
//!
//! Call [`run`] or [`run_source`] from a test. It panics on the first breach of the contract. A sink's
//! [`Capabilities`](crate::Capabilities) decide which checks apply.

mod fixtures;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::future::join_all;

pub use fixtures::{
    assert_head, assert_whole, blob, id, manifest, noise, put_all, save, soon, task, transfer,
    try_save,
};

pub use crate::source::conformance::{Sample, run_source};
use crate::{
    Blob, Deadline, ErrorKind, Manifest, NamedBlob, Outcome, PutOutcome, SnapshotId, SnapshotSink,
    Status, Stored, Task,
};

/// Runs every check that applies, each on a new empty store from `empty`.
pub async fn run<S: SnapshotSink>(empty: impl AsyncFn() -> S) {
    run_boxed(async || Box::new(empty().await) as Box<dyn SnapshotSink + '_>).await;
}

/// The same for sinks that come in a box.
pub async fn run_boxed<'a>(empty: impl AsyncFn() -> Box<dyn SnapshotSink + 'a>) {
    let sink = empty().await;
    let can = sink.capabilities();
    an_empty_store_has_nothing(&*sink).await;
    blobs_of_every_size_come_back(&*empty().await).await;
    many_blobs_come_back(&*empty().await).await;
    a_long_manifest_comes_back(&*empty().await).await;
    nothing_shows_before_the_commit(&*empty().await).await;
    a_later_blob_replaces_one_of_its_name(&*empty().await).await;
    an_unreadable_blob_costs_no_other(&*empty().await).await;
    a_manifest_with_a_hole_is_refused(&*empty().await).await;
    a_lost_upload_displaces_nothing(&*empty().await).await;
    an_unchanged_snapshot_buries_nothing(&*empty().await).await;
    a_passed_deadline_tells_no_lie(&*empty().await).await;
    if can.keeps_history {
        history_and_forks_are_kept(&*empty().await).await;
        tasks_are_kept_apart(&*empty().await).await;
    }
    if can.can_remove {
        a_sweep_frees_only_what_nothing_needs(&*empty().await).await;
        removing_a_head_uncovers_its_parent(&*empty().await).await;
        a_sweep_spares_an_open_upload(&*empty().await).await;
        writers_race_with_sweeps(&*empty().await).await;
    } else {
        let refusal = sink.remove(&task(), &[], soon()).await.unwrap_err();
        assert_eq!(refusal.kind, ErrorKind::Unsupported);
    }
}

fn ids<'a>(snapshots: impl IntoIterator<Item = &'a Stored>) -> BTreeSet<SnapshotId> {
    snapshots.into_iter().map(|stored| id(&stored.manifest)).collect()
}

async fn an_empty_store_has_nothing(sink: &dyn SnapshotSink) {
    assert!(sink.list(&task(), soon()).await.unwrap().is_empty());
    assert!(sink.latest(&task(), soon()).await.unwrap().is_empty());
    assert!(sink.get(&task(), &SnapshotId::first(), soon()).await.unwrap().is_none());
    assert_head(sink, &save(sink, None, &[]).await).await;
}

async fn blobs_of_every_size_come_back(sink: &dyn SnapshotSink) {
    let blobs = [
        blob("empty", ""),
        blob("byte", "x"),
        blob("large.bin", noise(1, 5 << 20)),
        blob("text.patch", "+ a line\n".repeat(200_000)),
        blob("same-byte", "x"),
        blob("zeros", vec![0; 6 << 20]),
    ];
    let saved = save(sink, None, &blobs).await;
    assert_head(sink, &saved).await;

    let stored = sink.get(&task(), &id(&saved), soon()).await.unwrap().unwrap();
    let names = ["text.patch", "absent", "byte"].map(String::from);
    let fetched = sink.fetch(&stored, &names, &transfer()).await;
    let found = fetched.into_iter().map(|blob| blob.map(|blob| blob.info()).map_err(|e| e.kind));
    assert_eq!(
        found.collect::<Vec<_>>(),
        [Ok(blobs[3].blob.info()), Err(ErrorKind::NotFound), Ok(blobs[1].blob.info())]
    );
}

async fn many_blobs_come_back(sink: &dyn SnapshotSink) {
    let file = |n: usize| blob(&format!("file-{n}"), noise(n as u64, n * 31));
    let mut blobs: Vec<_> = (0..300).map(file).collect();
    let first = save(sink, None, &blobs).await;
    assert_head(sink, &first).await;
    blobs[150] = blob("file-150", "edited");
    blobs.remove(7);
    assert_head(sink, &save(sink, Some(&first), &blobs).await).await;
}

async fn a_long_manifest_comes_back(sink: &dyn SnapshotSink) {
    let file = |n: usize| blob(&format!("file-{n}"), "x".repeat(n % 50));
    let mut blobs: Vec<_> = (0..1500).map(file).collect();
    let mut long = manifest(None, &blobs);
    long.files[0].snapshot_file = None;
    long.files[700].outcome = Outcome::not_stored(Status::ReadFailed, "denied");
    long.blobs.remove(&blobs.remove(700).name);
    try_save(sink, &long, &blobs).await.unwrap();
    assert_head(sink, &long).await;
    assert_eq!(sink.list(&task(), soon()).await.unwrap()[0].manifest, long);
    let catalog = sink.catalog(&task(), &|_| true, soon()).await.unwrap();
    assert_eq!(catalog.read[0].manifest.problems(), long.problems());
    assert!(sink.verify(&catalog.read, &transfer()).await[0].is_empty());
}

async fn nothing_shows_before_the_commit(sink: &dyn SnapshotSink) {
    let first = save(sink, None, &[blob("a", "one")]).await;
    for aborts in [true, false] {
        let mut upload = sink.open(&task(), soon()).await.unwrap();
        assert_eq!(ids(upload.latest()), [id(&first)].into());
        put_all(&mut *upload, &[blob("a", "two")]).await.unwrap();
        assert_head(sink, &first).await;
        if aborts {
            upload.abort().await;
        }
    }
    assert_head(sink, &first).await;
    assert_eq!(sink.list(&task(), soon()).await.unwrap().len(), 1);
}

async fn a_later_blob_replaces_one_of_its_name(sink: &dyn SnapshotSink) {
    let mut upload = sink.open(&task(), soon()).await.unwrap();
    put_all(&mut *upload, &[blob("a", "old"), blob("b", "kept")]).await.unwrap();
    put_all(&mut *upload, &[blob("a", "newer")]).await.unwrap();
    let manifest = manifest(None, &[blob("a", "newer"), blob("b", "kept")]);
    upload.commit(&manifest).await.unwrap();
    assert_head(sink, &manifest).await;
}

async fn an_unreadable_blob_costs_no_other(sink: &dyn SnapshotSink) {
    let folder = tempfile::tempdir().unwrap();
    let changed = |name: &str, mut content: Vec<u8>| {
        let path = folder.path().join(name);
        std::fs::write(&path, &content).unwrap();
        let in_file = Blob::from_file(path.clone()).unwrap();
        content[0] ^= 1;
        std::fs::write(&path, &content).unwrap();
        NamedBlob { blob: in_file, ..blob(name, "") }
    };
    let blobs = [
        changed("small", b"twin".to_vec()),
        changed("large", noise(1, 3 << 20)),
        blob("twin", "twin"),
        blob("other", "other"),
    ];
    let mut upload = sink.open(&task(), soon()).await.unwrap();
    let outcomes = upload.put(&blobs, &transfer()).await;
    use PutOutcome::{Stored, Unreadable};
    assert!(matches!(outcomes[..], [Unreadable(_), Unreadable(_), Stored, Stored]), "{outcomes:?}");
    let manifest = manifest(None, &blobs[2..]);
    upload.commit(&manifest).await.unwrap();
    assert_head(sink, &manifest).await;
}

async fn a_manifest_with_a_hole_is_refused(sink: &dyn SnapshotSink) {
    let blobs = [blob("sent", "one"), blob("never-sent", "two")];
    assert!(try_save(sink, &manifest(None, &blobs), &blobs[..1]).await.is_err());
    assert!(sink.list(&task(), soon()).await.unwrap().is_empty());
}

async fn a_lost_upload_displaces_nothing(sink: &dyn SnapshotSink) {
    let complete = save(sink, None, &[blob("a", "one"), blob("b", "one")]).await;
    let blobs = [blob("a", "two")];
    let mut partial = manifest(Some(&complete), &blobs);
    partial.lost.insert("b".into(), "503".into());
    let committed = try_save(sink, &partial, &blobs).await.is_ok();
    // A store with room for one snapshot must refuse the partial one.
    assert_eq!(committed, sink.capabilities().keeps_history);
    let latest = sink.latest(&task(), soon()).await.unwrap();
    assert!(ids(&latest).contains(&id(&complete)));
    assert_eq!(ids(&latest).contains(&id(&partial)), committed);
    join_all(latest.iter().map(|stored| assert_whole(sink, stored))).await;
}

async fn an_unchanged_snapshot_buries_nothing(sink: &dyn SnapshotSink) {
    let old = save(sink, None, &[blob("a", "old")]).await;
    let new = save(sink, Some(&old), &[blob("a", "new")]).await;
    let blobs = [blob("a", "old"), blob("run.json", "{}")];
    let record = Manifest { unchanged: true, ..manifest(Some(&old), &blobs) };
    let saved = try_save(sink, &record, &blobs).await;
    assert_head(sink, &new).await;
    if sink.capabilities().keeps_history {
        saved.unwrap();
        assert_whole(sink, &sink.get(&task(), &id(&record), soon()).await.unwrap().unwrap()).await;
    }
}

async fn a_passed_deadline_tells_no_lie(sink: &dyn SnapshotSink) {
    let blobs = [blob("a", "one"), blob("b", noise(1, 1 << 20))];
    let mut upload = sink.open(&task(), soon()).await.unwrap();
    let late = transfer().until(Deadline::after(Duration::ZERO));
    let outcomes = upload.put(&blobs, &late).await;
    let stored = blobs.iter().zip(outcomes).filter_map(|(blob, outcome)| match outcome {
        PutOutcome::Stored => Some(blob.clone()),
        PutOutcome::Failed(error) if error.kind == ErrorKind::TimedOut => None,
        other => panic!("a blob that had no time was {other:?}"),
    });
    let manifest = manifest(None, &stored.collect::<Vec<_>>());
    upload.commit(&manifest).await.unwrap();
    assert_head(sink, &manifest).await;
}

async fn history_and_forks_are_kept(sink: &dyn SnapshotSink) {
    let root = save(sink, None, &[blob("a", "root")]).await;
    let sides = [0, 1, 2].map(|side| [blob("a", "root"), blob("b", noise(side, 1000))]);
    let sides = join_all(sides.iter().map(|blobs| save(sink, Some(&root), blobs))).await;
    let latest = sink.latest(&task(), soon()).await.unwrap();
    assert_eq!(ids(crate::heads(&latest)), sides.iter().map(id).collect());

    let mut chosen = manifest(Some(&sides[0]), &[]);
    sides[1..].iter().for_each(|side| chosen.settles.add(&id(side)));
    try_save(sink, &chosen, &[]).await.unwrap();
    assert_head(sink, &chosen).await;
    let all = sink.list(&task(), soon()).await.unwrap();
    assert_eq!(all.len(), 5);
    join_all(all.iter().map(|stored| assert_whole(sink, stored))).await;
    assert_eq!(sink.get(&task(), &id(&root), soon()).await.unwrap().unwrap().manifest, root);
}

async fn tasks_are_kept_apart(sink: &dyn SnapshotSink) {
    let names = ["a", "ab", "a/heads", "..", "../../a", "报告 #1?", "%2e"];
    let tasks: BTreeSet<Task> = names.iter().map(|name| name.parse().unwrap()).collect();
    for task in &tasks {
        let blobs = [blob("name", task.as_str())];
        let mut upload = sink.open(task, soon()).await.unwrap();
        put_all(&mut *upload, &blobs).await.unwrap();
        upload.commit(&manifest(None, &blobs)).await.unwrap();
    }
    for task in &tasks {
        let all = sink.list(task, soon()).await.unwrap();
        assert_eq!(all.len(), 1, "{task}");
        assert_eq!(all[0].manifest.blobs["name"], blob("name", task.as_str()).blob.info());
        assert_whole(sink, &all[0]).await;
    }
    if sink.capabilities().can_remove {
        sink.open(&task(), soon()).await.unwrap().abort().await;
        assert_eq!(BTreeSet::from_iter(sink.tasks(soon()).await.unwrap()), tasks);
    }
}

async fn a_sweep_frees_only_what_nothing_needs(sink: &dyn SnapshotSink) {
    let shared = blob("shared", noise(1, 1 << 20));
    let old = save(sink, None, &[shared.clone(), blob("a", noise(2, 1 << 20))]).await;
    let new = save(sink, Some(&old), &[shared, blob("a", "new")]).await;
    assert_eq!(sink.sweep(&task(), None, soon()).await.unwrap().bytes, 0);

    let foreseen = sink.sweep(&task(), Some(&[id(&old)]), soon()).await.unwrap();
    assert_whole(sink, &sink.get(&task(), &id(&old), soon()).await.unwrap().unwrap()).await;
    for _twice in 0..2 {
        sink.remove(&task(), &[id(&old)], soon()).await.unwrap();
    }
    assert!(sink.get(&task(), &id(&old), soon()).await.unwrap().is_none());
    assert_eq!(sink.sweep(&task(), None, soon()).await.unwrap(), foreseen);
    assert!(foreseen.bytes >= 1 << 20 && !foreseen.deferred, "{foreseen:?}");
    assert_head(sink, &new).await;

    sink.remove(&task(), &[id(&new)], soon()).await.unwrap();
    assert!(sink.sweep(&task(), None, soon()).await.unwrap().bytes >= 1 << 20);
    assert!(sink.tasks(soon()).await.unwrap().is_empty());
}

async fn removing_a_head_uncovers_its_parent(sink: &dyn SnapshotSink) {
    let first = save(sink, None, &[blob("a", "one")]).await;
    let second = save(sink, Some(&first), &[blob("a", "two")]).await;
    let third = save(sink, Some(&second), &[blob("a", "three")]).await;
    sink.remove(&task(), &[id(&third)], soon()).await.unwrap();
    sink.sweep(&task(), None, soon()).await.unwrap();
    assert_head(sink, &second).await;
}

async fn a_sweep_spares_an_open_upload(sink: &dyn SnapshotSink) {
    let blobs = [blob("borrowed", noise(1, 1 << 20)), blob("new", noise(2, 1 << 20))];
    let old = save(sink, None, &blobs[..1]).await;
    let mut upload = sink.open(&task(), soon()).await.unwrap();
    put_all(&mut *upload, &blobs).await.unwrap();
    sink.remove(&task(), &[id(&old)], soon()).await.unwrap();
    sink.sweep(&task(), None, soon()).await.unwrap();
    let new = manifest(Some(&old), &blobs);
    upload.commit(&new).await.unwrap();
    assert_head(sink, &new).await;
}

async fn writers_race_with_sweeps(sink: &dyn SnapshotSink) {
    let done = AtomicBool::new(false);
    let write = async |writer: u64| {
        let mut last = None;
        for round in 0..6 {
            // Content comes back after a while, when a sweep may just be removing it.
            let content = noise((writer + round) % 3, 20_000);
            last = Some(save(sink, last.as_ref(), &[blob("a", content), blob("b", "same")]).await);
            tokio::time::sleep(Duration::from_millis(7 * ((writer + round) % 4))).await;
        }
        id(&last.unwrap())
    };
    let collect = async || {
        let all = sink.list(&task(), soon()).await.unwrap();
        let old: Vec<_> = ids(&all).difference(&ids(crate::heads(&all))).cloned().collect();
        sink.remove(&task(), &old, soon()).await.unwrap();
        sink.sweep(&task(), None, soon()).await.unwrap()
    };
    let keep_collecting = async || {
        while !done.load(Relaxed) {
            collect().await;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let writers = async {
        let last = join_all((0..6).map(write)).await;
        done.store(true, Relaxed);
        last
    };
    let (last, (), ()) = tokio::join!(writers, keep_collecting(), keep_collecting());
    assert!(!collect().await.deferred);
    let latest = sink.latest(&task(), soon()).await.unwrap();
    assert_eq!(ids(crate::heads(&latest)), last.into_iter().collect());
    join_all(latest.iter().map(|stored| assert_whole(sink, stored))).await;
}
