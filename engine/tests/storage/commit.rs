//! When records commit, and what recovery keeps of transactions.

use std::io;
use std::sync::Arc;

use heatsink_engine::storage::{MAX_WRITES_IN_FLIGHT, Transaction};

use crate::support::{BLOCK, Folder, Writer};

fn seal(writer: &mut Writer, key: &str, transaction: &Arc<Transaction>) {
    writer.records.put(0, key.as_bytes(), None, b"value");
    writer.records.seal(Some(transaction.clone()));
}

#[test]
fn writes_finish_in_any_order_and_commit_in_order() {
    let folder = Folder::new();
    let [mut writer] = folder.start();
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|key| writer.submit(key));
    let mut ids = [&a, &b, &c, &d].map(|write| write.id() as usize);
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..MAX_WRITES_IN_FLIGHT));
    for number in [a.offset(), a.bytes().len() as u64, a.bytes().as_ptr().addr() as u64] {
        assert_eq!(number % BLOCK, 0);
    }
    assert!(!writer.log.has_room());

    writer.finish(d);
    writer.finish(b);
    assert!(!writer.log.can_commit());
    assert_eq!(writer.commit(), 0);
    writer.finish(a);
    assert!(writer.log.can_commit() && writer.log.has_room() && !writer.log.is_idle());
    assert_eq!(writer.commit(), 2);
    writer.finish(c);
    assert_eq!(writer.commit(), 4);
    assert!(writer.log.is_idle() && !writer.log.can_commit());
}

#[test]
fn an_open_record_stays_behind_when_the_log_takes_the_sealed_ones() {
    let folder = Folder::new();
    let [mut writer] = folder.start();
    for (round, open_len) in [0, 10, 100_000].into_iter().enumerate() {
        writer.records.put(0, format!("sealed {round}").as_bytes(), None, b"value");
        let seq = writer.records.seal(None);
        writer.records.put(0, format!("open {round}").as_bytes(), None, &vec![7; open_len]);
        assert_eq!(writer.drain(), seq);
    }
    drop(writer);
    assert_eq!(folder.keys(1), ["open 0", "open 1", "sealed 0", "sealed 1", "sealed 2"]);
}

#[test]
fn a_write_that_is_short_or_finds_no_room_commits_once_it_is_repeated() {
    for result in [Err(io::Error::from_raw_os_error(libc::ENOSPC)), Ok(512)] {
        let folder = Folder::new();
        let [mut writer] = folder.start();
        let (refused, later) = (writer.submit("refused"), writer.submit("later"));
        writer.log.written(refused, result);
        writer.finish(later);
        assert_eq!(writer.commit(), 0);
        assert!(writer.log.is_idle() && !writer.log.has_room() && writer.log.failure().is_none());
        let again = writer.log.retry().expect("the refused write");
        writer.finish(again);
        assert!(writer.commit() == 2 && writer.log.has_room());
        drop(writer);
        assert_eq!(folder.keys(1), ["later", "refused"]);
    }
}

#[test]
fn nothing_commits_after_a_failed_write() {
    for result in [libc::EIO, libc::EROFS].map(|it| Err(io::Error::from_raw_os_error(it))) {
        let folder = Folder::new();
        let [mut writer] = folder.start();
        writer.set("before", b"value");
        let (failing, later) = (writer.submit("failing"), writer.submit("later"));
        writer.log.written(failing, result);
        writer.finish(later);
        assert_eq!(writer.commit(), 1);
        assert!(writer.log.is_idle() && !writer.log.has_room() && !writer.log.can_commit());
        let failure = writer.log.failure().expect("a failure").to_string();
        assert!(failure.contains("segment-0"), "{failure}");
        assert_eq!(writer.log.close().unwrap_err().to_string(), failure);
    }
}

#[test]
fn a_transaction_holds_back_its_shards_until_the_last_vote() {
    let folder = Folder::new();
    let [mut first, mut second, mut third] = folder.start();
    let transaction = Transaction::new(1, vec![2, 0, 1]);
    seal(&mut first, "a", &transaction);
    first.records.seal(None);
    second.records.seal(Some(transaction.clone()));
    assert_eq!((first.drain(), second.drain()), (0, 0));
    assert!(!first.log.can_commit());

    seal(&mut third, "c", &transaction);
    let write = third.next_write();
    third.finish(write);
    let mut woken = Vec::new();
    assert_eq!(third.log.commit(|shard| woken.push(shard)), 1);
    assert_eq!(woken, [0, 1]);
    assert!(first.log.can_commit());
    assert_eq!((first.commit(), second.commit()), (2, 1));
}

/// Shard 0 never writes ticket 1. Shard 1 loses tickets 1 and 2 for it, and so shard 2 ticket 2.
fn crash_with_a_chain_of_transactions(folder: &Folder) {
    let [mut first, mut second, mut third] = folder.start();
    third.set("kept", b"value");
    let (one, two) = (Transaction::new(1, vec![0, 1]), Transaction::new(2, vec![1, 2]));
    seal(&mut first, "one on 0", &one);
    seal(&mut second, "one on 1", &one);
    seal(&mut second, "two on 1", &two);
    seal(&mut third, "two on 2", &two);
    third.records.put(0, b"after two", None, b"value");
    third.records.seal(None);
    assert_eq!((second.drain(), third.drain()), (0, 1));
}

#[test]
fn a_cut_spreads_to_later_transactions_of_other_shards() {
    let folder = Folder::new();
    crash_with_a_chain_of_transactions(&folder);
    assert_eq!(folder.keys(3), ["kept"]);
}

#[test]
fn tickets_of_an_earlier_boot_vouch_for_nothing() {
    let folder = Folder::new();
    let mut writers: [Writer; 3] = folder.start();
    let transaction = Transaction::new(9, vec![0, 1, 2]);
    for writer in &mut writers {
        writer.records.seal(Some(transaction.clone()));
        writer.drain();
    }
    drop(writers);
    crash_with_a_chain_of_transactions(&folder);
    assert_eq!(folder.keys(3), ["kept"]);
}

#[test]
fn a_checkpoint_vouches_for_the_tickets_it_covers() {
    let folder = Folder::new();
    let [mut first, mut second] = folder.start();
    let transaction = Transaction::new(1, vec![0, 1]);
    seal(&mut first, "a", &transaction);
    seal(&mut second, "b", &transaction);
    second.drain();
    first.drain();
    (0..20).for_each(|_| first.set("filler", &[0; 50_000]));
    assert!(!folder.segment(0).exists());
    drop((first, second));
    assert_eq!(folder.keys(2), ["a", "b", "filler"]);
}
