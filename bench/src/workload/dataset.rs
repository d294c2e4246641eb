//! The name and the value of each key, both computed from its number.

use anyhow::{Result, ensure};

use super::{Verb, Workload};

const DIGITS: usize = 8;
const MAX_KEY_BYTES: usize = 1 << 20;
const MAX_VALUE_BYTES: usize = 512 << 20;
const OFFSET_BITS: u32 = 16;
/// So many windows of text that those in one block on disk hardly ever overlap.
const TEXT_OFFSET_BITS: u32 = 22;

/// Records like an application's: a few field names, each followed by random digits.
fn text(len: usize, rng: &mut fastrand::Rng) -> Vec<u8> {
    let fields = ["id", "user_id", "created_at", "session", "price", "token", "order", "region"];
    let mut text = String::new();
    while text.len() < len {
        text += &format!("\"{}\":\"{:x}\",", fields[rng.usize(..fields.len())], rng.u64(..1 << 48));
    }
    text.into_bytes()
}

/// Keys and values. A key always holds the same value, so every reply can be checked.
pub struct Dataset {
    value_prefix: Vec<u8>,
    counter_prefix: Vec<u8>,
    collection_prefix: Vec<u8>,
    elements: u32,
    /// Random bytes, of which each value is a window. They fit the CPU's cache and compress badly.
    /// Or else text.
    pool: Vec<u8>,
    offset_bits: u32,
    value_bytes: usize,
}

impl Dataset {
    /// The keys and values of `workload`.
    pub fn new(workload: &Workload) -> Result<Self> {
        let Workload { key_bytes, value_bytes, .. } = *workload;
        ensure!(
            (DIGITS + 1..=MAX_KEY_BYTES).contains(&key_bytes),
            "keys of {key_bytes} bytes cannot be made; choose 9 to {MAX_KEY_BYTES}"
        );
        ensure!(value_bytes <= MAX_VALUE_BYTES, "a value has at most {MAX_VALUE_BYTES} bytes");
        let prefix = |name: &[u8]| {
            let mut prefix = name.to_vec();
            prefix.resize(key_bytes - DIGITS, b'0');
            prefix
        };
        let offset_bits = if workload.text { TEXT_OFFSET_BITS } else { OFFSET_BITS };
        let (mut pool, mut rng) =
            (vec![0; (1 << offset_bits) + value_bytes], fastrand::Rng::with_seed(0));
        match workload.text {
            true => pool = text(pool.len(), &mut rng),
            false => rng.fill(&mut pool),
        }
        Ok(Self {
            value_prefix: prefix(b"key:"),
            counter_prefix: prefix(b"num:"),
            collection_prefix: prefix(b"col:"),
            elements: workload.elements.unwrap_or(1),
            pool,
            offset_bits,
            value_bytes,
        })
    }

    /// What all the keys that `verb` uses begin with.
    pub fn prefix(&self, verb: Verb) -> &[u8] {
        match verb {
            Verb::Incr => &self.counter_prefix,
            Verb::Call(_) => &self.collection_prefix,
            _ => &self.value_prefix,
        }
    }

    /// How many elements each collection has at the start.
    #[inline]
    pub fn elements(&self) -> u32 {
        self.elements
    }

    /// The key of the collection that holds `element`.
    pub fn collection_name(&self, element: u32) -> Vec<u8> {
        [&self.collection_prefix[..], &Self::digits(element / self.elements)].concat()
    }

    /// What follows the prefix: the key's number in hexadecimal.
    #[inline]
    pub fn digits(key: u32) -> [u8; DIGITS] {
        // Spreads the nibbles over eight bytes and turns all into digits at once.
        let mut nibbles = u64::from(key);
        nibbles = (nibbles | nibbles << 16) & 0x0000_ffff_0000_ffff;
        nibbles = (nibbles | nibbles << 8) & 0x00ff_00ff_00ff_00ff;
        nibbles = (nibbles | nibbles << 4) & 0x0f0f_0f0f_0f0f_0f0f;
        let letters = (nibbles + 0x0606_0606_0606_0606) >> 4 & 0x0101_0101_0101_0101;
        (nibbles + 0x3030_3030_3030_3030 + letters * u64::from(b'a' - b'9' - 1)).to_be_bytes()
    }

    /// Appends the name under which `verb` finds key number `key`.
    #[inline]
    pub fn write_key(&self, verb: Verb, key: u32, out: &mut Vec<u8>) {
        out.extend_from_slice(self.prefix(verb));
        out.extend_from_slice(&Self::digits(key));
    }

    /// The length of every key.
    pub fn key_bytes(&self) -> usize {
        self.value_prefix.len() + DIGITS
    }

    /// The value of key number `key`.
    #[inline]
    pub fn value(&self, key: u32) -> &[u8] {
        let offset = key.wrapping_mul(0x9e37_79b1) >> (u32::BITS - self.offset_bits);
        &self.pool[offset as usize..][..self.value_bytes]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_numbered_in_hexadecimal() {
        let dataset = Dataset::new(&Workload::of(Verb::Get, 1)).unwrap();
        for key in [0, 9, 10, 0x0123_4567, 0x89ab_cdef, u32::MAX] {
            let mut name = Vec::new();
            dataset.write_key(Verb::Get, key, &mut name);
            assert_eq!(name, format!("key:0000{key:08x}").as_bytes());
        }
    }
}
