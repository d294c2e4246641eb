//! Rows on their way from a reader to their shard.

use super::OnDisk;
use crate::collection::Kind;
use crate::key::Db;
use crate::row::{Millis, Row, Value};
use crate::storage::{Result, StoredRow};

/// A string up to this size travels as bytes, and gets its row from the shard's own thread. Small
/// rows that the readers allocated would leave holes that only the readers can fill.
const LOOSE_BYTES: usize = 8 << 10;
/// A job ends once it has found this much.
const FULL_BYTES: usize = 1 << 20;

enum Item {
    Absent,
    Loose { key: usize, value: usize, deadline: Option<Millis> },
    Whole(Row),
}

#[derive(Default)]
pub(crate) struct Parcel {
    items: Vec<Item>,
    loose: Vec<u8>,
    bytes: usize,
}

impl Parcel {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    pub fn add_absence(&mut self) {
        self.items.push(Item::Absent);
    }

    pub fn add(&mut self, disk: &OnDisk, db: Db, stored: &StoredRow) -> Result<()> {
        if stored.kind() == Kind::String as u8 && stored.value_len() <= LOOSE_BYTES {
            self.add_string(stored, &stored.value()?);
        } else {
            let row = disk.build(db, stored)?;
            self.bytes += row.footprint();
            self.items.push(Item::Whole(row));
        }
        Ok(())
    }

    /// Adds the key and deadline of `stored` with this value.
    pub fn add_string(&mut self, stored: &StoredRow, value: &[u8]) {
        let (key, deadline) = (stored.key(), stored.deadline());
        self.loose.extend_from_slice(key);
        self.loose.extend_from_slice(value);
        self.bytes += key.len() + value.len();
        self.items.push(Item::Loose { key: key.len(), value: value.len(), deadline });
    }

    /// In the order in which they were added, with `None` for an absence.
    pub fn into_rows(self) -> impl Iterator<Item = Option<Row>> {
        let (loose, mut at) = (self.loose, 0);
        self.items.into_iter().map(move |item| match item {
            Item::Absent => None,
            Item::Whole(row) => Some(row),
            Item::Loose { key, value, deadline } => {
                let (key, value) = loose[at..][..key + value].split_at(key);
                at += key.len() + value.len();
                Some(Row::new(key, Value::Plain(value), deadline))
            }
        })
    }
}
