//! What stores, writes and expiry do to a lease.

use super::{HELD, PATIENT, Stage, ask, assert_void, everywhere, token, value};
use crate::harness::{Engine, Link, Protocol, Server, Value, wait_until};

#[test]
fn a_stored_value_reaches_every_waiter_and_is_an_ordinary_key() {
    everywhere(|stage| {
        // Small values are copied into each reply, and large ones are shared.
        for (key, bytes) in [("small", b"\r\n\xff".to_vec()), ("large", vec![b'x'; 200_000])] {
            let (mut holder, token) = stage.holder(key);
            let waiters = [(); 3].map(|()| stage.waiter(key));
            assert_eq!(stage.census(), (1, 3));
            let (name, token) = (key.as_bytes(), token.as_bytes());
            holder.send_commands([vec![b"LEASE.SET", name, token, &bytes, b"px", b"600000"]]);
            assert_eq!(holder.read(), HELD);
            for mut waiter in waiters {
                assert_eq!(waiter.read(), value(&bytes));
            }
            assert_eq!(stage.census(), (0, 0));
            assert_eq!(holder.run(&ask(key)), value(&bytes));
            assert_eq!(holder.run(&format!("GET {key}")), Value::bulk(&bytes));
            assert!((1..=600_000).contains(&holder.run(&format!("PTTL {key}")).integer()));
        }
    });
}

#[test]
fn a_value_that_expires_at_once_still_reaches_its_waiters() {
    everywhere(|stage| {
        let (mut holder, token) = stage.holder("k");
        let mut waiter = stage.waiter("k");
        assert_eq!(holder.run(&format!("LEASE.SET k {token} brief PX 1")), HELD);
        assert_eq!(waiter.read(), value("brief"));
    });
}

#[test]
fn a_delete_during_a_load_voids_it_and_one_waiter_loads_afresh() {
    let deletes: [&[&str]; 9] = [
        &["DEL k"],
        &["UNLINK a b c k"],
        &["GETDEL k"],
        &["FLUSHDB"],
        &["FLUSHALL"],
        &["SWAPDB 0 1"],
        &["MULTI", "DEL a", "DEL b", "DEL k", "EXEC"],
        &["MULTI", "SET k passing", "DEL k", "EXEC"],
        &["SET k expired PXAT 1"],
    ];
    everywhere(|stage| {
        for delete in deletes {
            println!("{delete:?}");
            let (mut holder, old) = stage.holder("k");
            let mut heir = stage.waiter("k");
            stage.link().run_all(delete);
            let new = token(&heir.read());
            let mut later = stage.waiter("k");
            assert_void(&mut holder, "k", &old);
            assert_eq!(stage.census(), (1, 1));
            assert!(holder.run("GET k").is_null());
            assert_eq!(heir.run(&format!("LEASE.SET k {new} new")), HELD);
            assert_eq!(later.read(), value("new"));
            assert_eq!(heir.run_all(&["TTL k", "DEL k"]), [-1, 1].map(Value::Integer));
        }
    });
}

#[test]
fn a_write_during_a_load_voids_it_and_the_waiters_get_what_was_written() {
    let writes: [&[&str]; 7] = [
        &["SET k 1"],
        &["INCR k"],
        &["APPEND k 1"],
        &["MSET a 0 b 0 c 0 k 1"],
        &["SET a 1", "RENAME a k"],
        &["SET b 1", "COPY b k"],
        &["MULTI", "SET a 0", "SET k 0", "INCR k", "EXEC"],
    ];
    everywhere(|stage| {
        for write in writes {
            println!("{write:?}");
            let (mut holder, old) = stage.holder("k");
            let mut waiter = stage.waiter("k");
            stage.link().run_all(write);
            assert_eq!(waiter.read(), value("1"));
            assert_void(&mut holder, "k", &old);
            assert_eq!(holder.run("GETDEL k"), Value::bulk("1"));
        }
    });
}

#[test]
fn a_delete_voids_a_store_that_follows_it_in_one_pipeline() {
    everywhere(|stage| {
        let (mut holder, old) = stage.holder("k");
        let replies = holder.run_all(&["DEL k", &format!("LEASE.SET k {old} stale"), &ask("k")]);
        assert_eq!(replies[..2], [0, 0].map(Value::Integer));
        assert_ne!(token(&replies[2]), old);
    });
}

#[test]
fn reads_and_other_databases_leave_a_lease_alone() {
    everywhere(|stage| {
        let mut other = stage.link();
        assert!(other.run("GET k").is_null());
        assert_eq!(stage.census(), (0, 0));

        let (mut holder, lease) = stage.holder("k");
        assert!(other.run("GET k").is_null());
        other.run_all(&["MGET a k", "EXISTS k", "SET k x XX", "DEL a", "SELECT 1"]);
        assert_void(&mut other, "k", &lease);
        token(&other.run(&ask("k")));
        other.run_all(&["SET k elsewhere", "FLUSHDB"]);
        assert_eq!(stage.census(), (1, 0));
        assert_eq!(holder.run(&format!("LEASE.SET k {lease} v")), HELD);
    });
}

/// Sets `k`, and takes the lease to refresh it.
fn refresher(stage: &Stage<'_>) -> (Link, String) {
    let mut link = stage.link();
    let replies = link.run_all(&["SET k old EX 600", &format!("{} REFRESH 700000", ask("k"))]);
    let [kind, old, token] = replies[1].items() else { panic!("no refresh in {replies:?}") };
    assert_eq!((kind.text(), old.text()), ("refresh", "old"));
    let token = token.text().to_owned();
    (link, token)
}

#[test]
fn near_expiry_one_caller_refreshes_and_the_rest_keep_reading() {
    everywhere(|stage| {
        let mut reader = stage.link();
        reader.run_all(&["SET lasting v", "SET fresh v EX 600"]);
        assert_eq!(reader.run("LEASE.GET lasting REFRESH 700000"), value("v"));
        assert_eq!(reader.run("LEASE.GET fresh REFRESH 1000"), value("v"));

        let near = format!("LEASE.GET k REFRESH 700000 {PATIENT}");
        let (mut holder, lease) = refresher(stage);
        assert_eq!(reader.run(&near), value("old"));
        assert_eq!(holder.run(&format!("LEASE.SET k {lease} new PX 900000")), HELD);
        assert_eq!(reader.run(&near), value("new"));

        let (mut holder, lease) = refresher(stage);
        assert_eq!(holder.run(&format!("LEASE.FAIL k {lease} down")), HELD);
        assert_eq!(reader.run("GET k"), Value::bulk("old"));

        let (mut holder, lease) = refresher(stage);
        reader.run("DEL k");
        assert_void(&mut holder, "k", &lease);
    });
}

#[test]
fn a_refresh_outlives_the_value_and_callers_then_wait_for_it() {
    everywhere(|stage| {
        let mut holder = stage.link();
        let ask = format!("{} REFRESH 1000", ask("k"));
        let replies = holder.run_all(&["MULTI", "SET k old PX 20", &ask, "EXEC"]);
        let lease = replies[3].items()[1].items()[2].text();
        wait_until("expiry", || holder.run("GET k").is_null());
        let mut waiter = stage.waiter("k");
        assert_eq!(holder.run(&format!("LEASE.SET k {lease} new")), HELD);
        assert_eq!(waiter.read(), value("new"));
    });
}

#[test]
fn a_value_that_a_waiter_has_seen_survives_a_kill() {
    for cores in [1, 3] {
        let mut server = Server::start(cores, Engine::Durable);
        let mut stage = Stage::new(&server, Protocol::Resp2);
        let (mut holder, lease) = stage.holder("k");
        let mut waiter = stage.waiter("k");
        // Writes just before it keep the store in the merge queue for a long window.
        assert_eq!(holder.run("CONFIG SET merge-window-us 200000"), Value::ok());
        holder.run_all(&["INCR {k}busy", "INCR {k}busy"]);
        holder.send(&["INCR {k}busy", "INCR {k}busy", &format!("LEASE.SET k {lease} v")]);
        assert_eq!(waiter.read(), value("v"));
        server.restart();
        assert_eq!(server.client().run("GET k"), Value::bulk("v"));
    }
}

#[test]
fn a_store_is_announced_as_a_set_is() {
    let server = Server::start(3, Engine::Memory);
    let (mut holder, mut listener) = (server.client(), server.client());
    holder.run("CONFIG SET notify-keyspace-events KA");
    listener.run("SUBSCRIBE __keyspace@0__:k");
    let lease = token(&holder.run(&ask("k")));
    holder.run_all(&["LEASE.SET k void v", &format!("LEASE.SET k {lease} v PX 600000"), "DEL k"]);
    for event in ["set", "expire", "del"] {
        assert_eq!(listener.read().items()[2].text(), event);
    }
}
