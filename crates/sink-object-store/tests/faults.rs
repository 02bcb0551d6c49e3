//! The layout on a store that fails, stalls or tears, in virtual time.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use futures::stream::{BoxStream, StreamExt};
use leftoff_core::conformance::{self, *};
use leftoff_core::{Blob, ErrorKind, NamedBlob, SnapshotSink, async_trait};
use leftoff_sink_object_store::ObjectStoreSink;
use object_store::{memory::InMemory, path::Path, *};

const LATENCY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Refuse,
    Reset,
    Stall,
    /// A write takes effect and is reported as failed.
    LoseAnswer,
    /// Half of a write takes effect, and it is reported as failed.
    Tear,
}

#[derive(Debug, Default)]
struct Script {
    requests: Vec<String>,
    /// Strikes the request with this number, and every repeat of it.
    fault: Option<(usize, Fault)>,
}

#[derive(Clone, Debug, Default)]
struct Faulty(Arc<InMemory>, Arc<Mutex<Script>>);

impl fmt::Display for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("faulty")
    }
}

fn failure(kind: io::ErrorKind) -> Error {
    Error::Generic { store: "faulty", source: Box::new(io::Error::from(kind)) }
}

impl Faulty {
    fn sink(&self) -> ObjectStoreSink {
        ObjectStoreSink::new(Arc::new(self.clone()), "memory")
    }

    /// Sets the next fault, and gives the requests so far.
    fn script(&self, fault: Option<(usize, Fault)>) -> Vec<String> {
        std::mem::replace(&mut *self.1.lock().unwrap(), Script { requests: vec![], fault }).requests
    }

    async fn begin(&self, verb: &str, path: &Path) -> Result<Option<Fault>> {
        let fault = {
            let Script { requests, fault } = &mut *self.1.lock().unwrap();
            requests.push(format!("{verb} {path}"));
            fault.filter(|(step, _)| requests.get(*step) == requests.last()).map(|(_, fault)| fault)
        };
        tokio::time::sleep(LATENCY).await;
        match fault {
            Some(Fault::Stall) => std::future::pending().await,
            Some(Fault::LoseAnswer | Fault::Tear) if verb == "put" => Ok(fault),
            Some(Fault::Reset) => Err(failure(io::ErrorKind::ConnectionReset)),
            Some(_) => Err(failure(io::ErrorKind::PermissionDenied)),
            None => Ok(None),
        }
    }

    async fn size(&self) -> u64 {
        self.0.list(None).fold(0, async |sum, meta| sum + meta.unwrap().size).await
    }

    async fn paths(&self, folder: &str) -> Vec<Path> {
        let folder = format!("tasks/{}/{folder}", task().key()).into();
        self.0.list(Some(&folder)).map(|meta| meta.unwrap().location).collect().await
    }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(&self, path: &Path, body: PutPayload, _: PutOptions) -> Result<PutResult> {
        let Some(fault) = self.begin("put", path).await? else {
            return self.0.put(path, body).await;
        };
        let body = bytes::Bytes::from(body);
        let kept = if fault == Fault::Tear { body.len() / 2 } else { body.len() };
        self.0.put(path, body.slice(..kept).into()).await?;
        Err(failure(io::ErrorKind::ConnectionReset))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.begin(if options.head { "head" } else { "get" }, path).await?;
        self.0.get_opts(path, options).await
    }

    async fn list_with_delimiter(&self, folder: Option<&Path>) -> Result<ListResult> {
        self.begin("list", folder.unwrap()).await?;
        self.0.list_with_delimiter(folder).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = |store: Self, path: Path| async move {
            store.begin("delete", &path).await?;
            store.0.delete(&path).await.map(|()| path)
        };
        paths.then(move |path| delete(store.clone(), path.unwrap())).boxed()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        unreachable!("the layout lists one folder at a time")
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("no chunk is that large")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("the layout never copies")
    }
}

fn files(count: u64) -> Vec<NamedBlob> {
    (0..count).map(|n| blob(&format!("f{n}"), n.to_string())).collect()
}

#[tokio::test(start_paused = true)]
async fn it_conforms() {
    conformance::run(async || Faulty::default().sink()).await;
}

#[tokio::test(start_paused = true)]
async fn no_fault_at_any_step_costs_a_snapshot() {
    use Fault::*;
    let short = [Refuse, Reset, Stall, LoseAnswer, Tear].map(|fault| (fault, 2));
    for (fault, count) in short.into_iter().chain([(Stall, 1002), (Tear, 1002)]) {
        let mut blobs = files(count);
        blobs[1..].iter_mut().for_each(|named| named.blob = Blob::from_bytes("same"));
        for step in 0.. {
            let store = Faulty::default();
            let sink = store.sink();
            let first = save(&sink, None, &blobs[1..]).await;
            let second = manifest(Some(&first), &blobs);
            store.script(Some((step, fault)));
            let saved = try_save(&sink, &second, &blobs).await.is_ok();
            let by_then = store.1.lock().unwrap().requests.len();
            if saved {
                let _ = sink.remove(&task(), &[id(&first)], soon()).await;
            }
            let _ = sink.sweep(&task(), None, soon()).await;
            let requests = store.script(None);
            let Some(struck) = requests.get(step) else { break };
            if step < by_then {
                let attempts =
                    requests[..by_then].iter().filter(|&request| request == struck).count();
                let is_retried = fault == Reset
                    || (struck.starts_with("put") && matches!(fault, LoseAnswer | Tear));
                assert_eq!(attempts, if is_retried { 3 } else { 1 }, "{fault:?} at {struck}");
            }
            let latest = sink.latest(&task(), soon()).await.unwrap();
            let head = leftoff_core::heads(&latest)[0].clone();
            let head = &head.whole(&sink, &task(), soon()).await.unwrap();
            assert!(head.manifest == second || (!saved && head.manifest == first), "{struck}");
            assert_whole(&sink, head).await;
            assert_head(&sink, &save(&sink, Some(&second), &blobs).await).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_chunk_is_stored_again() {
    let (store, blobs) = (Faulty::default(), [blob("a", "one")]);
    let first = save(&store.sink(), None, &blobs).await;
    store.0.delete(&store.paths("chunks").await[0]).await.unwrap();
    assert_head(&store.sink(), &save(&store.sink(), Some(&first), &blobs).await).await;
}

#[tokio::test(start_paused = true)]
async fn a_head_without_a_twin_is_not_deleted() {
    let store = Faulty::default();
    let first = save(&store.sink(), None, &[]).await;
    store.0.delete(&store.paths("snapshots").await[0]).await.unwrap();
    save(&store.sink(), Some(&first), &[]).await;
    assert_eq!(store.paths("heads").await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_manifest_is_mended_or_stops_everything() {
    for (content, kind) in [("{", ErrorKind::Damaged), (r#"{"layout":9}"#, ErrorKind::Unsupported)]
    {
        let store = Faulty::default();
        let sink = store.sink();
        let saved = save(&sink, None, &[blob("a", "one")]).await;
        store.0.put(&store.paths("heads").await[0], "{".into()).await.unwrap();
        assert_head(&sink, &saved).await;
        store.0.put(&store.paths("snapshots").await[0], content.into()).await.unwrap();
        assert_eq!(sink.latest(&task(), soon()).await.unwrap_err().kind, kind);
        assert_eq!(sink.sweep(&task(), None, soon()).await.unwrap_err().kind, kind);
        assert_eq!(store.paths("chunks").await.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn checkpoints_stay_a_handful_of_round_trips() {
    let store = Faulty::default();
    let sink = store.sink();
    let mut blobs: Vec<_> = (0..500).map(|n| blob(&format!("f{n}"), noise(n, 1000))).collect();
    let mut last = save(&sink, None, &blobs).await;
    // A blob that the store holds is not read, so its file need not even exist.
    let gone = Blob::in_file("/nonexistent".into(), blobs[499].blob.info());
    blobs[499] = NamedBlob { blob: gone, ..blobs[499].clone() };
    for n in 0..30 {
        blobs[n] = blob(&format!("f{n}"), n.to_string());
        store.script(None);
        let start = tokio::time::Instant::now();
        last = save(&sink, Some(&last), &blobs).await;
        assert_eq!(start.elapsed().as_millis() / LATENCY.as_millis(), 6);
        let is_chunk =
            |request: &&String| request.starts_with("put") && request.contains("/chunks/");
        assert_eq!(store.script(None).iter().filter(is_chunk).count(), 1);
    }
    let start = tokio::time::Instant::now();
    assert_head(&sink, &last).await;
    assert_eq!(start.elapsed().as_millis() / LATENCY.as_millis(), 3);
    assert_eq!(store.paths("heads").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_of_many_files_stores_only_the_pages_that_changed() {
    let (store, mut blobs) = (Faulty::default(), files(10_000));
    let sink = store.sink();
    let first = save(&sink, None, &blobs).await;
    let (whole, before) = (first.to_json().len() as u64, store.size().await);
    assert!(before < whole / 3, "{before} of {whole}");

    blobs[5000] = blob("f5000", "edited");
    blobs.insert(5001, blob("added", "new"));
    let second = save(&sink, Some(&first), &blobs).await;
    let added = store.size().await - before;
    assert!(added < before / 4, "{added} after {before}");

    store.script(None);
    assert_eq!(sink.catalog(&task(), &|_| true, soon()).await.unwrap().read.len(), 2);
    sink.remove(&task(), &[id(&first)], soon()).await.unwrap();
    sink.sweep(&task(), None, soon()).await.unwrap();
    let reads_a_chunk = |request: &String| request.starts_with("get") && request.contains("chunks");
    assert!(!store.script(None).iter().any(reads_a_chunk), "upkeep needs no page");
    assert_head(&sink, &second).await;
}

#[tokio::test(start_paused = true)]
async fn damage_behind_an_abridged_manifest_is_found_and_not_inherited() {
    for (chunk, verifies_first) in [(0, true), (1, true), (1, false)] {
        let (store, blobs) = (Faulty::default(), files(1001));
        let sink = store.sink();
        let first = save(&sink, None, &blobs).await;
        let puts = store.script(None);
        let mut chunks = puts.iter().filter(|request| request.contains("/chunks/"));
        // The files' content goes first, and then the pages.
        let path = Path::from(&chunks.nth(chunk).unwrap()["put ".len()..]);
        let size = store.0.head(&path).await.unwrap().size;
        store.0.put(&path, vec![0; size as usize].into()).await.unwrap();
        if verifies_first {
            let latest = sink.latest(&task(), soon()).await.unwrap();
            let damage = sink.verify(&latest, &transfer()).await.remove(0);
            assert_eq!(damage.len(), [blobs.len(), 1][chunk]);
            assert!(damage[0].1.message.contains("is set aside"), "{:?}", damage[0]);
        }
        let mut upload = sink.open(&task(), soon()).await.unwrap();
        assert!(upload.has_holes(&id(&first)).await);
        upload.abort().await;
        assert_head(&sink, &save(&sink, Some(&first), &blobs).await).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_history_is_read_many_snapshots_to_a_round_trip() {
    let store = Faulty::default();
    let first = id(&save(&store.sink(), None, &[]).await).to_string();
    let path = store.paths("snapshots").await.remove(0);
    let document = store.0.get(&path).await.unwrap().bytes().await.unwrap();
    for n in 1..10_000 {
        let copy = |text: &str| text.replace(&first, &format!("copy-{n}-x"));
        let document = copy(str::from_utf8(&document).unwrap());
        store.0.put(&copy(path.as_ref()).into(), document.into()).await.unwrap();
    }
    let start = tokio::time::Instant::now();
    assert_eq!(store.sink().catalog(&task(), &|_| true, soon()).await.unwrap().read.len(), 10_000);
    assert_eq!(start.elapsed().as_millis() / LATENCY.as_millis(), 2 + 79);
}
