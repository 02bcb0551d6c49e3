//! Which files git rewrites between the disk and its blobs.

use std::collections::BTreeSet;

use bstr::{BStr, ByteSlice};
use gix::attrs::StateRef;
use gix::worktree::stack::state::attributes::Source;
use leftoff_core::Hash;

use crate::error::corrupt;
use crate::{Index, Repo, Result};

const ATTRIBUTES: [&str; 6] = ["filter", "ident", "working-tree-encoding", "text", "crlf", "eol"];

/// What git may do to a file's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    /// Nothing.
    None,
    /// Takes carriage returns out.
    Normalises,
    /// Also puts them in at a checkout.
    AddsCarriageReturns,
    /// Anything: a filter, `ident` or another encoding.
    Filters,
}

impl Conversion {
    /// Whether a file that git calls clean may differ from its blob. Other line ends change the size.
    pub fn may_alter(self, has_blob_size: impl FnOnce() -> bool) -> bool {
        match self {
            Self::None => false,
            Self::Normalises | Self::AddsCarriageReturns => !has_blob_size(),
            Self::Filters => true,
        }
    }
}

/// The attributes and settings of a repository that converts at least some files.
#[derive(Clone)]
pub struct Conversions {
    stack: gix::worktree::Stack,
    unspecified: Conversion,
    native: Conversion,
    fingerprint: Hash,
}

/// Whether a path in a work tree is a file of attributes.
pub fn is_attributes_file(path: &BStr) -> bool {
    path.strip_suffix(b".gitattributes")
        .is_some_and(|folder| folder.is_empty() || folder.ends_with(b"/"))
}

impl Repo {
    /// `None` if no rule mentions a conversion, which spares looking up every path.
    /// `attribute_files` are the work tree's `.gitattributes`, relative to its root.
    pub fn conversions<'a>(
        &self,
        index: &Index,
        attribute_files: impl Iterator<Item = &'a BStr>,
    ) -> Result<Option<Conversions>> {
        let repo = self.gix();
        let attribute_files: Vec<_> = attribute_files.collect();
        let mut files = repo.attribute_global_paths().map_err(corrupt)?;
        files.push(self.common_dir().join("info/attributes"));
        files.extend(attribute_files.iter().map(|path| self.root().join(path.to_os_str_lossy())));
        let rules: Vec<_> = files
            .iter()
            .filter_map(|file| Some((file.to_string_lossy(), std::fs::read(file).ok()?)))
            .collect();
        let is_mentioned = rules
            .iter()
            .flat_map(|(_, rules)| rules.lines())
            .filter(|line| !line.starts_with(b"#"))
            .any(|line| {
                line.fields().skip(1).any(|word| {
                    ATTRIBUTES
                        .iter()
                        .any(|name| word.split_str("=").next() == Some(name.as_bytes()))
                })
            });
        let unspecified = match self.setting("core.autocrlf") {
            Some(value) if value.eq_ignore_ascii_case("input") => Conversion::Normalises,
            _ if self.is_enabled("core.autocrlf") => Conversion::AddsCarriageReturns,
            _ => Conversion::None,
        };
        if !is_mentioned && unspecified == Conversion::None {
            return Ok(None);
        }
        let is_crlf = unspecified == Conversion::AddsCarriageReturns
            || self.setting("core.eol").as_deref() == Some("crlf");
        let native = if is_crlf { Conversion::AddsCarriageReturns } else { Conversion::Normalises };
        // gix would search the whole index for them again.
        let mut tracked = Index::empty(self.hash_kind());
        for path in BTreeSet::from_iter(attribute_files) {
            index.stages(path).for_each(|indexed| tracked.push(indexed));
        }
        let stack = repo
            .attributes_only(&tracked.into_state(), Source::WorktreeThenIdMapping)
            .map_err(corrupt)?
            .detach();
        Ok(Some(Conversions {
            stack,
            unspecified,
            native,
            fingerprint: Hash::of_json(&(&rules, unspecified as u8)),
        }))
    }
}

impl Conversions {
    /// Changes when the rules do.
    pub fn fingerprint(&self) -> Hash {
        self.fingerprint
    }

    /// A cursor for one thread, fastest on sorted paths.
    pub fn lookup(&self) -> ConversionLookup {
        ConversionLookup {
            outcome: self.stack.selected_attribute_matches(ATTRIBUTES),
            rules: self.clone(),
        }
    }
}

/// See [`Conversions::lookup`].
pub struct ConversionLookup {
    rules: Conversions,
    outcome: gix::attrs::search::Outcome,
}

impl ConversionLookup {
    /// What git may do to this file. In doubt, anything.
    pub fn of(&mut self, path: &BStr) -> Conversion {
        let Ok(platform) = self.rules.stack.at_path(path, None, &gix::objs::find::Never) else {
            return Conversion::Filters;
        };
        platform.matching_attributes(&mut self.outcome);
        let states: Vec<_> =
            self.outcome.iter_selected().map(|found| found.assignment.state).collect();
        let [filter, ident, encoding, text, crlf, eol] = states[..] else {
            return Conversion::Filters;
        };
        let is_on = |state: StateRef<'_>| matches!(state, StateRef::Set | StateRef::Value(_));
        match eol.as_bstr().map(|value| value.as_bytes()) {
            _ if is_on(filter) || is_on(ident) || is_on(encoding) => Conversion::Filters,
            _ if text == StateRef::Unset || crlf == StateRef::Unset => Conversion::None,
            Some(b"crlf") => Conversion::AddsCarriageReturns,
            Some(_) => Conversion::Normalises,
            None if is_on(text) || is_on(crlf) => self.rules.native,
            None => self.rules.unspecified,
        }
    }
}
