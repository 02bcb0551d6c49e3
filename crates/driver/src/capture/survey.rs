//! What a snapshot captures, and what it leaves on this machine.

use std::path::PathBuf;

use leftoff_core::{Cancel, CaptureContext, Credentials, Declaration, Omission, Registry};
use leftoff_timeline::{Capturer, Surveys, real_path, resolved};
use tracing::{error, warn};

use crate::declare::absolute;
use crate::{Declarer, Options, Pipeline, Result, Workspace};

impl Workspace {
    pub(crate) fn capture_context(&self, cancel: Cancel) -> CaptureContext {
        let (cache, scratch) = (self.private("cache"), self.state().scratch());
        let mut context = CaptureContext::new(self.root().into(), cache, scratch, cancel);
        context.excluded = self.own_files();
        context
    }

    /// One that discovers projects under the scan roots.
    pub(crate) fn capturer(&self, context: CaptureContext, options: &Options) -> Result<Capturer> {
        let capturer = Capturer::new(context, self.state().home.clone())?;
        let roots: Vec<_> =
            options.scan_roots.iter().map(|it| real_path(&self.root().join(it))).collect();
        Ok(if roots.is_empty() { capturer } else { capturer.scanning(Some(roots)) })
    }
}

impl Pipeline {
    pub(super) fn capture_context(&self, cancel: Cancel) -> CaptureContext {
        let (mut context, root) = (self.workspace.capture_context(cancel), self.workspace.root());
        context.excluded = self.own_files();
        if self.sink.capabilities().leaves_machine {
            let allowed = self.options.send.iter().map(|path| absolute(path, root));
            context.credentials = Credentials::withheld_except(allowed.collect()).within(root);
        }
        context
    }

    /// `None` if there is nothing to capture.
    pub(super) fn survey(
        &self,
        context: CaptureContext,
        declarer: &Declarer,
        also: Option<Declaration>,
    ) -> Result<Option<Surveys>> {
        let (mut declared, refusal) = match declarer.read(|kind| Registry::source(kind).is_ok()) {
            Ok(declared) => (declared, None),
            Err(refusal) => {
                error!("{refusal}");
                (Vec::new(), Some(Omission::unreadable(declarer.path().to_owned(), refusal)))
            }
        };
        let mut capturer = self.workspace.capturer(context, &self.options)?;
        if self.options.script.is_some() {
            if declared.is_empty() {
                let path = declarer.path().display();
                warn!("skipping the snapshot: the declarations file {path} is missing or empty");
                return Ok(None);
            }
            capturer = capturer.scanning(None);
        }
        declared.extend(self.workspace.entered());
        let mut surveys = capturer.survey(resolved(&declared).into_iter().chain(also).collect());
        refusal.into_iter().for_each(|refusal| surveys.add_problem(refusal));
        Ok(Some(surveys))
    }

    /// The workspace's own files, with this store and this declarations file.
    pub(crate) fn own_files(&self) -> Vec<PathBuf> {
        let mut own = self.workspace.own_files();
        own.extend(self.sink.capabilities().folder.as_deref().map(real_path));
        own.push(absolute(self.declarer().path(), self.workspace.root()));
        own
    }
}
