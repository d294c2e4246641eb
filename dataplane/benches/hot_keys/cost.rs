//! What counting adds to a lookup in a real shard.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use heatsink::hot::{Counter, Hub, Tuning};
use heatsink_engine::{Expiry, Key, Shard, Value};

pub const KEYS: u32 = 1_000_000;
/// Requests that are hashed and prefetched together, as in a reactor.
const BATCH: usize = 32;
/// One period's requests at 4M a second. A round thus includes the hand-over of one table.
const ROUND: usize = 1_000_000;
const ROUNDS: usize = 30;
const SLICES: usize = 50;

type Name = [u8; 16];

/// Nanoseconds a request.
pub struct Cost {
    pub lookup: f64,
    pub counting: f64,
}

fn name(number: u32) -> Name {
    format!("key:{number:012}").as_bytes().try_into().expect("16 bytes")
}

pub fn filled_shard() -> Shard {
    let mut shard = Shard::in_memory();
    for number in 0..KEYS {
        shard.put(0, Key::new(&name(number)), Value::Plain(&[7; 64]), Expiry::Never);
    }
    while shard.upkeep() {}
    shard
}

/// Rounds with and without counting alternate. Each slice of a round is timed on its own and
/// its fastest run is taken, which is the one that other processes disturbed least.
pub fn measure(shard: &mut Shard, mut draw: impl FnMut() -> u32) -> Cost {
    let names: Vec<Name> = (0..ROUND).map(|_| name(draw())).collect();
    let mut now = Instant::now();
    let mut counter = Counter::new(Arc::new(Hub::starting_at(1, now)), 0, now);
    let [mut plain, mut counted] = [[Duration::MAX; SLICES]; 2];
    for _ in 0..ROUNDS {
        for (slice, fastest) in names.chunks(ROUND / SLICES).zip(&mut plain) {
            let began = Instant::now();
            look_up(shard, slice, black_box(None));
            *fastest = began.elapsed().min(*fastest);
        }
        now += Tuning::default().period;
        for (slice, fastest) in names.chunks(ROUND / SLICES).zip(&mut counted) {
            let began = Instant::now();
            counter.tick(now);
            look_up(shard, slice, black_box(Some(&mut counter)));
            *fastest = began.elapsed().min(*fastest);
        }
    }
    let each =
        |slices: &[Duration]| slices.iter().sum::<Duration>().as_nanos() as f64 / ROUND as f64;
    Cost { lookup: each(&plain), counting: each(&counted) - each(&plain) }
}

/// One body for both kinds of round, so that the compiler treats their lookups alike.
#[inline(never)]
fn look_up(shard: &mut Shard, names: &[Name], mut counter: Option<&mut Counter>) {
    for batch in names.as_chunks::<BATCH>().0 {
        let keys = batch.each_ref().map(|name| Key::new(black_box(&name[..])));
        shard.prefetch(keys.iter().map(|key| (0, key.hash)));
        for key in keys {
            let bytes = shard.get(0, key).map_or(0, |row| row.value().len());
            if let Some(counter) = &mut counter {
                counter.record(key.hash, 0, key.bytes, false, bytes);
            }
            black_box(bytes);
        }
    }
}
