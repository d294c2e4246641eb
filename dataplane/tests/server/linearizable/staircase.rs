//! A check that needs no search, and so can afford deep pipelines and many more reads.
//!
//! One writer raises every key in turn to 1, then every key to 2, and so on. The value of any one
//! key then bounds how many writes have happened, and that number must never seem to fall.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use fastrand::Rng;

use super::model::KEYS;
use crate::harness::{Client, Server, Value};

const READERS: u64 = 4;

/// Sends `pipelines` pipelines of writes, and calls `pause` after each, while readers check.
pub fn climb(server: &Server, pipelines: usize, mut pause: impl FnMut() + Send) {
    let mut writer = server.client();
    assert!(
        writer.run_all(&KEYS.map(|key| format!("SET {key} 0"))).iter().all(|r| *r == Value::ok())
    );
    // The most writes that any client knows to have happened.
    let known = &AtomicUsize::new(0);
    thread::scope(|scope| {
        let writing = scope.spawn(move || {
            let (mut rng, mut written) = (Rng::with_seed(0), 0);
            for _ in 0..pipelines {
                let count = rng.usize(1..40);
                let set = |nth| format!("SET {} {}", KEYS[nth % KEYS.len()], nth / KEYS.len() + 1);
                writer.send_lines(&(written..written + count).map(set).collect::<Vec<_>>());
                for _ in 0..count {
                    assert_eq!(writer.read(), Value::ok());
                    written += 1;
                    known.fetch_max(written, SeqCst);
                }
                pause();
            }
        });
        thread::scope(|scope| {
            for seed in 0..READERS {
                let (mut client, mut rng, writing) =
                    (server.client(), Rng::with_seed(seed), &writing);
                scope.spawn(move || {
                    while !writing.is_finished() {
                        read(&mut client, &mut rng, known);
                    }
                });
            }
        });
    });
}

fn read(client: &mut Client, rng: &mut Rng, known: &AtomicUsize) {
    let mut pick = |_| -> Vec<_> {
        let count = if rng.u8(..4) == 0 { rng.usize(2..6) } else { 1 };
        (0..count).map(|_| rng.usize(..KEYS.len())).collect()
    };
    let depth = pick(0).len();
    let reads: Vec<_> = (0..depth).map(pick).collect();
    let line = |keys: &Vec<usize>| {
        let name = if keys.len() == 1 { "GET" } else { "MGET" };
        keys.iter().fold(name.to_owned(), |line, &key| format!("{line} {}", KEYS[key]))
    };
    let lines: Vec<_> = reads.iter().map(line).collect();

    let before = known.load(SeqCst);
    let replies = client.run_all(&lines);
    let mut at_least = before;
    for (keys, reply) in reads.iter().zip(&replies) {
        let values = if keys.len() == 1 { std::slice::from_ref(reply) } else { reply.items() };
        let mut at_most = usize::MAX;
        for (key, value) in keys.iter().zip(values) {
            let before_its_next_write = value.integer() as usize * KEYS.len() + key;
            at_least = at_least.max((before_its_next_write + 1).saturating_sub(KEYS.len()));
            at_most = at_most.min(before_its_next_write);
        }
        assert!(at_least <= at_most, "after {before} writes, {lines:?} gave {replies:?}");
    }
    known.fetch_max(at_least, SeqCst);
}
