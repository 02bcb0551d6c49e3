//! What a secret is: which files hold one, which of their values are secret, and what tokens look
//! like. [`Credentials`](crate::Credentials) withholds files by it, and masking rests on it.
//!
//! A wrongly withheld file is lost work, while a wrongly masked word costs little. So a file is
//! withheld only on evidence, and masking gives a value no benefit of the doubt.

mod evidence;
mod files;
mod labelled;
mod names;
mod settings;
mod tokens;
mod values;

use std::path::Path;

use bstr::ByteSlice;

pub(crate) use evidence::{evidence, is_private_key};
pub use files::Suspicion;
pub use labelled::find_labelled;
pub use tokens::find_tokens;

use names::Name;
use values::Strength;

/// How each of leftoff's own keys starts.
pub const KEY_PREFIX: &str = "LEFTOFF-SECRET-KEY-1";

/// The variable that holds such keys. No program that leftoff starts is to inherit it.
pub const KEY_VARIABLE: &str = "LEFTOFF_KEY";

/// No shorter value is masked: it would be found in ordinary words.
pub const SHORTEST: usize = 6;

/// The secrets in an environment variable, in each form in which they may be shown.
pub fn of_variable(name: &str, value: &str) -> Vec<String> {
    // The working folder, and the names of git's settings.
    let is_usual = name == "PWD" || name.starts_with("GIT_CONFIG_KEY_");
    let whole = (!is_usual && Name::new(name).hides(value)).then_some(value);
    let passwords = tokens::url_passwords(value).map(|at| &value[at]);
    values::forms(passwords.filter(|password| !values::is_ordinary(password)).chain(whole))
}

/// The secrets in a file, in each form in which they may be shown. `path` is relative to the
/// workspace, or absolute.
pub fn of_file(path: &Path, content: &[u8]) -> Vec<String> {
    let suspicion = Suspicion::of(path);
    if suspicion == Suspicion::None || content.contains(&0) {
        return Vec::new();
    }
    let text = content.to_str_lossy();
    let is_credential = suspicion == Suspicion::Certain || !evidence(path, content).is_empty();
    let mut secrets = Vec::new();
    for setting in settings::read(&text) {
        let (name, value) = (Name::new(setting.name), setting.value);
        if !is_credential {
            let is_secret = suspicion <= Suspicion::Customary && !value.contains(' ')
                || Strength::Strong.is_met_by(value);
            secrets.extend((is_secret && name.role().is_some()).then_some(value));
            continue;
        }
        if name.hides(value) && !(setting.is_comment && value.contains(' ')) {
            secrets.push(value);
        }
        if !name.describes() {
            secrets.extend(values::telling_parts(value));
        }
    }
    secrets.extend(settings::lone_word(&text).filter(|_| is_credential));
    values::forms(secrets.into_iter().filter(|value| !values::is_ordinary(value)))
}

/// Whether a file's start shows a credential, whatever may be known from its name alone.
pub fn shows_credential(path: &Path, start: &[u8]) -> bool {
    is_private_key(start) || !evidence(path, start).is_empty()
}

/// Whether the word, in any case, is in a list that has a space between its words.
fn is_among(list: &str, word: &str) -> bool {
    list.as_bytes()
        .split(|&byte| byte == b' ')
        .any(|known| known.eq_ignore_ascii_case(word.as_bytes()))
}
