//! How rows look inside the tree.

use bytes::{Buf, BufMut};
use sha2::{Digest, Sha256};

use super::databases::Generation;
use crate::journal::HAS_ELEMENTS;

/// The tree takes keys below 64 KiB, and keeps them in its indexes. Longer ones are replaced by a
/// hash that nobody can make collide.
const LONGEST_PLAIN_KEY: usize = 1024;

/// What follows the generation in a tree key.
const PLAIN_KEY: u8 = 0;
const HASHED_KEY: u8 = 1;
/// Followed by the elements' id, and then by one of the other two forms with the element's name.
/// With nothing after the id it is the owner row, which names the collection's key.
const ELEMENT: u8 = 2;

const HAS_DEADLINE: u8 = 1;
const HAS_KEY: u8 = 2;
const IS_SEPARATE: u8 = 4;

/// Where in a tree value the flags are.
const FLAGS: usize = 1;

/// The bytes of a tree key before the user's key: bucket, generation and form.
pub(super) const KEY_PREFIX: usize = 11;

/// The bytes that the tree keys of one collection's elements share.
pub(super) const ELEMENTS_PREFIX: usize = KEY_PREFIX + 8;

/// The most that a row's encoding adds to its key and value.
pub(super) const MOST_OVERHEAD: usize = ELEMENTS_PREFIX + 1 + 32 + 2 + 8 + 4;

/// What a key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Content<'a> {
    pub kind: u8,
    pub deadline: Option<u64>,
    pub value: &'a [u8],
}

impl Content<'_> {
    /// The id of its elements, if it is the header of a large collection.
    #[inline]
    pub fn elements_id(&self) -> Option<u64> {
        let id = self.value.first_chunk().filter(|_| self.kind & HAS_ELEMENTS != 0)?;
        Some(u64::from_be_bytes(*id))
    }
}

/// What the tree keys of the elements under `id` start with.
#[inline]
pub(super) fn elements_prefix(
    bucket: u16,
    generation: Generation,
    id: u64,
) -> [u8; ELEMENTS_PREFIX] {
    let mut prefix = [ELEMENT; ELEMENTS_PREFIX];
    prefix[..2].copy_from_slice(&bucket.to_be_bytes());
    prefix[2..10].copy_from_slice(&generation.to_be_bytes());
    prefix[KEY_PREFIX..].copy_from_slice(&id.to_be_bytes());
    prefix
}

/// With an `id`, `key` is the name of an element.
#[inline]
pub(super) fn encode_key(
    out: &mut Vec<u8>,
    bucket: u16,
    generation: Generation,
    id: Option<u64>,
    key: &[u8],
) {
    let prefix = elements_prefix(bucket, generation, id.unwrap_or(0));
    match id {
        Some(_) => out.extend_from_slice(&prefix),
        None => out.extend_from_slice(&prefix[..KEY_PREFIX - 1]),
    }
    if key.len() <= LONGEST_PLAIN_KEY {
        out.push(PLAIN_KEY);
        out.extend_from_slice(key);
    } else {
        out.push(HASHED_KEY);
        out.extend_from_slice(&Sha256::digest(key));
    }
}

/// Never appends nothing, so that an empty value can stand for a deletion.
#[inline]
pub(super) fn encode_value(out: &mut Vec<u8>, key: &[u8], content: Content<'_>) {
    let has_key = key.len() > LONGEST_PLAIN_KEY;
    let flags = u8::from(content.deadline.is_some()) * HAS_DEADLINE + u8::from(has_key) * HAS_KEY;
    out.extend_from_slice(&[content.kind, flags]);
    if let Some(deadline) = content.deadline {
        out.put_u64_le(deadline);
    }
    if has_key {
        out.put_u32_le(key.len() as u32);
        out.extend_from_slice(key);
    }
    out.extend_from_slice(content.value);
}

/// What the tree keys of one bucket's keys start with, and the first tree key after them.
pub(super) fn keys_range(bucket: u16, generation: Generation) -> [[u8; KEY_PREFIX]; 2] {
    let end = *elements_prefix(bucket, generation, 0).first_chunk().expect("it is longer");
    let mut start = end;
    start[KEY_PREFIX - 1] = PLAIN_KEY;
    [start, end]
}

/// The bucket and generation of a tree key.
#[inline]
pub(super) fn place(tree_key: &[u8]) -> (u16, Generation) {
    let mut prefix = &tree_key[..KEY_PREFIX];
    (prefix.get_u16(), prefix.get_u64())
}

/// For an element or an owner row, the tree key of the owner row.
#[inline]
pub(super) fn owner_row(tree_key: &[u8]) -> Option<&[u8; ELEMENTS_PREFIX]> {
    tree_key.first_chunk().filter(|prefix| prefix[KEY_PREFIX - 1] == ELEMENT)
}

/// The id in the tree key of an owner row.
pub(super) fn id_of(owner_row: &[u8; ELEMENTS_PREFIX]) -> u64 {
    (&owner_row[KEY_PREFIX..]).get_u64()
}

/// A tree value, taken apart.
#[derive(Clone, Copy)]
pub(super) struct Parsed<'a> {
    /// If the value `is_separate`, this has its address in its place.
    pub content: Content<'a>,
    pub is_separate: bool,
    long_key: Option<&'a [u8]>,
}

impl<'a> Parsed<'a> {
    /// `None` for a deletion, or if the bytes are not a row.
    #[inline]
    pub fn new(mut value: &'a [u8]) -> Option<Self> {
        let (kind, flags) = (value.try_get_u8().ok()?, value.try_get_u8().ok()?);
        let (mut deadline, mut long_key) = (None, None);
        if flags & HAS_DEADLINE != 0 {
            deadline = Some(value.try_get_u64_le().ok()?);
        }
        if flags & HAS_KEY != 0 {
            let len = value.try_get_u32_le().ok()?;
            long_key = Some(value.split_off(..len as usize)?);
        }
        let is_separate = flags & IS_SEPARATE != 0;
        Some(Self { content: Content { kind, deadline, value }, is_separate, long_key })
    }

    /// The user's key, or the element's name.
    #[inline]
    pub fn name(&self, tree_key: &'a [u8]) -> &'a [u8] {
        let start = if owner_row(tree_key).is_some() { ELEMENTS_PREFIX + 1 } else { KEY_PREFIX };
        self.long_key.unwrap_or_else(|| tree_key.get(start..).unwrap_or_default())
    }

    /// Makes `out` the tree value that was parsed, with `address` in place of the user's value.
    pub fn separated(&self, tree_value: &[u8], address: &[u8], out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(&tree_value[..tree_value.len() - self.content.value.len()]);
        out[FLAGS] |= IS_SEPARATE;
        out.extend_from_slice(address);
    }
}
