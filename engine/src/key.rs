//! Keys, hashed once a request.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::quality::RandomState;

/// A numbered database.
pub type Db = u16;

/// How many databases users can select.
pub const DATABASES: Db = 16;

/// The database after the users' last, where the server keeps rows of its own.
pub const SYSTEM_DB: Db = DATABASES;

/// One seed for the process, so that a hash made on one core finds the row on another.
static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);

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
        let mut hasher = SEED.build_hasher();
        hasher.write(bytes);
        Self { bytes, hash: hasher.finish() }
    }
}

/// A key that outlives its request, with the database it belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
