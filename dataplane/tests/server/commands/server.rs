//! INFO, CONFIG, TIME and SHUTDOWN.

use std::time::SystemTime;

use super::{fill, pair};
use crate::harness::Engine::{Durable, Memory};
use crate::harness::{NativeClient, Server, Value, wait_until};

#[test]
fn info_gives_the_sections_that_are_asked_for() {
    let server = Server::start(1, Memory);
    let mut client = server.client().resp3();
    let mut titles = |command| {
        let info = client.run(command);
        assert!(matches!(info, Value::Verbatim(_)));
        let (titles, fields): (Vec<_>, Vec<_>) =
            info.text().lines().partition(|it| it.starts_with('#'));
        assert!(fields.iter().all(|line| line.is_empty() || line.contains(':')));
        titles.join(" ")
    };
    assert_eq!(titles("INFO keyspace CPU cpu bogus"), "# CPU # Keyspace");
    assert_eq!(titles("INFO bogus"), "");
    assert!(titles("INFO").starts_with("# Server # Clients # Memory # Persistence # Stats"));
    assert_eq!(titles("INFO everything"), titles("INFO default commandstats"));
}

#[test]
fn info_counts_what_happened_until_it_is_reset() {
    let server = Server::start(3, Durable);
    let (mut client, mut waiter) = (server.client(), server.client());
    fill(&mut client, "k", 0..300, "value");
    client.run("LEASE.GET absent TERM 600000");
    waiter.send_lines(&["LEASE.GET absent WAIT 600000"]);
    wait_until("the waiter", || client.info("blocked_clients") == 1);
    for (field, number) in [
        ("cores", 3),
        ("tcp_port", server.address().port().into()),
        ("process_id", server.process.id().into()),
        ("connected_clients", 2),
        ("merge_writes_in", 300),
        ("merge_rows_out", 300),
        ("hotzone_hits", 0),
        ("lease_grants", 1),
        ("lease_waits", 1),
        ("leases", 1),
        ("lease_waiters", 1),
    ] {
        assert_eq!(client.info(field), number, "{field}");
    }
    assert_eq!(client.info_text("engine"), "durable");
    assert!(client.info("used_memory") > 300 * 7);
    wait_until("the cores' counts", || {
        client.info("total_commands_processed") > 300 && client.info("cross_core_requests") > 0
    });
    let cores = ["core0", "core1", "core2"].map(|core| client.info_text(core));
    let sum = |name| cores.iter().map(|line| pair(line, name).parse::<u64>().unwrap()).sum::<u64>();
    assert_eq!((sum("keys"), sum("connections")), (300, 2));
    wait_until("a second of latencies", || pair(&client.info_text("latency_usec"), "max") != "0");

    assert_eq!(client.run("CONFIG RESETSTAT"), Value::ok());
    client.run("SET one more");
    let after = ["merge_writes_in", "lease_grants", "leases"].map(|field| client.info(field));
    assert_eq!(after, [1, 0, 1]);
}

#[test]
fn config_describes_the_server_and_changes_all_or_nothing() {
    for (engine, logged) in [(Memory, "no"), (Durable, "yes")] {
        let server = Server::start(1, engine);
        let mut client = server.client();
        let facts = client.run("CONFIG GET save appendonly");
        assert_eq!(facts.items(), ["save", "", "appendonly", logged].map(Value::bulk));

        let set = ["CONFIG", "SET", "maxmemory", "1gb", "save", "", "merge-window-us", "7"];
        assert_eq!(client.call(&set), Value::ok());
        assert!(client.run("CONFIG SET maxmemory 2gb timeout 60").error().contains("immutable"));
        assert!(
            client.run("CONFIG SET maxmemory 2gb merge-window-us x").error().contains("parsed")
        );
        let read = client.run("CONFIG GET MERGE-W* m[e]rge-window-us maxmemory");
        assert_eq!(
            read.items(),
            ["merge-window-us", "7", "maxmemory", "1073741824"].map(Value::bulk)
        );
        assert_eq!(client.info_text("maxmemory_human"), "1.00G");
    }
}

#[test]
fn time_is_the_wall_clock() {
    let server = Server::start(1, Memory);
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64;
    let (before, time, after) = (now(), server.client().run("TIME"), now());
    let micros = time.items()[0].integer() * 1_000_000 + time.items()[1].integer();
    assert!((before..=after).contains(&micros));
}

#[test]
fn shutdown_finishes_what_came_before_it() {
    let mut server = Server::start(3, Durable);
    let mut client = server.client();
    assert_eq!(client.run("SHUTDOWN ABORT").error(), "ERR No shutdown in progress.");
    client.send_lines(&["MSET a 1 b 2 c 3", "SHUTDOWN NOSAVE", "SET a late"]);
    assert_eq!(client.read_until_closed(), [Value::ok()]);
    drop(client);
    assert!(server.process.wait().status.success());

    server.restart();
    let mut client = NativeClient::connect(server.address());
    assert_eq!(client.run("MGET a b c").items(), ["1", "2", "3"].map(Value::bulk));
    assert_eq!(client.run("SHUTDOWN"), Value::ok());
    drop(client);
    assert!(server.process.wait().status.success());
}
