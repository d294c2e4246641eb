//! Libraries: durable, the same on every core, and portable.

use super::tags;
use crate::harness::{Client, Engine, Peer, Server, Value};

fn library(name: &str, result: &str) -> String {
    let padding = "-- long enough to be compressed ".repeat(9);
    format!(
        "#!lua name={name}\nredis.register_function('{name}', function() return '{result}' end) {padding}"
    )
}

#[track_caller]
fn assert_on_every_core(client: &mut Client, function: &str, expected: &Value) {
    for tag in tags() {
        assert_eq!(&client.call(&["FCALL", function, "1", &tag]), expected);
    }
}

#[test]
fn libraries_survive_a_kill_and_a_flush_of_the_data() {
    let mut server = Server::start(3, Engine::Durable);
    let mut client = server.client();
    let missing = Value::Error("ERR Function not found".into());
    for name in ["kept", "replaced", "deleted"] {
        assert_eq!(client.call(&["FUNCTION", "LOAD", &library(name, "old")]), Value::bulk(name));
        assert_on_every_core(&mut client, name, &Value::bulk("old"));
    }
    client.call(&["FUNCTION", "LOAD", "REPLACE", &library("replaced", "new")]);
    client.run_all(&["FUNCTION DELETE deleted", "HOT.MARK KEY k", "FLUSHALL"]);
    for _ in 0..2 {
        assert_on_every_core(&mut client, "kept", &Value::bulk("old"));
        assert_on_every_core(&mut client, "replaced", &Value::bulk("new"));
        assert_on_every_core(&mut client, "deleted", &missing);
        assert_eq!(client.run("DBSIZE"), Value::Integer(0));
        server.restart();
        client = server.client();
    }
    assert_eq!(client.run("FUNCTION FLUSH"), Value::ok());
    server.restart();
    assert_on_every_core(&mut server.client(), "kept", &missing);
    assert_eq!(server.client().run("HOT.MARKS").items().len(), 1);
}

#[test]
fn dumps_go_to_valkey_and_back() {
    let (server, valkey) = (Server::start(3, Engine::Memory), Peer::valkey());
    let (mut ours, mut theirs) = (server.client(), valkey.client());
    let restore = |client: &mut Client, payload: &[u8], policy: &str| {
        client.call(&[b"FUNCTION", &b"RESTORE"[..], payload, policy.as_bytes()])
    };
    ours.call(&["FUNCTION", "LOAD", &library("a", "ours")]);
    theirs.call(&["FUNCTION", "LOAD", &library("b", "theirs")]);
    assert_eq!(restore(&mut theirs, ours.run("FUNCTION DUMP").bytes(), "APPEND"), Value::ok());
    let both = theirs.run("FUNCTION DUMP").bytes().to_vec();

    assert_eq!(restore(&mut ours, &both, "APPEND").error(), "ERR Library a already exists");
    assert_eq!(ours.run("FCALL b 0").error(), "ERR Function not found");
    for at in 0..both.len() {
        let mut damaged = both.clone();
        damaged[at] ^= 1;
        assert!(restore(&mut ours, &damaged, "FLUSH").error().contains("checksum"));
    }
    assert_eq!(restore(&mut ours, &both, "REPLACE"), Value::ok());
    assert_on_every_core(&mut ours, "a", &Value::bulk("ours"));
    assert_on_every_core(&mut ours, "b", &Value::bulk("theirs"));
}
