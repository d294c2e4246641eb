//! Client tracking, keyspace notifications, and the commands that tools rely on.

mod cli;
mod dump;
mod notifications;
mod statistics;
mod tracking;

use std::net::SocketAddr;

use crate::harness::{Client, Peer, Value, on_each_server};

/// Requires that `talk` hears from every kind of Heatsink what it hears from Valkey, step by step.
fn as_in_valkey(talk: impl Fn(SocketAddr) -> Vec<(String, Vec<Value>)>) {
    let valkey = Peer::valkey();
    let expected = talk(valkey.address());
    on_each_server(|server| {
        let differences: Vec<_> = std::iter::zip(talk(server.address()), &expected)
            .filter(|(found, expected)| found != *expected)
            .map(|((step, found), expected)| format!("{step}\n {found:?}\n {:?}", expected.1))
            .collect();
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    });
}

/// The replies to each of `lines`, which `; ` or a line break part.
fn replies(client: &mut Client, lines: &str) -> Vec<(String, Vec<Value>)> {
    let lines = lines.lines().flat_map(|line| line.split("; "));
    lines.map(|line| (line.to_owned(), vec![client.run(line)])).collect()
}
