//! A durable shard's writes on their way to the log, and what a reply has to wait for.

use std::hash::BuildHasher;
use std::sync::Arc;

use crate::collection::{self, Collection, Malformed};
use crate::key::{Db, Key};
use crate::merge::{DirtyElements, MergeQueue};
use crate::row::{Millis, Parts, Row};
use crate::storage::{Records, Seq, Transaction};
use crate::table::Table;

/// Set in the stored kind of a collection whose elements are rows of their own. Its value is then
/// their id, followed by the header.
pub(crate) const HAS_ELEMENTS: u8 = 0x80;

/// The record that wrote a row with this stamp. A stamp holds only the low bits, so a very old row
/// may pass for a recent one. That costs its reader a short wait, or keeps it in memory for longer.
#[inline]
pub(crate) fn record_of(stamp: u32, open: Seq) -> Seq {
    open.saturating_sub((open as u32).wrapping_sub(stamp).into())
}

/// The id of a stored collection's elements, or 0 if it has none, and the collection without them.
pub(crate) fn begin_collection(
    kind: u8,
    value: &[u8],
) -> Result<(u64, Box<dyn Collection>), Malformed> {
    let (id, header) = match kind & HAS_ELEMENTS {
        0 => (&[0; 8], value),
        _ => value.split_first_chunk().ok_or(Malformed)?,
    };
    let mut collection = collection::empty(kind & !HAS_ELEMENTS)?;
    collection.set_header(header).map(|()| (u64::from_be_bytes(*id), collection))
}

pub(crate) struct Journal {
    pub queue: MergeQueue,
    pub records: Records,
    /// The record that the next write goes into.
    open: Seq,
    /// The last record that holds anything.
    latest: Seq,
    /// The last record that holds anything but expiry.
    asked: Seq,
    /// The last record that removed a key other than by expiry.
    asked_removal: Seq,
    /// The log is out of room, so replies do not wait for expiry to reach it.
    excuses_expiry: bool,
    /// The last record that removed a key. Absent keys have no row to carry a stamp.
    latest_removal: Seq,
    /// The record of the last change to something that is kept outside the shard.
    landmark: Seq,
    /// The last record whose effects were seen since `take_gate`.
    gate: Seq,
    /// The id last given to a collection's elements. It starts at random, so that ids differ
    /// between shards and starts.
    last_id: u64,
    scratch: Vec<u8>,
}

impl Journal {
    pub fn new(records: Records) -> Self {
        let open = records.open_seq();
        let last_id = std::hash::RandomState::new().hash_one(open) >> 1;
        let (queue, scratch) = (MergeQueue::default(), Vec::new());
        Self {
            queue,
            records,
            open,
            latest: 0,
            asked: 0,
            asked_removal: 0,
            excuses_expiry: false,
            latest_removal: 0,
            landmark: 0,
            gate: 0,
            last_id,
            scratch,
        }
    }

    /// The stamp for a row that is written now.
    #[inline]
    pub fn stamp(&self) -> u32 {
        self.open as u32
    }

    #[inline]
    pub fn open(&self) -> Seq {
        self.open
    }

    #[inline]
    pub fn latest(&self) -> Seq {
        self.latest
    }

    pub fn has_open_writes(&self) -> bool {
        self.latest == self.open
    }

    #[inline]
    pub fn saw_row(&mut self, stamp: u32) {
        self.gate = self.gate.max(record_of(stamp, self.open));
    }

    #[inline]
    pub fn saw_absence(&mut self) {
        self.gate = self.gate.max(self.latest_removal);
    }

    pub fn set_landmark(&mut self) {
        self.touch();
        self.landmark = self.open;
    }

    #[inline]
    pub fn saw_landmark(&mut self) {
        self.gate = self.gate.max(self.landmark);
    }

    pub fn saw_everything(&mut self) {
        self.gate = self.latest;
    }

    #[inline]
    pub fn take_gate(&mut self) -> Seq {
        let last = if self.excuses_expiry { self.asked } else { self.latest };
        std::mem::take(&mut self.gate).min(last)
    }

    #[inline]
    pub fn excuse_expiry(&mut self, excused: bool) {
        if std::mem::replace(&mut self.excuses_expiry, excused) != excused {
            self.latest_removal = if excused { self.asked_removal } else { self.latest };
        }
    }

    /// What [`after_expiry`](Self::after_expiry) needs to tell expiry from other changes.
    pub fn before_expiry(&self) -> [Seq; 3] {
        [self.asked, self.asked_removal, self.gate]
    }

    pub fn after_expiry(&mut self, [asked, asked_removal, gate]: [Seq; 3]) {
        (self.asked, self.asked_removal) = (asked, asked_removal);
        if self.excuses_expiry {
            (self.latest_removal, self.gate) = (asked_removal, gate);
        }
    }

    #[inline]
    pub fn touch(&mut self) {
        (self.latest, self.asked, self.gate) = (self.open, self.open, self.open);
    }

    #[inline]
    pub fn wrote(&mut self, db: Db, key: Key<'_>, bytes: usize) {
        self.queue.mark(db, key, bytes);
        self.touch();
    }

    /// Notes that `row` has left the shard. Its elements go at once, in one effect.
    pub fn removed(&mut self, db: Db, key: Key<'_>, row: &Row) {
        if let Some(&Parts { id: id @ 1.., .. }) = row.parts() {
            self.records.elements(db, key.bytes, id).drop_all();
        }
        self.wrote(db, key, key.bytes.len());
        (self.latest_removal, self.asked_removal) = (self.open, self.open);
    }

    /// Logs a change to whole databases, after the writes that came before it.
    pub fn reshape(&mut self, tables: &mut [Table], effect: impl FnOnce(&mut Records)) {
        self.encode(tables);
        effect(&mut self.records);
        self.touch();
        (self.latest_removal, self.asked_removal) = (self.open, self.open);
    }

    /// Whether anything waits for a flush.
    #[inline]
    pub fn is_pending(&self) -> bool {
        self.latest == self.open || self.records.sealed_bytes() > 0
    }

    /// Ends the open record, with each dirty row in its latest state.
    pub fn seal(&mut self, tables: &mut [Table], transaction: Option<Arc<Transaction>>) {
        if transaction.is_some() {
            self.touch();
        }
        if self.latest == self.open {
            self.encode(tables);
            self.records.seal(transaction);
            self.open = self.records.open_seq();
        }
    }

    fn encode(&mut self, tables: &mut [Table]) {
        let Self { queue, records, last_id, scratch, .. } = self;
        queue.drain(|db, key, dirty| {
            let table = &mut tables[usize::from(db)];
            match table.find(key) {
                None => records.delete(db, key.bytes),
                Some((_, row)) if row.parts().is_none() => {
                    records.put(db, key.bytes, row.deadline(), &row.value());
                }
                Some((slot, row)) => {
                    let deadline = row.deadline();
                    let writer =
                        CollectionWriter { records, scratch, db, key: key.bytes, deadline };
                    table.update(slot, |row| {
                        writer.write(row.parts_mut().expect("it has parts"), dirty, last_id);
                    });
                }
            }
        });
        scratch.clear();
        scratch.shrink_to(1 << 20);
    }
}

struct CollectionWriter<'a> {
    records: &'a mut Records,
    scratch: &'a mut Vec<u8>,
    db: Db,
    key: &'a [u8],
    deadline: Option<Millis>,
}

impl CollectionWriter<'_> {
    fn write(
        self,
        Parts { collection, id }: &mut Parts,
        dirty: DirtyElements<'_>,
        last_id: &mut u64,
    ) {
        let Self { records, scratch, db, key, deadline } = self;
        match (collection.is_compact(), *id) {
            (true, 0) => {}
            (true, _) => records.elements(db, key, std::mem::take(id)).drop_all(),
            (false, 0) => {
                *last_id += 1;
                *id = *last_id;
                let mut elements = records.elements(db, key, *id);
                collection.each_element(&mut |name, value| elements.set(name, Some(value)));
            }
            (false, _) => {
                let mut elements = records.elements(db, key, *id);
                for name in dirty {
                    scratch.clear();
                    let exists = collection.element(name, scratch);
                    elements.set(name, exists.then_some(scratch));
                }
            }
        }
        let mut kind = collection.kind() as u8;
        scratch.clear();
        if *id != 0 {
            kind |= HAS_ELEMENTS;
            scratch.extend_from_slice(&id.to_be_bytes());
        }
        collection.header(scratch);
        records.put_kind(db, key, kind, deadline, scratch);
    }
}
