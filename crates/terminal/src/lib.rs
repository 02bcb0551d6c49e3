//! Runs a command so that it cannot tell that it is wrapped, and keeps what its terminal showed.
//!
//! Input and output move on threads of their own, so a busy runtime never delays a keystroke.
//! Output is passed on first and emulated later, mostly when a [`Snapshot`] is asked for.
//!
//! ```no_run
//! use leftoff_terminal::{Agent, Event, Masker, Options, Signals};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let mut signals = Signals::catch()?;
//! let options = Options::new(Masker::from_env());
//! let mut agent = Agent::spawn(std::process::Command::new("make"), &mut signals, options)?;
//! while let Event::Signalled(_) = agent.next_event().await {
//!     agent.kill();
//! }
//! print!("{}", agent.screen().snapshot().to_ansi());
//! # Ok(())
//! # }
//! ```

mod agent;
mod mask;
mod screen;
mod snapshot;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use agent::{Agent, Event, Exit, Options, Signal, Signals, SpawnError, serve_as_init};
pub use mask::{Masker, Print};
pub use screen::{Screen, Still};
pub use snapshot::{Color, Line, Snapshot, Span, Style};

/// A panic on one thread must not stop the agent's output or keep the terminal raw.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
