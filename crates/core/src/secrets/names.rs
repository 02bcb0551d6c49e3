//! What a setting's name says of its value.

use super::is_among;
use super::values::is_ordinary;

/// A word that is or ends in one of these, as `PGPASSWORD` does, names a password.
const PASSWORD_ENDINGS: &[&str] = &["PASSWORD", "PASSWD", "PASSPHRASE"];
const PASSWORD_WORDS: &[&str] = &["PASS", "PWD", "PW"];
const TOKEN_ENDINGS: &[&str] =
    &["TOKEN", "SECRET", "CREDENTIAL", "APIKEY", "ACCESSKEY", "SECRETKEY", "PRIVATEKEY", "AUTHKEY"];
const TOKEN_WORDS: &[&str] = &["PAT", "AUTH", "AUTHORIZATION", "BEARER", "JWT"];
/// Words that mean a secret often enough to mask by, and too seldom to withhold by.
const LOOSE_WORDS: &[&str] = &["KEY", "COOKIE", "DSN", "SALT", "WEBHOOK", "PIN"];
/// The keys that are secret, unlike those of a cache or a table.
const KEY_KINDS: &str = "API SECRET PRIVATE ACCESS AUTH CLIENT MASTER SIGNING ENCRYPTION LICENSE \
    ACCOUNT APP ADMIN ROLE SUBSCRIPTION";
/// Tokens and keys that open nothing.
const HARMLESS_KINDS: &str = "PUBLIC PUBLISHABLE PAGE NEXT CONTINUATION PAGINATION SYNC REQUEST \
    IDEMPOTENCY EXISTING";
/// A name that ends in one of these says something about a secret, and does not hold it.
const DESCRIPTIONS: &str = "FILE PATH DIR SOCK NAME USER USERNAME TYPE MODE METHOD HELPER PROVIDER \
    BACKEND DRIVER HOST DOMAIN REGION ENDPOINT BUCKET IMAGE TAG VERSION COMMIT SHA MODEL ENV EMAIL \
    HEADER PREFIX ALGORITHM ISSUER AUDIENCE SCOPE SCOPES TTL TIMEOUT EXPIRY EXPIRES IN AT \
    EXPIRATION SERVER PORT ADDRESS STRATEGY SAMESITE POLICY LEVEL FORMAT";
/// Words at a name's end that only say which one it is, or in what form.
const QUALIFIERS: &str = "PROD PRODUCTION STAGING DEV DEVELOPMENT LIVE LOCAL OLD NEW BAK BACKUP \
    BASE DATA VALUE";

/// The kind of secret that a name clearly stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// One that a person chose, so it may look like anything.
    Password,
    /// One that a program made.
    Token,
}

/// The words of a name in any style, in upper case.
pub(super) struct Name(Vec<String>);

impl Name {
    pub(super) fn new(name: &str) -> Self {
        let (mut words, mut last) = (Vec::<String>::new(), ' ');
        for letter in name.chars() {
            let goes_on = last.is_alphabetic() && !(last.is_lowercase() && letter.is_uppercase());
            match words.last_mut() {
                _ if !letter.is_alphabetic() => {}
                Some(word) if goes_on => word.push(letter.to_ascii_uppercase()),
                _ => words.push(letter.to_ascii_uppercase().into()),
            }
            last = letter;
        }
        Self(words)
    }

    /// Whether any word is in the list.
    pub(super) fn has(&self, list: &str) -> bool {
        self.0.iter().any(|word| is_among(list, word))
    }

    /// Whether its main word is in the list.
    pub(super) fn is_about(&self, list: &str) -> bool {
        self.unqualified().last().is_some_and(|word| is_among(list, word))
    }

    pub(super) fn is_qualifier(&self) -> bool {
        !self.0.is_empty() && self.unqualified().is_empty()
    }

    pub(super) fn describes(&self) -> bool {
        self.0.last().is_some_and(|word| is_among(DESCRIPTIONS, word))
    }

    pub(super) fn role(&self) -> Option<Role> {
        let (word, before) = self.unqualified().split_last()?;
        let is_secret_key = matches!(&**word, "KEY" | "KEYS")
            && before.last().is_some_and(|kind| is_among(KEY_KINDS, kind));
        let role = role_of(word).or(is_secret_key.then_some(Role::Token));
        role.filter(|_| !self.has(HARMLESS_KINDS))
    }

    /// Whether the value under this name is to be masked, however it looks.
    pub(super) fn hides(&self, value: &str) -> bool {
        let is_secret = |word: &String| role_of(word).is_some() || is(word, LOOSE_WORDS, str::eq);
        // Where to sign in is no secret.
        let is_address = self.is_about("URL URI") && !self.has("WEBHOOK SECRET");
        let is_count = value.len() < 8
            && value.bytes().all(|byte| byte.is_ascii_digit())
            && self.role() != Some(Role::Password);
        self.0.iter().any(is_secret)
            && !(self.describes() || is_address || is_count || is_ordinary(value))
    }

    fn unqualified(&self) -> &[String] {
        let main = self.0.iter().rposition(|word| !is_among(QUALIFIERS, word));
        &self.0[..main.map_or(0, |main| main + 1)]
    }
}

fn role_of(word: &str) -> Option<Role> {
    let names = |endings, words| {
        is(word, endings, |word, ending| word.ends_with(ending)) || is(word, words, str::eq)
    };
    if names(PASSWORD_ENDINGS, PASSWORD_WORDS) {
        Some(Role::Password)
    } else {
        names(TOKEN_ENDINGS, TOKEN_WORDS).then_some(Role::Token)
    }
}

/// Whether the word, or its singular, matches one of the list.
fn is(word: &str, list: &[&str], matches: fn(&str, &str) -> bool) -> bool {
    let singular = word.strip_suffix('S').unwrap_or(word);
    list.iter().any(|known| matches(word, known) || matches(singular, known))
}
