//! `maxmemory`, its policies, and the quotas of namespaces.

mod eviction;
mod quotas;
mod resident;

use std::ops::Range;

use crate::harness::{Client, Engine, Launch, Value, wait_until};

const MB: u64 = 1 << 20;

fn limited(cores: usize, maxmemory: u64) -> Launch {
    Launch::new(cores, Engine::Memory).with("maxmemory", maxmemory)
}

/// Sets keys to values of `bytes`, with `options` after each, and returns how many were refused.
fn try_fill(
    client: &mut Client,
    prefix: &str,
    keys: Range<u64>,
    bytes: usize,
    options: &str,
) -> usize {
    let (value, keys) = ("v".repeat(bytes), Vec::from_iter(keys));
    let mut refused = 0;
    for keys in keys.chunks(500) {
        let lines =
            Vec::from_iter(keys.iter().map(|n| format!("SET {prefix}{n} {value}{options}")));
        for reply in client.run_all(&lines).iter().filter(|reply| **reply != Value::ok()) {
            assert_oom(reply);
            refused += 1;
        }
    }
    refused
}

/// Sets keys that take a kilobyte each.
#[track_caller]
fn fill(client: &mut Client, prefix: &str, keys: Range<u64>) {
    assert_eq!(try_fill(client, prefix, keys, 990, ""), 0);
}

fn present(client: &mut Client, prefix: &str, keys: Range<u64>) -> usize {
    let lines = Vec::from_iter(keys.map(|n| format!("EXISTS {prefix}{n}")));
    client.run_all(&lines).iter().filter(|reply| reply.integer() == 1).count()
}

#[track_caller]
fn assert_oom(reply: &Value) {
    assert!(reply.error().starts_with("OOM "), "{reply:?}");
}

/// Waits for other cores to evict their shares, and checks that they have not taken too much.
#[track_caller]
fn assert_settles_at(client: &mut Client, limit: u64) {
    wait_until("memory to be within the limit", || client.info("used_memory") <= limit);
    let used = client.info("used_memory");
    assert!(used > limit * 9 / 10, "{used} of {limit} bytes are left");
}
