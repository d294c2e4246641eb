//! A list of what has happened to a shard's keys, kept only while someone wants it.

use crate::key::{Db, Key, OwnedKey};

/// What happened to a key. Each is a bit of what [`Shard::report`](crate::Shard::report) takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It was changed or deleted by a command.
    Written = 1,
    /// It did not exist, and is about to be written.
    Created = 1 << 1,
    /// It was removed at its deadline.
    Expired = 1 << 2,
    /// Some of its parts were removed at their deadlines.
    PartsExpired = 1 << 3,
    /// The same, and they were its last.
    LastPartsExpired = 1 << 4,
    /// It was removed to make room.
    Evicted = 1 << 5,
}

impl Change {
    /// The bits of those that time causes.
    pub const BY_TIME: u8 =
        Self::Expired as u8 | Self::PartsExpired as u8 | Self::LastPartsExpired as u8;
}

/// It is taken after each command and each step of upkeep, which bounds it.
#[derive(Default)]
pub(crate) struct Feed {
    pub wanted: u8,
    pub changes: Vec<(OwnedKey, Change)>,
}

impl Feed {
    #[inline]
    pub fn note(&mut self, db: Db, key: Key<'_>, change: Change) {
        if self.wanted & change as u8 != 0 {
            self.push(db, key, change);
        }
    }

    #[cold]
    fn push(&mut self, db: Db, key: Key<'_>, change: Change) {
        if self.changes.last().is_none_or(|last| last.1 != change || !last.0.is(db, key)) {
            self.changes.push((OwnedKey::new(db, key), change));
        }
    }
}
