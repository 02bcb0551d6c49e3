//! A large file goes from the store straight to its place, and only if it is needed there.

use std::io::{self, Read};
use std::pin::pin;
use std::sync::Arc;

use bytes::Buf;
use futures::StreamExt;
use leftoff_core::{Blob, BlobInfo, SinkError};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, mpsc};

use crate::older::Part;
use crate::reader::{Admitted, Reader, STOPPED};

/// Smaller blobs have too few chunks to hide a store's latency, so they are read many at once.
pub(crate) const WORTH_DEFERRING: u64 = 8 << 20;

/// A blob that this runtime reads each time that it is opened.
pub(crate) fn defer(reader: Reader, info: BlobInfo, all: Vec<Part>) -> Blob {
    let (runtime, blob) = (Handle::current(), Arc::new((reader, all, OnceCell::new())));
    Blob::deferred(info, move || {
        let ((sender, parts), blob) = (mpsc::channel(1), blob.clone());
        runtime.spawn(async move {
            let (reader, all, located) = &*blob;
            let located = located.get_or_init(|| reader.locate(info, all.clone())).await;
            let lacking = located.iter().filter(|part| part.nearby.is_none());
            let lacking = lacking.map(|part| part.chunk.clone()).collect();
            if let Err(error) = reader.prepare(lacking).await {
                let _ = sender.send(Err(error)).await;
                return;
            }
            let mut parts = pin!(reader.parts(located.clone()));
            while let Some(part) = parts.next().await
                && sender.send(part).await.is_ok()
            {}
        });
        Arriving { parts, current: Admitted::default() }
    })
}

struct Arriving {
    parts: mpsc::Receiver<Result<Admitted, SinkError>>,
    current: Admitted,
}

impl Read for Arriving {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.0.is_empty() {
            // The next part may be waiting for this one's share of memory.
            self.current = Admitted::default();
            let part = self.parts.blocking_recv();
            let part = part.ok_or_else(|| io::Error::other(STOPPED))?;
            self.current = part.map_err(io::Error::other)?;
        }
        (&mut self.current.0).reader().read(buffer)
    }
}
