//! Seeded random sequences of commands get the same replies from Heatsink as from a real peer.
//!
//! `SEED=n` chooses other sequences, and `STEPS=n` their length. To cover more commands, add a
//! family of templates to `families.rs`.

mod bits;
mod compare;
mod families;
mod hashes_and_sets;
mod lists;
mod run;
mod sorted_sets;
mod streams;
mod template;

use self::families::{CONNECTION, KEYS, REDIS_ONLY, SESSION, STRINGS, TRANSACTIONS};
use self::run::{Plan, Wire};
use crate::harness::Engine::{Durable, Memory};
use crate::harness::Peer;

/// Runs at 1 and 3 cores, on both engines.
fn everywhere(peer: &Peer, wire: Wire, families: &[&[&str]]) {
    for (cores, engine) in [(1, Memory), (3, Memory), (1, Durable), (3, Durable)] {
        Plan { cores, engine, wire, families }.run(peer);
    }
}

#[test]
fn resp2_is_valkeys() {
    everywhere(&Peer::valkey(), Wire::Resp2, &[STRINGS, KEYS, TRANSACTIONS, SESSION, CONNECTION]);
}

#[test]
fn resp3_is_valkeys() {
    everywhere(&Peer::valkey(), Wire::Resp3, &[STRINGS, KEYS, TRANSACTIONS, SESSION, CONNECTION]);
}

#[test]
fn native_replies_are_valkeys_resp3() {
    everywhere(&Peer::valkey(), Wire::Native, &[STRINGS, KEYS, TRANSACTIONS, SESSION]);
}

#[test]
fn commands_that_only_redis_has_are_rediss() {
    let redis = Peer::redis();
    for (cores, engine, wire) in
        [(1, Memory, Wire::Resp2), (3, Durable, Wire::Resp3), (3, Memory, Wire::Native)]
    {
        Plan { cores, engine, wire, families: &[REDIS_ONLY] }.run(&redis);
    }
}

/// The peers' `long double` has another width on other CPUs.
#[cfg(target_arch = "x86_64")]
#[test]
fn floats_round_and_print_as_in_c() {
    for (peer, family) in
        [(Peer::valkey(), families::FLOATS), (Peer::redis(), families::BOUNDED_FLOATS)]
    {
        Plan { cores: 1, engine: Memory, wire: Wire::Resp3, families: &[family] }.run(&peer);
    }
}

#[test]
fn rows_on_disk_only_are_valkeys() {
    use self::hashes_and_sets::{HASHES, SETS};
    use self::sorted_sets::{BY_SCORE, SORT};
    let valkey = Peer::valkey();
    let plans: [(_, &[_]); 2] = [
        (1, &[STRINGS, KEYS, TRANSACTIONS, SESSION, bits::BITMAPS]),
        (3, &[KEYS, TRANSACTIONS, lists::LISTS, HASHES, SETS, BY_SCORE, SORT]),
    ];
    for (cores, families) in plans {
        Plan { cores, engine: Durable, wire: Wire::Resp3, families }.run_cold(&valkey);
    }
}
