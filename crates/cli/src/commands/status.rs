//! Where things stand: in this workspace, and in the store.

use leftoff_core::{HookScope, Registry, Task};
use leftoff_driver::checkpoints::Usage;
use leftoff_driver::install::State;
use leftoff_driver::runs::{Status as RunStatus, Summary};
use leftoff_driver::{Driver, Error, Pipeline, Relation, Store, StoredTask};
use schemars::JsonSchema;
use serde::Serialize;
use tracing::warn;

use crate::failure::{COMPLETE, PARTIAL, Result};
use crate::output::{Output, age, count, fitted, size};
use crate::settings::{Settings, is_handoff_on};

/// An open run is among this many of the newest.
const RECENT_RUNS: usize = 100;

/// How a workspace stands.
#[derive(Serialize, JsonSchema)]
pub(super) struct WorkspaceStatus {
    workspace: String,
    task: Option<Task>,
    store: Option<String>,
    /// With no task, `unsent` says whether a new clone would lack anything.
    #[serde(flatten)]
    relation: Relation,
    open_runs: Vec<Summary>,
    /// The harnesses whose hooks are installed.
    hooks: Vec<&'static str>,
    timeline: Usage,
}

pub(super) async fn status(settings: &Settings, output: Output) -> Result<u8> {
    let (workspace, task) = (settings.workspace()?, settings.task()?);
    let (driver, sink) = (Driver::local(workspace.clone()), settings.sink()?);
    let store = Some(sink.capabilities().location).filter(|_| is_handoff_on());
    let name = task.clone().map_or_else(|| workspace.name_task(), Ok)?;
    let pipeline = Pipeline::new(workspace.clone(), name, sink).with_options(settings.options());
    let relation = pipeline.relation(task.is_some() && is_handoff_on()).await?;
    let mut open_runs = driver.runs().list(RECENT_RUNS).map_err(Error::from)?;
    open_runs.retain(|run| run.status == RunStatus::Running);
    let is_installed = |hook| {
        [HookScope::Project, HookScope::User].into_iter().any(|scope| {
            let installer = settings.installer(std::env::current_exe().unwrap_or_default(), scope);
            installer
                .is_ok_and(|it| it.status(hook, scope).is_ok_and(|it| it.state != State::Absent))
        })
    };
    let hooks = Registry::hooks()?.into_iter().filter(|&hook| is_installed(hook));
    let status = WorkspaceStatus {
        workspace: workspace.root().display().to_string(),
        hooks: hooks.map(|hook| hook.name()).collect(),
        timeline: driver.timeline().usage()?,
        task,
        store,
        relation,
        open_runs,
    };
    output.print(&status, || status.lines())?;
    Ok(if status.relation.store_error.is_none() { COMPLETE } else { PARTIAL })
}

impl WorkspaceStatus {
    fn lines(&self) -> Vec<String> {
        let Relation { snapshot, unsent, behind, heads, store_error, .. } = &self.relation;
        let task = self.task.as_ref().map(Task::to_string);
        let work = match (unsent, snapshot) {
            (true, _) => "waiting to be sent; `leftoff snapshot` sends it".into(),
            (false, Some(id)) => format!("all stored, in {id}"),
            (false, None) => "nothing to send".into(),
        };
        let mut fields = vec![
            ("Workspace", self.workspace.clone()),
            ("Task", task.unwrap_or("none, so all stays on this machine".into())),
            ("Store", self.store.clone().unwrap_or("none, since LEFTOFF_HANDOFF is off".into())),
        ];
        fields
            .extend(store_error.iter().map(|it| ("", format!("{it}; `leftoff doctor` checks it"))));
        fields.push(("Work", work));
        fields.extend(
            behind.then(|| {
                ("Behind", "the store has newer work; `leftoff restore` fetches it".into())
            }),
        );
        if heads.len() > 1 {
            let sides = Vec::from_iter(heads.iter().map(ToString::to_string)).join(" and ");
            fields.push(("Fork", format!("{sides}; `leftoff restore --snapshot ID` chooses one")));
        }
        fields.extend(self.open_runs.iter().map(|run| {
            let title = run.title.as_deref().unwrap_or_default();
            ("Open run", format!("{}, begun {}  {title:.36}", run.id, age(Some(run.started_at))))
        }));
        let hooks = Some(self.hooks.join(", ")).filter(|names| !names.is_empty());
        fields.push(("Hooks", hooks.unwrap_or("none; `leftoff install HARNESS` adds one".into())));
        let Usage { checkpoints, bytes, budget, .. } = self.timeline;
        let all = count(checkpoints, "checkpoint");
        fields.push(("Timeline", format!("{all} in {}, of {}", size(bytes), size(budget))));
        fields.into_iter().map(|(name, value)| format!("{name:10} {value}")).collect()
    }
}

pub(super) async fn tasks(settings: &Settings, output: Output) -> Result<u8> {
    let store = Store::new(settings.sink()?);
    let tasks = store.describe_tasks().await?;
    let mut code = COMPLETE;
    for (task, error) in tasks.iter().filter_map(|it| Some((&it.task, it.error.as_ref()?))) {
        warn!("{task} cannot be read: {error}");
        code = PARTIAL;
    }
    output.print(&tasks, || match tasks.is_empty() {
        true => vec![format!(
            "No tasks in {}. `leftoff snapshot` makes one.",
            store.sink().capabilities().location
        )],
        false => task_table(&tasks),
    })?;
    Ok(code)
}

fn task_table(tasks: &[StoredTask]) -> Vec<String> {
    let rows = tasks.iter().map(|it| {
        let name = it.repository.as_ref().and_then(|it| it.rsplit('/').next()).map(String::from);
        let fork = if it.heads > 1 { "(forked) " } else { "" };
        let title = format!("{fork}{}", it.title.as_deref().unwrap_or_default());
        let [name, branch, machine] =
            [&name, &it.branch, &it.machine].map(|it| it.as_deref().unwrap_or("-"));
        [
            it.task.to_string(),
            format!("{name:.20}"),
            format!("{branch:.24}"),
            format!("{machine:.16}"),
            age(it.time),
            title,
        ]
    });
    fitted(["TASK", "REPOSITORY", "BRANCH", "MACHINE", "STORED", "TITLE"], rows, &[])
}
