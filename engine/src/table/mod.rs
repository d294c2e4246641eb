//! The rows of one database, or of one large collection: a directory of small hash tables (extendible hashing).
//!
//! A full segment splits in two, so growth never rehashes more than a few hundred rows at once.
//! Segments cover contiguous ranges of a row's *position*, 32 bits of its hash, which gives a
//! scan an order that no split disturbs.

mod buckets;
mod segment;
mod slabs;
mod walk;

pub(crate) use self::buckets::positions_of;
use self::segment::{SEGMENT_SLOTS, Segment};
use crate::eviction::{Queues, is_huge};
use crate::key::Key;
use crate::row::{self, Millis, Row, Standing, Value};

/// Where a scan stands: every row at a lower position has been visited.
pub type Position = u32;

/// Skips the low and the top bits of the hash, which the segments use themselves.
///
/// Low positions are made about twice as likely as high ones. Were all equally likely, all segments
/// would split at about the same size of the table, and leave it more than half empty. This way they
/// split one after another, and a row's share of the slots is the same at every size.
#[inline]
pub(crate) fn position(hash: u64) -> Position {
    let even = (hash >> 24) as Position;
    let bow = u64::from(even) * u64::from(!even);
    even - ((bow >> 34) + (bow >> 36)) as Position
}

pub(crate) fn rehash(row: &Row) -> u64 {
    hash_of::<true>(row)
}

fn hash_of<const KEYS: bool>(row: &Row) -> u64 {
    if KEYS { Key::new(row.key()).hash } else { Key::of_name(row.key()).hash }
}

/// The elements of a collection, whose names are hashed by [`Key::of_name`].
pub(crate) type Names = Table<false>;

/// Sums over the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Keys, with those that have expired and are not yet removed.
    pub keys: usize,
    /// Keys that have a deadline.
    pub expiring: usize,
    /// Memory taken by the rows, their slots and the queues of eviction.
    pub bytes: usize,
    /// The part of it that is rows with a deadline.
    pub expiring_bytes: usize,
}

impl Totals {
    #[inline]
    fn add(&mut self, row: &Row) {
        self.keys += 1;
        let (bytes, expiring) = (row.footprint(), usize::from(row.deadline().is_some()));
        self.expiring += expiring;
        self.bytes += bytes;
        self.expiring_bytes += bytes * expiring;
    }

    #[inline]
    fn subtract(&mut self, row: &Row) {
        self.keys -= 1;
        let (bytes, expiring) = (row.footprint(), usize::from(row.deadline().is_some()));
        self.expiring -= expiring;
        self.bytes -= bytes;
        self.expiring_bytes -= bytes * expiring;
    }
}

/// Where a row is, until the table next changes.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub segment: usize,
    pub index: usize,
}

#[derive(Clone)]
pub(crate) struct Table<const KEYS: bool = true> {
    /// The segment for each value of a position's first `depth` bits.
    directory: Vec<u32>,
    depth: u32,
    segments: Vec<Segment<KEYS>>,
    totals: Totals,
    /// No segment's `soonest` is earlier.
    soonest: Millis,
    /// The segment that `next_due` looks at first.
    sweep: usize,
    /// Absent until something is evicted.
    pub queues: Option<Box<Queues>>,
    /// Absent until the rows are counted by bucket.
    tally: Option<Box<buckets::Tally>>,
}

impl<const KEYS: bool> Default for Table<KEYS> {
    fn default() -> Self {
        let segment = Segment::new(0, 0);
        let totals = Totals::default();
        Self {
            directory: vec![0],
            depth: 0,
            segments: vec![segment],
            totals,
            soonest: Millis::MAX,
            sweep: 0,
            queues: None,
            tally: None,
        }
    }
}

impl<const KEYS: bool> Table<KEYS> {
    /// No row has an earlier deadline.
    pub fn soonest(&self) -> Millis {
        self.soonest
    }

    #[inline]
    pub fn totals(&self) -> Totals {
        let queues = self.queues.as_ref().map_or(0, |queues| queues.footprint());
        Totals { bytes: self.totals.bytes + queues, ..self.totals }
    }

    #[inline]
    fn entry_of(&self, position: Position) -> usize {
        (u64::from(position) >> (32 - self.depth)) as usize
    }

    #[inline]
    fn segment_of(&self, position: Position) -> usize {
        self.directory[self.entry_of(position)] as usize
    }

    /// The first step of a prefetch: starts loading the tag and the slot where a search for `hash`
    /// begins. It waits for neither, so the misses of many calls overlap.
    #[inline(always)]
    pub fn prefetch_slot(&self, hash: u64) {
        let Segment { rows, tags, .. } = &self.segments[self.segment_of(position(hash))];
        let home = hash as usize & (rows.num_buckets() - 1);
        row::prefetch(tags.wrapping_add(home));
        row::prefetch(tags.wrapping_sub((home + 1) * size_of::<Row>()));
    }

    /// Starts loading the slots after those, where an insertion into a full segment ends up.
    #[inline]
    pub fn prefetch_spill(&self, hash: u64) {
        self.prefetch_slot(hash.wrapping_add(8));
    }

    /// The second step: starts loading each row that a key with this hash may have.
    #[inline(always)]
    pub fn prefetch_row(&self, hash: u64) {
        self.segments[self.segment_of(position(hash))].rows.find(hash, |row| {
            row.prefetch();
            false
        });
    }

    /// The row that a key with this hash probably has.
    #[inline]
    pub fn likely_row(&self, hash: u64) -> Option<&Row> {
        self.segments[self.segment_of(position(hash))].rows.find(hash, |_| true)
    }

    #[inline(always)]
    pub fn find(&self, key: Key<'_>) -> Option<(Slot, &Row)> {
        let segment = self.segment_of(position(key.hash));
        let rows = &self.segments[segment].rows;
        let index = rows.find_bucket_index(key.hash, |row| row.key() == key.bytes)?;
        Some((Slot { segment, index }, rows.get_bucket(index)?))
    }

    #[inline]
    pub fn row(&self, slot: Slot) -> &Row {
        self.segments[slot.segment].rows.get_bucket(slot.index).expect("the slot was just found")
    }

    /// Counts an access to a row.
    #[inline(always)]
    pub fn touch(&mut self, slot: Slot) {
        if let Some(row) = self.segments[slot.segment].rows.get_bucket_mut(slot.index) {
            row.touch();
        }
    }

    /// The row that is in a slot now, however the table has changed since the slot was found.
    #[inline]
    pub fn occupant(&self, slot: Slot) -> Option<&Row> {
        self.segments[slot.segment].rows.get_bucket(slot.index)
    }

    #[inline]
    pub fn set_standing(&mut self, slot: Slot, standing: Standing) {
        let row = self.segments[slot.segment].rows.get_bucket_mut(slot.index);
        row.expect("the slot was just found").set_standing(standing);
    }

    /// The first row that may have this hash, and is `wanted`.
    #[inline]
    pub fn find_by_hash(&self, hash: u64, wanted: impl FnMut(&Row) -> bool) -> Option<Slot> {
        let segment = self.segment_of(position(hash));
        Some(Slot { segment, index: self.segments[segment].rows.find_bucket_index(hash, wanted)? })
    }

    pub fn segments(&self) -> usize {
        self.segments.len()
    }

    /// How many slots a segment has.
    pub fn slots(&self, segment: usize) -> usize {
        self.segments[segment].rows.num_buckets()
    }

    /// Moves a segment's slots if they are on a sparse page, and returns how many rows that took.
    pub fn compact_slots(&mut self, segment: usize, is_sparse: impl Fn(usize) -> bool) -> usize {
        let segment = &mut self.segments[segment];
        if !segment.rows.iter().next().is_some_and(|row| is_sparse(std::ptr::from_ref(row).addr()))
        {
            return 0;
        }
        segment.resize(segment.rows.len().max(segment.rows.num_buckets() / 2), &mut self.totals);
        segment.rows.len()
    }

    /// False if no row of the segment has a deadline.
    pub fn may_expire(&self, segment: usize) -> bool {
        self.segments[segment].soonest != Millis::MAX
    }

    /// Changes a row's value or deadline. Also returns its new footprint.
    #[inline]
    pub fn update<T>(&mut self, slot: Slot, change: impl FnOnce(&mut Row) -> T) -> (T, usize) {
        let segment = &mut self.segments[slot.segment];
        let row = segment.rows.get_bucket_mut(slot.index).expect("the slot was just found");
        self.totals.subtract(row);
        let (before, result) = (self.totals.bytes, change(row));
        self.totals.add(row);
        if let Some(deadline) = row.next_deadline() {
            segment.soonest = segment.soonest.min(deadline);
            self.soonest = self.soonest.min(deadline);
        }
        (result, self.totals.bytes - before)
    }

    /// Adds a row for `key`, which must be absent.
    pub fn insert(&mut self, key: Key<'_>, value: Value<'_>, deadline: Option<Millis>) -> Slot {
        self.insert_row(key.hash, Row::new(key.bytes, value, deadline))
    }

    /// Adds a row whose key has this hash, and is absent.
    pub fn insert_row(&mut self, hash: u64, mut row: Row) -> Slot {
        let position = position(hash);
        while self.segments[self.segment_of(position)].is_full() {
            self.make_room(position);
        }
        let bytes = row.footprint();
        if is_huge(bytes, self.totals.bytes) {
            row.set_standing(Standing { on_probation: false, uses: Standing::MAX_USES });
        } else if let Some(queues) = &mut self.queues
            && let Some(overdue) = queues.admit(hash, &mut row, bytes, self.totals.keys)
        {
            self.end_probation(overdue);
        }
        self.totals.add(&row);
        self.tally.iter_mut().for_each(|tally| tally.add(&row, 1));
        self.soonest = self.soonest.min(row.next_deadline().unwrap_or(Millis::MAX));
        let segment = self.segment_of(position);
        let index = self.segments[segment].insert(hash, row);
        Slot { segment, index }
    }

    pub fn remove(&mut self, slot: Slot) -> Row {
        let segment = &mut self.segments[slot.segment];
        let Ok(entry) = segment.rows.get_bucket_entry(slot.index) else {
            unreachable!("the slot was just found");
        };
        let (row, _) = entry.remove();
        segment.shrink_if_sparse(&mut self.totals);
        self.totals.subtract(&row);
        self.tally.iter_mut().for_each(|tally| tally.add(&row, -1));
        self.reset_if_empty();
        row
    }

    /// Segments never merge, so this is when a table that was large lets go of them.
    #[inline]
    fn reset_if_empty(&mut self) {
        if self.totals.keys == 0 && (self.segments.len() > 1 || self.queues.is_some()) {
            *self = Self::default();
        }
    }

    #[cold]
    fn make_room(&mut self, at: Position) {
        let segment = self.segment_of(at);
        let Segment { rows, depth, .. } = &self.segments[segment];
        let (len, slots) = (rows.len(), rows.num_buckets());
        // Keys chosen to share a position would double the directory at every split. Their
        // segment grows like any hash table instead.
        let groups = if KEYS { crate::key::groups() } else { 1 };
        let longest = (64 + 4 * (groups - 1)) * self.segments.len();
        let lopsided = *depth == self.depth && self.directory.len() > longest;
        if len < slots * 27 / 32 && slots > 16 {
            // It is full only of the marks that removed rows leave.
            self.segments[segment].resize(slots * 7 / 8, &mut self.totals);
        } else if slots < SEGMENT_SLOTS || lopsided {
            self.segments[segment].resize(slots, &mut self.totals);
        } else {
            self.totals.bytes -= self.index_bytes();
            self.split(at);
            self.totals.bytes += self.index_bytes();
        }
    }

    /// The memory that it takes to have more than one segment.
    fn index_bytes(&self) -> usize {
        size_of_val(&self.directory[1..]) + size_of_val(&self.segments[1..])
    }

    fn split(&mut self, at: Position) {
        let old = self.segment_of(at);
        let depth = self.segments[old].depth + 1;
        if depth > self.depth {
            self.directory = self.directory.iter().flat_map(|&segment| [segment; 2]).collect();
            self.depth = depth;
        }
        let mut halves = [(); 2].map(|()| Segment::<KEYS>::new(SEGMENT_SLOTS * 7 / 8, depth));
        self.totals.bytes -= self.segments[old].footprint();
        let rows = std::mem::take(&mut self.segments[old].rows);
        rows.iter().for_each(Row::prefetch);
        for row in rows {
            let hash = hash_of::<KEYS>(&row);
            halves[(position(hash) >> (32 - depth)) as usize & 1].insert(hash, row);
        }
        let [low, high] = halves;
        self.totals.bytes += low.footprint() + high.footprint();
        let entries = 1 << (self.depth - depth);
        let first_high = (self.entry_of(at) & !(2 * entries - 1)) + entries;
        self.directory[first_high..][..entries].fill(self.segments.len() as u32);
        self.segments[old] = low;
        self.segments.push(high);
    }

    /// Takes a few hundred rows out of a table that is being thrown away, and has no other use.
    pub fn shed(&mut self) -> Option<impl ExactSizeIterator<Item = Row> + use<KEYS>> {
        self.segments.pop().map(|segment| segment.rows.into_iter())
    }
}

#[cfg(test)]
mod tests;
