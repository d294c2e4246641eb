//! Keys with one deadline expire at one moment, whichever shards hold them.
//!
//! A history has a single deadline. Here one passes every millisecond.

use std::thread;
use std::time::SystemTime;

use fastrand::Rng;

use super::model::KEYS;
use crate::harness::{Client, Server, Value};

const DEADLINES: u64 = 700;
const READERS: u64 = 6;

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// The hash tag puts it on the shard of `KEYS[key]`.
fn name(key: usize, deadline: u64) -> String {
    format!("{{{}}}{deadline}", KEYS[key])
}

pub fn watch_keys_expire(server: &Server) {
    let deadlines = now_ms() + 100..now_ms() + 100 + DEADLINES;
    let set = |deadline| {
        (0..KEYS.len()).map(move |key| format!("SET {} v PXAT {deadline}", name(key, deadline)))
    };
    server.client().run_all(&deadlines.clone().flat_map(set).collect::<Vec<_>>());
    thread::scope(|scope| {
        for seed in 0..READERS {
            let (mut client, mut rng) = (server.client(), Rng::with_seed(seed));
            let deadlines = &deadlines;
            scope.spawn(move || {
                let next = || Some(now_ms().max(deadlines.start)).filter(|&at| at < deadlines.end);
                while let Some(soon) = next() {
                    read(&mut client, &mut rng, soon..deadlines.end.min(soon + 4));
                }
            });
        }
    });
}

/// Reads some keys twice in one pipeline. Once one is gone, so are all that were due by then.
fn read(client: &mut Client, rng: &mut Rng, deadlines: std::ops::Range<u64>) {
    let mut pick = |_| {
        let keys = rng.choose_multiple(0..KEYS.len(), 2);
        let names = deadlines.clone().flat_map(|at| keys.iter().map(move |&key| name(key, at)));
        names.fold("MGET".to_owned(), |line, name| format!("{line} {name}"))
    };
    let [first, second] = [0, 1].map(&mut pick);
    let replies = match rng.bool() {
        true => client.run_all(&[&first, &second]),
        false => client.run_all(&["MULTI", &first, "EXEC", &second]).split_off(2),
    };
    let mut expired = 0;
    for reply in &replies {
        let values = match reply.items() {
            [of_exec] => of_exec.items(),
            values => values,
        };
        let gone = values.iter().take_while(|value| value.is_null()).count();
        let in_step =
            gone % 2 == 0 && gone >= expired && !values[gone..].iter().any(Value::is_null);
        assert!(in_step, "{first} and {second} gave {replies:?}");
        expired = gone;
    }
}
