use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use leftoff_core::{
    Blob, Capabilities, Deadline, MANIFEST_NAME, Manifest, Privacy, SinkError, SnapshotId,
    SnapshotSink, Stored, Task, Transfer, Upload, Viewer, async_trait, blocking,
};
use leftoff_sink_presigned::Api;

use crate::client::Client;
use crate::download::Locator;
use crate::packing::LARGEST_FILE;
use crate::upload::OzUpload;
use crate::workload::WorkloadToken;

/// Keeps one checkpoint for each run through the Oz API. The task is the run's id.
pub struct OzSink(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) client: Client,
    memory: Mutex<Memory>,
}

#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) spare_generation: Option<String>,
    /// The listing does not show what the running execution has committed.
    pub(crate) committed: HashMap<Task, Committed>,
}

/// A checkpoint that the server has taken.
#[derive(Clone)]
pub(crate) struct Committed {
    pub(crate) id: Option<SnapshotId>,
    pub(crate) is_degraded: bool,
}

impl From<&Manifest> for Committed {
    fn from(manifest: &Manifest) -> Self {
        Self { id: manifest.id.clone(), is_degraded: manifest.is_degraded() }
    }
}

impl Shared {
    pub(crate) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl OzSink {
    /// A sink for the server whose root is `url`.
    pub fn new(url: &str, key: String, workload_token: Option<String>) -> Result<Self, SinkError> {
        Self::vouched_for(url, key, workload_token.map(WorkloadToken::Given))
    }

    pub(crate) fn vouched_for(
        url: &str,
        key: String,
        workload_token: Option<WorkloadToken>,
    ) -> Result<Self, SinkError> {
        let client = Client { api: Api::new(url)?, key, workload_token };
        Ok(Self(Arc::new(Shared { client, memory: Mutex::default() })))
    }
}

#[async_trait]
impl SnapshotSink for OzSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            location: format!("oz+{}", self.0.client.api.base()),
            folder: None,
            leaves_machine: true,
            keeps_history: false,
            can_remove: false,
            checkpoint_interval: Duration::from_secs(5 * 60),
        }
    }

    async fn open(&self, task: &Task, deadline: Deadline) -> Result<Box<dyn Upload>, SinkError> {
        // An upload takes nothing from the listing, so its failure must not cost a checkpoint.
        let latest = self.list(task, Deadline::after(deadline.remaining() / 8)).await;
        let spare = self.0.memory().spare_generation.take();
        let now = jiff::Timestamp::now().as_millisecond();
        Ok(Box::new(OzUpload {
            shared: self.0.clone(),
            run: task.clone(),
            deadline,
            was_listed: latest.is_ok(),
            latest: latest.unwrap_or_default(),
            generation: spare.unwrap_or_else(|| format!("{now}-{}", SnapshotId::first().line())),
            may_be_committed: false,
            packs: 0,
            sent: BTreeMap::new(),
        }))
    }

    async fn list(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        let client = &self.0.client;
        let urls = client.attachments(task, deadline).await?;
        if urls.is_empty() {
            return Ok(Vec::new());
        }
        let no_manifest = || SinkError::damaged(format!("the run has no {MANIFEST_NAME}"));
        let url = urls.get(MANIFEST_NAME).ok_or_else(no_manifest)?;
        let json = client.api.http.download(url, LARGEST_FILE, deadline).await?;
        let parse = move || {
            Ok(vec![Stored::new(Manifest::parse(&json)?, None, Locator::parse(&json, urls)?)])
        };
        blocking(parse).await
    }

    async fn fetch(
        &self,
        snapshot: &Stored,
        names: &[String],
        transfer: &Transfer,
    ) -> Vec<Result<Blob, SinkError>> {
        match snapshot.locator::<Locator>() {
            Ok(found) => {
                found.fetch(&self.0.client.api.http, &snapshot.manifest, names, transfer).await
            }
            Err(error) => vec![Err(error); names.len()],
        }
    }

    fn privacy(&self) -> Privacy {
        let mut privacy = Privacy::default();
        privacy.needs_task_names = true;
        privacy
    }

    fn viewer(&self) -> Option<&dyn Viewer> {
        Some(&self.0.client)
    }
}
