//! One core's clones of its zone's copies, which it reads without a lock.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashTable;
use heatsink_engine::{Db, Key, OwnedKey, Row, Shard};

use super::shared::MAX_BYTES;
use super::{Held, Reads, Validity};
use crate::commands::{Call, View};
use crate::partition::Partition;
use crate::protocol::Reply;

const MAX_COPIES: usize = 16_384;
/// Reads are counted here for this long, so that the cores seldom write to the same memory.
const COUNT_GAP: Duration = Duration::from_millis(2);
/// A clone that has had no read for this long is dropped.
const IDLE: Duration = Duration::from_secs(2);

struct Entry {
    key: OwnedKey,
    validity: Arc<Validity>,
    reads: Reads,
    any_strict: bool,
    counted_at: Duration,
}

impl Entry {
    fn hand_in(&mut self, now: Duration) {
        self.validity.count(std::mem::take(&mut self.reads), std::mem::take(&mut self.any_strict));
        self.counted_at = now;
    }
}

pub struct Mirror {
    entries: HashTable<Entry>,
    /// The rows, in the form that handlers read. Its clock stands still.
    rows: [Option<Box<Partition>>; 1],
    pub hits: u64,
}

fn shard(rows: &mut [Option<Box<Partition>>; 1]) -> &mut Shard {
    &mut rows[0].as_mut().expect("a mirror is never lent").data
}

impl Mirror {
    pub fn new() -> Self {
        Self {
            entries: HashTable::new(),
            rows: [Some(Partition::new(Shard::in_memory()))],
            hits: 0,
        }
    }

    /// Whether it has a clone that serves such a read.
    #[inline]
    pub fn covers(&self, db: Db, key: Key<'_>, now: Duration, staleness: Duration) -> bool {
        let entry = self.entries.find(key.hash, |it| it.key.is(db, key));
        entry.is_some_and(|it| it.validity.covers(now, staleness))
    }

    /// Clones the keeper's copy, unless that has been done.
    pub fn reflect(&mut self, key: &OwnedKey, held: &Held<Option<Row>>) {
        let hash = key.key().hash;
        match self.entries.find_entry(hash, |it| it.key == *key) {
            Ok(known) if Arc::ptr_eq(&known.get().validity, &held.validity) => return,
            Ok(outdated) => drop(outdated.remove()),
            Err(_) => {}
        }
        if self.entries.len() >= MAX_COPIES || shard(&mut self.rows).usage().bytes >= MAX_BYTES {
            *self = Self { hits: self.hits, ..Self::new() };
        }
        match &held.value {
            Some(row) => shard(&mut self.rows).restore(key.db(), row.clone()),
            None => drop(shard(&mut self.rows).remove(key.db(), key.key())),
        }
        let entry = Entry {
            key: key.clone(),
            validity: held.validity.clone(),
            reads: Reads::default(),
            any_strict: false,
            counted_at: Duration::ZERO,
        };
        self.entries.insert_unique(hash, entry, |it| it.key.key().hash);
    }

    /// Answers a read in the database of `outer`, from a clone that is known to be good for it.
    #[inline]
    pub fn serve(
        &mut self,
        outer: &mut View<'_>,
        call: &Call<'_>,
        is_strict: bool,
        now: Duration,
        reply: &mut Reply,
    ) {
        let (key, size) = (call.key(), reply.size());
        View { partitions: &mut self.rows, tally: outer.tally, ..*outer }.read_copy(call, reply);
        let entry = self.entries.find_mut(key.hash, |it| it.key.is(outer.db, key));
        let entry = entry.expect("the key has a clone");
        entry.reads.count += 1;
        entry.reads.bytes += (call.args.size() + reply.size() - size) as u64;
        entry.any_strict |= is_strict;
        if entry.counted_at + COUNT_GAP <= now {
            entry.hand_in(now);
        }
        self.hits += 1;
    }

    /// Hands in the counts that are left, and drops the clones that are of no more use.
    pub fn sweep(&mut self, now: Duration) {
        self.entries.retain(|entry| {
            if entry.reads.count > 0 {
                entry.hand_in(now);
            }
            let stays = now < entry.counted_at + IDLE && !entry.validity.has_ended(now);
            if !stays {
                shard(&mut self.rows).remove(entry.key.db(), entry.key.key());
            }
            stays
        });
    }
}
