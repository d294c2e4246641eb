//! A shard in a cluster: which buckets it writes, what it has to ship of them, and where each of
//! its copies stands.

use bytes::{Bytes, BytesMut};

use super::Shard;
use crate::key::{Key, SYSTEM_DB};
use crate::row::{Millis, Row, Value};
use crate::storage::{BUCKETS, BucketOf, Records, Seq};
use crate::transfer;

/// Changes up to this size share a buffer with other buckets'.
const SMALL_BYTES: usize = 4 << 10;

/// Keys expire on their primary, which ships their removal. Only this long after its deadline may
/// a row go without that, as it does when a compaction gets to it first.
pub(super) const GRACE_MILLIS: Millis = 60_000;

/// The epoch and the sequence number of the last batch in a copy of a bucket, or zeros.
pub type Progress = [u64; 2];

/// Whether a key of the system database stores a bucket's [`Progress`].
pub fn is_progress_row(key: &[u8]) -> bool {
    matches!(key, [b'@', _, _])
}

/// What one log record does to one bucket that the shard leads.
pub struct Shipment {
    /// The record.
    pub record: Seq,
    /// The bucket.
    pub bucket: u16,
    /// What the record stores as the bucket's progress.
    pub progress: Progress,
    /// For [`Shard::apply`].
    pub changes: Bytes,
}

/// Some buckets.
#[derive(Clone, Copy)]
pub struct Buckets {
    bits: [u64; BUCKETS as usize / 64],
    /// Without it, every key is in the set.
    bucket_of: Option<BucketOf>,
}

impl Buckets {
    pub(super) const ALL: Self = Self { bits: [u64::MAX; _], bucket_of: None };

    /// No bucket.
    pub fn none(bucket_of: BucketOf) -> Self {
        Self { bits: [0; _], bucket_of: Some(bucket_of) }
    }

    /// Adds a bucket, or takes it out.
    pub fn set(&mut self, bucket: u16, is_in: bool) {
        let (word, bit) = (&mut self.bits[usize::from(bucket / 64)], bucket % 64);
        *word = *word & !(1 << bit) | u64::from(is_in) << bit;
    }

    /// Whether `bucket` is among them.
    #[inline]
    pub fn contains(&self, bucket: u16) -> bool {
        self.bits[usize::from(bucket / 64)] & 1 << (bucket % 64) != 0
    }

    /// Whether the bucket of `key` is among them.
    #[inline]
    pub fn has(&self, key: &[u8]) -> bool {
        self.bucket_of.is_none_or(|bucket_of| self.contains(bucket_of(key)))
    }

    /// In rising order.
    pub fn iter(self) -> impl Iterator<Item = u16> {
        (0..BUCKETS).filter(move |&bucket| self.contains(bucket))
    }
}

#[derive(Default)]
struct Account {
    progress: Progress,
    /// The epoch in which the shard leads the bucket, or 0.
    epoch: u64,
    /// The key of the row that stores `progress`, which has to fall into the bucket.
    row: [u8; 3],
    /// Whether the shard has such a row.
    has_row: bool,
    /// Whether the open record changes it.
    is_open: bool,
    changes: Vec<u8>,
}

pub(super) struct Ledger {
    pub bucket_of: BucketOf,
    /// Tells this cluster's progress from that of another, which the data may once have been in.
    cluster: [u8; 4],
    /// The records go nowhere.
    pub is_volatile: bool,
    accounts: Vec<Account>,
    open: Vec<u16>,
    pub led: Buckets,
    /// Those in which keys may expire or be evicted just now.
    pub active: Buckets,
    /// The last record that the backups have too.
    pub committed: Seq,
    shared: BytesMut,
    shipments: Vec<Shipment>,
}

impl Ledger {
    /// Of how many buckets the shard has a whole copy.
    pub fn held(&self) -> usize {
        self.accounts.iter().filter(|it| it.progress != [0; 2]).count()
    }

    /// Notes that the open record changes a bucket, and returns where its changes go.
    pub fn open(&mut self, bucket: u16) -> &mut Vec<u8> {
        let account = &mut self.accounts[usize::from(bucket)];
        if !std::mem::replace(&mut account.is_open, true) {
            self.open.push(bucket);
        }
        &mut account.changes
    }
}

impl Shard {
    /// Makes the shard a part of a cluster, in which it leads no bucket yet. One that lives in
    /// memory alone numbers its writes from now on, as a durable one does.
    pub fn join(&mut self, cluster: u32, bucket_of: BucketOf) {
        let (cluster, is_volatile) = (cluster.to_le_bytes(), self.journal.is_none());
        self.journal.get_or_insert_with(|| crate::journal::Journal::new(Records::new(bucket_of)));
        let mut accounts: Vec<_> = (0..BUCKETS).map(|_| Account::default()).collect();
        let mut rows = (0..=u16::MAX).map(u16::to_be_bytes).map(|[high, low]| [b'@', high, low]);
        let mut lacking = accounts.len();
        while lacking > 0 {
            let row = rows.next().expect("short keys reach every bucket");
            let account = &mut accounts[usize::from(bucket_of(&row))];
            if account.row == [0; 3] {
                (account.row, lacking) = (row, lacking - 1);
                let stored = self.peek(SYSTEM_DB, Key::new(&row)).map(Row::value);
                account.has_row = stored.is_some();
                let stored = stored.as_deref().and_then(|value| value.strip_prefix(&cluster));
                if let Some((&[epoch, seq], [])) = stored.map(<[u8]>::as_chunks) {
                    account.progress = [epoch, seq].map(u64::from_le_bytes);
                }
            }
        }
        self.ledger = Some(Box::new(Ledger {
            bucket_of,
            cluster,
            is_volatile,
            accounts,
            open: Vec::new(),
            led: Buckets::none(bucket_of),
            active: Buckets::none(bucket_of),
            committed: 0,
            shared: BytesMut::new(),
            shipments: Vec::new(),
        }));
    }

    pub(super) fn ledger(&mut self) -> &mut Ledger {
        self.ledger.as_mut().expect("only a shard in a cluster has buckets of its own")
    }

    /// Where the copy of a bucket stands.
    pub fn progress(&self, bucket: u16) -> Progress {
        self.ledger.as_ref().map_or([0; 2], |it| it.accounts[usize::from(bucket)].progress)
    }

    /// Stores the progress of a bucket that another node leads, in the open record.
    pub fn set_progress(&mut self, bucket: u16, progress: Progress) {
        if self.progress(bucket) != progress {
            self.ledger().accounts[usize::from(bucket)].progress = progress;
            self.open_account(bucket);
        }
    }

    fn open_account(&mut self, bucket: u16) {
        self.ledger().open(bucket);
        self.journal.iter_mut().for_each(|journal| journal.touch());
    }

    /// Ships the bucket's writes from now on, as batches of `epoch`. A bucket without progress gets
    /// an empty one.
    pub fn lead(&mut self, bucket: u16, epoch: u64) {
        // What another node has sent must not pass for this one's writes.
        self.seal(None);
        self.ledger().accounts[usize::from(bucket)].epoch = epoch;
        self.ledger().led.set(bucket, true);
        if self.progress(bucket) == [0; 2] {
            self.open_account(bucket);
        }
    }

    /// Ends [`Shard::lead`]. The bucket's writes must have been sealed.
    pub fn resign(&mut self, bucket: u16) {
        let ledger = self.ledger();
        ledger.accounts[usize::from(bucket)].epoch = 0;
        ledger.led.set(bucket, false);
        ledger.active.set(bucket, false);
    }

    /// Says whether keys of a bucket may expire or be evicted, which is a write.
    pub fn set_active(&mut self, bucket: u16, is_active: bool) {
        let ledger = self.ledger();
        ledger.active.set(bucket, is_active && ledger.led.contains(bucket));
    }

    /// The buckets whose keys clients may see. Outside a cluster that is all.
    pub fn led(&self) -> Buckets {
        self.ledger.as_ref().map_or(Buckets::ALL, |ledger| ledger.led)
    }

    pub(super) fn active(&self) -> Buckets {
        self.ledger.as_ref().map_or(Buckets::ALL, |ledger| ledger.active)
    }

    /// Tells whether a row that is past a deadline has to stay for now.
    pub(super) fn spared(&self) -> impl Fn(&Row) -> bool + use<> {
        let (active, overdue) = (self.active(), self.now.saturating_sub(GRACE_MILLIS));
        move |row| !active.has(row.key()) && row.next_deadline().is_some_and(|it| it >= overdue)
    }

    /// Says how far replies may show the shard's records.
    pub fn set_committed(&mut self, record: Seq) {
        self.ledger().committed = record;
    }

    /// For a shard without a log, forgets what has just been flushed, and returns its last record.
    pub fn discard_records(&mut self) -> Seq {
        let records = self.records().expect("a shard in a cluster has a journal");
        records.discard();
        records.open_seq() - 1
    }

    /// Trips the wires and breaks the claims on all keys of some buckets.
    pub fn disown(&mut self, buckets: &Buckets) {
        self.hook.fire_where(|key| buckets.has(key.bytes));
    }

    /// What the records sealed since the last call have to ship, in order.
    pub fn shipments(&mut self) -> impl Iterator<Item = Shipment> {
        self.ledger().shipments.drain(..)
    }

    /// The last record that holds anything, sealed or not.
    pub fn latest_record(&self) -> Seq {
        self.journal.as_ref().map_or(0, |journal| journal.latest())
    }

    /// Adds the dirty rows of led buckets to their changes. The journal must encode them next.
    pub(super) fn export(&mut self) {
        let (Some(ledger), Some(journal)) = (&mut self.ledger, &self.journal) else { return };
        journal.queue.each(|db, key, dirty| {
            let bucket = key.bucket(ledger.bucket_of);
            if db != SYSTEM_DB && ledger.led.contains(bucket) {
                match self.tables[usize::from(db)].find(key) {
                    Some((_, row)) => transfer::put_change(ledger.open(bucket), db, row, dirty),
                    None => transfer::put_delete(ledger.open(bucket), db, key.bytes),
                }
            }
        });
    }

    /// Comes before a record is sealed: makes its shipments, and adds each bucket's progress to it.
    #[inline(never)]
    pub(super) fn close_accounts(&mut self) {
        self.export();
        let (Some(ledger), Some(journal)) = (&mut self.ledger, &mut self.journal) else { return };
        let Ledger { accounts, open, shared, shipments, cluster, .. } = &mut **ledger;
        for bucket in open.drain(..) {
            let it = &mut accounts[usize::from(bucket)];
            it.is_open = false;
            if it.epoch != 0 {
                it.progress = [it.epoch, it.progress[1] + 1];
                let changes = if it.changes.capacity() > SMALL_BYTES {
                    std::mem::take(&mut it.changes).into()
                } else {
                    if shared.capacity() < it.changes.len() {
                        shared.reserve(4 * SMALL_BYTES);
                    }
                    shared.extend_from_slice(&it.changes);
                    it.changes.clear();
                    shared.split().freeze()
                };
                let (record, progress) = (journal.open(), it.progress);
                shipments.push(Shipment { record, bucket, progress, changes });
            }
            let mut value = [0; 20];
            value[..4].copy_from_slice(cluster);
            value[4..].copy_from_slice(it.progress.map(u64::to_le_bytes).as_flattened());
            journal.records.put(SYSTEM_DB, &it.row, None, &value);
            // Only the next start reads the row. It is resident so that the census counts it.
            if !std::mem::replace(&mut it.has_row, true) {
                let row = Row::new(&it.row, Value::Plain(&[]), None);
                self.tables[usize::from(SYSTEM_DB)].insert_row(Key::new(&it.row).hash, row);
            }
        }
    }
}
