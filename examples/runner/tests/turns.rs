//! An agent that lives in the runner's own process, and gets what a hooked harness does.

use std::error::Error;
use std::fs;

use leftoff_core::{Cancel, HookEvent, HookReport, Registry};
use leftoff_driver::runs::Status;
use leftoff_driver::{Driver, Options, Pipeline, RestoreOptions, State, Workspace};
use {leftoff_sink_localfs as _, leftoff_source_file as _, leftoff_source_git as _};

async fn take_turn(driver: &Driver) -> Result<(), Box<dyn Error>> {
    let tell = async |event| {
        let report = HookReport { events: vec![event], ..HookReport::default() };
        driver.follow("my-agent", &report, &Cancel::default())?;
        driver.hand_off(&report).await
    };
    let plan = driver.workspace().root().join("plan.txt");

    tell(HookEvent::TurnStarted { prompt: Some("Make a plan".into()) }).await?;
    tell(HookEvent::EditStarting(vec![plan.clone()])).await?;
    fs::write(&plan, "the plan")?;
    tell(HookEvent::FilesEdited(vec![plan])).await?;
    tell(HookEvent::TurnEnded).await?;
    Ok(())
}

#[tokio::test]
async fn a_turn_is_recorded_and_handed_off() {
    let top = tempfile::tempdir().unwrap();
    let [first, second] = ["first", "second"].map(|machine| {
        let home = top.path().join(machine);
        fs::create_dir_all(home.join("project")).unwrap();
        let workspace = Workspace::at(&home.join("project"), State::at(&home.join("state")));
        let store = Registry::sink_config(top.path().join("store").to_str().unwrap()).unwrap();
        let mut options = Options::default();
        options.declarations_file = Some(home.join("declarations"));
        Pipeline::new(workspace.unwrap(), "task".parse().unwrap(), store.build().unwrap())
            .with_options(options)
    });

    let driver = Driver::new(first);
    take_turn(&driver).await.unwrap();
    let [run] = &driver.runs().list(9).unwrap()[..] else { panic!("there is not just one run") };
    assert_eq!(
        (run.title.as_deref(), run.status, run.files_changed),
        (Some("Make a plan"), Status::Completed, Some(1))
    );
    second.restore(&RestoreOptions::default()).await.unwrap();
    assert_eq!(fs::read(top.path().join("second/project/plan.txt")).unwrap(), b"the plan");
}
