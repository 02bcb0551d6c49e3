//! What a value looks like, and how else it may be written.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{SHORTEST, is_among, tokens};

/// Switches, and the passwords that every tutorial has. To mask these would garble any output.
const ORDINARY: &str = "enabled disabled default required optional always undefined localhost \
    127.0.0.1 0.0.0.0 development production staging testing password secret postgres example string";
/// Words of a value that is yet to be filled in.
const PLACEHOLDERS: &str = "YOUR EXAMPLE SAMPLE CHANGE CHANGEME CHANGEIT REPLACE REPLACEME \
    PLACEHOLDER DUMMY FAKE REDACTED TODO INSERT HERE REQUIRED";
/// Words of a sentence, which a passphrase seldom has.
const PROSE: &str = "the a an to in of for from is be see ask";
/// How a value starts that says where the secret is, or holds it encrypted or hashed.
const REFERENCES: &str = "${ $( {{ {% <% %( #{ (( ENC[ ENC( {cipher} $ANSIBLE_VAULT $2a$ $2b$ $2y$ \
    $argon2 op:// ref+ vault: arn: projects/ @Microsoft. env: env( var. local. data. os.environ \
    process.env !secret !vault !env !Ref !Sub !include";
/// No shorter line of a value is masked by itself.
const SHORTEST_LINE: usize = 12;
const ESCAPED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// How much a value looks like a secret by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strength {
    /// Any text.
    Plain,
    /// One word of letters and digits.
    Mixed,
    /// A longer one, with both cases.
    Strong,
    /// A long one that a program made up.
    Random,
    /// A vendor's token.
    Token,
}

impl Strength {
    /// Whether the value is at least so strong, and no label, placeholder or reference.
    pub(super) fn is_met_by(self, value: &str) -> bool {
        let strength = Self::of(value);
        strength >= self
            && !(strength == Self::Plain && is_label(value)
                || is_ordinary(value)
                || is_stand_in(value))
    }

    fn of(value: &str) -> Self {
        let has = |class: fn(&u8) -> bool| value.as_bytes().iter().any(class);
        let is_word = value.bytes().all(|byte| byte.is_ascii_graphic()) && !value.contains("://");
        if is_word && is_random(value) {
            if tokens::is_vendors(value) { Self::Token } else { Self::Random }
        } else if !is_word || !has(u8::is_ascii_digit) || !has(u8::is_ascii_alphabetic) {
            Self::Plain
        } else if value.len() >= 9 && has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase) {
            Self::Strong
        } else {
            Self::Mixed
        }
    }
}

/// Whether it is no secret under any name.
pub(super) fn is_ordinary(value: &str) -> bool {
    let variable = value.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
    value.len() < SHORTEST
        || is_among(ORDINARY, value)
        || variable.is_some_and(is_variable_name)
        || is_path(value)
        || is_this_machine(value)
}

fn is_this_machine(value: &str) -> bool {
    let (host, port) = value.trim_start_matches("http://").split_once(':').unwrap_or_default();
    matches!(host, "localhost" | "127.0.0.1") && port.trim_end_matches('/').parse::<u16>().is_ok()
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_uppercase())
        && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
}

/// Base64 may begin with a slash too, so a path must have an extension or start in a real folder.
fn is_path(value: &str) -> bool {
    let path = Path::new(value);
    let top_folder = || path.components().take(2).collect::<PathBuf>();
    ["~/", "./", "../"].iter().any(|start| value.starts_with(start))
        || path.is_absolute() && (path.extension().is_some() || top_folder().is_dir())
}

fn is_stand_in(value: &str) -> bool {
    let mut words = value.split(|c: char| !c.is_ascii_alphanumeric());
    let is_enclosed = |(open, close)| value.starts_with(open) && value.ends_with(close);
    let is_address = value.len() == 42 && value.starts_with("0x");
    REFERENCES.split(' ').any(|start| value.starts_with(start))
        || ["${", "{{", "xxxx", "XXXX", "***", "..."].iter().any(|part| value.contains(part))
        || [('<', '>'), ('[', ']'), ('%', '%'), ('_', '_'), ('@', '@')].into_iter().any(is_enclosed)
        || is_variable_name(value) && value.contains('_')
        || is_address
        || words.any(|word| is_among(PLACEHOLDERS, word))
}

/// Text for people, such as `Password` or `Mot de passe`.
fn is_label(value: &str) -> bool {
    let mut letters = value.chars();
    let starts_sentence = letters.next().is_some_and(|it| it.is_alphabetic() && !it.is_lowercase());
    let is_sentence = starts_sentence || value.split(' ').any(|word| is_among(PROSE, word));
    is_sentence && value.contains(' ')
        || starts_sentence && letters.all(|it| it.is_alphabetic() && !it.is_uppercase())
}

/// Words and names seldom change between lower case, upper case and digits. Random text does.
pub(super) fn is_random(word: &str) -> bool {
    let count = |class: fn(&u8) -> bool| word.bytes().filter(class).count();
    let (length, digits) = (count(u8::is_ascii_alphanumeric), count(u8::is_ascii_digit));
    let changes = word.as_bytes().windows(2).filter(|pair| {
        matches!(pair, [b'a'..=b'z', b'A'..=b'Z'] | [b'0'..=b'9', b'A'..=b'Z' | b'a'..=b'z'])
            || pair[0].is_ascii_alphabetic() && pair[1].is_ascii_digit()
    });
    let is_hex = length >= 32 && length == count(u8::is_ascii_hexdigit);
    let capitals = count(u8::is_ascii_uppercase);
    let is_varied = digits > 0 || length >= 20 && capitals * 3 >= length;
    length >= 16 && (is_hex && digits < length || is_varied && changes.count() * 5 >= length)
}

/// What is secret in a credential file under any name: strong words, and random parts of a URL.
pub(super) fn telling_parts(value: &str) -> impl Iterator<Item = &str> {
    let words = value.split(|c: char| c.is_whitespace() || ",;#\"'".contains(c));
    let runs = value.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
    let whole = (!value.contains(char::is_whitespace)).then_some(value);
    let strong = words.chain(whole).filter(|word| Strength::Strong.is_met_by(word));
    strong.chain(runs.filter(|run| is_random(run)))
}

/// Each value as it is written, as a program reads it, and as that may print it again.
pub(super) fn forms<'a>(values: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut forms = Vec::new();
    for written in values {
        let from_url = percent_decode_str(written).decode_utf8_lossy().into_owned();
        let mut read = vec![written.to_owned(), unescaped(written), from_url];
        read.extend(from_base64(written));
        read.dedup();
        for value in read {
            let lines = value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
            forms.extend(lines.map(Into::into));
            forms.push(value.replace('\\', r"\\").replace('"', r#"\""#));
            forms.push(utf8_percent_encode(&value, ESCAPED_IN_URLS).to_string());
            forms.push(value);
        }
    }
    forms.retain(|form| !is_ordinary(form));
    forms.sort_unstable();
    forms.dedup();
    forms
}

fn unescaped(written: &str) -> String {
    serde_json::from_str(&format!("\"{written}\""))
        .unwrap_or_else(|_| {
            let parts =
                written.split(r"\\").map(|part| part.replace(r"\n", "\n").replace('\\', ""));
            parts.collect::<Vec<_>>().join(r"\")
        })
        .replace("''", "'")
}

/// The text in a Kubernetes secret, and the password of an encoded `user:password`.
fn from_base64(written: &str) -> Vec<String> {
    let text = BASE64_STANDARD.decode(written).ok().and_then(|it| String::from_utf8(it).ok());
    let text = text.as_deref().map(str::trim).filter(|text| !text.contains(char::is_control));
    let password = text.and_then(|text| Some(text.split_once(':')?.1));
    text.into_iter().chain(password).map(Into::into).collect()
}
