//! Publishing and subscribing, on every protocol, engine and core count.

mod bounds;
mod delivery;
mod valkey;

use crate::harness::{Link, Protocol, Server, Value};

/// A new connection on which `line` has been confirmed. It must name one channel or pattern.
fn subscriber(server: &Server, protocol: Protocol, line: &str) -> Link {
    let mut link = Link::connect(server.address(), protocol);
    let reply = link.run(line);
    let confirmation = if protocol == Protocol::Native { &reply.items()[0] } else { &reply };
    assert_eq!(confirmation.items()[2], Value::Integer(1));
    link
}

/// The payload of the next message.
#[track_caller]
fn payload(link: &mut Link) -> Value {
    let message = link.read();
    assert!(message.items()[0].text().ends_with("message"), "not a message: {message:?}");
    message.items().last().unwrap().clone()
}
