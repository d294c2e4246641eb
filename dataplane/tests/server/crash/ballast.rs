//! Large values that never change, and are written again and again. They keep compaction busy, and
//! make a change of cores last.

use fastrand::Rng;

use super::load::receive;
use crate::harness::{Client, Value};

/// No cell uses it.
const SELECT: &str = "SELECT 9";

#[derive(Clone, Copy)]
pub struct Ballast {
    pub keys: u64,
}

/// About 4 KB that do not compress.
fn value(key: u64) -> String {
    let mut rng = Rng::with_seed(key);
    (0..rng.usize(32..480)).map(|_| format!("{:016x}", rng.u64(..))).collect()
}

fn set(key: u64) -> String {
    format!("SET {key} {}", value(key))
}

impl Ballast {
    pub fn store(self, mut client: Client) {
        client.run(SELECT);
        for keys in (0..self.keys).collect::<Vec<_>>().chunks(50) {
            let lines: Vec<_> = keys.iter().copied().map(set).collect();
            assert!(client.run_all(&lines).iter().all(|reply| *reply == Value::ok()));
        }
    }

    /// Returns when the connection ends.
    pub fn churn(self, mut client: Client, mut rng: Rng) -> Option<()> {
        loop {
            let read = rng.u64(..self.keys);
            let mut lines = vec![SELECT.to_owned(), format!("GET {read}")];
            lines.extend((0..4).map(|_| set(rng.u64(..self.keys))));
            client.try_send_lines(&lines).ok()?;
            assert!(
                receive(&mut client, lines.len())?[1] == Value::bulk(value(read)),
                "key {read}"
            );
        }
    }

    pub fn check(self, mut client: Client) {
        client.run(SELECT);
        assert_eq!(client.run("DBSIZE").integer(), self.keys.cast_signed());
        for keys in (0..self.keys).collect::<Vec<_>>().chunks(200) {
            let lines: Vec<_> = keys.iter().map(|key| format!("GET {key}")).collect();
            for (&key, reply) in keys.iter().zip(client.run_all(&lines)) {
                assert!(reply == Value::bulk(value(key)), "key {key}");
            }
        }
    }
}
