//! Keys, hashed once a request.

use std::hash::{BuildHasher, Hasher};
use std::sync::{LazyLock, OnceLock};

use foldhash::quality::RandomState;

use crate::storage::{BUCKETS, BucketOf};

/// A numbered database.
pub type Db = u16;

/// How many databases users can select.
pub const DATABASES: Db = 16;

/// The database after the users' last, where the server keeps rows of its own.
pub const SYSTEM_DB: Db = DATABASES;

/// One way to hash for the process, so that a hash made on one core finds the row on another.
static HASHING: LazyLock<Hashing> =
    LazyLock::new(|| Hashing { seed: RandomState::default(), grouping: GROUPING.get().copied() });
static GROUPING: OnceLock<BucketOf> = OnceLock::new();

/// In the hash of a grouped key, its bucket is in the bits that most decide its place in a table.
const BUCKET_SHIFT: u32 = 46;
const BUCKET_BITS: u64 = (BUCKETS as u64 - 1) << BUCKET_SHIFT;

struct Hashing {
    seed: RandomState,
    grouping: Option<BucketOf>,
}

/// Makes the keys of a bucket lie side by side in every table, so that a bucket can be copied or
/// dropped without a look at the others. It has no effect once the process has hashed a key.
pub fn group_keys(bucket_of: BucketOf) {
    GROUPING.get_or_init(|| bucket_of);
}

/// Into how many groups a table's places are divided. All of a table's keys may be in one.
pub(crate) fn groups() -> usize {
    if HASHING.grouping.is_some() { BUCKETS.into() } else { 1 }
}

/// The hashes with the first and the last place in a table that a key of `bucket` can have.
pub(crate) fn hashes_of(bucket: u16) -> [u64; 2] {
    let bits = u64::from(bucket) << BUCKET_SHIFT;
    if HASHING.grouping.is_some() { [bits, bits | !BUCKET_BITS] } else { [0, u64::MAX] }
}

/// A key together with its hash.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    /// The key as the user gave it.
    pub bytes: &'a [u8],
    /// What [`Key::new`] computes from `bytes`.
    pub hash: u64,
}

impl<'a> Key<'a> {
    /// Hashes `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let Hashing { seed, grouping } = &*HASHING;
        let hash = hash(seed, bytes);
        Self { bytes, hash: grouping.map_or(hash, |bucket_of| grouped(hash, bytes, bucket_of)) }
    }

    /// Hashes the name of an element, which has no bucket.
    #[inline]
    pub(crate) fn of_name(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: hash(&HASHING.seed, bytes) }
    }

    /// What `bucket_of` gives for it, which a [grouped](group_keys) key knows already.
    #[inline]
    pub fn bucket(self, bucket_of: BucketOf) -> u16 {
        match HASHING.grouping {
            Some(_) => ((self.hash & BUCKET_BITS) >> BUCKET_SHIFT) as u16,
            None => bucket_of(self.bytes),
        }
    }
}

#[inline(always)]
fn hash(seed: &RandomState, bytes: &[u8]) -> u64 {
    let mut hasher = seed.build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

#[cold]
#[inline(never)]
fn grouped(hash: u64, bytes: &[u8], bucket_of: BucketOf) -> u64 {
    hash & !BUCKET_BITS | u64::from(bucket_of(bytes)) << BUCKET_SHIFT
}

/// A key that outlives its request, with the database it belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnedKey {
    hash: u64,
    db: Db,
    bytes: Box<[u8]>,
}

impl OwnedKey {
    /// Copies `key`.
    pub fn new(db: Db, key: Key<'_>) -> Self {
        Self { hash: key.hash, db, bytes: key.bytes.into() }
    }

    /// The database.
    pub fn db(&self) -> Db {
        self.db
    }

    /// The key.
    pub fn key(&self) -> Key<'_> {
        Key { bytes: &self.bytes, hash: self.hash }
    }

    /// Whether this names `key` in `db`.
    #[inline]
    pub fn is(&self, db: Db, key: Key<'_>) -> bool {
        self.hash == key.hash && self.db == db && *self.bytes == *key.bytes
    }
}
