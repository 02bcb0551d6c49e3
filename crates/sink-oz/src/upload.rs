use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use leftoff_core::{
    BlobInfo, Deadline, MANIFEST_NAME, Manifest, NamedBlob, PutOutcome, SinkError, Stored, Task,
    Transfer, Upload, async_trait, blocking,
};
use leftoff_sink_presigned::Target;
use serde::Serialize;
use tokio::sync::Semaphore;

use crate::packing::{
    Allotment, LARGEST_FILE, MOST_FILES, PACK_PREFIX, Pack, Packer, Slice, packs_for,
};
use crate::sink::{Committed, Shared};

const BATCH: usize = 25;
const PACK_TYPE: &str = "application/octet-stream";
const OVER_LIMIT: &str = "Oz takes 100 files of 25 MiB in a snapshot";

pub(crate) struct OzUpload {
    pub(crate) shared: Arc<Shared>,
    pub(crate) run: Task,
    pub(crate) deadline: Deadline,
    pub(crate) latest: Vec<Stored>,
    /// Whether `latest` is the server's word.
    pub(crate) was_listed: bool,
    pub(crate) generation: String,
    /// Whether the server may have committed the generation, which must then never be reused.
    pub(crate) may_be_committed: bool,
    pub(crate) packs: usize,
    /// A blob without slices is a file of its own.
    pub(crate) sent: BTreeMap<String, (BlobInfo, Option<Vec<Slice>>)>,
}

impl Drop for OzUpload {
    fn drop(&mut self) {
        // The server caps staged files, and clears them only at a commit.
        if !self.may_be_committed {
            self.shared.memory().spare_generation = Some(std::mem::take(&mut self.generation));
        }
    }
}

impl OzUpload {
    /// A target for each name and MIME type, or the outcome of having none.
    async fn targets(
        &self,
        files: &[(String, String)],
        by: Deadline,
    ) -> Vec<Result<Target, PutOutcome>> {
        let client = &self.shared.client;
        let asked = files
            .chunks(BATCH)
            .map(|batch| client.targets(&self.run, &self.generation, batch.to_vec(), by));
        let answers = join_all(asked.collect::<Vec<_>>()).await;
        let target = |place: usize| match &answers[place / BATCH] {
            Ok(targets) => targets.get(place % BATCH).cloned().ok_or_else(|| {
                PutOutcome::Failed(SinkError::permanent("Oz gave no upload target for it"))
            }),
            Err(error) => Err(PutOutcome::Failed(error.clone())),
        };
        (0..files.len()).map(target).collect()
    }

    async fn send(
        &self,
        target: &Target,
        mime: &str,
        body: &Bytes,
        by: Deadline,
    ) -> Result<(), PutOutcome> {
        self.shared.client.api.http.upload(target, mime, body, by).await.map_err(PutOutcome::Failed)
    }

    async fn send_plain(
        &self,
        named: &NamedBlob,
        target: Result<Target, PutOutcome>,
        memory: &Semaphore,
        transfer: &Transfer,
    ) -> Result<(), PutOutcome> {
        let (target, blob) = (target?, named.blob.clone());
        let _share = memory.acquire_many(blob.size() as u32).await;
        let read = transfer.deadline.bound(async { Ok(blocking(move || blob.read()).await) }).await;
        let body =
            read.map_err(PutOutcome::Failed)?.map_err(|e| PutOutcome::Unreadable(e.to_string()))?;
        self.send(&target, &named.mime_type, &body, transfer.deadline).await?;
        transfer.advance(named.blob.size());
        Ok(())
    }

    /// The slices of each packed blob that arrived whole, by its place.
    async fn send_packs(
        &self,
        packer: Packer,
        packs: Vec<(String, Result<Target, PutOutcome>)>,
        transfer: &Transfer,
    ) -> BTreeMap<usize, Result<Vec<Slice>, PutOutcome>> {
        let read = stream::unfold((packer, packs.into_iter()), |(mut packer, mut packs)| {
            blocking(move || Some(((packs.next()?, packer.next_pack()), (packer, packs))))
        });
        let send = read.map(|((name, target), mut pack): (_, Pack)| async move {
            let body = std::mem::take(&mut pack.bytes);
            let sent = async { self.send(&target?, PACK_TYPE, &body, transfer.deadline).await };
            (name, sent.await, pack)
        });
        let time_is_up = tokio::time::sleep(transfer.deadline.remaining());
        let sent: Vec<(String, _, _)> =
            send.buffered(2).take_until(time_is_up).boxed().collect().await;
        let mut results = BTreeMap::new();
        for (name, sent, pack) in sent {
            for (place, offset, length) in pack.parts {
                transfer.advance(length);
                let result = results.entry(place).or_insert(Ok(Vec::new()));
                match (&sent, &mut *result) {
                    (Ok(()), Ok(slices)) => {
                        slices.push(Slice { pack: name.clone(), offset, length })
                    }
                    (Err(failure), _) => *result = Err(failure.clone()),
                    (Ok(()), Err(_)) => {}
                }
            }
            for (place, error) in pack.unreadable {
                results.insert(place, Err(PutOutcome::Unreadable(error.to_string())));
            }
        }
        results
    }
}

/// The manifest's JSON, with our own key for the blobs that are packed.
fn document(
    manifest: &Manifest,
    packed: BTreeMap<&String, &Vec<Slice>>,
) -> Result<Bytes, SinkError> {
    #[derive(Serialize)]
    struct Document<'a> {
        #[serde(flatten)]
        manifest: &'a Manifest,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        packed: BTreeMap<&'a String, &'a Vec<Slice>>,
    }
    // It takes its parent's place, and so must count as a head.
    let head = manifest.unchanged.then(|| Manifest { unchanged: false, ..manifest.clone() });
    let document = Document { manifest: head.as_ref().unwrap_or(manifest), packed };
    let json = serde_json::to_vec(&document).map_err(SinkError::permanent)?;
    if json.len() > LARGEST_FILE {
        let files = manifest.files.len();
        let message = format!("the manifest of {files} files is over Oz's limit of 25 MiB");
        return Err(SinkError::permanent(message));
    }
    Ok(json.into())
}

#[async_trait]
impl Upload for OzUpload {
    fn latest(&self) -> &[Stored] {
        &self.latest
    }

    async fn put(&mut self, blobs: &[NamedBlob], transfer: &Transfer) -> Vec<PutOutcome> {
        blobs.iter().for_each(|named| drop(self.sent.remove(&named.name)));
        let used = self.packs + self.sent.values().filter(|(_, slices)| slices.is_none()).count();
        let Allotment { plain, packed } = Allotment::new(blobs, MOST_FILES.saturating_sub(used));
        let size = packed.iter().map(|&place| blobs[place].blob.size()).sum();
        let count = if packed.is_empty() { 0 } else { packs_for(size) };
        let packs: Vec<_> =
            (0..count).map(|n| format!("{PACK_PREFIX}{}", self.packs + n)).collect();
        self.packs += count;
        let files =
            plain.iter().map(|&place| (blobs[place].name.clone(), blobs[place].mime_type.clone()));
        let files: Vec<_> =
            files.chain(packs.iter().map(|name| (name.clone(), PACK_TYPE.into()))).collect();
        let mut targets = self.targets(&files, transfer.deadline).await;
        let packs = packs.into_iter().zip(targets.split_off(plain.len())).collect();

        let mut results = vec![Err(PutOutcome::Skipped(OVER_LIMIT.into())); blobs.len()];
        let memory = Semaphore::new(2 * LARGEST_FILE);
        let waiting = packed.iter().map(|&place| (place, blobs[place].blob.clone())).collect();
        // Packs go first and alone for the sake of memory, but leave time for the plain files.
        let share = if plain.is_empty() { 1.0 } else { 0.9 };
        let early = transfer.until(Deadline::after(transfer.deadline.remaining().mul_f32(share)));
        let mut slices = self.send_packs(Packer::new(waiting), packs, &early).await;
        for place in packed {
            let is_whole = |slices: &[Slice]| {
                slices.iter().map(|slice| slice.length).sum::<u64>() == blobs[place].blob.size()
            };
            results[place] = match slices.remove(&place) {
                Some(Ok(slices)) if is_whole(&slices) => Ok(Some(slices)),
                Some(Err(failure)) => Err(failure),
                _ => Err(PutOutcome::Failed(SinkError::timed_out())),
            };
        }
        let sends = plain.iter().zip(targets);
        let sends =
            sends.map(|(&place, target)| self.send_plain(&blobs[place], target, &memory, transfer));
        let sent = join_all(sends.collect::<Vec<_>>()).await;
        plain.iter().zip(sent).for_each(|(&place, sent)| results[place] = sent.map(|()| None));

        let record = |(named, result): (&NamedBlob, Result<_, _>)| match result {
            Ok(slices) => {
                self.sent.insert(named.name.clone(), (named.blob.info(), slices));
                PutOutcome::Stored
            }
            Err(outcome) => outcome,
        };
        blobs.iter().zip(results).map(record).collect()
    }

    async fn commit(mut self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError> {
        let (mut files, mut packed) = (BTreeSet::new(), BTreeMap::new());
        for (name, info) in &manifest.blobs {
            match self.sent.get(name).filter(|(sent, _)| sent == info) {
                None => return Err(SinkError::never_stored(name)),
                Some((_, None)) => drop(files.insert(name.clone())),
                Some((_, Some(slices))) => {
                    files.extend(slices.iter().map(|slice| slice.pack.clone()));
                    packed.insert(name, slices);
                }
            }
        }
        let listed = self.latest.first().map(|stored| Committed::from(&stored.manifest));
        let held = self.shared.memory().committed.get(&self.run).cloned().or(listed);
        if manifest.unchanged
            && held.as_ref().and_then(|held| held.id.as_ref()) != manifest.parent.as_ref()
        {
            return Err(SinkError::unsupported("keep a run's record beside newer work"));
        }
        let document = document(manifest, packed)?;

        let (client, by) = (&self.shared.client, self.deadline);
        let file = vec![(MANIFEST_NAME.into(), "application/json".into())];
        let target = client.targets(&self.run, &self.generation, file, by).await?.pop();
        let target =
            target.ok_or_else(|| SinkError::permanent("Oz gave no target for the manifest"))?;
        client.api.http.upload(&target, "application/json", &document, by).await?;
        // Part of the work beats none. A parent may be a checkpoint that the listing does not show.
        let displaces_nothing_whole = match held {
            Some(held) => held.is_degraded && held.id == manifest.parent,
            None => self.was_listed && manifest.parent.is_none(),
        };
        if manifest.is_degraded() && !displaces_nothing_whole {
            let problem = manifest.problems().into_iter().next().unwrap_or_default();
            let message = format!("not committed, so as to spare the last checkpoint: {problem}");
            return Err(SinkError::permanent(message));
        }
        self.may_be_committed = true;
        let files: Vec<_> = files.iter().map(String::as_str).chain([MANIFEST_NAME]).collect();
        self.shared.client.commit(&self.run, &self.generation, &files, by).await?;
        self.shared.memory().committed.insert(self.run.clone(), manifest.into());
        Ok(())
    }
}
