//! Connections whose user changes under them.

use std::io::Read;

use super::{as_app, code, define_app};
use crate::harness::{Client, Engine, Link, Protocol, Server, Value, wait_until};

const ALL: &str = "+@all ~* &*";

#[track_caller]
fn assert_closed(link: &Link) {
    assert!(link.stream().read(&mut [0]).is_ok_and(|len| len == 0));
}

fn wait_for_parked(admin: &mut Client, count: usize) {
    wait_until("the waiters", || {
        admin.run("CLIENT LIST").text().matches("flags=b").count() == count
    });
}

#[test]
fn a_change_binds_every_core_once_it_is_acknowledged() {
    let server = Server::start(3, Engine::Memory);
    let mut admin = define_app(&server, ALL);
    let mut links = Protocol::ALL.map(|protocol| as_app(&server, protocol));
    for (rule, wanted) in [("-get", "NOPERM"), ("+get", "OK")].repeat(50) {
        assert_eq!(admin.run(&format!("ACL SETUSER app {rule}")), Value::ok());
        links.iter_mut().for_each(|link| assert_eq!(code(&link.run("GET k")), wanted));
    }
    assert_eq!(admin.run("CLIENT LIST USER app").text().matches("user=app").count(), 3);

    // Only new logins are turned away from a user that is off.
    admin.run("ACL SETUSER app off");
    assert_eq!(code(&server.client().run("AUTH app word")), "WRONGPASS");
    assert_eq!(links[0].run("ACL DELUSER app").integer(), 1);
    define_app(&server, ALL);
    links.iter().for_each(assert_closed);
}

#[test]
fn a_queued_command_is_checked_again_at_exec() {
    let server = Server::start(3, Engine::Memory);
    let mut admin = define_app(&server, ALL);
    let mut app = as_app(&server, Protocol::Native);
    app.run_all(&["MULTI", "SET own 1", "SET other 1"]);
    admin.run("ACL SETUSER app resetkeys ~own");
    assert_eq!(app.run("EXEC").items().iter().map(code).collect::<Vec<_>>(), ["OK", "NOPERM"]);
    assert_eq!(admin.run("EXISTS other").integer(), 0);
}

#[test]
fn a_waiter_gets_nothing_that_it_has_lost_the_right_to() {
    let server = Server::start(3, Engine::Memory);
    let mut admin = define_app(&server, ALL);
    let token = admin.run("LEASE.GET page").items()[1].text().to_owned();
    let mut waiters = ["BLPOP list 0", "LEASE.GET page", "BLPOP own 0"].map(|line| {
        let mut link = as_app(&server, Protocol::Resp2);
        link.send(&[line]);
        link
    });
    wait_for_parked(&mut admin, 3);
    let fill = format!("LEASE.SET page {token} v");
    admin.run_all(&["ACL SETUSER app resetkeys ~own", "RPUSH list x", &fill, "RPUSH own x"]);
    assert_eq!(waiters.each_mut().map(Link::read).each_ref().map(code), ["NOPERM", "NOPERM", "OK"]);
    assert_eq!(admin.run("LLEN list").integer(), 1);
}

#[test]
fn a_listener_is_closed_when_it_loses_the_right() {
    let server = Server::start(3, Engine::Memory);
    let mut admin = define_app(&server, ALL);
    let lines =
        ["SUBSCRIBE own", "SUBSCRIBE other", "PSUBSCRIBE o*", "SSUBSCRIBE other", "MONITOR"];
    let [mut kept, closed @ ..] = lines.map(|line| {
        let mut link = as_app(&server, Protocol::Resp2);
        assert_eq!(code(&link.run(line)), "OK");
        link
    });
    admin.run("ACL SETUSER app resetchannels &own -monitor");
    admin.run_all(&["PUBLISH other no", "SPUBLISH other no", "PUBLISH own yes"]);
    assert_eq!(kept.read().items()[2].text(), "yes");
    closed.iter().for_each(assert_closed);
}
