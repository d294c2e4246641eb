//! One core's copies of hot keys that other cores own.
//!
//! A copy is committed data with a tripwire, which the owner trips before the key changes. The
//! reactor adds the other half of the rule: no ticket that may write the key is still unapplied.

use hashbrown::HashTable;
use heatsink_engine::{Db, Key, Millis, OwnedKey, Row, Shard, Tripwire};

use crate::partition::Partition;

const MAX_COPIES: usize = 16_384;
const MAX_BYTES: usize = 64 << 20;
/// A larger row is not copied.
const MAX_ROW_BYTES: usize = MAX_BYTES / 4;
/// Nor is a larger collection, which the owner would have to copy part by part.
pub const MAX_COLLECTION_BYTES: usize = 512 << 10;
/// A collection is copied once it has been read once for every so many of its bytes. Otherwise a
/// mark over many of them would make the owner copy a whole one for each stray read.
const BYTES_PER_READ: usize = 4 << 10;
/// Cores read the clock at slightly different moments, so a copy ends this long before its key.
const EXPIRY_MARGIN_MS: Millis = 2;
/// A copy that served fewer reads than this cost more than it saved.
const WORTHWHILE_HITS: u32 = 4;
const LONGEST_REST_MS: Millis = 1024;
/// A copy that nobody read for this long is dropped.
const IDLE_MS: Millis = 5_000;
/// The same, while more than half of the room is taken.
const CROWDED_IDLE_MS: Millis = 100;

/// What the owner is asked for.
pub struct Wanted {
    key: OwnedKey,
    /// Whether it has had the reads that the owner last asked for.
    is_earned: bool,
}

/// What the owner sends back.
pub struct Fetched {
    key: OwnedKey,
    offer: Offer,
}

enum Offer {
    /// The row, or its absence.
    Copy(Option<Row>, Tripwire),
    /// Ask again after this many reads.
    After(usize),
    TooLarge,
}

impl Fetched {
    /// Copies a key of `shard`. The result must wait for the shard's gate.
    pub fn from(shard: &mut Shard, Wanted { key, is_earned }: Wanted) -> Self {
        let row = shard.get(key.db(), key.key());
        let offer = match row.map(|row| (row.footprint(), row.string().is_ok())) {
            Some((bytes, true)) if bytes > MAX_ROW_BYTES => Offer::TooLarge,
            Some((bytes, false)) if bytes > MAX_COLLECTION_BYTES => Offer::TooLarge,
            Some((bytes, false)) if bytes > BYTES_PER_READ && !is_earned => {
                Offer::After(bytes / BYTES_PER_READ)
            }
            _ => {
                let (row, wire) = shard.copy(key.db(), key.key());
                Offer::Copy(row, wire)
            }
        };
        Self { key, offer }
    }
}

enum State {
    Fetching,
    Held {
        wire: Tripwire,
        until: Millis,
    },
    /// Not to be fetched again before this time.
    Resting(Millis),
    /// Not to be fetched again before this many more reads.
    Earning(usize),
}

struct Entry {
    key: OwnedKey,
    state: State,
    hits: u32,
    /// Doubles with each copy in a row that was not worthwhile.
    rest_ms: Millis,
    last_read: Millis,
}

impl Entry {
    /// Notes a read that had to go to the owner, and says whether to ask for a copy now.
    fn missed(&mut self, now: Millis, is_hot: impl FnOnce() -> bool) -> Option<Wanted> {
        let is_earned = match &mut self.state {
            State::Resting(until) if now >= *until => false,
            State::Earning(..=1) => true,
            State::Earning(reads) => {
                *reads -= 1;
                return None;
            }
            _ => return None,
        };
        is_hot().then(|| {
            self.state = State::Fetching;
            Wanted { key: self.key.clone(), is_earned }
        })
    }

    fn rest(&mut self, rows: &mut Shard, now: Millis) {
        rows.remove(self.key.db(), self.key.key());
        self.rest_ms = match self.hits {
            WORTHWHILE_HITS.. => 0,
            _ => (self.rest_ms * 2).clamp(1, LONGEST_REST_MS),
        };
        (self.state, self.hits) = (State::Resting(now + self.rest_ms), 0);
    }
}

pub struct Copies {
    entries: HashTable<Entry>,
    key_bytes: usize,
    /// The copied rows, in the form that handlers read. Its clock stands still.
    pub rows: [Option<Box<Partition>>; 1],
    /// Keys to ask for, each with its owner.
    pub wanted: Vec<(usize, Wanted)>,
    pub hits: u64,
    /// When the first of the copies found since this was last reset runs out.
    pub found_until: Millis,
}

fn shard(rows: &mut [Option<Box<Partition>>; 1]) -> &mut Shard {
    &mut rows[0].as_mut().expect("copies are never lent").data
}

impl Copies {
    pub fn new() -> Self {
        let rows = [Some(Partition::new(Shard::in_memory()))];
        Self {
            entries: HashTable::new(),
            key_bytes: 0,
            rows,
            wanted: Vec::new(),
            hits: 0,
            found_until: Millis::MAX,
        }
    }

    fn bytes(&mut self) -> usize {
        self.key_bytes + shard(&mut self.rows).usage().bytes
    }

    /// The tripwire of an intact copy of `key`. Without one, a key that `is_hot` is asked for.
    #[inline]
    pub fn find(
        &mut self,
        db: Db,
        key: Key<'_>,
        owner: usize,
        now: Millis,
        is_hot: impl FnOnce() -> bool,
    ) -> Option<&Tripwire> {
        let Some(index) = self.entries.find_bucket_index(key.hash, |it| it.key.is(db, key)) else {
            if is_hot() {
                self.admit(OwnedKey::new(db, key), owner, now);
            }
            return None;
        };
        let entry = self.entries.get_bucket_mut(index)?;
        entry.last_read = now;
        if matches!(&entry.state, State::Held { wire, until } if wire.is_tripped() || now >= *until)
        {
            entry.rest(shard(&mut self.rows), now);
        }
        if !matches!(entry.state, State::Held { .. }) {
            self.wanted.extend(entry.missed(now, is_hot).map(|wanted| (owner, wanted)));
            return None;
        }
        let State::Held { wire, until } = &entry.state else { return None };
        self.found_until = self.found_until.min(*until);
        entry.hits = entry.hits.saturating_add(1);
        Some(wire)
    }

    fn admit(&mut self, key: OwnedKey, owner: usize, now: Millis) {
        let len = key.key().bytes.len();
        if self.entries.len() < MAX_COPIES && self.bytes() + len <= MAX_BYTES {
            self.key_bytes += len;
            self.wanted.push((owner, Wanted { key: key.clone(), is_earned: false }));
            let entry = Entry { key, state: State::Fetching, hits: 0, rest_ms: 0, last_read: now };
            self.entries.insert_unique(entry.key.key().hash, entry, |it| it.key.key().hash);
        }
    }

    /// Takes in what the owner sent.
    pub fn install(&mut self, Fetched { key, offer }: Fetched, now: Millis) {
        let room = MAX_BYTES.saturating_sub(self.bytes());
        let entry = self.entries.find_mut(key.key().hash, |it| it.key == key);
        let entry = entry.expect("an entry stays while it is being fetched");
        entry.state = match offer {
            Offer::After(reads) => State::Earning(reads),
            Offer::Copy(None, wire) => State::Held { wire, until: Millis::MAX },
            Offer::Copy(Some(row), wire) if row.footprint() <= room => {
                let until =
                    row.next_deadline().unwrap_or(Millis::MAX).saturating_sub(EXPIRY_MARGIN_MS);
                shard(&mut self.rows).restore(key.db(), row);
                State::Held { wire, until }
            }
            _ => State::Resting(now + LONGEST_REST_MS),
        };
    }

    /// Drops the copies that are out of date, idle or no longer hot.
    pub fn sweep(&mut self, now: Millis, is_hot: impl Fn(Db, Key<'_>) -> bool) {
        let crowded = self.entries.len() > MAX_COPIES / 2 || self.bytes() > MAX_BYTES / 2;
        let idle_ms = if crowded { CROWDED_IDLE_MS } else { IDLE_MS };
        let rows = shard(&mut self.rows);
        self.entries.retain(|entry| {
            let (db, key) = (entry.key.db(), entry.key.key());
            let unwanted = entry.last_read + idle_ms <= now || !is_hot(db, key);
            match &entry.state {
                State::Fetching => {}
                _ if unwanted => {
                    rows.remove(db, key);
                    self.key_bytes -= key.bytes.len();
                    return false;
                }
                State::Held { wire, .. } if wire.is_tripped() => entry.rest(rows, now),
                _ => {}
            }
            true
        });
    }
}

#[cfg(test)]
mod tests {
    use heatsink_engine::Expiry;
    use heatsink_engine::collection::{Changes, set::Set};

    use super::*;

    /// Reads `name` as a core would, with the owner answering at once.
    fn read(copies: &mut Copies, owner: &mut Shard, name: &[u8], now: Millis) -> bool {
        let hit = copies.find(0, Key::new(name), 1, now, || true).is_some();
        while let Some((_, key)) = copies.wanted.pop() {
            copies.install(Fetched::from(owner, key), now);
        }
        hit
    }

    #[test]
    fn a_copy_ends_with_a_write_and_before_its_key_expires() {
        let (mut copies, mut owner, key) = (Copies::new(), Shard::in_memory(), Key::new(b"k"));
        assert!(!read(&mut copies, &mut owner, b"k", 0));
        assert!((0..10).all(|_| read(&mut copies, &mut owner, b"k", 0)), "absence is copied too");
        owner.put(0, key, b"v"[..].into(), Expiry::At(100));
        assert!(!read(&mut copies, &mut owner, b"k", 0));
        assert!(read(&mut copies, &mut owner, b"k", 50));
        assert_eq!(&*shard(&mut copies.rows).get(0, key).unwrap().value(), b"v");
        assert!(!read(&mut copies, &mut owner, b"k", 100));
    }

    #[test]
    fn a_key_written_between_reads_is_rarely_fetched() {
        let (mut copies, mut owner, key) = (Copies::new(), Shard::in_memory(), Key::new(b"k"));
        let fetches = (0..5_000).filter(|&now| {
            read(&mut copies, &mut owner, b"k", now);
            let fetched = owner.is_copied(key);
            owner.put(0, key, b"v"[..].into(), Expiry::Never);
            fetched
        });
        assert!((5..20).contains(&fetches.count()));
    }

    #[test]
    fn a_large_collection_is_copied_only_once_its_reads_pay_for_that() {
        let (mut copies, mut owner, key) = (Copies::new(), Shard::in_memory(), Key::new(b"k"));
        let fill = |set: &mut Set, changes: &mut Changes<'_>| {
            (0..=255).for_each(|member| _ = set.insert(&[member; 1000], changes));
        };
        owner.edit_or_create(0, key, fill).unwrap();
        let price = owner.get(0, key).unwrap().footprint() / BYTES_PER_READ;
        for _ in 0..=price {
            assert!(!owner.is_copied(key) && !read(&mut copies, &mut owner, b"k", 0));
        }
        assert!(price > 60 && read(&mut copies, &mut owner, b"k", 0));
    }

    #[test]
    fn copies_are_bounded_and_idle_ones_make_room() {
        let (mut copies, mut owner) = (Copies::new(), Shard::in_memory());
        (0..50_000u32).for_each(|name| _ = read(&mut copies, &mut owner, &name.to_le_bytes(), 0));
        assert_eq!(copies.entries.len(), MAX_COPIES);
        copies.sweep(CROWDED_IDLE_MS, |_, _| true);
        assert_eq!((copies.entries.len(), copies.bytes()), (0, 0));
        (0..200).for_each(|name| _ = read(&mut copies, &mut owner, &vec![name; 1 << 20], 200));
        assert_eq!(copies.bytes(), MAX_BYTES);
    }
}
