//! What each core tells the others about its buckets, and about its replication.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use heatsink_engine::Key;

use super::replica::{Bucket, Permit, Summary, Time, Verdict};

const VERDICTS: [Verdict; 3] = [Verdict::Wait, Verdict::Run, Verdict::NoReplicas];
const CLOSING: u64 = 1 << 2;
const FLAG_BITS: u32 = 3;

/// The bucket of a key.
#[inline]
pub fn bucket_of(key: Key<'_>) -> Bucket {
    key.bucket(heatsink_wire::bucket)
}

/// Every bucket's permit, where any core can ask before it sends a request on its way.
pub struct Doors {
    /// Each is the end of the lease in milliseconds, above the flags.
    permits: Box<[AtomicU64]>,
    /// Grows when a request that has had to wait may be able to go on.
    openings: AtomicU64,
    summaries: Mutex<Vec<Summary>>,
}

impl Doors {
    pub fn new(cores: usize) -> Self {
        Self {
            permits: (0..heatsink_wire::BUCKETS).map(|_| AtomicU64::new(0)).collect(),
            openings: AtomicU64::new(0),
            summaries: Mutex::new(vec![Summary::default(); cores]),
        }
    }

    #[inline]
    pub fn permit(&self, bucket: Bucket) -> Permit {
        let word = self.permits[usize::from(bucket)].load(Ordering::SeqCst);
        Permit {
            until: Time::from_millis(word >> FLAG_BITS),
            writes: VERDICTS[(word % CLOSING) as usize],
            closing: word & CLOSING != 0,
        }
    }

    pub fn set_permit(&self, bucket: Bucket, Permit { until, writes, closing }: Permit) {
        let until = until.as_millis().min((u64::MAX >> FLAG_BITS).into()) as u64;
        let writes = VERDICTS.iter().position(|&it| it == writes).expect("all are listed") as u64;
        let word = until << FLAG_BITS | writes | if closing { CLOSING } else { 0 };
        self.permits[usize::from(bucket)].store(word, Ordering::SeqCst);
    }

    #[inline]
    pub fn openings(&self) -> u64 {
        self.openings.load(Ordering::SeqCst)
    }

    /// The caller then wakes the cores.
    pub fn announce_opening(&self) {
        self.openings.fetch_add(1, Ordering::SeqCst);
    }

    pub fn set_summary(&self, core: usize, summary: Summary) {
        self.summaries()[core] = summary;
    }

    /// Of the whole node, as of each core's last tick. The lags are the longest.
    pub fn summary(&self) -> Summary {
        self.summaries().iter().fold(Summary::default(), |all, it| Summary {
            leading: all.leading + it.leading,
            waiting: all.waiting + it.waiting,
            following: all.following + it.following,
            copies_owed: all.copies_owed + it.copies_owed,
            copies_sent: all.copies_sent + it.copies_sent,
            sent_bytes: all.sent_bytes + it.sent_bytes,
            lag_bytes: all.lag_bytes.max(it.lag_bytes),
            lag: all.lag.max(it.lag),
        })
    }

    fn summaries(&self) -> MutexGuard<'_, Vec<Summary>> {
        self.summaries.lock().expect("a panic ends the process")
    }
}
