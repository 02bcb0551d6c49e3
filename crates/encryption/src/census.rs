//! Tells a task that has no snapshot from one whose key is wrong or missing.
//!
//! Without its key, a task's alias cannot be worked out. All that can be known is which keys the
//! store has tasks under.

use std::collections::BTreeSet;

use leftoff_core::{Deadline, ErrorKind, FORMAT, Manifest, SinkError, SnapshotSink, Task};

use crate::Key;
use crate::alias::key_id;

/// In a store that cannot list its tasks, this one has an empty snapshot for each key in use.
const REGISTER: &str = "leftoff-keys";

/// What a store has snapshots of.
#[derive(Default)]
pub(crate) struct Census {
    /// The id of some key that was not given.
    pub(crate) other_key: Option<String>,
    /// Any task that the keys given open, or with no key any plain one, as far as is known.
    pub(crate) has_own: bool,
    /// The task that was asked for is there, but plain.
    pub(crate) is_plain: bool,
}

/// Whether a task that the store calls so is one that these keys read.
pub(crate) fn is_own(name: &Task, keys: &[Key]) -> bool {
    key_id(name).map_or(keys.is_empty(), |id| keys.iter().any(|key| key.id() == id))
}

impl Census {
    /// This never tells the store the task's name, unless the store has shown that it knows it.
    pub(crate) async fn take(
        sink: &dyn SnapshotSink,
        keys: &[Key],
        task: &Task,
        by: Deadline,
    ) -> Result<Self, SinkError> {
        if !sink.capabilities().can_remove {
            let mut registered = registered(sink, by).await?;
            let count = registered.len();
            registered.retain(|id| keys.iter().all(|key| key.id() != id));
            let has_own = keys.is_empty() || registered.len() < count;
            return Ok(Self { other_key: registered.pop_first(), has_own, is_plain: false });
        }
        let names = sink.task_names(by).await?;
        let first_used = async |fits: &(dyn Fn(&Task) -> bool + Sync)| {
            for name in &names {
                if fits(name) && !sink.catalog(name, &|_| false, by).await?.passed_over.is_empty() {
                    return Ok(Some(name));
                }
            }
            Ok::<_, SinkError>(None)
        };
        let locked = first_used(&|name| key_id(name).is_some() && !is_own(name, keys)).await?;
        Ok(Self {
            other_key: locked.and_then(key_id).map(Into::into),
            has_own: locked.is_some() && first_used(&|name| is_own(name, keys)).await?.is_some(),
            is_plain: first_used(&|name| name == task && !is_own(name, keys)).await?.is_some(),
        })
    }
}

/// The error for a store that has encrypted tasks, and none that these keys read.
pub(crate) fn locked_out(other_key: &str, keys: &[Key]) -> SinkError {
    let cause = match keys.first() {
        None => "no key is set".into(),
        Some(key) => format!("the key {} is wrong, or has not been used there yet", key.id()),
    };
    let message = format!("the store's tasks are encrypted with the key {other_key:.8}: {cause}");
    SinkError::new(ErrorKind::Key, message)
}

async fn registered(sink: &dyn SnapshotSink, by: Deadline) -> Result<BTreeSet<String>, SinkError> {
    let entries = sink.latest(&REGISTER.parse().map_err(SinkError::permanent)?, by).await?;
    Ok(entries.iter().filter_map(|it| Some(it.manifest.id.as_ref()?.line().to_owned())).collect())
}

/// Makes sure that a census finds this key in use.
pub(crate) async fn register(
    sink: &dyn SnapshotSink,
    key: &Key,
    by: Deadline,
) -> Result<(), SinkError> {
    if sink.capabilities().can_remove
        || sink.privacy().needs_task_names
        || registered(sink, by).await?.contains(key.id())
    {
        return Ok(());
    }
    let id = Some(format!("{}-1-key", key.id()).parse()?);
    let upload = sink.open(&REGISTER.parse().map_err(SinkError::permanent)?, by).await?;
    upload.commit(&Manifest { format: FORMAT, id, ..Manifest::default() }).await
}
