//! A progress bar for work that turns out to be long, at a terminal.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use leftoff_driver::Progress;

const PATIENCE: Duration = Duration::from_millis(400);
const FRAME: Duration = Duration::from_millis(80);

pub(crate) async fn showing<T>(progress: &Progress, work: impl Future<Output = T>) -> T {
    tokio::select! {
        result = work => result,
        never = draw(progress), if io::stderr().is_terminal() => match never {},
    }
}

async fn draw(progress: &Progress) -> std::convert::Infallible {
    tokio::time::sleep(PATIENCE).await;
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    loop {
        let (stage, done, total) = progress.read();
        let template = if total == 0 {
            "{spinner} {msg} {elapsed}"
        } else {
            "{msg} {wide_bar} {bytes}/{total_bytes}"
        };
        bar.set_style(
            ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_spinner()),
        );
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
        bar.set_message(stage);
        bar.tick();
        tokio::time::sleep(FRAME).await;
    }
}
