use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use leftoff_core::{
    Blob, Capabilities, Catalog, Damage, Deadline, ErrorKind, Pick, Privacy, SinkError, SnapshotId,
    SnapshotSink, Stored, Swept, Task, Transfer, Upload, Viewer, async_trait,
};
use tracing::{debug, warn};

use crate::alias::key_id;
use crate::census::{Census, is_own, locked_out};
use crate::upload::KeyedUpload;
use crate::view::View;
use crate::{Key, notice};

/// How many tasks' names are read at once.
const AT_ONCE: usize = 8;

/// The same store behind these keys. The first one writes, and all of them read.
///
/// With no key it stays plain, but a task that is encrypted is an error and not an empty one.
pub fn protect(sink: Box<dyn SnapshotSink>, keys: Vec<Key>) -> Box<dyn SnapshotSink> {
    Box::new(Protected { store: sink.into(), keys, has_locked_tasks: AtomicBool::new(false) })
}

struct Protected {
    store: Arc<dyn SnapshotSink>,
    keys: Vec<Key>,
    has_locked_tasks: AtomicBool,
}

impl Protected {
    /// One for each key, in their order.
    fn views(&self, task: &Task) -> Result<Vec<View>, SinkError> {
        if self.keys.is_empty() {
            return Ok(vec![View::plain(&self.store, task)]);
        }
        self.keys.iter().map(|key| View::keyed(&self.store, key, task)).collect()
    }

    fn admit(&self, view: &View, mut found: Vec<Stored>) -> Result<Vec<Stored>, SinkError> {
        notice::take_out(&mut found, &self.keys)?;
        Ok(view.claim(found))
    }

    /// What `read` finds in all views.
    async fn gather<F: Future<Output = Result<Vec<Stored>, SinkError>>>(
        &self,
        task: &Task,
        read: impl Fn(View) -> F,
    ) -> Result<Vec<Stored>, SinkError> {
        let read = &read;
        let each = |view: View| async move { self.admit(&view, read(view.clone()).await?) };
        let found = try_join_all(self.views(task)?.into_iter().map(each)).await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Fails if a task looks empty only for want of the right key.
    async fn confirm_absence(&self, task: &Task, by: Deadline) -> Result<(), SinkError> {
        if self.store.privacy().needs_task_names {
            return Ok(());
        }
        // Credentials may well be for one task alone.
        let census = Census::take(&*self.store, &self.keys, task, by).await;
        match census.inspect_err(|error| debug!("the store's keys are not known: {error}")) {
            Ok(Census { is_plain: true, .. }) => {
                let message = format!(
                    "the snapshots of {task} are not encrypted, and a key is set, so they are refused"
                );
                return Err(SinkError::new(ErrorKind::Key, message));
            }
            Ok(Census { other_key: Some(other), has_own: false, .. }) => {
                return Err(locked_out(&other, &self.keys));
            }
            Ok(Census { other_key: Some(other), .. })
                if !self.has_locked_tasks.swap(true, Relaxed) =>
            {
                warn!("{task} is new, or else is encrypted with another key, such as {other}");
            }
            _ => {}
        }
        Ok(())
    }

    /// Fails if a task's first plain snapshot would leave the machine for a store in which all else
    /// is encrypted: someone has forgotten the key.
    async fn check_plain_start(&self, task: &Task, by: Deadline) -> Result<(), SinkError> {
        let Capabilities { can_remove: can_list, leaves_machine, .. } = self.store.capabilities();
        let by = Deadline::after(by.remaining() / 8);
        if can_list && let Err(error) = self.confirm_absence(task, by).await {
            if leaves_machine {
                return Err(error);
            }
            warn!("{task} is stored plain, although {error}");
        }
        Ok(())
    }

    async fn unless_locked(
        &self,
        found: Vec<Stored>,
        task: &Task,
        by: Deadline,
    ) -> Result<Vec<Stored>, SinkError> {
        if found.is_empty() {
            self.confirm_absence(task, by).await?;
        }
        Ok(found)
    }

    fn origin<'a>(&'a self, stored: &'a Stored) -> &'a Arc<dyn SnapshotSink> {
        stored.origin().unwrap_or(&self.store)
    }
}

#[async_trait]
impl SnapshotSink for Protected {
    fn capabilities(&self) -> Capabilities {
        self.store.capabilities()
    }

    fn privacy(&self) -> Privacy {
        let mut privacy = self.store.privacy();
        privacy.key_ids.extend(self.keys.iter().map(|key| key.id().to_owned()));
        privacy.has_locked_tasks |= self.has_locked_tasks.load(Relaxed);
        privacy
    }

    async fn open(&self, task: &Task, deadline: Deadline) -> Result<Box<dyn Upload>, SinkError> {
        let mut views = self.views(task)?;
        let (first, mut older, mut latest) = (views.remove(0), Vec::new(), Vec::new());
        for view in views {
            let found = match view.sink.latest(&view.task, deadline).await {
                // As with the first key, a plain snapshot is not in the way of an encrypted one.
                Err(error) if error.kind == ErrorKind::Key => continue,
                found => self.admit(&view, found?)?,
            };
            older.push((view, found.iter().filter_map(|it| it.manifest.id.clone()).collect()));
            latest.extend(found);
        }
        let upload = first.sink.open(&first.task, deadline).await?;
        let heads = upload.latest().to_vec();
        let admitted = async {
            if self.keys.is_empty() && heads.is_empty() {
                self.check_plain_start(task, deadline).await?;
            }
            self.admit(&first, heads)
        };
        match admitted.await {
            Ok(found) => latest.extend(found),
            Err(error) => {
                upload.abort().await;
                return Err(error);
            }
        }
        let Some(key) = self.keys.first().cloned() else { return Ok(upload) };
        Ok(Box::new(KeyedUpload {
            store: self.store.clone(),
            key,
            upload,
            latest,
            older,
            deadline,
        }))
    }

    async fn list(&self, task: &Task, by: Deadline) -> Result<Vec<Stored>, SinkError> {
        let found = self.gather(task, |view| async move { view.sink.list(&view.task, by).await });
        self.unless_locked(found.await?, task, by).await
    }

    async fn catalog(
        &self,
        task: &Task,
        pick: Pick<'_>,
        by: Deadline,
    ) -> Result<Catalog, SinkError> {
        let mut all = Catalog::default();
        for view in self.views(task)? {
            let catalog = view.sink.catalog(&view.task, pick, by).await?;
            all.read.extend(self.admit(&view, catalog.read)?);
            all.passed_over.extend(catalog.passed_over);
            all.unreadable.extend(catalog.unreadable);
        }
        if all.read.is_empty() && all.passed_over.is_empty() && all.unreadable.is_empty() {
            self.confirm_absence(task, by).await?;
        }
        Ok(all)
    }

    async fn latest(&self, task: &Task, by: Deadline) -> Result<Vec<Stored>, SinkError> {
        let found = self.gather(task, |view| async move { view.sink.latest(&view.task, by).await });
        self.unless_locked(found.await?, task, by).await
    }

    async fn get(
        &self,
        task: &Task,
        id: &SnapshotId,
        by: Deadline,
    ) -> Result<Option<Stored>, SinkError> {
        let get =
            |view: View| async move { view.sink.get(&view.task, id, by).await.map(Vec::from_iter) };
        let found = self.gather(task, get).await?.pop();
        if found.is_none() {
            // This fails if the key is the reason.
            self.catalog(task, &|_| false, by).await?;
        }
        Ok(found)
    }

    async fn fetch(
        &self,
        snapshot: &Stored,
        names: &[String],
        transfer: &Transfer,
    ) -> Vec<Result<Blob, SinkError>> {
        self.origin(snapshot).fetch(snapshot, names, transfer).await
    }

    async fn verify(&self, mut snapshots: &[Stored], transfer: &Transfer) -> Vec<Damage> {
        let mut found = Vec::new();
        while let Some(sink) = snapshots.first().map(|first| self.origin(first)) {
            let other = snapshots.iter().position(|it| !Arc::ptr_eq(self.origin(it), sink));
            let (alike, rest) = snapshots.split_at(other.unwrap_or(snapshots.len()));
            found.extend(sink.verify(alike, transfer).await);
            snapshots = rest;
        }
        found
    }

    async fn tasks(&self, by: Deadline) -> Result<Vec<Task>, SinkError> {
        let (own, others): (Vec<_>, Vec<_>) =
            self.store.tasks(by).await?.into_iter().partition(|name| is_own(name, &self.keys));
        match others.iter().find_map(key_id) {
            Some(other) if own.is_empty() => return Err(locked_out(other, &self.keys)),
            _ if others.is_empty() => {}
            _ => warn!("tasks that take another key, or none, are left out: {}", others.len()),
        }
        let real_name = |name: Task| async move {
            match self.keys.iter().find(|key| Some(key.id()) == key_id(&name)) {
                Some(key) => View::keyed(&self.store, key, &name)?.real_name(by).await,
                None => Ok(name),
            }
        };
        let names: BTreeSet<_> =
            stream::iter(own).map(real_name).buffer_unordered(AT_ONCE).try_collect().await?;
        Ok(names.into_iter().collect())
    }

    async fn remove(&self, task: &Task, ids: &[SnapshotId], by: Deadline) -> Result<(), SinkError> {
        for view in self.views(task)? {
            view.sink.remove(&view.task, ids, by).await?;
        }
        Ok(())
    }

    async fn sweep(
        &self,
        task: &Task,
        assume_removed: Option<&[SnapshotId]>,
        by: Deadline,
    ) -> Result<Swept, SinkError> {
        let mut total = Swept::default();
        for view in self.views(task)? {
            let swept = view.sink.sweep(&view.task, assume_removed, by).await?;
            total.objects += swept.objects;
            total.bytes += swept.bytes;
            total.deferred |= swept.deferred;
        }
        Ok(total)
    }

    /// A store's own viewer could show only what it can read.
    fn viewer(&self) -> Option<&dyn Viewer> {
        self.store.viewer().filter(|_| self.keys.is_empty())
    }
}
