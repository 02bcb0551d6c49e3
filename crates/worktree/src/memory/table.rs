//! Values by key, of which none is decoded until it is asked for. The bytes are a checksum, the
//! size of the rest, the number of slots, the slots in the order of their keys, and the values.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;

use super::Key;

/// Part of the checksum, so that a table in another layout counts as damaged.
const LAYOUT: &str = "leftoff scan memory 4";
/// The checksum and the size.
const HEADER: usize = 36;
const FIRST_SLOT: usize = HEADER + 4;

/// A key, and where its value starts among the values, and its length.
type Slot = [u8; 24];

pub(super) struct Table {
    bytes: Bytes,
    /// Whether each slot was asked for.
    used: Vec<AtomicBool>,
}

fn number(bytes: &[u8]) -> usize {
    bytes.first_chunk().map_or(0, |it| u32::from_le_bytes(*it) as usize)
}

#[inline]
fn order(key: &[u8]) -> u128 {
    key.first_chunk().map_or(0, |it| u128::from_be_bytes(*it))
}

impl Table {
    /// Of two values with one key, the first holds.
    pub(super) fn encode(given: Vec<(Key, &[u8])>) -> Vec<u8> {
        let spelled = |number: usize| (number as u32).to_le_bytes();
        let (mut slots, mut values) = (Vec::new(), Vec::new());
        for (key, value) in given {
            slots.push((order(&key), [values.len(), value.len()].map(spelled)));
            values.extend_from_slice(value);
        }
        slots.sort_by_key(|(key, _)| *key);
        slots.dedup_by_key(|(key, _)| *key);
        let mut body = spelled(slots.len()).to_vec();
        for (key, place) in slots {
            body.extend_from_slice(&key.to_be_bytes());
            body.extend_from_slice(place.as_flattened());
        }
        body.append(&mut values);
        [&blake3::derive_key(LAYOUT, &body)[..], &spelled(body.len()), &body].concat()
    }

    /// The one at the start of these bytes, if it is whole.
    pub(super) fn take(bytes: &mut Bytes) -> Option<Self> {
        let (checksum, rest) = bytes.split_first_chunk()?;
        let body = bytes.get(HEADER..HEADER + number(rest))?;
        (*checksum == blake3::derive_key(LAYOUT, body)).then_some(())?;
        let used = (0..number(body)).map(|_| AtomicBool::new(false)).collect();
        Some(Self { bytes: bytes.split_to(HEADER + body.len()), used })
    }

    pub(super) fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub(super) fn count(&self) -> usize {
        self.used.len()
    }

    fn slots(&self) -> &[Slot] {
        let slots = self.bytes.get(FIRST_SLOT..).unwrap_or_default().as_chunks().0;
        slots.get(..self.used.len()).unwrap_or_default()
    }

    fn value(&self, slot: &Slot) -> &[u8] {
        let start = FIRST_SLOT + size_of_val(self.slots()) + number(&slot[16..]);
        self.bytes.get(start..start + number(&slot[20..])).unwrap_or_default()
    }

    pub(super) fn get(&self, key: &Key) -> Option<&[u8]> {
        let (slots, key) = (self.slots(), order(key));
        // Keys are spread evenly, so two guesses end a few slots from the right one.
        let share = |key: u128| (((key >> 96) * slots.len() as u128) >> 32) as usize;
        let mut at = (share(key) * 2).saturating_sub(share(order(slots.get(share(key))?)));
        at = at.min(slots.len() - 1);
        while at > 0 && order(&slots[at]) > key {
            at -= 1;
        }
        at += slots[at..].iter().position(|slot| order(slot) >= key)?;
        (order(&slots[at]) == key).then_some(())?;
        self.used[at].store(true, Relaxed);
        Some(self.value(&slots[at]))
    }

    /// In the order in which they were given, each with whether it was asked for.
    pub(super) fn values(&self) -> impl Iterator<Item = ((Key, &[u8]), bool)> {
        let mut slots = Vec::from_iter(self.slots().iter().zip(&self.used));
        slots.sort_unstable_by_key(|(slot, _)| number(&slot[16..]));
        let entry = |slot: &Slot| (order(slot).to_be_bytes(), self.value(slot));
        slots.into_iter().map(move |(slot, used)| (entry(slot), used.load(Relaxed)))
    }
}
