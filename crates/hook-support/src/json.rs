//! Payloads carry whole files, and a tool's fields can have any shape. So they are read into
//! structs that name only what is needed, and a tool's part stays [`Raw`] until its name is known.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde_json::value::RawValue;

/// A payload as text, without a byte order mark. A stray byte in a file's content costs no path.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    // The strict check is much faster than the lossy one, and nearly always enough.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// Reads a JSON object. serde alone would also fill a struct from a list, by position.
pub fn from_object<'a, T: Deserialize<'a>>(json: &'a str) -> serde_json::Result<T> {
    if json.trim_start().starts_with('{') {
        serde_json::from_str(json)
    } else {
        Err(de::Error::custom("expected a JSON object"))
    }
}

/// A JSON value that has not been read yet, or none.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
pub struct Raw<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Raw<'a> {
    /// The value's JSON, unless it is absent or `null`.
    pub fn json(self) -> Option<&'a str> {
        self.0.map(RawValue::get)
    }

    /// The value as `T`, if it is an object that fits.
    pub fn object<T: Deserialize<'a>>(self) -> Option<T> {
        from_object(self.json()?).ok()
    }

    /// The value as `T` if it is an object that fits, and otherwise `T` with every field absent.
    pub fn fields<T: Deserialize<'a> + Default>(self) -> T {
        self.object().unwrap_or_default()
    }

    /// The value, if it is a string.
    pub fn text(self) -> Option<Text<'a>> {
        serde_json::from_str(self.json().filter(|json| json.starts_with('"'))?).ok()
    }

    /// The items of a list, and none for any other value.
    pub fn items(self) -> Vec<Self> {
        self.json().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// The strings in a list.
    pub fn texts(self) -> impl Iterator<Item = Text<'a>> {
        self.items().into_iter().filter_map(Self::text)
    }

    /// Whether JavaScript would call the value true.
    pub fn is_truthy(self) -> bool {
        !matches!(self.json(), None | Some("false" | "0" | "\"\""))
    }
}

/// A JSON string as JavaScript writes it: half a surrogate pair is U+FFFD, not an error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Text<'a>(Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<Text<'_>> for String {
    fn from(text: Text<'_>) -> Self {
        text.0.into_owned()
    }
}

impl From<Text<'_>> for PathBuf {
    fn from(text: Text<'_>) -> Self {
        String::from(text).into()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_borrowed_bytes<E: de::Error>(self, bytes: &'de [u8]) -> Result<Text<'de>, E> {
        str::from_utf8(bytes).map(|text| Text(text.into())).or_else(|_| self.visit_bytes(bytes))
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Text<'de>, E> {
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text += chunk.valid();
            // A lone surrogate arrives as three invalid bytes, of which this is the first.
            if chunk.invalid() == [0xed] {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(Text(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_surrogate_pair_is_one_replacement_character() {
        let text: Text = serde_json::from_str(r#""a\ud83d b\ud83d\ude00\udc00""#).unwrap();
        assert_eq!(&*text, "a\u{fffd} b😀\u{fffd}");
    }

    #[test]
    fn a_byte_order_mark_goes_and_a_stray_byte_is_replaced() {
        assert_eq!(decode(b"\xef\xbb\xbfa\xffb"), "a\u{fffd}b");
    }
}
