//! Times snapshots into a folder and back: `cargo bench -p leftoff-sink-localfs [-- MEGABYTES]`.
#![allow(clippy::print_stdout, reason = "a benchmark reports")]

use std::io::Write;
use std::time::Instant;

use leftoff_core::conformance::{blob, manifest, noise, put_all, soon, task, transfer};
use leftoff_core::{Blob, NamedBlob, SnapshotSink};
use leftoff_sink_localfs::LocalFsSink;

const MEGABYTE: usize = 1_000_000;

async fn time(label: &str, blobs: &[NamedBlob]) {
    let folder = tempfile::tempdir().unwrap();
    let sink = LocalFsSink::new(folder.path());
    let manifest = manifest(None, blobs);
    let mut upload = sink.open(&task(), soon()).await.unwrap();
    let start = Instant::now();
    put_all(&mut *upload, blobs).await.unwrap();
    upload.commit(&manifest).await.unwrap();
    let (stored, start) = (start.elapsed(), Instant::now());
    let latest = sink.latest(&task(), soon()).await.unwrap();
    let fetched = sink.fetch(&latest[0], &manifest.blob_names(), &transfer()).await;
    println!("{label}: stored in {stored:.1?}, fetched in {:.1?}", start.elapsed());
    assert!(fetched.iter().all(Result::is_ok));
}

fn text(size: usize) -> String {
    let lines = (0u32..)
        .map(|n| format!("+\tstatus = call_{:x}(device, {n});\n", n.wrapping_mul(n) % 4093));
    lines.take(size / 36).collect()
}

#[tokio::main]
async fn main() {
    let megabytes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(200);
    time("a small snapshot", &[blob("patch", text(200_000)), blob("state", text(5000))]).await;

    let mut file = tempfile::NamedTempFile::new().unwrap();
    (0..megabytes).for_each(|seed| file.write_all(&noise(seed, MEGABYTE)).unwrap());
    file.as_file().sync_all().unwrap();
    let large =
        NamedBlob { blob: Blob::from_file(file.path().into()).unwrap(), ..blob("large", "") };
    time(&format!("{megabytes} MB of noise"), &[large]).await;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().filter(|line| line.starts_with("VmHWM")).for_each(|peak| println!("{peak}"));

    time("45 MB of text", &[blob("patch", text(45 * MEGABYTE))]).await;
}
