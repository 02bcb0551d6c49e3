//! The one policy on which uncommitted files may leave the machine.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

/// Whole names, or the last components of a path.
const PATHS: &[&str] = &[
    ".envrc",
    ".dev.vars",
    ".npmrc",
    ".yarnrc.yml",
    ".pypirc",
    ".netrc",
    "_netrc",
    ".pgpass",
    ".my.cnf",
    ".git-credentials",
    ".htpasswd",
    ".s3cfg",
    ".boto",
    ".vault-token",
    ".dockercfg",
    ".terraformrc",
    "credentials.json",
    ".credentials.json",
    "credentials.toml",
    "credentials.tfrc.json",
    "application_default_credentials.json",
    "kubeconfig",
    ".aws/credentials",
    ".aws/config",
    ".kube/config",
    ".docker/config.json",
    ".cargo/credentials",
    ".gem/credentials",
    "gh/hosts.yml",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
    "rclone/rclone.conf",
    "config/master.key",
];
/// Folders in which everything is a credential.
const FOLDERS: &[&str] = &[".gnupg", ".azure", ".config/gcloud", ".aws/sso", ".aws/cli"];
const PREFIXES: &[&str] =
    &[".env.", ".env-", ".env_", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "client_secret_"];
const SUFFIXES: &[&str] =
    &[".env", ".key", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".tfstate", ".tfstate.backup"];
/// A word in a name that marks a sample or a public half.
const HARMLESS_WORDS: &[&str] =
    &["example", "sample", "template", "tmpl", "tpl", "dist", "defaults", "pub"];
/// Code that is only named after a credential, such as `id_rsa_parser.rs`.
const CODE_EXTENSIONS: &[&str] = &["rs", "py", "go", "js", "ts", "c", "h", "java", "rb", "md"];

/// How much of a file's start is read to recognise a key under any name.
const SNIFFED: u64 = 8192;

/// Decides what is withheld. The default withholds nothing, as for a store on this machine.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    active: bool,
    allowed: Vec<PathBuf>,
}

impl Credentials {
    /// The policy for a store that leaves the machine. Whatever is at or under one of the
    /// absolute paths in `allowed` is sent all the same.
    pub fn withheld_except(allowed: Vec<PathBuf>) -> Self {
        Self { active: true, allowed }
    }

    /// Whether anything can be withheld.
    pub fn is_active(&self) -> bool {
        self.active
    }

    /// Whether uncommitted content of the absolute `path` must stay here. `open` gives that
    /// content, and is called only if the name does not decide.
    pub fn withholds<R: Read>(&self, path: &Path, open: impl FnOnce() -> Option<R>) -> bool {
        if !self.active || self.allowed.iter().any(|allowed| path.starts_with(allowed)) {
            return false;
        }
        is_named_as_credential(path)
            || open().is_some_and(|content| {
                let mut start = Vec::new();
                let _ = content.take(SNIFFED).read_to_end(&mut start);
                is_private_key(&start)
            })
    }
}

fn is_named_as_credential(path: &Path) -> bool {
    let path = path.as_os_str().as_bytes().to_str_lossy().to_lowercase();
    let name = path.rsplit('/').next().unwrap_or_default();
    let is_code =
        name.rsplit_once('.').is_some_and(|(_, extension)| CODE_EXTENSIONS.contains(&extension));
    if is_code || name.split(['.', '-', '_']).any(|word| HARMLESS_WORDS.contains(&word)) {
        return false;
    }
    PATHS.iter().any(|known| path.strip_suffix(known).is_some_and(|rest| rest.ends_with('/')))
        || FOLDERS.iter().any(|folder| path.contains(&format!("/{folder}/")))
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// A key file, and not code that mentions one: the armour must be a line of its own.
fn is_private_key(start: &[u8]) -> bool {
    let start = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim();
    let is_armour = |line: &[u8]| {
        line.starts_with(b"-----BEGIN ")
            && line.contains_str("PRIVATE KEY")
            && line.ends_with(b"-----")
    };
    let is_cloud_key = start.starts_with(b"{")
        && (start.contains_str("\"private_key\"") && start.contains_str("PRIVATE KEY-----")
            || start.contains_str("\"authorized_user\"")
                && start.contains_str("\"refresh_token\""));
    is_cloud_key
        || start.starts_with(b"PuTTY-User-Key-File")
        || start.lines().any(|line| is_armour(line) || line.starts_with(b"AGE-SECRET-KEY-1"))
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
        assert!(!withheld("cert.pem", "-----BEGIN CERTIFICATE-----\nMII"));
        assert!(!withheld("parse.py", "MARK = '-----BEGIN PRIVATE KEY-----'\n"));
    }

    #[test]
    fn a_store_on_this_machine_gets_everything() {
        assert!(!Credentials::default().withholds(Path::new("/w/.env"), || Some(&b""[..])));
    }
}
