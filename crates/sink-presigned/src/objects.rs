use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use leftoff_content::{Chunk, ChunkStore, Envelope, LARGEST_CHUNK, LendingStore, parse_document};
use leftoff_core::{Cipher, Deadline, SinkError, Stored, Task, async_trait};

use crate::http::Http;
use crate::{Issuer, Limits, Listed, SignedUrl, Wanted};

const AT_ONCE: usize = 16;
const USUAL_BATCH: usize = 500;

/// One task's objects.
#[derive(Clone)]
pub(crate) struct Objects {
    pub(crate) issuer: Arc<dyn Issuer>,
    pub(crate) http: Http,
    pub(crate) task: Task,
    pub(crate) upload: String,
    pub(crate) limits: Limits,
    pub(crate) cipher: Option<Arc<dyn Cipher>>,
}

fn only<T>(answers: Vec<T>) -> Result<T, SinkError> {
    let [answer] =
        answers.try_into().map_err(|_| SinkError::permanent("the issuer gave no URL"))?;
    Ok(answer)
}

fn wanted(chunk: &Chunk) -> Wanted {
    let mime_type = "application/octet-stream".into();
    Wanted { name: chunk.name(), size: chunk.encoded_size, mime_type }
}

impl Objects {
    pub(crate) async fn read(&self, listed: Listed, by: Deadline) -> Result<Stored, SinkError> {
        let json = self.http.download(&listed.url, Envelope::LARGEST, by).await?;
        parse_document(&listed.name, json, Arc::new(self.clone()), listed.stored_at).await
    }

    pub(crate) async fn url(&self, name: String, by: Deadline) -> Result<SignedUrl, SinkError> {
        only(self.issuer.downloads(&self.task, &[name], by).await?)
    }

    pub(crate) async fn heads(&self, by: Deadline) -> Result<(Vec<Stored>, Limits), SinkError> {
        let listing = self.issuer.list(&self.task, false, by).await?;
        let reads = stream::iter(listing.documents).map(|listed| self.read(listed, by));
        Ok((reads.buffered(AT_ONCE).try_collect().await?, listing.limits))
    }

    pub(crate) async fn send(
        &self,
        object: Wanted,
        body: Bytes,
        by: Deadline,
    ) -> Result<(), SinkError> {
        let objects = [object];
        match only(self.issuer.uploads(&self.task, &self.upload, &objects, by).await?)? {
            Some(target) => self.http.upload(&target, &objects[0].mime_type, &body, by).await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl ChunkStore for Objects {
    async fn put(&self, chunk: &Chunk, encoded: Bytes, by: Deadline) -> Result<(), SinkError> {
        self.send(wanted(chunk), encoded, by).await
    }

    async fn get(&self, chunk: &Chunk, by: Deadline) -> Result<Bytes, SinkError> {
        self.http.download(&self.url(chunk.name(), by).await?, LARGEST_CHUNK, by).await
    }

    /// An issuer cannot delete, but it has an object only at the size that is asked for.
    async fn set_aside(&self, chunk: &Chunk, found: Bytes, by: Deadline) -> Result<(), SinkError> {
        self.send(Wanted { name: chunk.damaged_name(), ..wanted(chunk) }, found, by).await?;
        self.send(Wanted { size: 0, ..wanted(chunk) }, Bytes::new(), by).await?;
        if self.has(vec![chunk.clone()], by).await.get(chunk) == Some(&true) {
            return Err(SinkError::permanent("the issuer does not compare sizes"));
        }
        Ok(())
    }

    fn cipher(&self) -> Option<Arc<dyn Cipher>> {
        self.cipher.clone()
    }
}

#[async_trait]
impl LendingStore for Objects {
    async fn has(&self, chunks: Vec<Chunk>, by: Deadline) -> HashMap<Chunk, bool> {
        let batch = self.limits.batch.unwrap_or(USUAL_BATCH).max(1);
        let batches: Vec<_> = chunks.chunks(batch).map(<[_]>::to_vec).collect();
        let ask = |chunks: Vec<Chunk>| async move {
            let objects: Vec<_> = chunks.iter().map(wanted).collect();
            let targets = self.issuer.uploads(&self.task, &self.upload, &objects, by).await;
            let answers = targets.unwrap_or_default().into_iter().map(|target| target.is_none());
            chunks.into_iter().zip(answers).collect()
        };
        stream::iter(batches).map(ask).buffer_unordered(AT_ONCE).concat().await
    }
}
