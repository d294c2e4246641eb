//! The background threads, against writers that sleep whenever they must wait.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{fs, thread};

use heatsink_engine::storage::{Log, Records, ShardStore, StorageError, Transaction};

use crate::support::{Folder, bucket_of, bytes_below};

/// Only a lost wake-up takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn start(shard: ShardStore, waker: &Sender<()>) -> Log {
    let waker = waker.clone();
    shard.start(None, Box::new(move || waker.send(()).unwrap_or(()))).expect("threads")
}

/// Commits all that is sealed, unless the log fails.
pub fn drain(log: &mut Log, records: &mut Records, wakers: &[Sender<()>], woken: &Receiver<()>) {
    let wake = |shard: u16| wakers[usize::from(shard)].send(()).unwrap_or(());
    while log.commit(wake) + 1 < records.open_seq() && log.failure().is_none() {
        if let Some(write) = log.next_write(records) {
            let result = write.perform();
            log.written(write, result);
        } else if !log.can_commit() {
            woken.recv_timeout(PATIENCE).expect("a wake-up");
        }
    }
}

#[test]
fn two_shards_push_transactions_through_a_small_log() {
    const TICKETS: u64 = 600;
    let folder = Folder::new();
    let transactions: Vec<_> = (1..=TICKETS).map(|it| Transaction::new(it, vec![0, 1])).collect();
    let (wakers, woken): (Vec<_>, Vec<_>) = (0..2).map(|_| mpsc::channel()).unzip();
    let run = |db: u16, shard, woken| {
        let mut log = start(shard, &wakers[usize::from(db)]);
        let mut records = Records::new(bucket_of);
        let mut random = fastrand::Rng::with_seed(db.into());
        for transaction in &transactions {
            let ticket = transaction.ticket();
            let len = if ticket % 200 == 50 { 1 << 20 } else { random.usize(..10_000) };
            records.put(db, b"filler", None, &vec![0; len]);
            records.put(db, &ticket.to_be_bytes(), None, b"value");
            records.seal(Some(Arc::clone(transaction)));
            if random.u8(..8) == 0 || ticket == TICKETS {
                drain(&mut log, &mut records, &wakers, &woken);
            }
        }
        log.close().expect("no failure");
    };
    thread::scope(|scope| {
        for ((db, shard), woken) in (0..).zip(folder.open(2)).zip(woken) {
            let run = &run;
            scope.spawn(move || run(db, shard, woken));
        }
    });
    assert!(bytes_below(&folder.path("layout-1/shard-0/log-1")) < 3 * folder.checkpoint_bytes);
    assert_eq!(folder.rows(2).len() as u64, 2 * (TICKETS + 1));
}

#[test]
fn a_failed_checkpoint_wakes_the_writer_and_ends_the_log() {
    let folder = Folder::new();
    let (waker, woken) = mpsc::channel();
    let mut log = start(folder.open(1).remove(0), &waker);
    fs::remove_dir_all(folder.path("layout-1/shard-0/tree")).unwrap();
    let mut records = Records::new(bucket_of);
    for _ in 0..200 {
        records.put(0, b"key", None, &[0; 10_000]);
        records.seal(None);
    }
    drain(&mut log, &mut records, &[], &woken);
    assert!(!log.has_room());
    assert!(matches!(log.close(), Err(StorageError::Io { .. })));
}
