//! Commands that wait for a key.

mod ending;
mod races;
mod serving;
mod sorted_sets;
mod streams;

use crate::harness::{Client, Engine, Server, Value, wait_until};

/// Three keys that a node of three cores keeps in three shards.
const APART: [&str; 3] = ["a", "e", "c"];

#[test]
fn the_keys_are_apart() {
    let mut shards =
        APART.map(|key| heatsink_wire::core_of(heatsink_wire::bucket(key.as_bytes()), 3));
    shards.sort_unstable();
    assert_eq!(shards, [0, 1, 2]);
}

/// Runs a scenario on one core and on three, with a connection that never waits.
fn everywhere(scenario: impl Fn(&Server, &mut Client)) {
    for (cores, engine) in [(1, Engine::Memory), (3, Engine::Memory), (3, Engine::Durable)] {
        println!("{cores} cores, {engine}");
        let server = Server::start(cores, engine);
        scenario(&server, &mut server.client());
    }
}

/// A connection whose last line is known to wait, and its id. Each earlier line is answered.
#[track_caller]
fn park_after(server: &Server, before: &[&str], line: &str) -> (Client, i64) {
    let (mut client, mut observer) = (server.client(), server.client());
    let id = client.run("CLIENT ID").integer();
    client.run_all(before);
    client.send_lines(&[line]);
    wait_until(line, || observer.run(&format!("CLIENT LIST ID {id}")).text().contains("flags=b"));
    (client, id)
}

#[track_caller]
fn park(server: &Server, line: &str) -> Client {
    park_after(server, &[], line).0
}

/// An array of strings.
fn words(text: &str) -> Value {
    Value::Array(text.split_whitespace().map(Value::bulk).collect())
}
