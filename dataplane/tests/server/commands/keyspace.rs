//! Scans, expiry, and what deletes do to leases and to the server's own rows.

use std::collections::HashSet;

use super::fill;
use crate::harness::Engine::{Durable, Memory};
use crate::harness::{Server, Value, wait_until};

#[test]
fn a_scan_gives_each_lasting_key_once_while_others_come_and_go() {
    for cores in [1, 3] {
        let server = Server::start(cores, Memory);
        let mut client = server.client();
        fill(&mut client, "old", 0..3_000, "v");
        let (mut seen, mut cursor, mut steps) = (HashSet::new(), 0, 0);
        while cursor != 0 || steps == 0 {
            let reply = client.run(&format!("SCAN {cursor} COUNT 200"));
            let keys = reply.items()[1].items();
            assert!(keys.len() <= 210, "{} keys for a count of 200", keys.len());
            keys.iter()
                .for_each(|key| assert!(seen.insert(key.text().to_owned()), "{key:?} twice"));
            cursor = reply.items()[0].integer();
            assert!(cursor < 1 << 53);
            fill(&mut client, "new", steps * 200..(steps + 1) * 200, "v");
            client.run(&format!("DEL new{} new{}", steps * 7, steps * 11));
            steps += 1;
        }
        assert_eq!(seen.iter().filter(|key| key.starts_with("old")).count(), 3_000);
        let beyond = client.run("SCAN 18446744073709551615 COUNT 9223372036854775807");
        assert_eq!(beyond.items(), [Value::bulk("0"), Value::Array(Vec::new())]);
    }
}

#[test]
fn randomkey_reaches_every_key() {
    let server = Server::start(3, Memory);
    let mut client = server.client();
    fill(&mut client, "k", 0..12, "v");
    let seen: HashSet<_> = client.run_all(&["RANDOMKEY"; 2_000]).into_iter().collect();
    assert_eq!(seen, client.run("KEYS *").items().iter().cloned().collect::<HashSet<_>>());
}

#[test]
fn keys_expire_though_nobody_asks_for_them() {
    for engine in [Memory, Durable] {
        let server = Server::start(3, engine);
        let mut client = server.client();
        client.run("SELECT 9");
        fill(&mut client, "lasting", 0..10, "v EX 10000");
        fill(&mut client, "brief", 0..3_000, "v PX 30");
        wait_until("the keys to expire", || client.run("DBSIZE").integer() == 10);
        assert_eq!(client.info("expired_keys"), 3_000);
        assert_eq!(client.info_text("db9"), "keys=10,expires=10,avg_ttl=0");
    }
}

#[test]
fn an_expired_key_is_absent_for_every_command() {
    let server = Server::start(3, Memory);
    let mut client = server.client();
    for (command, reply) in [
        ("GET k", Value::NullBulk),
        ("TTL k", Value::Integer(-2)),
        ("INCR k", Value::Integer(1)),
        ("APPEND k x", Value::Integer(1)),
        ("SETNX k x", Value::Integer(1)),
        ("PERSIST k", Value::Integer(0)),
        ("DEL k", Value::Integer(0)),
        ("COPY k other", Value::Integer(0)),
        ("RANDOMKEY", Value::NullBulk),
        ("KEYS *", Value::Array(Vec::new())),
    ] {
        client.run("SET k 41 PX 1");
        std::thread::sleep(std::time::Duration::from_millis(4));
        assert_eq!(client.run(command), reply, "{command}");
        assert!(client.run("TTL k").integer() < 0, "{command} kept the old deadline");
    }
}

#[test]
fn any_delete_of_an_absent_key_voids_its_lease() {
    let server = Server::start(3, Memory);
    let mut client = server.client();
    let deletes = "DEL k; UNLINK x k y; GETDEL k; DELEX k; DELEX k IFEQ v; DELIFEQ k v; EXPIRE k 0; \
        PEXPIREAT k 1; GETEX k PXAT 1; SET k v PXAT 1; MSETEX 1 k v EXAT 1; INCREX k PXAT 1; \
        FLUSHDB; FLUSHALL";
    let harmless = "GET k; EXPIRE k 100; GETEX k EX 100; PERSIST k; SET k v XX; RENAME k x; \
        INCRBY k x; INCREX k UBOUND 0; SETRANGE k 536870912 x";
    for (commands, stored) in [(deletes, 0), (harmless, 1)] {
        for command in commands.split("; ") {
            let lease = client.run_all(&["DEL k", "LEASE.GET k TERM 600000", command]).remove(1);
            let fill = format!("LEASE.SET k {} loaded", lease.items()[1].text());
            assert_eq!(client.run(&fill).integer(), stored, "after {command}");
        }
    }
}

#[test]
fn the_servers_own_rows_are_out_of_reach() {
    let mut server = Server::start(3, Durable);
    let mut client = server.client();
    assert_eq!(client.run("HOT.MARK KEY k"), Value::ok());
    assert_eq!(client.run("INFO keyspace").text(), "# Keyspace\r\n");
    assert_eq!(client.run("FLUSHALL"), Value::ok());
    for command in ["SELECT 16", "SWAPDB 0 16", "MOVE k 16", "COPY k k DB 16"] {
        assert_eq!(client.run(command).error(), "ERR DB index is out of range");
    }
    server.restart();
    assert_eq!(server.client().run("HOT.MARKS").items().len(), 1);
}
