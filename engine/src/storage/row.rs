//! How rows and databases look inside the tree.

use bytes::{Buf, BufMut, TryGetError};
use sha2::{Digest, Sha256};

use super::BUCKETS;
use super::effect::{Effect, ElementsName, RowName};

/// The tree takes keys below 64 KiB, and keeps them in its indexes. Longer ones are replaced by a
/// hash that nobody can make collide.
const LONGEST_PLAIN_KEY: usize = 1024;

/// What follows the generation in a tree key.
const PLAIN_KEY: u8 = 0;
const HASHED_KEY: u8 = 1;
/// Followed by the elements' id, and then by one of the other two forms with the element's name.
const ELEMENT: u8 = 2;

const HAS_DEADLINE: u8 = 1;

/// The bytes of a tree key before the user's key: bucket, generation and form.
pub(super) const KEY_PREFIX: usize = 11;

/// The bytes that the tree keys of one collection's elements share.
pub(super) const ELEMENTS_PREFIX: usize = KEY_PREFIX + 8;

/// The most that a row's encoding adds to its key and value.
pub(super) const MOST_OVERHEAD: usize = ELEMENTS_PREFIX + 1 + 32 + 2 + 8 + 4;

/// One version of a database: clearing it moves it to a number never used before.
pub(super) type Generation = u64;

/// What a key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Content<'a> {
    pub kind: u8,
    pub deadline: Option<u64>,
    pub value: &'a [u8],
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
    let flags = if content.deadline.is_some() { HAS_DEADLINE } else { 0 };
    out.extend_from_slice(&[content.kind, flags]);
    if let Some(deadline) = content.deadline {
        out.put_u64_le(deadline);
    }
    if key.len() > LONGEST_PLAIN_KEY {
        out.put_u32_le(key.len() as u32);
        out.extend_from_slice(key);
    }
    out.extend_from_slice(content.value);
}

/// `None` for a tree key that is not a row's.
#[inline]
pub(super) fn generation(tree_key: &[u8]) -> Option<Generation> {
    Some(Generation::from_be_bytes(*tree_key.get(2..)?.first_chunk()?))
}

/// The effect that would store a row of database `db`, or `None` if the bytes are not a row.
pub(super) fn decode<'a>(db: u16, tree_key: &'a [u8], mut value: &'a [u8]) -> Option<Effect<'a>> {
    let bucket = u16::from_be_bytes(*tree_key.first_chunk()?);
    let (id, form) = match tree_key.get(KEY_PREFIX - 1..)? {
        [ELEMENT, rest @ ..] => {
            rest.split_first_chunk().map(|it| (Some(u64::from_be_bytes(*it.0)), it.1))?
        }
        form => (None, form),
    };
    let (kind, flags) = (value.try_get_u8().ok()?, value.try_get_u8().ok()?);
    let deadline = match flags {
        0 => None,
        HAS_DEADLINE => Some(value.try_get_u64_le().ok()?),
        _ => return None,
    };
    let key = match form {
        [PLAIN_KEY, key @ ..] => key,
        [HASHED_KEY, ..] => {
            let len = value.try_get_u32_le().ok()?;
            value.split_off(..len as usize)?
        }
        _ => return None,
    };
    (bucket < BUCKETS).then_some(match id {
        Some(id) => Effect::Element(ElementsName { db, bucket, id }, key, Some(value)),
        None => Effect::Put(RowName { db, bucket, key }, Content { kind, deadline, value }),
    })
}

/// A database that has been written to since it was last cleared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Database {
    pub generation: Generation,
    /// All that was put into this generation: no less than it takes in the tree.
    pub bytes: u64,
}

/// Which generation each database is at.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Databases {
    by_number: Vec<Option<Database>>,
    next_generation: Generation,
    /// The `bytes` of cleared generations that the tree may still hold.
    pub cleared_bytes: u64,
}

impl Databases {
    #[inline]
    fn slot(&mut self, db: u16) -> &mut Option<Database> {
        if usize::from(db) >= self.by_number.len() {
            self.by_number.resize(usize::from(db) + 1, None);
        }
        &mut self.by_number[usize::from(db)]
    }

    /// The generation of `db`, unless it is known to be empty.
    #[inline]
    pub fn generation(&mut self, db: u16) -> Option<Generation> {
        self.slot(db).map(|database| database.generation)
    }

    /// The generation that takes `bytes` more for `db`.
    #[inline]
    pub fn generation_for_put(&mut self, db: u16, bytes: usize) -> Generation {
        let fresh = self.next_generation;
        let database = self.slot(db).get_or_insert(Database { generation: fresh, bytes: 0 });
        database.bytes = database.bytes.saturating_add(bytes as u64);
        let generation = database.generation;
        self.next_generation += u64::from(generation == fresh);
        generation
    }

    pub fn clear(&mut self, db: u16) {
        let bytes = self.slot(db).take().map_or(0, |database| database.bytes);
        self.cleared_bytes = self.cleared_bytes.saturating_add(bytes);
    }

    pub fn swap(&mut self, a: u16, b: u16) {
        self.slot(a.max(b));
        self.by_number.swap(a.into(), b.into());
    }

    fn iter(&self) -> impl Iterator<Item = (u16, Database)> {
        (0..=u16::MAX).zip(&self.by_number).filter_map(|(db, slot)| Some((db, (*slot)?)))
    }

    /// The database of each generation in use.
    pub fn live(&self) -> foldhash::HashMap<Generation, u16> {
        self.iter().map(|(db, database)| (database.generation, db)).collect()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.next_generation);
        out.put_u64_le(self.cleared_bytes);
        out.put_u32_le(self.iter().count() as u32);
        for (db, database) in self.iter() {
            out.put_u16_le(db);
            out.put_u64_le(database.generation);
            out.put_u64_le(database.bytes);
        }
    }

    pub fn decode(bytes: &mut &[u8]) -> Result<Self, TryGetError> {
        let mut databases = Self {
            by_number: Vec::new(),
            next_generation: bytes.try_get_u64_le()?,
            cleared_bytes: bytes.try_get_u64_le()?,
        };
        for _ in 0..bytes.try_get_u32_le()? {
            let slot = databases.slot(bytes.try_get_u16_le()?);
            let generation = bytes.try_get_u64_le()?;
            *slot = Some(Database { generation, bytes: bytes.try_get_u64_le()? });
        }
        Ok(databases)
    }
}
