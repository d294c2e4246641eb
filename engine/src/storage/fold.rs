//! Reduces a stream of effects to the last version of each row, in the tree's order.
//!
//! One hash table over all rows would miss the CPU's cache twice for every effect. Instead rows are
//! appended to their bucket, and a bucket, which fits the cache, drops its stale versions whenever
//! it has doubled.

use std::hash::BuildHasher;
use std::mem;

use hashbrown::hash_table::{Entry, HashTable};

use super::BUCKETS;
use super::effect::{Effect, ElementsName, RowName, STRING};
use super::row::{self, Content, Databases};

/// Before each row: the key's length in two bytes, the value's in four, and whether it is stale.
const ROW_HEADER: usize = 7;
const STALE_FLAG: usize = 6;

/// Below this size a bucket is not worth sifting.
const SMALLEST_BUCKET: usize = 4096;

/// The tree key and value of the row at `at`, and where the next row starts.
#[inline]
fn row_at(rows: &[u8], at: usize) -> (&[u8], &[u8], usize) {
    let (header, rest) = rows[at..].split_first_chunk::<ROW_HEADER>().expect("rows are whole");
    let key_len = usize::from(u16::from_le_bytes([header[0], header[1]]));
    let value_len = u32::from_le_bytes([header[2], header[3], header[4], header[5]]) as usize;
    let (key, value) = rest[..key_len + value_len].split_at(key_len);
    (key, value, at + ROW_HEADER + key_len + value_len)
}

/// Finds the last version of each row in one bucket.
#[derive(Default)]
struct Sieve {
    hasher: foldhash::fast::RandomState,
    latest: HashTable<usize>,
}

impl Sieve {
    /// Fills `latest`, and flags every other version as stale.
    fn mark(&mut self, rows: &mut [u8]) {
        self.latest.clear();
        let mut at = 0;
        while at < rows.len() {
            let (key, _, next) = row_at(rows, at);
            let key_at = |other: &usize| row_at(rows, *other).0;
            let rehash = |other: &usize| self.hasher.hash_one(key_at(other));
            match self.latest.entry(self.hasher.hash_one(key), |it| key_at(it) == key, rehash) {
                Entry::Occupied(mut it) => rows[mem::replace(it.get_mut(), at) + STALE_FLAG] = 1,
                Entry::Vacant(it) => drop(it.insert(at)),
            }
            at = next;
        }
        // One crowded bucket must not make clearing the table slow for all others.
        if self.latest.capacity() > 8 * self.latest.len().max(SMALLEST_BUCKET) {
            self.latest.shrink_to_fit(|at| self.hasher.hash_one(row_at(rows, *at).0));
        }
    }

    fn drop_stale(&mut self, rows: &mut Vec<u8>) {
        self.mark(rows);
        let (mut at, mut kept) = (0, 0);
        while at < rows.len() {
            let next = row_at(rows, at).2;
            if rows[at + STALE_FLAG] == 0 {
                if kept != at {
                    rows.copy_within(at..next, kept);
                }
                kept += next - at;
            }
            at = next;
        }
        rows.truncate(kept);
    }
}

/// The changes between one checkpoint and the next.
pub(super) struct Fold {
    pub databases: Databases,
    buckets: Vec<Vec<u8>>,
    /// The key prefixes of the collections whose elements were dropped.
    pub dropped: Vec<[u8; row::ELEMENTS_PREFIX]>,
    sieve: Sieve,
    bytes: usize,
}

impl Fold {
    pub fn new(databases: Databases) -> Self {
        let buckets = vec![Vec::new(); BUCKETS.into()];
        Self { databases, buckets, dropped: Vec::new(), sieve: Sieve::default(), bytes: 0 }
    }

    /// An empty fold for the changes that follow this one's.
    pub fn successor(&self) -> Self {
        Self::new(self.databases.clone())
    }

    /// The size of the rows held, stale versions included.
    pub fn bytes(&self) -> u64 {
        self.bytes as u64
    }

    #[inline]
    pub fn apply(&mut self, effect: Effect<'_>) {
        match effect {
            Effect::Put(name, content) => self.set(name, None, Some(content)),
            Effect::Delete(name) => self.set(name, None, None),
            Effect::Element(ElementsName { db, bucket, id }, key, value) => {
                let content = value.map(|value| Content { kind: STRING, deadline: None, value });
                self.set(RowName { db, bucket, key }, Some(id), content);
            }
            Effect::DropElements(ElementsName { db, bucket, id }) => {
                let generation = self.databases.generation(db);
                self.dropped.extend(generation.map(|it| row::elements_prefix(bucket, it, id)));
                self.bytes += row::ELEMENTS_PREFIX;
            }
            Effect::Clear(db) => self.databases.clear(db),
            Effect::Swap(a, b) => self.databases.swap(a, b),
        }
    }

    #[inline]
    fn set(&mut self, name: RowName<'_>, id: Option<u64>, content: Option<Content<'_>>) {
        let generation = match content {
            Some(content) => {
                let bytes = row::KEY_PREFIX + name.key.len() + content.value.len();
                Some(self.databases.generation_for_put(name.db, bytes))
            }
            None => self.databases.generation(name.db),
        };
        let Some(generation) = generation else { return };
        let rows = &mut self.buckets[usize::from(name.bucket)];
        self.bytes -= rows.len();
        let value_len = content.map_or(0, |content| content.value.len());
        let most = ROW_HEADER + row::MOST_OVERHEAD + name.key.len() + value_len;
        if rows.capacity() - rows.len() < most {
            self.sieve.drop_stale(rows);
            let capacity = (2 * rows.len() + most).max(SMALLEST_BUCKET);
            rows.reserve_exact(capacity - rows.len());
        }
        let at = rows.len();
        rows.extend_from_slice(&[0; ROW_HEADER]);
        row::encode_key(rows, name.bucket, generation, id, name.key);
        let key_end = rows.len();
        if let Some(content) = content {
            row::encode_value(rows, name.key, content);
        }
        let key_len = (key_end - at - ROW_HEADER) as u16;
        let value_len = u32::try_from(rows.len() - key_end).expect("rows are under 4 GiB");
        rows[at..at + 2].copy_from_slice(&key_len.to_le_bytes());
        rows[at + 2..at + 6].copy_from_slice(&value_len.to_le_bytes());
        self.bytes += rows.len();
    }

    /// Passes on each changed row of a live generation in key order: its tree key, and its tree
    /// value or `None` for a deletion.
    pub fn drain<E>(
        mut self,
        mut each: impl FnMut(&[u8], Option<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        let live = self.databases.live();
        let is_live = |key: &[u8]| row::generation(key).is_some_and(|it| live.contains_key(&it));
        for rows in self.buckets.iter_mut().filter(|rows| !rows.is_empty()) {
            let mut rows = mem::take(rows);
            self.sieve.mark(&mut rows);
            let latest = self.sieve.latest.iter().map(|&at| (row_at(&rows, at).0, at));
            let mut sorted: Vec<_> = latest.filter(|&(key, _)| is_live(key)).collect();
            sorted.sort_unstable_by_key(|&(key, _)| key);
            for (key, at) in sorted {
                each(key, Some(row_at(&rows, at).1).filter(|value| !value.is_empty()))?;
            }
        }
        Ok(())
    }
}
