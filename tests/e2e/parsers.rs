//! What a store or an issuer sends, damaged at seeded places: it is read rightly, or refused.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use leftoff_content::{compress, decompress};
use leftoff_core::conformance::{blob, id, noise, save, soon, task, transfer};
use leftoff_core::{
    Deadline, Digest, Hash, MANIFEST_NAME, Manifest, SinkError, SnapshotId, SnapshotSink, Task,
};
use leftoff_sink_object_store::ObjectStoreSink;
use leftoff_sink_object_store::object_store::ObjectStoreExt;
use leftoff_sink_object_store::object_store::memory::InMemory;
use leftoff_sink_oz::OzSink;
use leftoff_sink_presigned::{HttpIssuer, PresignedSink};
use serde_json::{Value, json};

use crate::input::{damage_bytes, damage_json};
use crate::stores::server::{KEY, Oz, TOKEN, serve};
use crate::world::{World, rounds};

fn damaged(rng: &mut Rng, document: &Value) -> Vec<u8> {
    if rng.u8(..4) == 0 {
        return damage_bytes(rng, document.to_string().as_bytes());
    }
    let mut document = document.clone();
    (0..rng.u8(1..3)).for_each(|_| damage_json(rng, &mut document));
    document.to_string().into()
}

/// Reads all that it can of the task, and gives the sizes of the blobs that came.
async fn read_all(sink: &dyn SnapshotSink) -> Option<Vec<u64>> {
    let stored = sink.list(&task(), soon()).await.ok()?.pop()?;
    let names = stored.manifest.blob_names();
    assert!(names.iter().all(|name| leftoff_core::is_blob_name(name)));
    let fetched = sink.fetch(&stored, &names, &transfer()).await;
    assert_eq!(fetched.len(), names.len());
    let blobs = names.iter().zip(fetched).filter_map(|(name, blob)| Some((name, blob.ok()?)));
    let checked = blobs.map(|(name, blob)| {
        assert!(stored.manifest.blobs.get(name).is_none_or(|info| *info == blob.info()), "{name}");
        blob.size()
    });
    Some(checked.collect())
}

/// Two packed blobs and an empty one, and the manifest that lists them.
async fn packed_in_oz() -> (Oz, OzSink, Value) {
    let oz = Oz::default();
    let sink = OzSink::new(&oz.serve().await, KEY.into(), Some(TOKEN.into())).unwrap();
    save(&sink, None, &[blob("-a", noise(1, 300)), blob("-b", noise(2, 700)), blob("-c", "")])
        .await;
    let key = oz.world().committed[MANIFEST_NAME].clone();
    let document = serde_json::from_slice(&oz.world().objects[&key]).unwrap();
    (oz, sink, document)
}

fn replace(oz: &Oz, name: &str, content: Vec<u8>) {
    let key = oz.world().committed[name].clone();
    oz.world().objects.insert(key, content.into());
}

#[tokio::test]
async fn fuzzed_oz_packs_never_yield_more_than_was_downloaded() {
    let (oz, sink, good) = packed_in_oz().await;
    let (mut rng, mut outcomes) = (Rng::with_seed(5), [0; 3]);
    for _ in 0..rounds(30) * 10 {
        let (mut document, mut pack) = (good.clone(), [noise(1, 300), noise(2, 700)].concat());
        if rng.bool() {
            // With no hashes, only the reader's own checks are left.
            document["blobs"] = json!({});
        }
        let slice = &mut document["packed"][rng.choice(["-a", "-b", "-c"]).unwrap()][0];
        match rng.u8(..5) {
            0 => pack = damage_bytes(&mut rng, &pack),
            1 => slice[rng.choice(["offset", "length"]).unwrap()] = rng.u64(..1100).into(),
            2 | 3 => damage_json(&mut rng, &mut document["packed"]),
            _ => {}
        }
        let json = if rng.u8(..4) == 0 {
            damaged(&mut rng, &document)
        } else {
            document.to_string().into()
        };
        let downloaded = pack.len() as u64;
        replace(&oz, MANIFEST_NAME, json);
        replace(&oz, "_leftoff-pack-0", pack);
        let sizes = read_all(&sink).await;
        assert!(sizes.iter().flatten().sum::<u64>() <= downloaded, "{document}");
        outcomes[sizes.map_or(0, |sizes| if sizes.len() < 3 { 1 } else { 2 })] += 1;
    }
    assert!(!outcomes.contains(&0), "refused, read in part, read: {outcomes:?}");
}

#[tokio::test]
async fn a_short_pack_gives_no_short_blob_even_without_hashes() {
    let (oz, sink, mut document) = packed_in_oz().await;
    document["blobs"] = json!({});
    replace(&oz, MANIFEST_NAME, document.to_string().into());
    replace(&oz, "_leftoff-pack-0", vec![0; 999]);
    assert_eq!(read_all(&sink).await.unwrap(), [300, 0]);
}

/// A store whose one snapshot has a page with these two parts, each with its unpacked size.
async fn store_with_page(parts: [(Vec<u8>, usize); 2], copies: usize) -> ObjectStoreSink {
    let store = Arc::new(InMemory::new());
    let put = async |key: String, bytes: Vec<u8>| {
        store.put(&format!("tasks/{}/{key}", task().key()).into(), bytes.into()).await.unwrap();
    };
    let (mut chunks, mut blobs, mut page) = (Vec::new(), json!({}), json!({ "bytes": 6 }));
    put(format!("chunks/{}-a", Hash::of(b"onetwo")), b"onetwo".into()).await;
    for (name, (bytes, size)) in ["files", "places"].into_iter().zip(parts) {
        let (hash, length) = (Hash::of(&bytes), bytes.len());
        blobs[hash.to_string()] = json!([[chunks.len(), 0, length]]);
        chunks.push(json!({ "hash": hash, "tag": "a", "size": length, "encoded_size": length }));
        page[name] = json!({ "size": size, "packed": { "size": length, "hash": hash } });
        put(format!("chunks/{hash}-a"), bytes).await;
    }
    let content = json!({ "chunks": chunks, "blobs": blobs, "pages": vec![page; copies] });
    let manifest = json!({ "version": 1, "format": 1, "id": "a-1-a" });
    let document = json!({ "layout": 2, "manifest": manifest, "content": content });
    put("heads/a-1-a.json".into(), document.to_string().into()).await;
    ObjectStoreSink::new(store, "memory")
}

fn packed(json: Vec<u8>) -> (Vec<u8>, usize) {
    (compress(json.clone().into()).into(), json.len())
}

#[tokio::test]
async fn fuzzed_pages_are_read_or_refused() {
    let file =
        |name| json!({ "path": format!("/w/{name}"), "snapshot_file": name, "status": "uploaded" });
    let chunk = json!({ "hash": Hash::of(b"onetwo"), "tag": "a", "size": 6, "encoded_size": 6 });
    let blobs = json!([[3, Hash::of(b"one"), [[0, 0, 3]]], [3, Hash::of(b"two"), [[0, 3, 3]]]]);
    let good = [json!([file("a"), file("b")]), json!({ "chunks": [chunk], "blobs": blobs })];
    let (mut rng, mut outcomes) = (Rng::with_seed(6), [0; 2]);
    for _ in 0..rounds(30) * 10 {
        let (mut parts, which) =
            (good.clone().map(|it| packed(it.to_string().into())), rng.usize(..2));
        match rng.u8(..8) {
            0 => parts[which].0 = damage_bytes(&mut rng, &parts[which].0),
            1 => parts[which].1 = rng.usize(..) >> rng.u32(..usize::BITS),
            _ => parts[which] = packed(damaged(&mut rng, &good[which])),
        }
        let sink = store_with_page(parts, 1).await;
        let is_read = read_all(&sink).await.is_some();
        outcomes[usize::from(is_read)] += 1;
        let Ok(latest) = sink.latest(&task(), soon()).await else { continue };
        assert!(is_read || !sink.verify(&latest, &transfer()).await[0].is_empty());
        // A later snapshot borrows what it can, and must still be one that parses.
        let next = save(&sink, Some(&latest[0].manifest), &[blob("a", "one")]).await;
        assert_eq!(sink.get(&task(), &id(&next), soon()).await.unwrap().unwrap().manifest, next);
    }
    assert!(!outcomes.contains(&0), "refused, read: {outcomes:?}");
}

#[tokio::test]
async fn pages_that_unpack_too_far_are_refused() {
    let places = json!({ "chunks": [], "blobs": [] }).to_string().into_bytes();
    let (bomb, size) = packed([vec![b' '; 1 << 20], b"[]".into()].concat());
    for (claimed, copies, refusal) in [
        (size, 1, None),
        (size / 2, 1, Some("damaged")),
        (65 << 20, 1, Some("limit of 64 MiB")),
        (size, 800, Some("limit of 768 MiB")),
    ] {
        let sink = store_with_page([(bomb.clone(), claimed), packed(places.clone())], copies).await;
        match (sink.list(&task(), soon()).await, refusal) {
            (Err(error), Some(refusal)) => assert!(error.message.contains(refusal), "{error}"),
            (listed, _) => assert!(listed.is_ok() && refusal.is_none(), "{refusal:?}"),
        }
    }
}

#[tokio::test]
async fn fuzzed_answers_of_an_issuer_leak_no_url() {
    let answer = Arc::new(Mutex::new(Vec::new()));
    let current = answer.clone();
    let url =
        serve(axum::Router::new().fallback(async move || current.lock().unwrap().clone())).await;
    // Damage must not make another host of it, so it is put in afterwards.
    let signed = "URL";
    let fields = json!([
        { "name": "key", "value": { "kind": "static", "value": "a" } },
        { "name": "sum", "value": { "kind": "content_crc32c" } },
        { "name": "file", "value": { "kind": "content_data" } },
    ]);
    let target =
        json!({ "url": signed, "method": "post", "headers": { "a": "b" }, "fields": fields });
    let limits = json!({ "batch": 2, "object_bytes": 1 << 22, "snapshot_bytes": 100 });
    let attachment =
        json!({ "attachment_id": "1", "filename": MANIFEST_NAME, "download_url": signed });
    let good = json!({
        "version": 1, "documents": [], "limits": limits, "targets": [target], "uploads": [target],
        "attachments": [attachment],
    });
    let issuer = PresignedSink::new(HttpIssuer::new(&url, None).unwrap(), url.clone());
    let sinks: [&dyn SnapshotSink; 2] = [&issuer, &OzSink::new(&url, KEY.into(), None).unwrap()];
    let (mut rng, mut stored) = (Rng::with_seed(7), 0);
    for _ in 0..rounds(30) * 5 {
        let text = String::from_utf8_lossy(&damaged(&mut rng, &good)).into_owned();
        *answer.lock().unwrap() = text.replace(r#""URL""#, &format!(r#""{url}/?hush""#)).into();
        for sink in sinks {
            let mut said = format!("{:?}", sink.latest(&task(), soon()).await.err());
            if let Ok(mut upload) = sink.open(&task(), soon()).await {
                let brief = transfer().until(Deadline::after(std::time::Duration::from_secs(5)));
                said += &format!("{:?}", upload.put(&[blob("a", "one")], &brief).await);
            }
            assert!(!said.contains("hush"), "{said}");
            stored += usize::from(said.ends_with("[Stored]"));
        }
    }
    assert!(stored > 0, "the damage is too coarse to reach far");
}

#[test]
fn fuzzed_names_headers_and_chunks_parse_or_fail() {
    let chunk = b"a line\n".repeat(100);
    let (encoded, hash) = (compress(chunk.clone().into()), Hash::of(&chunk));
    let mut rng = Rng::with_seed(8);
    for _ in 0..rounds(30) * 100 {
        let unpacked = decompress(damage_bytes(&mut rng, &encoded).into(), chunk.len(), hash);
        assert!(unpacked.map_or(true, |unpacked| unpacked == chunk));
        let mut text = |good: &str| {
            String::from_utf8_lossy(&damage_bytes(&mut rng, good.as_bytes())).into_owned()
        };
        if let Ok(id) = text("0ac75c3306-1-083e").parse::<SnapshotId>() {
            assert!(leftoff_core::is_blob_name(&id.to_string()));
        }
        if let Some(task) = Task::from_key(&text("fix=2f=e6=8a=a5.x")) {
            assert_eq!(Task::from_key(&task.key()), Some(task));
        }
        let digest = text(&format!("blake3:{hash}"));
        assert!(
            digest
                .parse::<Digest>()
                .map_or(true, |it| it.to_string().eq_ignore_ascii_case(&digest))
        );
        let path = text("a\u{fffd}e9\u{fffd}ef");
        assert!(leftoff_core::text::decode(path.clone()).len() <= path.len());
        let body = text("<Error><Code>SlowDown</Code><Url>/a?hush=1</Url></Error>");
        assert!(!SinkError::from_storage(503, &body).message.contains("hush=1"));
        let date = text("Sun, 06 Nov 2094 08:49:37 GMT");
        let wait = SinkError::wait_asked(|_| Some(&date));
        assert!(wait.is_none() || date.contains(|c: char| c.is_ascii_digit()));
    }
}

#[test]
fn a_workspace_outlives_damage_to_what_it_remembers() {
    let world = World::stored_in("folder");
    let source = world.clone("source");
    source.sh("leftoff run --run one -- sh -c 'echo more >> a.txt'; leftoff log");
    let files =
        source.sh("find ~/.local/state -name held -o -name line.json -o -name 'runs-*.json'");
    let files: Vec<_> = files.lines().map(|path| (path, std::fs::read(path).unwrap())).collect();
    assert_eq!(files.len(), 3);
    let mut rng = Rng::with_seed(9);
    for round in 0..rounds(9) {
        let (path, good) = &files[round as usize % 3];
        std::fs::write(path, damage_bytes(&mut rng, good)).unwrap();
        let json =
            source.sh(&format!("leftoff log >&2; echo {round} > new; leftoff snapshot --json"));
        assert!(Manifest::parse(json.as_bytes()).unwrap().complete);
    }
}
