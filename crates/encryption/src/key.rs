use std::fmt;

use faster_hex::{hex_decode, hex_string};
use leftoff_core::secrets::KEY_PREFIX;
use ring::digest::{SHA256, digest};
use ring::hkdf::{HKDF_SHA256, KeyType, Salt};
use ring::rand::{SecureRandom, SystemRandom};

const SECRET_BYTES: usize = 32;
const CHECK_BYTES: usize = 4;

/// A secret of 256 bits. Only [`reveal`](Self::reveal) shows it.
#[derive(Clone)]
pub struct Key {
    secret: [u8; SECRET_BYTES],
    id: String,
}

/// Why there is no key. It never repeats the text, which may be most of one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The text has nothing in it.
    #[error("it holds no key")]
    Empty,
    /// This word, counting from one, does not start as a key does.
    #[error("its word {0} is not a key, which starts with {KEY_PREFIX}")]
    NotAKey(usize),
    /// This key, counting from one, does not match its checksum.
    #[error("its key {0} is mistyped or cut short")]
    Mistyped(usize),
    /// The system has no random numbers to give.
    #[error("the system gives no random numbers")]
    NoRandomness,
}

impl Key {
    /// A new key, from the system's random numbers.
    pub fn generate() -> Result<Self, KeyError> {
        random().map(Self::new)
    }

    fn new(secret: [u8; SECRET_BYTES]) -> Self {
        Self { id: hex_string(&derive::<4>(b"", &secret, &[b"leftoff 1 key id"])), secret }
    }

    /// The keys in a variable or a file, in order. Commas or white space come between them, and
    /// `#` starts a comment.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, KeyError> {
        let lines = text.trim_start_matches('\u{feff}').lines();
        let words = lines
            .filter_map(|line| line.split('#').next())
            .flat_map(|line| line.split(|letter: char| letter == ',' || letter.is_whitespace()));
        let mut keys: Vec<Self> = Vec::new();
        for (word, place) in words.filter(|word| !word.is_empty()).zip(1..) {
            let digits = word.strip_prefix(KEY_PREFIX).ok_or(KeyError::NotAKey(place))?;
            let key = Self::from_digits(digits).ok_or(KeyError::Mistyped(place))?;
            if keys.iter().all(|earlier| earlier.id != key.id) {
                keys.push(key);
            }
        }
        if keys.is_empty() { Err(KeyError::Empty) } else { Ok(keys) }
    }

    fn from_digits(digits: &str) -> Option<Self> {
        let mut secret = [0; SECRET_BYTES];
        hex_decode(digits.as_bytes().get(..2 * SECRET_BYTES)?, &mut secret).ok()?;
        Some(Self::new(secret)).filter(|key| key.digits() == digits)
    }

    fn digits(&self) -> String {
        let check = digest(&SHA256, &self.secret);
        hex_string(&self.secret) + &hex_string(&check.as_ref()[..CHECK_BYTES])
    }

    /// The key as text, for its owner to keep.
    pub fn reveal(&self) -> String {
        format!("{KEY_PREFIX}{}", self.digits())
    }

    /// Eight hex digits that tell keys apart, and say nothing of the secret.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A secret for one purpose and one task.
    pub(crate) fn derive<const N: usize>(&self, purpose: &str, task: &str) -> [u8; N] {
        derive(b"", &self.secret, &[b"leftoff 1 ", purpose.as_bytes(), b"\0", task.as_bytes()])
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({})", self.id)
    }
}

pub(crate) fn random() -> Result<[u8; 32], KeyError> {
    let mut bytes = [0; 32];
    SystemRandom::new().fill(&mut bytes).map_err(|_| KeyError::NoRandomness)?;
    Ok(bytes)
}

/// HKDF with SHA-256.
pub(crate) fn derive<const N: usize>(salt: &[u8], secret: &[u8], info: &[&[u8]]) -> [u8; N] {
    struct Length(usize);
    impl KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }
    const { assert!(N <= 255 * 32) };
    let (extracted, mut derived) = (Salt::new(HKDF_SHA256, salt).extract(secret), [0; N]);
    let filled = extracted.expand(info, Length(N)).and_then(|it| it.fill(&mut derived));
    filled.expect("HKDF fails only for a longer output");
    derived
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_in_order_however_they_are_listed() {
        let [a, b] = [(); 2].map(|()| Key::generate().unwrap().reveal());
        for text in [format!("{a},{b}"), format!("\u{feff}# new\r\n {a} # x\r\n{b}\n{a}")] {
            let keys = Key::parse_all(&text).unwrap();
            assert_eq!(keys.iter().map(Key::reveal).collect::<Vec<_>>(), [&*a, &*b]);
            assert!(!format!("{keys:?}").contains(&a[KEY_PREFIX.len()..][..16]));
        }
    }

    #[test]
    fn a_slip_of_the_hand_is_noticed() {
        let key = Key::new([7; 32]).reveal();
        for text in [&key[..key.len() - 1], &key.replacen("07", "08", 1), &format!("{key}0")] {
            assert!(matches!(Key::parse_all(text), Err(KeyError::Mistyped(1))));
        }
        assert!(matches!(Key::parse_all(&format!("{key} é")), Err(KeyError::NotAKey(2))));
        assert!(matches!(Key::parse_all(" # none\n"), Err(KeyError::Empty)));
    }
}
