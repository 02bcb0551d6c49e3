//! One line for each event, with its level first. What users and agents wrote stays text.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};

use leftoff_core::text::printable;
use leftoff_driver::NOTICE;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::settings::variable;

struct Lines<F>(F);

/// While they are held back, the last notice of each topic.
static HELD: Mutex<Option<BTreeMap<String, String>>> = Mutex::new(None);

/// Says each notice once, when `work` is done, and not into an agent's screen at every checkpoint.
pub(crate) fn holding_notices<T>(work: impl FnOnce() -> T) -> T {
    let hold =
        |next| std::mem::replace(&mut *HELD.lock().unwrap_or_else(PoisonError::into_inner), next);
    hold(Some(BTreeMap::new()));
    let done = work();
    hold(None).into_iter().flatten().for_each(|(_, notice)| tracing::warn!("{notice}"));
    done
}

impl<S: Subscriber, F: Fn(&str) + 'static> Layer<S> for Lines<F> {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            let _ = if field.name() == "message" {
                write!(line, " {value:?}")
            } else {
                write!(line, " {field}={value:?}")
            };
        });
        let is_notice = event.metadata().target() == NOTICE;
        let mut held = is_notice.then(|| HELD.lock().unwrap_or_else(PoisonError::into_inner));
        match held.as_mut().and_then(|held| held.as_mut()) {
            Some(held) => {
                _ = held
                    .insert(line.split(',').next().unwrap_or_default().into(), line.trim().into())
            }
            None => self.0(&printable(&format!("{}{line}", event.metadata().level()))),
        }
    }
}

/// Sends each line to `write`. Other crates log only warnings, as their detail may hold signed URLs.
pub(crate) fn to(level: LevelFilter, write: impl Fn(&str) + Send + Sync + 'static) {
    let filter =
        Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("leftoff", level);
    // A program that embeds the command line may have set its own.
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(Lines(write)).with(filter),
    );
}

pub(crate) fn to_stderr(verbose: u8) {
    let named =
        || ["LEFTOFF_LOG", "RUST_LOG"].into_iter().find_map(|name| variable(name)?.parse().ok());
    let level = match verbose {
        0 => named().unwrap_or(LevelFilter::WARN),
        1 => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    // A terminal may be raw while an agent runs, and may have a progress bar on its last line.
    let (start, end) = if io::stderr().is_terminal() { ("\r\x1b[K", "\r\n") } else { ("", "\n") };
    to(level, move |line| _ = io::stderr().write_all(format!("{start}{line}{end}").as_bytes()));
}
