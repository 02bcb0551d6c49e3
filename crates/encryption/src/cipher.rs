//! An object is `LOE1`, a salt of 32 bytes, and AES-256-GCM of its content, padding and length.
//!
//! Each object has a key of its own, which HKDF derives from its salt, task, role and name. So the
//! nonce can be fixed, and there is no limit to the number of objects.

use std::sync::OnceLock;

use bytes::Bytes;
use leftoff_core::{Cipher, Hash, Role, SEAL_BYTES, SinkError, Task};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};

use crate::Key;
use crate::key::{derive, random};

const MAGIC: &[u8; 4] = b"LOE1";
const HEADER: usize = MAGIC.len() + 32;
const LENGTH: usize = size_of::<u32>();
const _: () = assert!(HEADER + LENGTH + MAX_TAG_LEN == SEAL_BYTES);

/// One task's secrets under one key.
#[derive(Clone)]
pub(crate) struct TaskCipher {
    objects: [u8; 32],
    hashes: [u8; 32],
    cuts: [u8; 32],
    /// If set, salts come from this and the content.
    salts: Option<[u8; 32]>,
    /// Each document starts with it, so a cipher that was made for an alias learns it from one.
    name: OnceLock<Task>,
}

impl TaskCipher {
    /// For the task that the store knows by `alias`.
    pub(crate) fn new(key: &Key, alias: &Task, name: Option<Task>) -> Self {
        let [objects, hashes, cuts] =
            ["objects", "hashes", "cuts"].map(|purpose| key.derive(purpose, alias.as_str()));
        let name = name.map_or_else(OnceLock::new, OnceLock::from);
        Self { objects, hashes, cuts, salts: None, name }
    }

    /// The same, but equal content gives equal objects, for a sink that shares blobs by their hash.
    pub(crate) fn repeatable(self, key: &Key, alias: &Task) -> Self {
        Self { salts: Some(key.derive("salts", alias.as_str())), ..self }
    }

    pub(crate) fn name(&self) -> Option<&Task> {
        self.name.get()
    }

    fn object_key(&self, role: Role<'_>, salt: &[u8]) -> Result<LessSafeKey, SinkError> {
        let key = derive::<32>(salt, &self.objects, &info(role));
        UnboundKey::new(&AES_256_GCM, &key).map(LessSafeKey::new).map_err(SinkError::permanent)
    }
}

fn info(role: Role<'_>) -> [&[u8]; 2] {
    match role {
        Role::Chunk(name) => [b"chunk\0", name.as_bytes()],
        Role::Document(name) => [b"document\0", name.as_bytes()],
    }
}

fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

/// Padmé: only a size's first few bits are left to be seen, at a cost of at most 12%, and of 3%
/// from 64 KiB on.
fn padded(size: usize) -> usize {
    let exponent = size.ilog2();
    size.next_multiple_of(1 << (exponent - exponent.ilog2() - 1))
}

impl Cipher for TaskCipher {
    fn seal(&self, role: Role<'_>, content: &[u8], object: &mut Vec<u8>) -> Result<(), SinkError> {
        let first_line = match role {
            Role::Chunk(_) => String::new(),
            Role::Document(_) => format!("{}\n", self.name().map_or("", Task::as_str)),
        };
        let length = first_line.len() + content.len();
        let size = padded(length + SEAL_BYTES);
        object.reserve_exact(size);
        object.extend_from_slice(MAGIC);
        object.resize(HEADER, 0);
        object.extend_from_slice(first_line.as_bytes());
        object.extend_from_slice(content);
        object.resize(size - LENGTH - MAX_TAG_LEN, 0);
        object.extend(u32::try_from(length).map_err(SinkError::permanent)?.to_le_bytes());

        let (header, body) = object.split_at_mut(HEADER);
        let salt = match &self.salts {
            Some(secret) => derive(secret, &Hash::of(body).0, &info(role)),
            None => random().map_err(SinkError::permanent)?,
        };
        header[MAGIC.len()..].copy_from_slice(&salt);
        let key = self.object_key(role, &salt)?;
        let tag = key.seal_in_place_separate_tag(nonce(), Aad::from(MAGIC), body);
        object.extend_from_slice(tag.map_err(SinkError::permanent)?.as_ref());
        Ok(())
    }

    fn open(&self, role: Role<'_>, object: Bytes) -> Result<Bytes, SinkError> {
        if !object.starts_with(MAGIC) {
            return Err(SinkError::damaged("it is not encrypted, and a key is set"));
        }
        let altered =
            || SinkError::damaged("it is damaged or was altered, as the key does not vouch for it");
        let mut object = Vec::from(object);
        let (header, body) = object.split_at_mut_checked(HEADER).ok_or_else(altered)?;
        let key = self.object_key(role, &header[MAGIC.len()..])?;
        let opened = key.open_in_place(nonce(), Aad::from(MAGIC), body).map_err(|_| altered())?;
        let (padded, length) = opened.split_last_chunk().ok_or_else(altered)?;
        let length = padded.len().min(u32::from_le_bytes(*length) as usize);
        let mut content = Bytes::from(object).slice(HEADER..HEADER + length);
        if let Role::Document(_) = role {
            let end = content.iter().position(|&byte| byte == b'\n').ok_or_else(altered)?;
            if let Ok(name) = String::from_utf8_lossy(&content.split_to(end + 1)[..end]).parse() {
                let _ = self.name.set(name);
            }
        }
        Ok(content)
    }

    fn disguise(&self, hash: Hash) -> Hash {
        Hash(derive(b"", &self.hashes, &[&hash.0]))
    }

    fn gear(&self) -> [u64; 256] {
        let bytes = derive::<2048>(b"", &self.cuts, &[]);
        std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]))
    }
}

#[cfg(test)]
mod tests {
    use leftoff_content::LARGEST_CHUNK;
    use leftoff_core::conformance::noise;

    use super::*;

    fn cipher(key: &Key, task: &str) -> TaskCipher {
        TaskCipher::new(key, &task.parse().unwrap(), task.parse().ok())
    }

    fn sealed(cipher: &TaskCipher, role: Role<'_>, content: &[u8]) -> Bytes {
        let mut object = Vec::new();
        cipher.seal(role, content, &mut object).unwrap();
        object.into()
    }

    #[test]
    fn an_object_opens_only_as_what_it_was_sealed_as() {
        let [key, other] = [(); 2].map(|()| Key::generate().unwrap());
        let (own, role) = (cipher(&key, "a"), Role::Chunk("x"));
        let object = sealed(&own, role, b"content");
        assert_eq!(own.open(role, object.clone()).unwrap(), "content");
        for (cipher, role) in [
            (&cipher(&other, "a"), role),
            (&cipher(&key, "b"), role),
            (&own, Role::Chunk("y")),
            (&own, Role::Document("x")),
        ] {
            assert!(cipher.open(role, object.clone()).is_err());
        }
        for at in 0..object.len() {
            let mut altered = object.to_vec();
            altered[at] ^= 1;
            assert!(own.open(role, altered.into()).is_err());
            assert!(own.open(role, object.slice(..at)).is_err());
        }
    }

    #[test]
    fn padding_blurs_sizes_and_keeps_a_chunk_within_its_limit() {
        let (cipher, role) = (cipher(&Key::generate().unwrap(), "a"), Role::Chunk("x"));
        let sizes = [0, 1_100_000, 1_110_000, LARGEST_CHUNK - SEAL_BYTES].map(|size| {
            let object = sealed(&cipher, role, &noise(1, size));
            assert!(cipher.open(role, object.clone()).unwrap() == noise(1, size));
            object.len()
        });
        assert_eq!(sizes, [SEAL_BYTES, 1_114_112, 1_114_112, LARGEST_CHUNK]);
    }

    #[test]
    fn only_a_repeatable_cipher_repeats_itself_and_only_for_equal_content() {
        let (key, role) = (Key::generate().unwrap(), Role::Chunk("x"));
        let usual = cipher(&key, "a");
        assert_ne!(sealed(&usual, role, b"one"), sealed(&usual, role, b"one"));
        let repeatable = usual.repeatable(&key, &"a".parse().unwrap());
        let [one, again, two] = [b"one", b"one", b"two"].map(|it| sealed(&repeatable, role, it));
        assert!(one == again && one[..HEADER] != two[..HEADER]);
    }
}
