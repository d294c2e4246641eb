//! Fills a shard from what its store holds.

use super::Shard;
use crate::collection::{self, Collection, Malformed};
use crate::journal::HAS_ELEMENTS;
use crate::key::{Db, Key};
use crate::row::{Millis, Row};
use crate::storage::{self, ShardStore, Stored};

/// A collection whose elements are still being read.
struct Pending {
    db: Db,
    key: Vec<u8>,
    deadline: Option<Millis>,
    collection: Box<dyn Collection>,
}

impl Shard {
    /// Takes in everything in `store`, without logging it.
    pub fn load(&mut self, store: &ShardStore) -> storage::Result<()> {
        let mut pending = foldhash::HashMap::<u64, Pending>::default();
        store.load(|stored| match stored {
            Stored::Row { db, key, kind: 0, deadline, value } => {
                self.restore(db, Row::new(key, value.into(), deadline));
                Ok(())
            }
            Stored::Row { db, key, kind, deadline, value } if kind & HAS_ELEMENTS == 0 => {
                let mut collection = collection::empty(kind)?;
                collection.set_header(value)?;
                self.restore(db, Row::of_collection(key, collection, deadline));
                Ok(())
            }
            Stored::Row { db, key, kind, deadline, value } => {
                let (id, header) = value.split_first_chunk().ok_or(Malformed)?;
                let mut collection = collection::empty(kind & !HAS_ELEMENTS)?;
                collection.set_header(header)?;
                pending.insert(
                    u64::from_be_bytes(*id),
                    Pending { db, key: key.into(), deadline, collection },
                );
                Ok(())
            }
            Stored::Element { id, name, value } => {
                pending.get_mut(&id).ok_or(Malformed)?.collection.set_element(name, Some(value))
            }
        })?;
        for (id, Pending { db, key, deadline, collection }) in pending {
            let mut row = Row::of_collection(&key, collection, deadline);
            row.parts_mut().expect("it was made of a collection").id = id;
            self.restore(db, row);
        }
        Ok(())
    }

    /// Takes in a row that is stored elsewhere already, without logging it.
    pub fn restore(&mut self, db: Db, row: Row) {
        let (table, key) = (&mut self.tables[usize::from(db)], Key::new(row.key()));
        if let Some((slot, _)) = table.find(key) {
            table.remove(slot);
        }
        table.insert_row(key.hash, row);
    }
}
