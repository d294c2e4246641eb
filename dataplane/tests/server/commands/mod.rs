//! What commands do that no peer can be asked about.

mod catalog;
mod clients;
mod hashes_and_sets;
mod keyspace;
mod limits;
mod server;
mod sorted_sets;

use crate::harness::{Client, Value};

/// Sets `prefix0`, `prefix1` and so on, each with the same `rest` of the command.
fn fill(client: &mut Client, prefix: &str, numbers: std::ops::Range<usize>, rest: &str) {
    let lines: Vec<_> = numbers.map(|number| format!("SET {prefix}{number} {rest}")).collect();
    assert!(client.run_all(&lines).iter().all(|reply| *reply == Value::ok()));
}

/// The value of `name` in a line of `name=value` pairs.
#[track_caller]
fn pair<'a>(line: &'a str, name: &str) -> &'a str {
    let mut pairs = line.split([' ', ',', '\n']).filter_map(|pair| pair.split_once('='));
    pairs.find(|pair| pair.0 == name).unwrap_or_else(|| panic!("no {name} in {line}")).1
}
