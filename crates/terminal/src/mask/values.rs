//! Secrets that are known by value, from the environment.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use bstr::ByteSlice;

use super::tokens;
use super::view::is_layout;

/// A word of a name that is or ends in one of these marks a secret, as in `PGPASSWORD`.
const SECRET_ENDINGS: &[&str] = &[
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "APIKEY",
    "ACCESSKEY",
    "SECRETKEY",
    "PRIVATEKEY",
    "AUTHKEY",
];
const SECRET_WORDS: &[&str] = &[
    "KEY",
    "PASS",
    "PWD",
    "PW",
    "PAT",
    "AUTH",
    "AUTHORIZATION",
    "BEARER",
    "COOKIE",
    "JWT",
    "DSN",
    "SALT",
    "WEBHOOK",
];
/// A name that ends in one of these says something about a secret, and does not hold it.
const DESCRIPTIONS: &[&str] = &[
    "FILE", "PATH", "DIR", "SOCK", "NAME", "USER", "USERNAME", "TYPE", "MODE", "METHOD", "HELPER",
    "PROVIDER", "BACKEND", "HOST", "DOMAIN", "REGION", "ENDPOINT",
];
const SETTINGS: &[&str] =
    &["enabled", "disabled", "default", "required", "optional", "always", "undefined"];
const SHORTEST: usize = 6;
/// So many characters of a long random value are masked even without the rest.
const FRAGMENT: usize = 12;
const SHORTEST_RANDOM: usize = 20;

/// What a variable holds that must not be shown, each without its white space.
pub(super) fn secrets(name: &str, value: &str) -> Vec<String> {
    let mut secrets: Vec<&str> = tokens::url_passwords(value).map(|at| &value[at]).collect();
    if is_secret_name(name) && !is_path(value) && !is_setting(value) {
        secrets.push(value);
        secrets.extend(value.lines().filter(|line| line.len() >= FRAGMENT));
    }
    let squeezed = secrets.iter().map(|secret| secret.replace(is_layout, ""));
    let mut secrets: Vec<String> = squeezed.filter(|secret| secret.len() >= SHORTEST).collect();
    secrets.dedup();
    secrets
}

/// Finds values whole, as JSON escapes them, and cut short by an edge or an unfinished write.
pub(super) fn find(text: &str, values: &[String]) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for value in values {
        for form in [value.clone(), value.replace('\\', r"\\").replace('"', r#"\""#)] {
            found.extend(text.as_bytes().find_iter(&form).map(|at| at..at + form.len()));
        }
    }
    let fragments: HashSet<&[u8]> = values
        .iter()
        .flat_map(|value| value.split(|c: char| !c.is_ascii_alphanumeric() && !"+/_-".contains(c)))
        .filter(|run| run.len() >= SHORTEST_RANDOM && run.contains(|c: char| c.is_ascii_digit()))
        .flat_map(|run| run.as_bytes().windows(FRAGMENT))
        .collect();
    let windows = text.as_bytes().windows(FRAGMENT).enumerate();
    found.extend(windows.filter(|(_, it)| fragments.contains(it)).map(|(at, _)| at..at + FRAGMENT));
    found
}

fn is_secret_name(name: &str) -> bool {
    // The working folder, and the names of git's settings.
    if name == "PWD" || name.starts_with("GIT_CONFIG_KEY_") {
        return false;
    }
    let name = name.to_ascii_uppercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    let is_secret = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end))
    };
    !words.clone().next_back().is_some_and(|last| DESCRIPTIONS.contains(&last))
        && words.any(|word| is_secret(word) || word.strip_suffix('S').is_some_and(is_secret))
}

/// Base64 may begin with a slash too, so a path must have an extension or start in a real folder.
fn is_path(value: &str) -> bool {
    let path = Path::new(value);
    let top_folder = || path.components().take(2).collect::<std::path::PathBuf>();
    ["~/", "./", "../"].iter().any(|start| value.starts_with(start))
        || path.is_absolute() && (path.extension().is_some() || top_folder().is_dir())
}

fn is_setting(value: &str) -> bool {
    let is_count = value.len() < 8 && value.bytes().all(|byte| byte.is_ascii_digit());
    is_count || SETTINGS.iter().any(|setting| value.eq_ignore_ascii_case(setting))
}
