//! Waits that end without an element.

use std::time::{Duration, Instant};

use super::{everywhere, park, park_after, words};
use crate::harness::{Engine, NativeClient, Server, Value, wait_until};

const LINES: [&str; 3] = ["BLPOP a 0", "BLPOP c e a 0", "BLMOVE a e LEFT LEFT 0"];

#[test]
fn a_wait_runs_out_and_the_pipeline_goes_on() {
    everywhere(|_, client| {
        for line in LINES.map(|line| format!("{line}.02")) {
            let start = Instant::now();
            let replies = client.run_all(&[&line, "RPUSH a x", "LPOP a"]);
            assert!(start.elapsed() >= Duration::from_millis(20));
            assert_eq!(replies, [Value::NullArray, Value::Integer(1), Value::bulk("x")]);
        }
    });
}

#[test]
fn a_client_that_has_gone_is_given_nothing() {
    everywhere(|server, client| {
        for line in LINES {
            drop(park(server, line));
            wait_until("the waiter to go", || client.info("blocked_clients") == 0);
            let (_killed, id) = park_after(server, &[], line);
            let mut heir = park(server, "BLPOP a 0");
            client.run_all(&[&format!("CLIENT KILL ID {id}"), "RPUSH a x y"]);
            assert_eq!(heir.read(), words("a x"));
            assert_eq!(client.run("LPOP a 9"), words("y"));
        }
    });
}

#[test]
fn client_unblock_ends_a_wait_either_way() {
    everywhere(|server, client| {
        let error = Value::Error("UNBLOCKED client unblocked via CLIENT UNBLOCK".into());
        let ways = [("", Value::NullArray), (" TIMEOUT", Value::NullArray), (" error", error)];
        for (line, (way, answer)) in LINES.into_iter().zip(ways) {
            let (mut waiter, id) = park_after(server, &[], line);
            let unblock = format!("CLIENT UNBLOCK {id}{way}");
            let replies = client.run_all(&[&unblock, &unblock, "RPUSH a x", "LLEN a", "DEL a"]);
            assert_eq!(replies, [1, 0, 1, 1, 1].map(Value::Integer));
            assert_eq!(waiter.read(), answer);
            assert_eq!(waiter.run("PING"), Value::simple("PONG"));
        }
    });
}

#[test]
fn an_answer_obeys_client_reply() {
    everywhere(|_, client| {
        client.send_lines(&["CLIENT REPLY SKIP", "BLPOP a 0.001", "ECHO 1"]);
        client.send_lines(&["CLIENT REPLY OFF", "BLPOP a e 0.001", "CLIENT REPLY ON"]);
        assert_eq!(client.read_many(2), [Value::bulk("1"), Value::ok()]);
    });
}

#[test]
fn a_stop_does_not_wait_for_waiters() {
    let mut server = Server::start(3, Engine::Durable);
    let waiters = LINES.map(|line| park(&server, line));
    assert!(server.terminate().success());
    waiters.into_iter().for_each(|mut waiter| assert_eq!(waiter.read_until_closed(), []));
}

#[test]
fn waiters_are_bounded() {
    let server = Server::start(1, Engine::Memory);
    let mut client = NativeClient::connect(server.address());
    let (id, key) = (client.run("CLIENT ID").integer().to_string(), "k".repeat(1 << 20));
    for _ in 0..2 {
        let mut commands = vec![vec!["BLPOP", &key, "0"]; 70];
        commands.push(vec!["CLIENT", "UNBLOCK", &id]);
        let replies = client.pipeline(&commands);
        assert_eq!(replies[20], Value::Null);
        assert!(replies[69].error().contains("too many blocked requests"));
    }
}
