//! Reduces a stream of effects to the last version of each row, in the tree's order.
//!
//! One hash table over all rows would miss the CPU's cache twice for every effect. Instead rows are
//! appended to their bucket, and a bucket, which fits the cache, drops its stale versions whenever
//! it has doubled.

use std::hash::BuildHasher;
use std::mem;

use hashbrown::hash_table::{Entry, HashTable};

use super::BUCKETS;
use super::databases::{Databases, Directory};
use super::effect::{Effect, ElementsName, RowName, STRING};
use super::row::{self, Content};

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

#[derive(Clone, Default)]
struct Bucket {
    rows: Vec<u8>,
    /// The length of `rows` after the last sifting.
    sifted: usize,
}

/// The changes between one checkpoint and the next.
pub(super) struct Fold {
    pub databases: Databases,
    buckets: Vec<Bucket>,
    sieve: Sieve,
    bytes: usize,
}

impl Fold {
    pub fn new(databases: Databases) -> Self {
        let buckets = vec![Bucket::default(); BUCKETS.into()];
        Self { databases, buckets, sieve: Sieve::default(), bytes: 0 }
    }

    /// The memory taken for rows, stale versions included.
    pub fn bytes(&self) -> u64 {
        self.bytes as u64
    }

    #[inline]
    pub fn apply(&mut self, effect: Effect<'_>) {
        match effect {
            Effect::Put(name, content) => {
                self.set(name, None, Some(content));
                if let Some(id) = content.elements_id() {
                    let of = ElementsName { db: name.db, bucket: name.bucket, id };
                    self.set_owner(of, Some(name.key));
                }
            }
            Effect::Delete(name) => self.set(name, None, None),
            Effect::Element(ElementsName { db, bucket, id }, key, value) => {
                let content = value.map(|value| Content { kind: STRING, deadline: None, value });
                self.set(RowName { db, bucket, key }, Some(id), content);
            }
            Effect::DropElements(of) => self.set_owner(of, None),
            Effect::Clear(db) => self.databases.clear(db),
            Effect::ClearBucket(db, bucket) => self.databases.clear_bucket(db, bucket),
            Effect::Swap(a, b) => self.databases.swap(a, b),
            Effect::Census(db, census) => self.databases.set_census(db, census),
        }
    }

    #[inline]
    fn set(&mut self, name: RowName<'_>, id: Option<u64>, content: Option<Content<'_>>) {
        let generation = match content {
            Some(_) => Some(self.databases.generation_for_put(name.db, name.bucket)),
            None => self.databases.generation(name.db, name.bucket),
        };
        let Some(generation) = generation else { return };
        self.append(
            name.bucket,
            name.key.len() + content.map_or(0, |content| content.value.len()),
            |out| row::encode_key(out, name.bucket, generation, id, name.key),
            |out| content.map_or((), |content| row::encode_value(out, name.key, content)),
        );
    }

    /// Says which key the elements belong to, or that they are dropped.
    fn set_owner(&mut self, ElementsName { db, bucket, id }: ElementsName, key: Option<&[u8]>) {
        let Some(generation) = self.databases.generation(db, bucket) else { return };
        self.append(
            bucket,
            key.map_or(0, <[u8]>::len),
            |out| out.extend_from_slice(&row::elements_prefix(bucket, generation, id)),
            |out| {
                if let Some(key) = key {
                    row::encode_value(
                        out,
                        &[],
                        Content { kind: STRING, deadline: None, value: &[] },
                    );
                    row::encode_key(out, bucket, generation, None, key);
                }
            },
        );
    }

    /// Adds a row that holds `user_bytes` of key and value.
    #[inline]
    fn append(
        &mut self,
        bucket: u16,
        user_bytes: usize,
        key: impl FnOnce(&mut Vec<u8>),
        value: impl FnOnce(&mut Vec<u8>),
    ) {
        let Bucket { rows, sifted } = &mut self.buckets[usize::from(bucket)];
        let most = ROW_HEADER + row::MOST_OVERHEAD + user_bytes;
        if rows.capacity() - rows.len() < most {
            if rows.len() >= (2 * *sifted).max(SMALLEST_BUCKET) {
                self.sieve.drop_stale(rows);
                *sifted = rows.len();
            }
            // Growing by quarters wastes little of the memory that a fold may have.
            self.bytes -= rows.capacity();
            rows.reserve_exact(rows.len() / 4 + most);
            self.bytes += rows.capacity();
        }
        let at = rows.len();
        rows.extend_from_slice(&[0; ROW_HEADER]);
        key(rows);
        let key_end = rows.len();
        value(rows);
        let key_len = (key_end - at - ROW_HEADER) as u16;
        let value_len = u32::try_from(rows.len() - key_end).expect("rows are under 4 GiB");
        rows[at..at + 2].copy_from_slice(&key_len.to_le_bytes());
        rows[at + 2..at + 6].copy_from_slice(&value_len.to_le_bytes());
    }

    /// Passes on each changed row that `directory` still has a place for, in key order: its tree
    /// key, and its tree value, which is empty for a deletion.
    pub fn drain<E>(
        mut self,
        directory: &Directory,
        mut each: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        for bucket in self.buckets.iter_mut().filter(|bucket| !bucket.rows.is_empty()) {
            let mut rows = mem::take(&mut bucket.rows);
            self.sieve.mark(&mut rows);
            let latest = self.sieve.latest.iter().map(|&at| (row_at(&rows, at).0, at));
            let live = latest.filter(|it| directory.database_at(row::place(it.0)).is_some());
            let mut sorted: Vec<_> = live.collect();
            sorted.sort_unstable_by_key(|&(key, _)| key);
            let mut dropped = None;
            for (key, at) in sorted {
                let (value, owner) = (row_at(&rows, at).1, row::owner_row(key));
                if owner.is_none() || owner != dropped {
                    dropped = owner.filter(|owner| owner.len() == key.len() && value.is_empty());
                    each(key, value)?;
                }
            }
        }
        Ok(())
    }
}
