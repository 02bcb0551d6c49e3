//! Naming a task, and finding the one that a workspace is after.

use futures::{StreamExt, stream};
use jiff::Timestamp;
use leftoff_core::{Origin, Project, SnapshotId, Stored, Task, heads};
use leftoff_timeline::random_name;
use schemars::JsonSchema;
use serde::Serialize;

use crate::download::patient;
use crate::workspace::project_source;
use crate::{Error, Result, Store, Workspace};

/// Each part of a task's name is cut to this many characters.
const LONGEST_PART: usize = 32;
const READ_AT_ONCE: usize = 16;

/// A task in a store, as its newest head shows it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct StoredTask {
    /// Its name.
    pub task: Task,
    /// That head.
    pub snapshot: Option<SnapshotId>,
    /// The repository's address, or else its folder's name.
    pub repository: Option<String>,
    /// The branch that was checked out.
    pub branch: Option<String>,
    /// The name of the machine that it came from.
    pub machine: Option<String>,
    /// When anything was last stored under it.
    #[schemars(with = "Option<String>")]
    pub time: Option<Timestamp>,
    /// The title of its last run.
    pub title: Option<String>,
    /// More than one means a fork.
    pub heads: usize,
    /// Why it could not be read.
    pub error: Option<String>,
    #[serde(skip)]
    head: Option<Stored>,
}

impl StoredTask {
    fn new(task: Task, latest: Result<Vec<Stored>>) -> Self {
        let (latest, error) =
            latest.map_or_else(|it| (Vec::new(), Some(it.to_string())), |it| (it, None));
        let heads = heads(&latest);
        let manifest = heads.first().map(|head| &head.manifest);
        let (origin, folder) =
            (Origin::newest(&latest), manifest.and_then(|it| it.workspace.as_ref()));
        let repo = manifest.and_then(|it| it.repos.iter().find(|repo| Some(&repo.path) == folder));
        let name = || Some(folder?.file_name()?.to_string_lossy().into_owned());
        Self {
            snapshot: manifest.and_then(|it| it.id.clone()),
            repository: origin.addresses.into_iter().next().or_else(name),
            branch: repo.and_then(|repo| repo.branch.clone()),
            time: latest.iter().filter_map(|it| it.stored_at.or(it.manifest.created_at)).max(),
            heads: heads.len(),
            head: heads.first().copied().cloned(),
            machine: origin.machine,
            title: origin.title,
            task,
            error,
        }
    }
}

impl Store {
    /// Every task, the one stored to last first. One that cannot be read hides no other.
    pub async fn describe_tasks(&self) -> Result<Vec<StoredTask>> {
        let describe = |task| async {
            let latest = self.sink().latest(&task, patient()).await;
            StoredTask::new(task, latest.map_err(Into::into))
        };
        let described = stream::iter(self.tasks().await?).map(describe).buffered(READ_AT_ONCE);
        let mut all: Vec<_> = described.collect().await;
        all.retain(|it| it.head.is_some() || it.error.is_some());
        all.sort_by_key(|it| std::cmp::Reverse(it.time));
        Ok(all)
    }

    /// The only task of the workspace's project. An empty folder could take any.
    pub async fn task_for(&self, workspace: &Workspace) -> Result<Task> {
        let (mut all, project) = (self.describe_tasks().await?, workspace.project());
        let is_empty = workspace.root().read_dir().is_ok_and(|mut names| names.next().is_none());
        let is_ours = |head: &Stored| is_empty || workspace.is_of(project.as_ref(), head);
        let total = all.len();
        all.retain(|it| it.head.as_ref().is_none_or(is_ours));
        match &all[..] {
            [only] => Ok(only.task.clone()),
            [] => {
                // With the wrong key, asking for any task says so.
                self.sink().latest(&workspace.name_task()?, patient()).await?;
                Err(Error::NoTaskHere { store: self.sink().capabilities().location, others: total })
            }
            _ => Err(Error::SeveralTasks(all)),
        }
    }
}

impl Workspace {
    fn project(&self) -> Option<Project> {
        project_source(self.root())?.project(self.root())
    }

    /// A new name after its project and branch. The end keeps two people's apart.
    pub fn name_task(&self) -> Result<Task> {
        let project = self.project().unwrap_or_default();
        let folder = self.root().file_name().unwrap_or_default().to_string_lossy();
        let published = project.addresses.iter().find(|it| !it.starts_with('/'));
        let name = published.and_then(|it| it.rsplit('/').next()).unwrap_or(&folder);
        let plain = |text: &str| {
            let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
            format!(
                "{:.LONGEST_PART$}",
                Vec::from_iter(words.filter(|it| !it.is_empty())).join("-")
            )
        };
        let parts = [name, project.branch.as_deref().unwrap_or_default(), &random_name()[..5]];
        let parts: Vec<_> = parts.map(plain).into_iter().filter(|it| !it.is_empty()).collect();
        Ok(parts.join("-").parse()?)
    }

    /// What its next snapshot says of where it comes from.
    pub(crate) fn origin(&self, title: Option<String>) -> Origin {
        let machine = Some(rustix::system::uname().nodename().to_string_lossy().into_owned());
        Origin { addresses: self.project().unwrap_or_default().addresses, machine, title }
    }

    fn is_of(&self, project: Option<&Project>, Stored { manifest, .. }: &Stored) -> bool {
        let folder = manifest.workspace.as_deref();
        let repo = manifest.repos.iter().find(|repo| Some(&*repo.path) == folder);
        let Some((project, repo)) = project.zip(repo) else {
            return project.is_none()
                && folder.and_then(|it| it.file_name()) == self.root().file_name();
        };
        let folder = folder.map(|it| it.display().to_string());
        let theirs: Vec<_> =
            manifest.origin.iter().flat_map(|it| &it.addresses).chain(&folder).collect();
        // A sandbox often reaches the same owner's repository through a proxy.
        let owned = |address: &str| {
            let parts: Vec<_> = address.rsplit('/').map(String::from).collect();
            (parts.len() > 2 && !address.starts_with('/')).then(|| parts[..2].to_vec())
        };
        let is_same = |a: &str, b: &str| a == b || owned(a).is_some() && owned(a) == owned(b);
        let has_head =
            |head| project_source(self.root()).is_some_and(|it| it.has_commit(self.root(), head));
        project.addresses.iter().any(|ours| theirs.iter().any(|theirs| is_same(ours, theirs)))
            || repo.head_sha.as_deref().is_some_and(has_head)
    }
}
