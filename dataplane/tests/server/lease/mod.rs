//! The `LEASE.*` commands, on every protocol, engine and core count.

mod bad_input;
mod connections;
mod examples;
mod stampede;
mod takeover;
mod writes;

use crate::harness::{Client, Link, Protocol, Server, Value, on_each_server, wait_until};

/// So long that no lease or wait in a test ends by itself.
const PATIENT: &str = "TERM 600000 WAIT 600000";
const HELD: Value = Value::Integer(1);
const VOID: Value = Value::Integer(0);

/// A server with no keys and no leases, and the protocol that its callers speak.
struct Stage<'a> {
    server: &'a Server,
    protocol: Protocol,
    admin: Client,
}

/// Runs `story` on every server and protocol, and checks that it leaves no lease behind.
fn everywhere(story: impl Fn(&mut Stage<'_>)) {
    on_each_server(|server| {
        for protocol in Protocol::ALL {
            println!("{protocol:?}");
            let mut stage = Stage::new(server, protocol);
            story(&mut stage);
            stage.await_census(0, 0);
            assert_eq!(stage.admin.run("FLUSHALL"), Value::ok());
        }
    });
}

impl<'a> Stage<'a> {
    fn new(server: &'a Server, protocol: Protocol) -> Self {
        Self { server, protocol, admin: server.client() }
    }

    fn link(&self) -> Link {
        Link::connect(self.server.address(), self.protocol)
    }

    /// A new connection that holds the lease on `key`, and its token.
    #[track_caller]
    fn holder(&self, key: &str) -> (Link, String) {
        let mut link = self.link();
        let token = token(&link.run(&ask(key)));
        (link, token)
    }

    /// A new connection that waits for `key`, behind those that wait already.
    fn waiter(&mut self, key: &str) -> Link {
        let mut link = self.link();
        self.park(&mut link, &[ask(key)]);
        link
    }

    /// Sends lines of which one has to wait, and returns once it does.
    fn park(&mut self, link: &mut Link, lines: &[impl AsRef<str>]) {
        let waits = self.admin.info("lease_waits");
        link.send(lines);
        wait_until("a caller to be parked", || self.admin.info("lease_waits") > waits);
    }

    /// How many leases are held, and how many callers wait.
    fn census(&mut self) -> (u64, u64) {
        (self.admin.info("leases"), self.admin.info("lease_waiters"))
    }

    #[track_caller]
    fn await_census(&mut self, leases: u64, waiters: u64) {
        let what = format!("{leases} leases and {waiters} waiters");
        wait_until(&what, || self.census() == (leases, waiters));
    }
}

fn ask(key: &str) -> String {
    format!("LEASE.GET {key} {PATIENT}")
}

/// The reply that brings a value.
fn value(text: impl AsRef<[u8]>) -> Value {
    Value::Array(vec![Value::bulk("value"), Value::bulk(text)])
}

/// The token in a reply that must grant a lease.
#[track_caller]
fn token(reply: &Value) -> String {
    match reply.items() {
        [kind, token] if kind.text() == "load" => token.text().to_owned(),
        _ => panic!("expected a lease, got {reply:?}"),
    }
}

/// Checks that no command takes `token` for the lease on `key`.
#[track_caller]
fn assert_void(link: &mut Link, key: &str, token: &str) {
    let replies = link.run_all(&[
        format!("LEASE.EXTEND {key} {token} 1"),
        format!("LEASE.SET {key} {token} stale"),
        format!("LEASE.FAIL {key} {token} stale"),
        format!("LEASE.RELEASE {key} {token}"),
    ]);
    assert_eq!(replies, [VOID; 4]);
}
