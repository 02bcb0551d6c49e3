//! Wraps a command: `wrap COMMAND [ARGUMENT...]`.
//!
//! | Variable | Effect |
//! |---|---|
//! | `WRAP_SNAPSHOT` | The file that gets the final snapshot, as JSON. |
//! | `WRAP_OBSERVED` | The file that gets a copy of stdout. |
//! | `WRAP_GRACE_MS` | How long after a signal the command is killed. |
//! | `WRAP_AFTERWARDS` | A shell command to run at the end, with signals still caught. |
//! | `WRAP_PANIC` | Panics on a signal, to show that the terminal is put back. |
#![allow(clippy::print_stderr)]

use std::env::{args_os, var, var_os};
use std::error::Error;
use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, ExitCode};
use std::time::Duration;

use leftoff_terminal::{Agent, Event, Masker, Options, Signals, serve_as_init};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    ExitCode::from(wrap().await.unwrap_or_else(|error| {
        eprintln!("wrap: {error}");
        125
    }))
}

async fn wrap() -> Result<u8, Box<dyn Error>> {
    if let Some(exit) = serve_as_init()? {
        return Ok(exit.code);
    }
    let mut signals = Signals::catch()?;
    let mut command = Command::new(args_os().nth(1).ok_or("no command was given")?);
    command.args(args_os().skip(2));
    let mut options = Options::new(Masker::from_env());
    if let Some(mut copy) = var_os("WRAP_OBSERVED").map(File::create).transpose()? {
        options = options.observe_stdout(move |bytes| _ = copy.write_all(bytes));
    }
    let grace = Duration::from_millis(var("WRAP_GRACE_MS").map_or(Ok(25_000), |ms| ms.parse())?);

    let mut agent = Agent::spawn(command, &mut signals, options)?;
    let mut is_ending = false;
    let exit = loop {
        tokio::select! {
            event = agent.next_event() => match event {
                Event::Exited(exit) => break exit,
                Event::Signalled(signal) => {
                    assert!(var_os("WRAP_PANIC").is_none(), "asked to panic on {signal}");
                    is_ending = true;
                }
            },
            () = tokio::time::sleep(grace), if is_ending => agent.kill(),
        }
    };

    if let Some(script) = var_os("WRAP_AFTERWARDS") {
        eprintln!("afterwards: {}", Command::new("sh").arg("-c").arg(script).status()?);
        if let Ok(signal) = tokio::time::timeout(grace, signals.next()).await {
            eprintln!("caught {signal}");
        }
    }
    if let Some(path) = var_os("WRAP_SNAPSHOT") {
        fs::write(path, serde_json::to_vec(&agent.screen().snapshot())?)?;
    }
    Ok(exit.code)
}
