//! Masking what leftoff itself has recorded, as it leaves the machine. A secret may have become
//! known only after it was recorded. The work itself is never altered.

use leftoff_core::{Credentials, Manifest, text};
use leftoff_runs::{Delivery, FileChange, Record};
use leftoff_terminal::{Masker, Snapshot as Terminal};
use leftoff_worktree::under;

use crate::RunView;

impl RunView {
    /// A copy for others to read: credential files have no diffs, and secrets are masked.
    #[must_use]
    pub fn shareable(mut self, credentials: &Credentials, masker: &Masker) -> Self {
        self.manifest.iter_mut().for_each(|manifest| mask_errors(manifest, masker));
        if let Delivery::Unknown(cause) = &mut self.delivery {
            *cause = masker.mask(cause);
        }
        let terminal = match self.terminal {
            Ok(terminal) => Ok(terminal.map(|terminal| masker.mask_snapshot(&terminal))),
            Err(cause) => Err(masker.mask(&cause)),
        };
        Self { record: shareable(&self.record, credentials, masker), terminal, ..self }
    }
}

/// The diff of a file that `credentials` lets go whatever it holds stays exact.
pub(crate) fn shareable(record: &Record, credentials: &Credentials, masker: &Masker) -> Record {
    let record = record.withholding(credentials);
    let (mut files, mut diff) = (Vec::new(), Vec::new());
    for (file, part) in record.file_diffs() {
        let is_exact = credentials.allows(&under(&record.workspace, &file.path));
        let shown = if is_exact { part.to_vec() } else { masked_diff(part, masker) };
        files.push(FileChange { masked: file.masked || shown != **part, ..file.clone() });
        diff.extend(shown);
    }
    let mut record = Record { files, diff: record.diff.and(Some(diff.into())), ..record };
    record.command = masker.mask_parts(&record.command, " ");
    let errors = record.error.iter_mut().chain(&mut record.start_error);
    for text in record.summary.title.iter_mut().chain(errors) {
        *text = masker.mask(text);
    }
    record
}

/// Masks the lines of the file, and keeps the headers and marks that make them a diff.
fn masked_diff(part: &[u8], masker: &Masker) -> Vec<u8> {
    let (part, mut is_in_hunk) = (text::encode(part), false);
    let lines = part.split('\n').map(|line| {
        is_in_hunk = line.starts_with("@@") || is_in_hunk && !line.starts_with("diff ");
        let is_content = is_in_hunk && line.starts_with([' ', '+', '-']);
        line.split_at(if is_content { 1 } else { line.len() })
    });
    let (marks, contents): (Vec<_>, Vec<_>) = lines.unzip();
    let lines = marks.into_iter().zip(masker.mask_parts(&contents, "\n"));
    text::decode(
        lines.map(|(mark, content)| [mark, &content].concat()).collect::<Vec<_>>().join("\n"),
    )
}

/// What is not a terminal's JSON is an embedder's own, and stays as it is.
pub(crate) fn masked_terminal(json: Vec<u8>, masker: &Masker) -> Vec<u8> {
    let terminal = serde_json::from_slice::<Terminal>(&json);
    terminal.and_then(|it| serde_json::to_vec(&masker.mask_snapshot(&it))).unwrap_or(json)
}

/// An error may quote what a program printed, such as one of git's filters.
pub(crate) fn mask_errors(manifest: &mut Manifest, masker: &Masker) {
    let repos = manifest.repos.iter_mut().map(|repo| &mut repo.outcome.error);
    let files = manifest.files.iter_mut().map(|file| &mut file.outcome.error);
    let omissions = manifest.omissions.iter_mut().map(|omission| &mut omission.detail);
    for error in repos.chain(files).chain(omissions).flatten().chain(manifest.lost.values_mut()) {
        *error = masker.mask(error);
    }
}
