//! Who is served, when, and with what.

use super::{everywhere, park, park_after, words};
use crate::harness::{Engine, Launch, NativeClient, Server, Value, wait_until};

#[test]
fn each_blocking_command_is_served_by_a_push() {
    everywhere(|server, client| {
        let popped = |key, elements| Value::Array(vec![Value::bulk(key), words(elements)]);
        for (line, answer, source, target) in [
            ("BLPOP a 0", words("a 1"), "2 3", ""),
            ("BRPOP c e a a 0", words("a 3"), "1 2", ""),
            ("BLMPOP 0 2 e a RIGHT COUNT 2", popped("a", "3 2"), "1", ""),
            ("BLMPOP 0 1 a LEFT COUNT 9", popped("a", "1 2 3"), "", ""),
            ("BLMOVE a e LEFT RIGHT 0", Value::bulk("1"), "2 3", "1"),
            ("BLMOVE a a LEFT RIGHT 0", Value::bulk("1"), "2 3 1", ""),
            ("BRPOPLPUSH a e 1000", Value::bulk("3"), "1 2", "3"),
        ] {
            let mut waiter = park(server, line);
            assert_eq!(client.info("blocked_clients"), 1);
            assert_eq!(client.run("RPUSH a 1 2 3"), Value::Integer(3));
            assert_eq!(waiter.read(), answer, "{line}");
            let left = client.run_all(&["LRANGE a 0 -1", "LRANGE e 0 -1", "DEL a e"]);
            assert_eq!(left[..2], [words(source), words(target)], "{line}");
            assert_eq!(client.info("blocked_clients"), 0);
        }
    });
}

#[test]
fn a_waiter_in_one_shard_is_served_before_the_next_command() {
    everywhere(|server, _| {
        // Connections are dealt to the cores in turn, so these run the pipeline in every way.
        let mut clients = [(); 3].map(|()| server.client());
        for (client, key) in (0..3).flat_map(|client| ["a", "e", "c"].map(|key| (client, key))) {
            let mut waiter = park(server, &format!("BLPOP {{{key}}}other {key} 0"));
            let replies =
                clients[client].run_all(&[format!("LPUSH {key} x"), format!("LPOP {key}")]);
            assert_eq!(replies, [Value::Integer(1), Value::NullBulk]);
            assert_eq!(waiter.read(), words(&format!("{key} x")));
        }
    });
}

#[test]
fn the_oldest_waiter_is_served_first_whatever_its_shards() {
    everywhere(|server, client| {
        let lines =
            ["BLPOP a 0", "BLPOP e a 0", "BLPOP a 0", "BLPOP a c 0", "BLPOP a e 0", "BLPOP a 0"];
        let waiters = lines.map(|line| park(server, line));
        client.run_all(&["RPUSH a 0 1 2", "RPUSH a 3", "RPUSH a 4 5 6"]);
        for (place, mut waiter) in waiters.into_iter().enumerate() {
            assert_eq!(waiter.read(), words(&format!("a {place}")));
        }
        assert_eq!(client.run("LRANGE a 0 -1"), words("6"));
    });
}

#[test]
fn a_newcomer_stays_behind_a_waiter_over_several_shards() {
    everywhere(|server, client| {
        let mut waiter = park(server, "BLPOP a e 0");
        assert_eq!(client.run_all(&["RPUSH a x", "BLPOP a 0.01"])[1], Value::NullArray);
        assert_eq!(waiter.read(), words("a x"));

        // Its turn comes however short its timeout is, and whichever key has something for it.
        let mut waiter = park(server, "BLPOP a e 0");
        let replies = client.run_all(&["RPUSH {a}2 z", "RPUSH a x", "BLPOP a {a}2 0.001"]);
        assert_eq!([waiter.read(), replies[2].clone()], [words("a x"), words("{a}2 z")]);
    });
}

#[test]
fn waiters_see_only_the_end_of_a_transaction() {
    everywhere(|server, client| {
        let mut waiter = park(server, "BLPOP a e 0");
        let replies =
            client.run_all(&["MULTI", "RPUSH a x", "LPOP a", "RPUSH e y", "DEL e", "EXEC"]);
        assert_eq!(replies[5].items()[1], Value::bulk("x"));
        let mut younger = park(server, "BLPOP e a 0");
        client.run_all(&["MULTI", "RPUSH e 2", "RPUSH a 1", "EXEC"]);
        assert_eq!([waiter.read(), younger.read()], [words("a 1"), words("e 2")]);
    });
}

#[test]
fn nothing_waits_inside_multi() {
    everywhere(|_, client| {
        let replies = client.run_all(&["MULTI", "BLPOP a e 0", "BLMOVE a e LEFT LEFT 0", "EXEC"]);
        assert_eq!(replies[3].items(), [Value::NullArray, Value::NullBulk]);
    });
}

#[test]
fn a_move_for_one_waiter_serves_the_next() {
    everywhere(|server, client| {
        let lines = ["BLPOP c 0", "BLMOVE e c LEFT LEFT 0", "BLMOVE a e LEFT LEFT 0"];
        let mut waiters = lines.map(|line| park(server, line));
        client.run("RPUSH a x");
        let answers = waiters.each_mut().map(|waiter| waiter.read());
        assert_eq!(answers, [words("c x"), Value::bulk("x"), Value::bulk("x")]);
        assert_eq!(client.run("EXISTS a e c"), Value::Integer(0));
    });
}

#[test]
fn a_list_that_arrives_whole_wakes_its_waiters() {
    everywhere(|server, client| {
        for lines in [
            &["RPUSH c x", "RENAME c a"][..],
            &["RPUSH c x", "COPY c a"],
            &["SELECT 1", "RPUSH a x", "MOVE a 0"],
            &["SELECT 1", "RPUSH a x", "SWAPDB 0 1"],
            &["SET a text", "DEL a", "FLUSHALL", "SET a text", "RPUSH c x", "RENAME c a"],
        ] {
            for line in ["BLPOP a 0", "BLPOP e a 0"] {
                let mut waiter = park(server, line);
                client.run_all(lines);
                assert_eq!(waiter.read(), words("a x"), "{line} after {lines:?}");
                client.run_all(&["SELECT 0", "FLUSHALL"]);
            }
        }
    });
}

#[test]
fn a_waiter_keeps_its_database_and_protocol() {
    everywhere(|server, client| {
        let (mut waiter, id) = park_after(server, &["SELECT 2", "HELLO 3"], "BLPOP a e 0");
        client.run_all(&["RPUSH a 0", "SELECT 2", "RPUSH a 2", "LLEN e"]);
        assert_eq!(waiter.read(), words("a 2"));
        assert_eq!(waiter.run("BLPOP a 0.001"), Value::Null);
        assert_eq!(client.run(&format!("CLIENT UNBLOCK {id}")), Value::Integer(0));
    });
}

#[test]
fn a_move_onto_another_type_fails_and_leaves_the_element() {
    everywhere(|server, client| {
        let mut waiters = ["BLMOVE a e LEFT LEFT 0", "BLPOP a 0"].map(|line| park(server, line));
        client.run_all(&["SET e text", "RPUSH a x"]);
        assert!(waiters[0].read().error().starts_with("WRONGTYPE"));
        assert_eq!(waiters[1].read(), words("a x"));
    });
}

#[test]
fn a_write_for_a_waiter_trips_a_watch() {
    everywhere(|server, client| {
        for target in ["{a}2", "e"] {
            let mut waiter = park(server, &format!("BLMOVE a {target} LEFT LEFT 0"));
            client.run_all(&[&format!("WATCH {target}"), "RPUSH a x"]);
            assert_eq!(waiter.read(), Value::bulk("x"));
            assert_eq!(client.run_all(&["MULTI", "PING", "EXEC"])[2], Value::NullArray);
        }
    });
}

#[test]
fn a_write_for_a_waiter_ends_the_copies_of_its_target() {
    let server = Server::start(3, Engine::Memory);
    let (mut client, mut readers) = (server.client(), [(); 3].map(|()| server.client()));
    assert!(!matches!(client.run("HOT.MARK KEY {a}2"), Value::Error(_)));
    for len in 1..4 {
        let hits = client.info("hot_copy_hits");
        wait_until("a copy to be read", || {
            readers.iter_mut().for_each(|reader| drop(reader.run_all(&["LLEN {a}2"; 100])));
            client.info("hot_copy_hits") > hits + 200
        });
        let mut waiter = park(&server, "BLMOVE a {a}2 LEFT LEFT 0");
        client.run("RPUSH a x");
        assert_eq!(waiter.read(), Value::bulk("x"));
        readers.iter_mut().for_each(|reader| assert_eq!(reader.run("LLEN {a}2").integer(), len));
    }
}

#[test]
fn an_answer_waits_for_the_log() {
    for line in ["BLPOP a 0", "BLPOP e a 0", "BLMOVE a e LEFT LEFT 0"] {
        let launch = Launch::new(3, Engine::Durable).with("merge-window-us", 100_000);
        let mut server = launch.start();
        let (mut waiter, mut client) = (park(&server, line), server.client());
        client.send_lines(&["RPUSH a x y"]);
        waiter.read();
        server.restart();
        let moved = if line.starts_with("BLMOVE") { "x" } else { "" };
        let lists = server.client().run_all(&["LRANGE a 0 -1", "LRANGE e 0 -1"]);
        assert_eq!(lists, [words("y"), words(moved)], "{line}");
    }
}

#[test]
fn a_parked_native_request_holds_up_no_other() {
    everywhere(|server, _| {
        let lines = ["BLPOP a 0", "BLPOP e c 0", "BLPOP e 0.01", "PING", "RPUSH c 2", "RPUSH a 1"];
        let commands = lines.map(|line| line.split(' ').collect());
        let replies = NativeClient::connect(server.address()).pipeline(&commands);
        assert_eq!(replies[..4], [words("a 1"), words("c 2"), Value::Null, Value::simple("PONG")]);
    });
}
