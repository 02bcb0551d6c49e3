//! What a snapshot would come to. This stores nothing.

use std::path::PathBuf;

use leftoff_core::{Omission, Reason, SnapshotId, Task, heads, text};
use leftoff_timeline::Surveys;
use schemars::JsonSchema;
use serde::Serialize;

use crate::download::patient;
use crate::error::blocking;
use crate::held::TaskFiles;
use crate::pipeline::CancelOnDrop;
use crate::{Pipeline, Result};

/// What would travel, and what would not.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Preview {
    /// The task.
    pub task: Task,
    /// All that a new clone would lack.
    pub travels: Vec<Travelling>,
    /// The credentials that would stay on this machine.
    pub withheld: Vec<Omission>,
    /// What else would be left out.
    pub omissions: Vec<Omission>,
    /// The size of the content, before it is compressed and shared with earlier snapshots.
    pub bytes: u64,
}

/// One thing that would travel.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Travelling {
    /// A file, or a project's root.
    #[serde(with = "text")]
    #[schemars(with = "String")]
    pub path: PathBuf,
    /// What of it, unless that is a file's content.
    pub what: Option<String>,
}

/// How a workspace stands to its task's snapshots.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Relation {
    /// The snapshot that it last stored or restored.
    pub snapshot: Option<SnapshotId>,
    /// It has work or a conversation that the store lacks.
    pub unsent: bool,
    /// The store has work that it has not taken in.
    pub behind: bool,
    /// More than one means a fork.
    pub heads: Vec<SnapshotId>,
    /// Why the store could not be read. It then counts as unchanged.
    pub store_error: Option<String>,
}

impl Pipeline {
    async fn surveyed<T: Send + 'static>(
        &self,
        then: impl FnOnce(Surveys) -> T + Send + 'static,
    ) -> Result<Option<T>> {
        self.workspace.check_exists()?;
        let (cancel, pipeline) = (CancelOnDrop::default(), self.clone());
        let context = self.capture_context(cancel.0.clone());
        blocking(move || Ok(pipeline.survey(context, &pipeline.declarer(), None)?.map(then))).await
    }

    /// Reads the workspace as a snapshot would, and does not reach the store.
    pub async fn preview(&self) -> Result<Preview> {
        self.run_script().await;
        let (talk, sizes): (Vec<_>, Vec<_>) = self.preview_talk().await.into_iter().unzip();
        let _lock = self.workspace.lock(patient()).await?;
        let gather = move |surveys: Surveys| {
            let (work, gathered) = (surveys.work(), surveys.gather(&[]));
            (
                work,
                gathered.blobs.iter().map(|it| it.blob.size()).chain(sizes).sum(),
                gathered.manifest.omissions,
            )
        };
        let (work, bytes, omissions) = self.surveyed(gather).await?.unwrap_or_default();
        let (withheld, omissions) =
            omissions.into_iter().partition(|it| it.reason == Reason::Credential);
        let travels = work.into_iter().map(|it| Travelling { path: it.path, what: it.what });
        let root = self.workspace.root();
        let talk = talk.into_iter().map(|what| Travelling { path: root.into(), what: Some(what) });
        Ok(Preview {
            task: self.task.clone(),
            travels: travels.chain(talk).collect(),
            withheld,
            omissions,
            bytes,
        })
    }

    /// Compares the workspace with what it last stored or restored, and if it `asks_store` with
    /// that too. This changes neither.
    pub async fn relation(&self, asks_store: bool) -> Result<Relation> {
        let files = TaskFiles::new(&self.workspace, Some(&self.task));
        let (line, held) = (files.line(), files.held());
        let (is_new, print) = (held.id.is_none(), held.print);
        let differs = move |it: Surveys| {
            if is_new { !it.work().is_empty() } else { print != Some(it.print()) }
        };
        let latest = async {
            if asks_store { self.sink.latest(&self.task, patient()).await } else { Ok(Vec::new()) }
        };
        let talk = async { asks_store && self.has_unsent_talk().await };
        let (differs, latest, has_talk) = tokio::join!(self.surveyed(differs), latest, talk);
        let heads = heads(latest.iter().flatten());
        let is_stored = |id| {
            heads.iter().any(|it| it.manifest.id.as_ref() == Some(id) || it.manifest.supersedes(id))
        };
        let is_lost =
            asks_store && latest.is_ok() && held.id.as_ref().is_some_and(|id| !is_stored(id));
        let (taken, ids) =
            (held.taken(&line), heads.iter().filter_map(|it| it.manifest.id.clone()));
        let is_news = |id: &SnapshotId| !taken.contains(id) && !held.chosen_over.contains(id);
        Ok(Relation {
            unsent: differs?.unwrap_or(false) || is_lost || has_talk,
            behind: heads.iter().any(|head| head.manifest.id.as_ref().is_none_or(is_news)),
            heads: ids.collect(),
            store_error: latest.as_ref().err().map(ToString::to_string),
            snapshot: held.id,
        })
    }
}
