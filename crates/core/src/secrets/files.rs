//! What a file's name says of the secrets in it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;

use super::is_among;
use super::names::Name;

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
const FOLDERS: &[&str] = &["/.gnupg/", "/.azure/", "/.config/gcloud/", "/.aws/sso/", "/.aws/cli/"];
const PREFIXES: &[&str] =
    &[".env.", ".env-", ".env_", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "client_secret_"];
const SUFFIXES: &[&str] =
    &[".env", ".key", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".tfstate", ".tfstate.backup"];
/// A word in a name that marks a sample or a public half.
const HARMLESS_WORDS: &str = "example sample template tmpl tpl dist defaults pub";
/// Settings in any other language are taken for code.
const DATA_EXTENSIONS: &str = "json jsonc json5 yaml yml toml ini cfg conf config cnf properties \
    xml tfvars tfbackend pkrvars xcconfig local secret secrets token credentials netrc pgpass";
/// Prose and tables, unless the name says otherwise.
const TEXT_EXTENSIONS: &str = "txt csv";
/// Scripts that only set variables.
const SCRIPTS: &str = "secrets.sh .secrets.sh secret.sh credentials.sh creds.sh env.sh setenv.sh";
const SECRET_WORDS: &str = "SECRET SECRETS CREDENTIAL CREDENTIALS CREDS";
const HINTING_WORDS: &str = "TOKEN TOKENS AUTH OAUTH KEY KEYS APIKEY APIKEYS PASSWORD PASSWORDS \
    PASSWD PASS LOGIN VAULT KEYSTORE ENV NETRC PGPASS";
/// Folders in which a password is a label.
const TRANSLATIONS: &str = "locale locales _locales i18n l10n lang translations";
/// Folders in which a password is made up.
const SAMPLES: &str = "test tests __tests__ spec e2e testdata fixture fixtures __fixtures__ mocks \
    __mocks__ cassettes example examples samples doc docs";

/// How much of any file's start is searched for a private key.
pub(super) const SNIFFED: usize = 8 << 10;

/// How much a file's name gives away, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Suspicion {
    /// It is a credential whatever it holds, as `.env` is.
    Certain,
    /// It is named for secrets, as `secrets.yaml` is.
    Named,
    /// It is where a tool's secrets often go, as `prod.tfvars` is.
    Customary,
    /// It has a word that may mean a secret, as `token.json` has.
    Hinted,
    /// It could hold any settings, as `app.toml` could.
    Settings,
    /// It is code, prose, a sample or the like.
    None,
}

impl Suspicion {
    /// Judges a path that is relative to the workspace, or absolute.
    pub fn of(path: &Path) -> Self {
        let path = path.as_os_str().as_bytes();
        // Most files of a large tree end here.
        let last_extension = &path[path.rfind_byte(b'.').map_or(0, |dot| dot + 1)..];
        if is_code(last_extension) && last_extension.len() < path.len() {
            return Self::None;
        }
        let path = path.to_str_lossy();
        let spelt = path.rsplit('/').next().unwrap_or_default();
        let (path, name) = (format!("/{}", path.to_lowercase()), spelt.to_lowercase());
        let folders = || path.rsplit('/').skip(1);
        let (stem, extension) = match spelt.trim_start_matches('.').rsplit_once('.') {
            Some((stem, extension)) => (stem, extension.to_ascii_lowercase()),
            None => (spelt, String::new()),
        };
        let is_text = extension.is_empty() || is_among(TEXT_EXTENSIONS, &extension);
        let is_data = is_among(DATA_EXTENSIONS, &extension) || Name::new(&extension).is_qualifier();

        if name.split(['.', '-', '_']).any(|word| is_among(HARMLESS_WORDS, word))
            || is_data
                && !name.starts_with('.')
                && folders().take(2).any(|folder| is_among(TRANSLATIONS, folder))
        {
            return Self::None;
        } else if is_known(&path, &name) {
            return Self::Certain;
        } else if !is_text && !is_data {
            return if is_among(SCRIPTS, &name) { Self::Customary } else { Self::None };
        }
        let is_for_secrets = |name: &str| Name::new(name).is_about(SECRET_WORDS);
        let is_among_secrets = folders().take(1).any(is_for_secrets);
        let words = Name::new(spelt);
        if stem.split('.').chain([&*extension]).any(is_for_secrets) || is_text && is_among_secrets {
            Self::Named
        } else if name.contains(".tfvars") || name.contains(".pkrvars") {
            Self::Customary
        } else if is_among_secrets || words.has(SECRET_WORDS) || words.has(HINTING_WORDS) {
            Self::Hinted
        } else if folders().any(|folder| is_among(SAMPLES, folder)) {
            Self::None
        } else if is_data || extension.is_empty() && !spelt.starts_with(char::is_uppercase) {
            Self::Settings
        } else {
            Self::None
        }
    }

    /// How much of such a file's start is worth reading.
    pub fn telling_bytes(self) -> u64 {
        if self < Self::Settings { 256 << 10 } else { SNIFFED as u64 }
    }
}

/// Code may be named after a credential, as `id_rsa_parser.rs` is.
fn is_code(extension: &[u8]) -> bool {
    matches!(extension, b"c" | b"h" | b"cc" | b"cpp" | b"rs" | b"go" | b"java" | b"cs" | b"md")
        || matches!(extension, b"py" | b"rb" | b"js" | b"jsx" | b"mjs" | b"ts" | b"tsx")
}

fn is_known(path: &str, name: &str) -> bool {
    PATHS.iter().any(|known| path.strip_suffix(known).is_some_and(|rest| rest.ends_with('/')))
        || FOLDERS.iter().any(|folder| path.contains(folder))
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}
