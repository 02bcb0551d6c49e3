//! The edit hook for Warp's Oz agent.
//!
//! A program that embeds the agent passes each [`RequestFileEditsResult`] to
//! [`report`](RequestFileEditsResult::report). Any other gives [`Oz`] that result as JSON, or
//! what `oz agent run --output-format json` prints.
//!
//! ```
//! use leftoff_core::HookEvent;
//! use leftoff_hook_oz::RequestFileEditsResult;
//!
//! let result = RequestFileEditsResult::Success {
//!     diff: String::new(),
//!     updated_files: vec!["notes.md".into()],
//!     deleted_files: vec!["old.md".into()],
//!     lines_added: 1,
//!     lines_removed: 0,
//! };
//! assert_eq!(result.report().events, [HookEvent::FilesEdited(vec!["notes.md".into()])]);
//! ```

mod diff;
mod result;
mod stream;

use leftoff_core::{EditHook, HookError, HookPlugin, HookReport, OutputReader, Payload};
pub use result::{FileContext, RequestFileEditsResult, UpdatedFileContext};

/// The hook named `oz`.
#[derive(Clone, Copy, Debug)]
pub struct Oz;

leftoff_core::inventory::submit!(HookPlugin(&Oz));

impl EditHook for Oz {
    fn name(&self) -> &'static str {
        "oz"
    }

    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
        let text = leftoff_hook_support::decode(payload.bytes);
        let mut run = stream::Run::default();
        // One value may span many lines. Failing that, each line stands alone.
        if let Err(error) = run.read(&text)
            && text.lines().filter(|line| run.read(line).is_ok()).count() == 0
        {
            return Err(error.into());
        }
        Ok(run.take_report())
    }

    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
        Some(Box::<stream::Lines>::default())
    }
}
