//! Wrong arguments, odd text, and the bounds.

use super::{HELD, Stage, ask, assert_void, everywhere, token};
use crate::harness::{Engine, Protocol, Server, Value, wait_until};

#[test]
fn a_bad_argument_is_named_and_changes_nothing() {
    const DAY: &str = "to 86400000";
    let cases = [
        ("LEASE.GET", "wrong number of arguments for 'lease.get'"),
        ("LEASE.GET new TERM -1", "TERM must be a number of milliseconds from 1 "),
        ("LEASE.GET new TERM 0", "TERM must be"),
        ("LEASE.GET new TERM 86400001", DAY),
        ("LEASE.GET new WAIT -1", "WAIT must be a number of milliseconds from 0 "),
        ("LEASE.GET new WAIT 9223372036854775807", DAY),
        ("LEASE.GET new WAIT 1.5", "WAIT must be"),
        ("LEASE.GET new REFRESH -1", "REFRESH must be"),
        ("LEASE.GET new REFRESH 9223372036854775807", "REFRESH must be"),
        ("LEASE.GET new TERM", "syntax error"),
        ("LEASE.GET new PX 5", "syntax error"),
        ("LEASE.SET k TOKEN", "wrong number of arguments for 'lease.set'"),
        ("LEASE.SET k TOKEN v PX -1", "PX must be"),
        ("LEASE.SET k TOKEN v PX 0", "PX must be"),
        ("LEASE.SET k TOKEN v PX 9223372036854775807", "PX must be"),
        ("LEASE.SET k TOKEN v PX", "syntax error"),
        ("LEASE.SET k TOKEN v EX 5", "syntax error"),
        ("LEASE.SET k TOKEN v PX 5 PX 5", "syntax error"),
        ("LEASE.EXTEND k TOKEN -1", "the term must be"),
        ("LEASE.EXTEND k TOKEN soon", "the term must be"),
        ("LEASE.FAIL k TOKEN", "wrong number of arguments for 'lease.fail'"),
        ("LEASE.RELEASE k", "wrong number of arguments for 'lease.release'"),
    ];
    everywhere(|stage| {
        let (mut holder, lease) = stage.holder("k");
        for (line, cause) in cases {
            let reply = holder.run(&line.replace("TOKEN", &lease));
            assert!(reply.error().starts_with("ERR "), "{line}: {reply:?}");
            assert!(reply.error().contains(cause), "{line}: {reply:?}");
        }
        let (_other, foreign) = stage.holder("{k}neighbour");
        for wrong in ["", "0", &foreign, &lease[..lease.len() - 1], &format!("{lease}0")] {
            assert_void(&mut holder, "k", wrong);
        }
        assert_eq!(stage.census(), (2, 0));
        assert_eq!(holder.run(&format!("LEASE.SET k {lease} v")), HELD);
    });
}

#[test]
fn a_failure_message_stays_one_line_of_text() {
    let long = "€".repeat(2000);
    let cases: [(&[u8], &str); 3] = [
        (b"no\r\n+OK\r\nluck", "no  +OK  luck"),
        (b"bad \xff byte", "bad \u{fffd} byte"),
        (long.as_bytes(), &long[..4095]),
    ];
    everywhere(|stage| {
        for (message, shown) in cases {
            let (mut holder, lease) = stage.holder("k");
            let mut waiter = stage.waiter("k");
            holder.send_commands([vec![b"LEASE.FAIL", &b"k"[..], lease.as_bytes(), message]]);
            assert_eq!(holder.read(), HELD);
            assert_eq!(waiter.read().error(), format!("LOADFAILED {shown}"));
            assert_eq!(waiter.run("PING"), Value::simple("PONG"));
        }
    });
}

#[test]
fn a_store_that_memory_refuses_keeps_the_lease() {
    everywhere(|stage| {
        if stage.admin.info_text("engine") == "durable" {
            // It drops rows instead.
            return;
        }
        let (mut holder, lease) = stage.holder("k");
        let limit = stage.admin.run("CONFIG GET maxmemory").field("maxmemory").integer();
        holder
            .run_all(&[&format!("SET ballast {}", "x".repeat(100_000)), "CONFIG SET maxmemory 1"]);
        wait_until("a full memory", || {
            matches!(holder.run("LEASE.SET k wrong v"), Value::Error(_))
        });
        assert!(holder.run(&format!("LEASE.SET k {lease} v")).error().starts_with("OOM "));
        assert_eq!(holder.run(&format!("LEASE.FAIL k {lease} full")), HELD);
        holder.run(&format!("CONFIG SET maxmemory {limit}"));
    });
}

#[test]
fn the_keys_under_lease_are_bounded_and_their_room_comes_back() {
    let server = Server::start(1, Engine::Memory);
    let mut stage = Stage::new(&server, Protocol::Native);
    let (mut link, padding) = (stage.link(), vec![b'x'; (1 << 20) - 1]);
    let mut lease = |name: u8| {
        link.send_commands([vec![
            &b"LEASE.GET"[..],
            &[&padding[..], &[name]].concat(),
            b"TERM",
            b"600000",
        ]]);
        link.read()
    };
    (0..128).for_each(|name| drop(token(&lease(name))));
    assert!(lease(128).error().starts_with("ERR too many leases"));
    assert!(link.run(&ask("k")).error().starts_with("ERR too many leases"));
    drop(link);
    stage.await_census(0, 0);
    stage.holder("k");
}

#[test]
fn a_key_of_another_type_is_an_error_for_callers_and_for_waiters() {
    everywhere(|stage| {
        let (mut holder, lease) = stage.holder("k");
        let mut waiter = stage.waiter("k");
        holder.run_all(&["RPUSH k a", "EXPIRE k 600"]);
        assert!(waiter.read().error().starts_with("WRONGTYPE "));
        assert_void(&mut holder, "k", &lease);
        for line in ["LEASE.GET k", "LEASE.GET k REFRESH 700000"] {
            assert!(waiter.run(line).error().starts_with("WRONGTYPE "), "{line}");
        }
        assert_eq!((stage.census(), holder.run("LLEN k").integer()), ((0, 0), 1));
    });
}
