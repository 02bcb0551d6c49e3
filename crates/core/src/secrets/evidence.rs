//! Whether a file's content shows it to be a credential. The less its name says, the more it takes.

use std::path::Path;

use bstr::ByteSlice;

use super::files::SNIFFED;
use super::names::{Name, Role};
use super::settings::{self, Setting};
use super::values::Strength;
use super::{Suspicion, is_among};

/// A larger file whose name says nothing is data. It is less than is read of one.
const LARGEST_SETTINGS: usize = 8000;
/// A file with no more values than this is about little else than its password.
const FEW: usize = 12;
/// Settings that mark a description of software: a pipeline, a container, an API or a package.
const SOFTWARE: &str =
    "image steps stages script openapi swagger dependencies devDependencies lockfileVersion";

/// The least strength that counts under a password's name, a token's, and any other.
type Bar = [Strength; 3];

/// The values that make it a credential.
pub(crate) fn evidence(path: &Path, content: &[u8]) -> Vec<String> {
    let suspicion = Suspicion::of(path);
    let content = &content[..content.len().min(suspicion.telling_bytes() as usize)];
    if suspicion == Suspicion::None || content.contains(&0) {
        return Vec::new();
    }
    let content = content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content);
    let is_work = is_work(path, suspicion, content);
    let text = content.to_str_lossy();
    let mut found = Vec::new();
    for document in text.split("\n---").filter(|_| !is_work || text.contains("kind")) {
        let mut settings = settings::read(document);
        settings.retain(|setting| !setting.is_comment || Strength::Strong.is_met_by(setting.value));
        let value_of = |name| Some(settings.iter().find(|it| it.name == name)?.value);
        let bar = match value_of("apiVersion").and(value_of("kind")) {
            _ if value_of("sops").or(value_of("jobs")).is_some() => None,
            Some("Secret") => {
                found.extend(data_of_secret(&settings));
                None
            }
            Some("Config") => bar(Suspicion::Hinted, &[]),
            Some(_) => None,
            None => bar(suspicion, &settings).filter(|_| !is_work),
        };
        let Some(bar) = bar else { continue };
        let lone = settings::lone_word(document).filter(|_| suspicion < Suspicion::Settings);
        found.extend(lone.filter(|word| bar[0].is_met_by(word)));
        found.extend(settings.iter().filter(|it| clears(it, bar)).map(|setting| setting.value));
    }
    found.into_iter().map(Into::into).collect()
}

/// Whether it is at worst work with a secret in it: a program, a Compose file or, under a name that
/// says nothing, a large file or a list of records.
fn is_work(path: &Path, suspicion: Suspicion, content: &[u8]) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let in_list = content.trim_start().strip_prefix(b"[").unwrap_or_default().trim_start();
    let is_data = content.len() > LARGEST_SETTINGS || in_list.starts_with(b"{");
    name.contains_str("compose.")
        || content.starts_with(b"#!") && suspicion > Suspicion::Certain && !name.ends_with(b".sh")
        || suspicion == Suspicion::Settings && is_data
}

fn bar(suspicion: Suspicion, settings: &[Setting<'_>]) -> Option<Bar> {
    use Strength::{Mixed, Plain, Random, Strong, Token};
    let is_short = settings.iter().filter(|setting| !setting.value.is_empty()).count() <= FEW;
    Some(match suspicion {
        _ if settings.first().is_some_and(|it| it.value.starts_with("$ANSIBLE_VAULT")) => {
            return None;
        }
        Suspicion::Certain | Suspicion::Named => [Plain, Plain, Strong],
        Suspicion::Customary => [Plain, Mixed, Token],
        _ if settings.iter().any(|setting| is_among(SOFTWARE, setting.name)) => return None,
        Suspicion::Hinted => [Mixed, Strong, Token],
        _ if is_short => [Strong, Random, Token],
        _ => [Random, Random, Token],
    })
}

fn clears(setting: &Setting<'_>, [password, token, other]: Bar) -> bool {
    // No bar is lower than a password's, and most values end here.
    password.is_met_by(setting.value) && {
        let name = Name::new(setting.name);
        match name.role() {
            Some(Role::Password) => true,
            Some(Role::Token) => token.is_met_by(setting.value),
            None => other.is_met_by(setting.value) && !name.describes(),
        }
    }
}

/// The values of a Kubernetes secret, which may have any names.
fn data_of_secret<'a>(settings: &[Setting<'a>]) -> Vec<&'a str> {
    let mut is_data = false;
    let data = settings.iter().filter(|setting| {
        is_data = matches!(setting.name, "data" | "stringData")
            || is_data && !is_among("apiVersion kind metadata type immutable", setting.name);
        is_data && !setting.is_comment && Strength::Plain.is_met_by(setting.value)
    });
    data.map(|setting| setting.value).collect()
}

/// A key file, and not code that mentions one: the armour must be a line of its own.
pub(crate) fn is_private_key(start: &[u8]) -> bool {
    let start = &start[..start.len().min(SNIFFED)];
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
    let holds_our_key = start
        .split_str(super::KEY_PREFIX)
        .skip(1)
        .any(|rest| rest.iter().take_while(|byte| byte.is_ascii_hexdigit()).count() >= 64);
    is_cloud_key
        || holds_our_key
        || start.starts_with(b"PuTTY-User-Key-File")
        || start.lines().any(|line| is_armour(line) || line.starts_with(b"AGE-SECRET-KEY-1"))
}
