use leftoff_core::{HookEvent, HookReport};
use leftoff_hook_support::{Raw, Text, from_object};
use serde::{Deserialize, Serialize};

/// How one call of Oz's file-edit tool ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RequestFileEditsResult {
    /// Every file was saved.
    Success {
        /// One unified diff for each file.
        #[serde(default)]
        diff: String,
        /// What was created or changed, once for each changed range. A rename's target is here.
        #[serde(default)]
        updated_files: Vec<UpdatedFileContext>,
        /// What was deleted. A rename's source is here.
        #[serde(default)]
        deleted_files: Vec<String>,
        /// Over all files.
        #[serde(default)]
        lines_added: usize,
        /// Over all files.
        #[serde(default)]
        lines_removed: usize,
    },
    /// The user declined the edit.
    Cancelled,
    /// The edit could not be made.
    DiffApplicationFailed {
        /// Why not.
        error: String,
    },
}

/// One changed range of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpdatedFileContext {
    /// The file.
    pub file_context: FileContext,
}

/// A file that Oz refers to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileContext {
    /// Its path: absolute, or relative to the agent's working folder.
    pub file_name: String,
}

impl From<&str> for UpdatedFileContext {
    fn from(path: &str) -> Self {
        Self { file_context: FileContext { file_name: path.to_owned() } }
    }
}

impl RequestFileEditsResult {
    /// The files that a successful edit created or changed. Deletions are ignored.
    pub fn report(&self) -> HookReport {
        let updated = match self {
            Self::Success { updated_files, .. } => updated_files.as_slice(),
            Self::Cancelled | Self::DiffApplicationFailed { .. } => &[],
        };
        let edited = HookEvent::edited(updated.iter().map(|file| &file.file_context.file_name));
        HookReport { events: edited.into_iter().collect(), ..HookReport::default() }
    }
}

/// Oz defines no JSON for the result, so this takes each way in which serde might tag it.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Spelling<'a> {
    #[serde(alias = "updatedFiles")]
    updated_files: Raw<'a>,
    #[serde(alias = "Success")]
    success: Raw<'a>,
    #[serde(alias = "RequestFileEdits", alias = "RequestFileEditsResult")]
    #[serde(alias = "request_file_edits_result", alias = "requestFileEdits")]
    request_file_edits: Raw<'a>,
    result: Raw<'a>,
    #[serde(alias = "content", alias = "value")]
    data: Raw<'a>,
    r#type: Raw<'a>,
    status: Raw<'a>,
    kind: Raw<'a>,
    error: Raw<'a>,
}

impl Spelling<'_> {
    fn failed(&self) -> bool {
        let names_failure = |tag: Text<'_>| {
            ["cancel", "fail", "error"].iter().any(|word| tag.to_lowercase().contains(word))
        };
        let tags = [self.r#type, self.status, self.kind, self.result];
        self.error.is_truthy()
            || self.success.json() == Some("false")
            || tags.into_iter().filter_map(Raw::text).any(names_failure)
    }
}

/// How many objects may be wrapped around a result.
const WRAPPERS: usize = 4;

/// The updated files of a successful result in JSON, and none for anything else.
pub(crate) fn updated_files(mut json: &str) -> Vec<Text<'_>> {
    for _ in 0..=WRAPPERS {
        let Some(level) = from_object::<Spelling>(json).ok().filter(|level| !level.failed()) else {
            break;
        };
        let inner = [level.success, level.request_file_edits, level.result, level.data];
        match inner.into_iter().filter_map(Raw::json).find(|json| json.starts_with('{')) {
            Some(inner) if level.updated_files.json().is_none() => json = inner,
            _ => return level.updated_files.items().into_iter().filter_map(file_name).collect(),
        }
    }
    Vec::new()
}

fn file_name(entry: Raw<'_>) -> Option<Text<'_>> {
    #[derive(Deserialize)]
    struct Entry<'a> {
        #[serde(default, borrow, alias = "fileContext")]
        file_context: Raw<'a>,
        #[serde(borrow, alias = "fileName", alias = "file_path", alias = "path")]
        file_name: Option<Text<'a>>,
    }
    entry.text().or_else(|| {
        let entry: Entry = entry.object()?;
        entry.file_name.or_else(|| entry.file_context.object::<Entry>()?.file_name)
    })
}
