//! What a parked request does to the rest of its connection.

use super::{HELD, Stage, ask, everywhere, token, value};
use crate::harness::{Protocol, Value, on_each_server};

/// Whatever the core count, some of these are on the connection's own core and some are not.
const KEYS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

#[test]
fn on_resp_the_commands_after_a_parked_one_wait_for_it() {
    on_each_server(|server| {
        for protocol in [Protocol::Resp2, Protocol::Resp3] {
            let mut stage = Stage::new(server, protocol);
            let mut waiter = stage.link();
            for key in KEYS {
                let (mut holder, lease) = stage.holder(key);
                let get = format!("GET {key}");
                stage.park(&mut waiter, &["SET n 1", &ask(key), "INCR n", &get]);
                waiter.send(&["INCR n"]);
                assert_eq!(waiter.read(), Value::ok());
                assert_eq!(holder.run("GET n"), Value::bulk("1"));
                assert_eq!(holder.run(&format!("LEASE.SET {key} {lease} v")), HELD);
                assert_eq!(
                    [(); 4].map(|()| waiter.read()),
                    [value("v"), Value::Integer(2), Value::bulk("v"), Value::Integer(3)]
                );
            }
            stage.admin.run("FLUSHALL");
        }
    });
}

#[test]
fn on_a_native_connection_a_parked_request_holds_up_nothing() {
    on_each_server(|server| {
        let mut stage = Stage::new(server, Protocol::Native);
        for key in KEYS {
            let mut link = stage.link();
            link.send(&[&ask(key), &ask(key), "SET n 1", &ask(key), "INCR n"]);
            let (id, granted) = link.read_with_id();
            assert_eq!(id, Some(0));
            assert_eq!(link.read_with_id(), (Some(2), Value::ok()));
            assert_eq!(link.read_with_id(), (Some(4), Value::Integer(2)));
            assert_eq!(stage.census(), (1, 2));

            link.send(&[format!("LEASE.SET {key} {} v", token(&granted))]);
            let mut replies = [(); 3].map(|()| link.read_with_id());
            replies.sort();
            assert_eq!(replies, [(Some(1), value("v")), (Some(3), value("v")), (Some(5), HELD)]);
        }
    });
}

#[test]
fn a_lease_is_not_passed_on_to_the_connection_that_is_leaving() {
    on_each_server(|server| {
        let mut stage = Stage::new(server, Protocol::Native);
        let (mut holder, _) = stage.holder("k");
        stage.park(&mut holder, &[ask("k")]);
        let mut heir = stage.waiter("k");
        drop(holder);
        token(&heir.read());
        assert_eq!(stage.admin.info("lease_grants"), 2);
    });
}

#[test]
fn a_token_works_from_any_connection() {
    everywhere(|stage| {
        let (_holder, lease) = stage.holder("k");
        assert_eq!(stage.link().run(&format!("LEASE.SET k {lease} v")), HELD);
    });
}

#[test]
fn inside_multi_nothing_waits_and_after_it_callers_wait_again() {
    everywhere(|stage| {
        let (mut holder, lease) = stage.holder("a");
        let mut link = stage.link();
        stage.park(&mut link, &["MULTI", &ask("a"), &ask("b"), &ask("b"), "EXEC", &ask("a")]);
        let [.., exec] = [(); 5].map(|()| link.read());
        let [busy, granted, own] = exec.items() else { panic!("{exec:?}") };
        assert!(busy.error().starts_with("WAITTIMEOUT ") && own == busy);
        token(granted);

        let store = format!("LEASE.SET a {lease} v");
        let replies = holder.run_all(&["MULTI", "SET c 1", &store, "SET d 1", "EXEC"]);
        assert_eq!(replies[4].items(), [Value::ok(), HELD, Value::ok()]);
        assert_eq!(link.read(), value("v"));
    });
}

#[test]
fn a_caller_that_wants_no_reply_gets_none_later() {
    on_each_server(|server| {
        let mut stage = Stage::new(server, Protocol::Resp2);
        let (_holder, mut link) = (stage.holder("k"), stage.link());
        link.send(&["CLIENT REPLY SKIP", "LEASE.GET k WAIT 5", "PING"]);
        assert_eq!(link.read(), Value::simple("PONG"));
        assert_eq!(stage.census(), (1, 0));
    });
}

#[test]
fn a_lease_that_a_script_took_ends_with_its_connection() {
    everywhere(|stage| {
        let script = "return redis.call('lease.get',KEYS[1],'term',600000)";
        let mut holder = stage.link();
        holder.send_commands([vec!["EVAL", script, "1", "k"]]);
        token(&holder.read());
        let mut heir = stage.waiter("k");
        drop(holder);
        token(&heir.read());
    });
}
