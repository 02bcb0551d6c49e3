//! One line for each event, with its level first. What users and agents wrote stays text.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use leftoff_core::text::printable;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::settings::variable;

struct Lines<F>(F);

impl<S: Subscriber, F: Fn(&str) + 'static> Layer<S> for Lines<F> {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            let _ = if field.name() == "message" {
                write!(line, " {value:?}")
            } else {
                write!(line, " {field}={value:?}")
            };
        });
        self.0(&printable(&line));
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
