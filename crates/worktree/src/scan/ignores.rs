use std::fs::File;
use std::io::Read;
use std::sync::OnceLock;

use bstr::ByteSlice;
use leftoff_git::IgnoreRules;
use rustix::fs::OFlags;

use super::anchor::Anchor;

/// Git passes over a larger one too.
const LARGEST_GITIGNORE: u64 = 100 << 20;

/// The ignore rules in force in one folder. They are read only when an untracked name needs them,
/// and anew in each scan, since a rule can change while no listing does.
pub(super) struct Ignores<'a> {
    global: &'a IgnoreRules,
    parent: Option<&'a Ignores<'a>>,
    anchor: Anchor<'a>,
    /// The folder's path with a final `/`; empty for the root.
    prefix: &'a [u8],
    own: OnceLock<Option<IgnoreRules>>,
    is_ignored: OnceLock<bool>,
}

impl<'a> Ignores<'a> {
    pub(super) fn new(
        global: &'a IgnoreRules,
        parent: Option<&'a Self>,
        anchor: Anchor<'a>,
        prefix: &'a [u8],
    ) -> Self {
        Self { global, parent, anchor, prefix, own: OnceLock::new(), is_ignored: OnceLock::new() }
    }

    /// Whether this folder's child at `path`, relative to the root, is ignored.
    pub(super) fn ignores(&self, path: &[u8], is_folder: bool) -> bool {
        let folder_is_ignored = || {
            self.parent
                .is_some_and(|parent| parent.ignores(&self.prefix[..self.prefix.len() - 1], true))
        };
        *self.is_ignored.get_or_init(folder_is_ignored)
            || std::iter::successors(Some(self), |level| level.parent)
                .find_map(|level| {
                    level.own()?.verdict(path[level.prefix.len()..].as_bstr(), is_folder)
                })
                .or_else(|| self.global.verdict(path.as_bstr(), is_folder))
                .unwrap_or(false)
    }

    fn own(&self) -> Option<&IgnoreRules> {
        let read = || {
            let path = [self.prefix, b".gitignore"].concat();
            let file = File::from(self.anchor.open(&path, OFlags::RDONLY | OFlags::NONBLOCK).ok()?);
            let mut content = Vec::new();
            file.take(LARGEST_GITIGNORE).read_to_end(&mut content).ok()?;
            Some(self.global.nested(&content))
        };
        self.own.get_or_init(read).as_ref()
    }
}
