//! Who has read which keys of one shard since they last changed.

use hashbrown::HashTable;
use heatsink_engine::{Db, Key, OwnedKey};

/// What one shard's table may hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    keys: usize,
    bytes: usize,
}

impl Room {
    const NODE_BYTES: usize = 256 << 20;

    /// One shard's share of a node's `keys`, where 0 leaves only the bound on memory.
    pub fn share(keys: usize, shards: usize) -> Self {
        let keys = if keys == 0 { usize::MAX } else { keys.div_ceil(shards) };
        Self { keys, bytes: Self::NODE_BYTES / shards }
    }
}

struct Entry {
    key: OwnedKey,
    /// In order. A client that has gone stays until the entry does.
    clients: Vec<u64>,
}

impl Entry {
    fn footprint(&self) -> usize {
        size_of::<Self>() + self.key.key().bytes.len() + size_of_val(&*self.clients)
    }
}

#[derive(Default)]
pub struct Readers {
    entries: HashTable<Entry>,
    bytes: usize,
    /// The slot where eviction goes on.
    hand: usize,
}

impl Readers {
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn add(&mut self, db: Db, key: Key<'_>, client: u64) {
        let entry = self.entries.entry(key.hash, |it| it.key.is(db, key), |it| it.key.key().hash);
        let entry = entry.or_insert_with(|| {
            let entry = Entry { key: OwnedKey::new(db, key), clients: Vec::new() };
            self.bytes += entry.footprint();
            entry
        });
        let clients = &mut entry.into_mut().clients;
        if let Err(place) = clients.binary_search(&client) {
            clients.insert(place, client);
            self.bytes += size_of_val(&client);
        }
    }

    /// Forgets a key, and returns its readers.
    pub fn take(&mut self, key: &OwnedKey) -> Vec<u64> {
        let Ok(found) = self.entries.find_entry(key.key().hash, |it| it.key == *key) else {
            return Vec::new();
        };
        let (entry, _) = found.remove();
        self.bytes -= entry.footprint();
        entry.clients
    }

    /// Forgets some key if the table has outgrown its room. Its readers have to be told.
    pub fn evict(&mut self, room: Room) -> Option<(OwnedKey, Vec<u64>)> {
        while self.len() > room.keys || self.bytes > room.bytes {
            // An odd stride visits every slot, and leaves no part of the table fuller than the rest.
            self.hand = self.hand.wrapping_add(0x9e37_79b9) % self.entries.num_buckets();
            if let Ok(found) = self.entries.get_bucket_entry(self.hand) {
                let (entry, _) = found.remove();
                self.bytes -= entry.footprint();
                if self.len() < self.entries.num_buckets() / 16 {
                    self.entries.shrink_to_fit(|it| it.key.key().hash);
                }
                return Some((entry.key, entry.clients));
            }
        }
        None
    }
}
