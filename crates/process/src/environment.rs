//! The variables that a process was started with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use bstr::ByteSlice;

use crate::Process;

impl Process {
    /// The variables that it was started with. There are none if it hides them.
    pub fn environment(self) -> BTreeMap<String, OsString> {
        let variable = |entry: &[u8]| {
            let (name, value) = entry.split_once_str("=")?;
            Some((name.to_str().ok()?.to_owned(), OsStr::from_bytes(value).to_owned()))
        };
        self.entries().split_str("\0").filter_map(variable).collect()
    }

    #[cfg(target_os = "linux")]
    fn entries(self) -> Vec<u8> {
        self.read("environ").unwrap_or_default()
    }

    #[cfg(not(target_os = "linux"))]
    fn entries(self) -> Vec<u8> {
        let wanted =
            sysinfo::ProcessRefreshKind::nothing().with_environ(sysinfo::UpdateKind::Always);
        self.asking(wanted, |it| bstr::join("\0", it.environ().iter().map(|it| it.as_bytes())))
            .unwrap_or_default()
    }
}
