//! Holders and waiters that fail, leave or run out of time.

use std::net::Shutdown;

use super::{HELD, Stage, ask, assert_void, everywhere, token, value};
use crate::harness::{Link, Protocol, Value, on_each_server};

/// Ends a lease by `end`, and checks that the longest waiter, and no other, takes over.
fn one_takes_over(stage: &mut Stage<'_>, end: impl FnOnce(&mut Link, &str)) {
    let (mut holder, old) = stage.holder("k");
    let [mut heir, others @ ..] = [(); 4].map(|()| stage.waiter("k"));
    let grants = stage.admin.info("lease_grants");
    end(&mut holder, &old);
    let new = token(&heir.read());
    assert_void(&mut stage.link(), "k", &old);
    assert_eq!((stage.census(), stage.admin.info("lease_grants")), ((1, 3), grants + 1));
    assert_eq!(heir.run(&format!("LEASE.SET k {new} v")), HELD);
    for mut other in others {
        assert_eq!(other.read(), value("v"));
    }
    heir.run("DEL k");
}

#[test]
fn one_waiter_takes_over_however_the_holder_goes() {
    everywhere(|stage| {
        let mut admin = stage.server.client();
        one_takes_over(stage, |holder, _| holder.stream().shutdown(Shutdown::Both).unwrap());
        one_takes_over(stage, |holder, _| holder.send(&["QUIT"]));
        one_takes_over(stage, |holder, _| {
            let id = holder.run("CLIENT ID").integer();
            assert_eq!(admin.run(&format!("CLIENT KILL ID {id}")).integer(), 1);
        });
        one_takes_over(stage, |holder, token| {
            assert_eq!(holder.run(&format!("LEASE.RELEASE k {token}")), HELD);
        });
        one_takes_over(stage, |holder, token| {
            assert_eq!(holder.run(&format!("LEASE.EXTEND k {token} 5")), HELD);
        });
    });
}

#[test]
fn silent_holders_are_replaced_in_turn_each_after_its_own_term() {
    everywhere(|stage| {
        let (holder, _) = stage.holder("k");
        let [mut second, mut third] = [(); 2].map(|()| stage.link());
        stage.park(&mut second, &["LEASE.GET k TERM 10 WAIT 600000"]);
        stage.park(&mut third, &[ask("k")]);
        drop(holder);
        let (late, current) = (token(&second.read()), token(&third.read()));
        assert_void(&mut second, "k", &late);
        assert_eq!(third.run(&format!("LEASE.SET k {current} v")), HELD);
    });
}

#[test]
fn a_lease_runs_out_with_nobody_waiting_unless_it_is_extended() {
    everywhere(|stage| {
        let (mut holder, kept) = stage.holder("kept");
        let extend = |ms| format!("LEASE.EXTEND kept {kept} {ms}");
        // The second term replaces the first, which ends before that of `lost`.
        let replies = holder.run_all(&[extend(20), extend(600_000)]);
        let lost = token(&holder.run("LEASE.GET lost TERM 30"));
        // Only a machine that stalls between the two extensions loses the lease.
        stage.await_census(replies[1].integer() as u64, 0);
        assert_void(&mut holder, "lost", &lost);
        assert_eq!(holder.run(&format!("LEASE.SET kept {kept} v")), replies[1]);
    });
}

#[test]
fn a_waiter_that_leaves_or_times_out_changes_nothing_for_the_others() {
    everywhere(|stage| {
        let (mut holder, lease) = stage.holder("k");
        let (leaver, mut impatient) = (stage.waiter("k"), stage.link());
        stage.park(&mut impatient, &["LEASE.GET k WAIT 10"]);
        let mut patient = stage.waiter("k");
        drop(leaver);
        assert!(impatient.read().error().starts_with("WAITTIMEOUT "));
        assert!(impatient.run("LEASE.GET k WAIT 0").error().starts_with("WAITTIMEOUT "));
        stage.await_census(1, 1);
        assert_eq!(holder.run(&format!("LEASE.RELEASE k {lease}")), HELD);
        token(&patient.read());
        assert_eq!(impatient.run("PING"), Value::simple("PONG"));
    });
}

#[test]
fn a_holder_that_dies_while_it_waits_for_another_key_gives_up_both() {
    everywhere(|stage| {
        let ((mut holder, _), _other) = (stage.holder("a"), stage.holder("b"));
        let mut heir = stage.waiter("a");
        stage.park(&mut holder, &[ask("b")]);
        drop(holder);
        token(&heir.read());
        stage.await_census(2, 0);
    });
}

#[test]
fn a_failure_reaches_every_present_waiter_and_the_next_caller_loads() {
    everywhere(|stage| {
        let (mut holder, lease) = stage.holder("k");
        let waiters = [(); 3].map(|()| stage.waiter("k"));
        assert_eq!(holder.run(&format!("LEASE.FAIL k {lease} down")), HELD);
        for mut waiter in waiters {
            assert_eq!(waiter.read().error(), "LOADFAILED down");
        }
        assert!(holder.run("GET k").is_null());
        let (_next, _) = stage.holder("k");
        assert_void(&mut holder, "k", &lease);
    });
}

#[test]
fn a_token_from_before_a_restart_is_void() {
    on_each_server(|server| {
        let (_holder, old) = Stage::new(server, Protocol::Resp2).holder("k");
        server.restart();
        let mut stage = Stage::new(server, Protocol::Resp2);
        let (mut holder, new) = stage.holder("k");
        let mut waiter = stage.waiter("k");
        for protocol in Protocol::ALL {
            assert_void(&mut Link::connect(server.address(), protocol), "k", &old);
        }
        assert_eq!(holder.run(&format!("LEASE.SET k {new} v")), HELD);
        assert_eq!(waiter.read(), value("v"));
    });
}

#[test]
fn a_stop_does_not_wait_for_leases() {
    on_each_server(|server| {
        let mut stage = Stage::new(server, Protocol::Resp2);
        let _resp = (stage.holder("k"), stage.waiter("k"));
        stage.protocol = Protocol::Native;
        let _native = stage.waiter("k");
        assert!(server.terminate().success());
    });
}
