//! Subscribers that leave, fall behind or ask for too much.

use super::{payload, subscriber};
use crate::harness::{Engine, Link, Protocol, Server, Value, on_each_server, wait_until};

#[test]
fn a_subscriber_that_never_reads_is_closed_and_harms_nobody() {
    let large = Value::bulk(vec![b'x'; 1 << 20]);
    on_each_server(|server| {
        let _deaf = Protocol::ALL.map(|protocol| subscriber(server, protocol, "SUBSCRIBE news"));
        let mut reader = subscriber(server, Protocol::Resp2, "SUBSCRIBE news");
        let mut publisher = server.client();
        let mut megabytes = 0;
        while publisher.call(&[b"PUBLISH", &b"news"[..], large.bytes()]).integer() > 1 {
            assert!(payload(&mut reader) == large);
            megabytes += 1;
            assert!(megabytes < 100, "32 MB and the socket's buffers are long past");
        }
        assert!(megabytes >= 32, "closed after {megabytes} MB");
        assert!(payload(&mut reader) == large);
        wait_until("the deaf to be closed", || publisher.info("connected_clients") == 2);
    });
}

#[test]
fn a_closed_connection_leaves_no_subscription() {
    on_each_server(|server| {
        let mut admin = server.client();
        for protocol in Protocol::ALL {
            let lines = ["SUBSCRIBE a", "PSUBSCRIBE a", "SSUBSCRIBE a"];
            let mut link = Link::connect(server.address(), protocol);
            link.run_all(&lines);
            let questions = ["PUBSUB CHANNELS", "PUBSUB NUMPAT", "PUBSUB SHARDCHANNELS"];
            let one = Value::Array(vec![Value::bulk("a")]);
            assert_eq!(admin.run_all(&questions), [one.clone(), Value::Integer(1), one]);
            drop(link);
            let none = [Value::Array(vec![]), Value::Integer(0), Value::Array(vec![])];
            wait_until("the subscriptions to end", || admin.run_all(&questions) == none);
        }
    });
}

#[test]
fn the_subscriptions_of_a_connection_are_bounded() {
    const LIMIT: &str = "ERR a connection can have 1,000,000 subscriptions, with 64 MB of names";
    let server = Server::start(1, Engine::Memory);
    let mut client = server.client();
    let mut many = vec!["a"; 1_000_002];
    many[0] = "SUBSCRIBE";
    assert_eq!(client.call(&many).error(), LIMIT);

    let [first, second] = [b'a', b'b'].map(|byte| vec![byte; 33 << 20]);
    let mut count = |command: &str, name: &[u8]| match client.call(&[command.as_bytes(), name]) {
        Value::Error(error) => Err(error),
        confirmation => Ok(confirmation.items()[2].integer()),
    };
    assert_eq!(count("SUBSCRIBE", &first), Ok(1));
    assert_eq!(count("SSUBSCRIBE", &second), Err(LIMIT.into()));
    assert_eq!(count("UNSUBSCRIBE", &first), Ok(0));
    assert_eq!(count("SSUBSCRIBE", &second), Ok(1));
}

#[test]
fn the_messages_that_wait_for_a_transaction_are_bounded() {
    let server = Server::start(1, Engine::Memory);
    let _deaf = subscriber(&server, Protocol::Resp2, "SUBSCRIBE news");
    let (mut publisher, large) = (server.client(), vec![b'x'; 16 << 20]);
    publisher.run("MULTI");
    (0..9).for_each(|_| drop(publisher.call(&[b"PUBLISH", &b"news"[..], &large])));
    let replies = publisher.run("EXEC");
    let (refused, taken) = replies.items().split_last().unwrap();
    assert!(taken.iter().all(|reply| reply.integer() == 1));
    assert!(refused.error().starts_with("ERR 128 MB of messages wait"));
    assert_eq!(publisher.run("PUBLISH other small").integer(), 0);
}
