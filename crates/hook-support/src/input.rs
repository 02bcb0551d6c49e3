use std::path::PathBuf;

use serde::Deserialize;

use crate::Raw;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Input<'a> {
    file_path: Raw<'a>,
    path: Raw<'a>,
    patch: Raw<'a>,
    input: Raw<'a>,
}

/// The files that an edit tool's arguments name: those that `in_patch` finds in a patch, or else
/// the one under `file_path` or `path`.
pub fn named_files(arguments: Raw<'_>, in_patch: fn(&str) -> Vec<&str>) -> Vec<PathBuf> {
    let Input { file_path, path, patch, input } = arguments.fields();
    let patch = [arguments, patch, input].into_iter().find_map(Raw::text).unwrap_or_default();
    if patch.contains("*** ") {
        in_patch(&patch).into_iter().map(Into::into).collect()
    } else {
        Vec::from_iter(file_path.text().or(path.text()).map(Into::into))
    }
}
