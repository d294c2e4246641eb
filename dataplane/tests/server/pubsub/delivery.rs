//! Who gets a message, when, and in which order.

use super::{payload, subscriber};
use crate::harness::{Engine, Link, Protocol, Server, Value, on_each_server, wait_until};

#[test]
fn every_subscriber_on_every_core_sees_one_order() {
    const PUBLISHERS: usize = 6;
    const EACH: usize = 300;
    on_each_server(|server| {
        let mut subscribers: Vec<_> = ["SUBSCRIBE news", "PSUBSCRIBE n*"]
            .iter()
            .flat_map(|line| Protocol::ALL.map(|protocol| subscriber(server, protocol, line)))
            .collect();
        let publish = |who: usize| {
            let mut link = Link::connect(server.address(), Protocol::ALL[who % 3]);
            let mut random = fastrand::Rng::with_seed(who as u64);
            let mut lines = Vec::new();
            for number in 0..EACH {
                let publish = format!("PUBLISH news {}", who * EACH + number);
                let write = format!("MSET {} 1 {} 1", random.u8(..), random.u8(..));
                match random.u8(..4) {
                    0 => lines.extend([write, publish]),
                    1 => lines.extend(["MULTI".into(), publish, write, "EXEC".into()]),
                    _ => lines.push(publish),
                }
                if random.u8(..8) == 0 || number == EACH - 1 {
                    link.run_all(&std::mem::take(&mut lines));
                }
            }
        };
        std::thread::scope(|scope| {
            (0..PUBLISHERS).for_each(|who| drop(scope.spawn(move || publish(who))))
        });

        let mut orders = subscribers.iter_mut().map(|link| {
            (0..PUBLISHERS * EACH).map(|_| payload(link).integer() as usize).collect::<Vec<_>>()
        });
        let first = orders.next().unwrap();
        assert!(orders.all(|order| order == first));
        for who in 0..PUBLISHERS {
            let own = first.iter().copied().filter(|number| number / EACH == who);
            assert!(own.eq(who * EACH..(who + 1) * EACH), "publisher {who} is out of order");
        }
    });
}

#[test]
fn messages_that_are_published_one_after_the_other_arrive_so() {
    on_each_server(|server| {
        let mut publishers =
            Protocol::ALL.map(|protocol| Link::connect(server.address(), protocol));
        let subscribers =
            Protocol::ALL.map(|protocol| subscriber(server, protocol, "SSUBSCRIBE s"));
        for number in 0..300 {
            assert_eq!(publishers[number % 3].run(&format!("SPUBLISH s {number}")).integer(), 3);
        }
        for mut link in subscribers {
            assert!((0..300).all(|number| payload(&mut link).integer() == number));
        }
    });
}

#[test]
fn messages_of_transactions_arrive_in_the_order_of_their_writes() {
    on_each_server(|server| {
        let mut link = subscriber(server, Protocol::Resp2, "SUBSCRIBE changes");
        let write = |who: usize| {
            let (append, publish) = (format!("APPEND k {who}"), format!("PUBLISH changes {who}"));
            let mut client = server.client();
            (0..200).for_each(|_| drop(client.run_all(&["MULTI", &append, &publish, "EXEC"])));
        };
        std::thread::scope(|scope| (0..6).for_each(|who| drop(scope.spawn(move || write(who)))));
        let heard: String = (0..1200).map(|_| payload(&mut link).text().to_owned()).collect();
        assert_eq!(heard, server.client().run("GET k").text());
    });
}

#[test]
fn a_write_that_a_message_has_announced_survives_a_kill() {
    for cores in [1, 3] {
        let mut server = Server::start(cores, Engine::Durable);
        let mut link = subscriber(&server, Protocol::Resp2, "SUBSCRIBE changes");
        let mut writer = server.client();
        assert_eq!(writer.run("CONFIG SET merge-window-us 200000"), Value::ok());
        writer.run_all(&["INCR k", "INCR k"]);
        writer.send_lines(&["MULTI", "PUBLISH changes 4", "INCR k", "INCR k", "EXEC"]);
        assert_eq!(payload(&mut link).integer(), 4);
        server.restart();
        assert_eq!(server.client().run("GET k").integer(), 4);
    }
}

#[test]
fn messages_and_replies_share_a_connection_without_loss() {
    on_each_server(|server| {
        for protocol in [Protocol::Resp3, Protocol::Native] {
            let mut link = subscriber(server, protocol, &format!("SUBSCRIBE {protocol:?}"));
            let mut publisher = server.client();
            let (mut messages, mut replies) = (Vec::new(), Vec::new());
            for number in 0..100 {
                link.send(&[format!("MSET a {number} b {number} c {number}"), "RENAME a b".into()]);
                link.send(&["GET b"]);
                publisher.run(&format!("PUBLISH {protocol:?} {number}"));
            }
            for _ in 0..400 {
                match link.read() {
                    Value::Push(message) => messages.push(message[2].integer()),
                    reply if reply == Value::ok() => {}
                    reply => replies.push(reply.integer()),
                }
            }
            assert_eq!((messages, replies), ((0..100).collect(), (0..100).collect()));
        }
    });
}

#[test]
fn a_subscriber_that_waits_for_a_lease_still_gets_messages() {
    on_each_server(|server| {
        let mut holder = server.client();
        holder.run("LEASE.GET k TERM 600000");
        let mut link = subscriber(server, Protocol::Resp3, "SUBSCRIBE news");
        link.send(&["LEASE.GET k WAIT 600000"]);
        wait_until("the waiter", || holder.info("lease_waiters") == 1);
        holder.run("PUBLISH news first");
        assert_eq!(payload(&mut link).text(), "first");
        holder.run("SET k v");
        assert_eq!(link.read().items()[1].text(), "v");
    });
}

#[test]
fn a_native_call_gets_its_confirmations_as_one_reply_and_messages_as_pushes() {
    let server = Server::start(3, Engine::Memory);
    let mut link = Link::connect(server.address(), Protocol::Native);
    let confirmation = |kind, name, count| {
        Value::Array(vec![Value::bulk(kind), Value::bulk(name), Value::Integer(count)])
    };
    let both = [confirmation("subscribe", "a", 1), confirmation("subscribe", "b", 2)];
    assert_eq!(link.run("SUBSCRIBE a b").items(), both);
    let large = "x".repeat(300_000);
    assert_eq!(server.client().run(&format!("PUBLISH b {large}")).integer(), 1);
    let message = Value::Push(["message", "b", &large].map(Value::bulk).into());
    assert_eq!(link.read_with_id(), (None, message));
    let both = [confirmation("unsubscribe", "a", 1), confirmation("unsubscribe", "b", 0)];
    assert_eq!(link.run("UNSUBSCRIBE").items(), both);
}
