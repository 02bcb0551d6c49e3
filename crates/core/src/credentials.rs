//! The one policy on which uncommitted files may leave the machine.

use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::secrets::{Suspicion, evidence, is_private_key};

/// Decides what is withheld. The default withholds nothing, as for a store on this machine.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    active: bool,
    allowed: Vec<PathBuf>,
    workspace: PathBuf,
}

impl Credentials {
    /// The policy for a store that leaves the machine. Whatever is at or under one of the
    /// absolute paths in `allowed` is sent all the same.
    pub fn withheld_except(allowed: Vec<PathBuf>) -> Self {
        Self { active: true, allowed, workspace: PathBuf::new() }
    }

    /// The same for files in this workspace, so that the names of the folders above it, such as
    /// `tests` or `secrets`, say nothing of their content.
    #[must_use]
    pub fn within(self, workspace: &Path) -> Self {
        Self { workspace: workspace.to_owned(), ..self }
    }

    /// Whether anything can be withheld.
    pub fn is_active(&self) -> bool {
        self.active
    }

    /// Whether the absolute `path` leaves as it is, whatever it holds.
    pub fn allows(&self, path: &Path) -> bool {
        !self.active || self.allowed.iter().any(|allowed| path.starts_with(allowed))
    }

    /// Whether uncommitted content of the absolute `path` must stay here. `open` gives that
    /// content, and is called only if the name does not decide.
    pub fn withholds<R: Read>(&self, path: &Path, open: impl FnOnce() -> Option<R>) -> bool {
        self.withholds_change(path, open, || None)
    }

    /// The same for a file that may have `committed` content. Secrets that are in that travel
    /// anyway, so they do not hold back other edits to an ordinary file.
    pub fn withholds_change<R: Read>(
        &self,
        path: &Path,
        open: impl FnOnce() -> Option<R>,
        committed: impl FnOnce() -> Option<Vec<u8>>,
    ) -> bool {
        if self.allows(path) {
            return false;
        }
        let inside = path.strip_prefix(&self.workspace).unwrap_or(path);
        let suspicion = Suspicion::of(inside);
        // A workspace may itself be a folder such as `.aws`.
        if suspicion == Suspicion::Certain || Suspicion::of(path) == Suspicion::Certain {
            return true;
        }
        let mut start = Vec::new();
        let _ =
            open().map(|content| content.take(suspicion.telling_bytes()).read_to_end(&mut start));
        let secrets = evidence(inside, &start);
        is_private_key(&start)
            || !secrets.is_empty()
                && committed().is_none_or(|old| !secrets.iter().all(|it| old.contains_str(it)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn withheld(path: &str, content: &str) -> bool {
        Credentials::withheld_except(vec!["/w/sent".into()])
            .withholds(&Path::new("/w").join(path), || Some(content.as_bytes()))
    }

    #[test]
    fn credentials_are_known_by_name() {
        for path in [
            ".env",
            "api/.ENV.local",
            "prod.env",
            ".npmrc",
            ".ssh/id_ed25519",
            ".aws/credentials",
            "tls.key",
            ".gnupg/x",
        ] {
            assert!(withheld(path, ""), "{path}");
        }
        for path in [
            ".env.example",
            "sample.env",
            "id_rsa.pub",
            "env.rs",
            "src/credentials",
            "id_rsa_parser.rs",
            "sent/.env",
        ] {
            assert!(!withheld(path, ""), "{path}");
        }
    }

    #[test]
    fn a_private_key_is_known_by_content() {
        assert!(withheld("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\r\nb3Bl"));
        assert!(withheld("sa.json", r#"{"private_key": "-----BEGIN PRIVATE KEY-----\nMII"}"#));
        let ours = format!("export KEY={}{}", crate::secrets::KEY_PREFIX, "0a".repeat(36));
        assert!(withheld("notes", &ours) && !withheld("notes", &ours[..40]));
        assert!(!withheld("cert.pem", "-----BEGIN CERTIFICATE-----\nMII"));
        assert!(!withheld("parse.py", "MARK = '-----BEGIN PRIVATE KEY-----'\n"));
    }

    #[test]
    fn a_store_on_this_machine_gets_everything() {
        assert!(!Credentials::default().withholds(Path::new("/w/.env"), || Some(&b""[..])));
    }
}
