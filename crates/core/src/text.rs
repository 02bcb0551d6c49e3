//! Paths and git names are bytes; JSON and terminals take text.
//!
//! In JSON, valid UTF-8 stands for itself, and any other byte is U+FFFD followed by two hex
//! digits. A real U+FFFD is written as its three bytes, so every name comes back exactly.
//! Use this module as `#[serde(with = "leftoff_core::text")]`.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use bstr::BString;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MARK: char = char::REPLACEMENT_CHARACTER;

/// Writes any bytes as text, reversibly.
pub fn encode(bytes: &[u8]) -> Cow<'_, str> {
    match std::str::from_utf8(bytes) {
        Ok(text) if !text.contains(MARK) => Cow::Borrowed(text),
        _ => {
            let mut text = String::new();
            for chunk in bytes.utf8_chunks() {
                text += &chunk.valid().replace(MARK, "\u{fffd}ef\u{fffd}bf\u{fffd}bd");
                for byte in chunk.invalid() {
                    let _ = write!(text, "{MARK}{byte:02x}");
                }
            }
            Cow::Owned(text)
        }
    }
}

/// The inverse of [`encode`]. A U+FFFD without its digits stands for itself.
pub fn decode(text: String) -> Vec<u8> {
    if !text.contains(MARK) {
        return text.into_bytes();
    }
    let mut parts = text.split(MARK);
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let digits = part.get(..2).filter(|digits| !digits.starts_with('+'));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].iter().chain(&part.as_bytes()[2..])),
            None => bytes.extend(format!("{MARK}{part}").bytes()),
        }
    }
    bytes
}

/// Escapes what a terminal would act on, so that the text stays one line of text.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::new();
    for c in text.chars() {
        if acts(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    Cow::Owned(safe)
}

/// A value made of byte strings, with the form it takes in JSON.
pub trait AsText: Sized {
    /// The same shape with each byte string as text.
    type Text: Serialize + for<'de> Deserialize<'de>;
    /// Encodes each byte string.
    fn to_text(&self) -> Self::Text;
    /// Decodes each byte string.
    fn from_text(text: Self::Text) -> Self;
}

impl AsText for PathBuf {
    type Text = String;
    fn to_text(&self) -> String {
        encode(self.as_os_str().as_bytes()).into_owned()
    }
    fn from_text(text: String) -> Self {
        OsString::from_vec(decode(text)).into()
    }
}

impl AsText for BString {
    type Text = String;
    fn to_text(&self) -> String {
        encode(self).into_owned()
    }
    fn from_text(text: String) -> Self {
        decode(text).into()
    }
}

impl<T: AsText> AsText for Option<T> {
    type Text = Option<T::Text>;
    fn to_text(&self) -> Self::Text {
        self.as_ref().map(T::to_text)
    }
    fn from_text(text: Self::Text) -> Self {
        text.map(T::from_text)
    }
}

impl<T: AsText> AsText for Vec<T> {
    type Text = Vec<T::Text>;
    fn to_text(&self) -> Self::Text {
        self.iter().map(T::to_text).collect()
    }
    fn from_text(text: Self::Text) -> Self {
        text.into_iter().map(T::from_text).collect()
    }
}

/// For `#[serde(with)]`.
pub fn serialize<T: AsText, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.to_text().serialize(serializer)
}

/// For `#[serde(with)]`.
pub fn deserialize<'de, T: AsText, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Text::deserialize(deserializer).map(T::from_text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back() {
        let pieces: [&[u8]; 7] =
            [b"a", b"e9", b"\xe9", b"\xef\xbf", "\u{fffd}".as_bytes(), "报".as_bytes(), b"+"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes: Vec<u8> =
                (0..random.usize(..8)).flat_map(|_| pieces[random.usize(..7)].to_vec()).collect();
            assert_eq!(decode(encode(&bytes).into_owned()), bytes);
        }
        assert_eq!(encode("报告 a".as_bytes()), "报告 a");
    }

    #[test]
    fn control_sequences_are_shown_not_run() {
        assert_eq!(printable("a\x1b]52;c\x07\n\u{9b}é"), r"a\u{1b}]52;c\u{7}\n\u{9b}é");
    }
}
