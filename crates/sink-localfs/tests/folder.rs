//! The folder store, on a real file system.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use leftoff_core::conformance::{self, assert_head, blob, id, noise, put_all, save, soon, task};
use leftoff_core::{Registry, SinkConfig, SnapshotSink};
use leftoff_sink_localfs::LocalFsSink;

fn everything_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| [everything_in(&path), vec![path]].concat()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn it_conforms() {
    let (parent, count) = (tempfile::tempdir().unwrap(), AtomicUsize::new(0));
    let fresh = || parent.path().join(count.fetch_add(1, Relaxed).to_string());
    conformance::run(async || LocalFsSink::new(fresh())).await;
}

#[tokio::test]
async fn reading_creates_nothing_and_writing_creates_private_folders() {
    let parent = tempfile::tempdir().unwrap();
    let sink = LocalFsSink::new(parent.path().join("a/store"));
    assert!(sink.latest(&task(), soon()).await.unwrap().is_empty());
    assert!(sink.tasks(soon()).await.unwrap().is_empty());
    sink.remove(&task(), &[leftoff_core::SnapshotId::first()], soon()).await.unwrap();
    assert_eq!(sink.sweep(&task(), None, soon()).await.unwrap(), Default::default());
    assert!(everything_in(parent.path()).is_empty());

    save(&sink, None, &[blob("a", "one")]).await;
    for folder in everything_in(parent.path()).iter().filter(|path| path.is_dir()) {
        assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700, "{folder:?}");
    }
}

#[tokio::test]
async fn any_folder_name_will_do() {
    let parent = tempfile::tempdir().unwrap();
    let mut names = vec![&b"a b#1"[..], b"%41?", "报告".as_bytes(), b"a\nb", b"a\\b", b"x/../y"];
    if cfg!(target_os = "linux") {
        names.push(b"caf\xe9");
    }
    for name in names {
        let path = parent.path().join(OsStr::from_bytes(name));
        let sink = LocalFsSink::new(&path);
        assert_head(&sink, &save(&sink, None, &[blob("a", "one")]).await).await;
        assert_eq!(everything_in(&path).iter().filter(|path| path.is_file()).count(), 3);
    }
}

#[tokio::test]
async fn a_store_that_is_a_file_is_an_error_and_not_empty() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let sink = LocalFsSink::new(file.path());
    let error = sink.latest(&task(), soon()).await.unwrap_err();
    assert!(error.message.contains(file.path().to_str().unwrap()), "{error}");
    assert!(sink.open(&task(), soon()).await.is_err());
}

#[tokio::test]
async fn what_a_killed_writer_left_goes_once_its_lease_is_over() {
    let store = tempfile::tempdir().unwrap();
    let sink = LocalFsSink::new(store.path());
    let kept = save(&sink, None, &[blob("a", "one")]).await;
    let before = everything_in(store.path()).len();
    let mut upload = sink.open(&task(), soon()).await.unwrap();
    put_all(&mut *upload, &[blob("a", noise(1, 5000))]).await.unwrap();
    drop(upload);
    let folder = store.path().join("tasks").join(task().key());
    for staged in ["chunks/torn#1", "heads/torn.json#2", "writers/torn#1", "last-removal#1"] {
        fs::write(folder.join(staged), "half").unwrap();
    }
    assert!(sink.sweep(&task(), None, soon()).await.unwrap().deferred);
    assert_eq!(everything_in(store.path()).len(), before + 6);

    for path in everything_in(store.path()) {
        File::open(path)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(900))
            .unwrap();
    }
    assert_eq!(sink.sweep(&task(), None, soon()).await.unwrap().bytes, 5000 + 4 * 4);
    assert_eq!(everything_in(store.path()).len(), before);
    assert_head(&sink, &kept).await;

    sink.remove(&task(), &[id(&kept)], soon()).await.unwrap();
    sink.sweep(&task(), None, soon()).await.unwrap();
    assert!(everything_in(store.path()).iter().all(|path| path.is_dir()));
}

#[test]
fn addresses_and_settings_lead_to_the_folder() {
    let folder = |config: Box<dyn SinkConfig>| config.build().unwrap().capabilities().folder;
    for address in ["/srv/a b", "file:///srv/a%20b"] {
        assert_eq!(folder(Registry::sink_config(address).unwrap()), Some("/srv/a b".into()));
    }
    for address in ["file://relative/path", "file:///a#b"] {
        assert!(Registry::sink_config(address).is_err());
    }
    assert!(Registry::sink_config("").unwrap().build().is_err());
    let load = serde_json::from_str::<Box<dyn SinkConfig>>;
    assert_eq!(folder(load(r#"{"type":"localfs","path":"/a"}"#).unwrap()), Some("/a".into()));
    assert!(load(r#"{"type":"localfs","path":"/a","pth":"/b"}"#).is_err());
}
