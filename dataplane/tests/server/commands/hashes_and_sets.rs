//! What a comparison with Valkey cannot show of hashes and sets: time, chance, cursors and cost.

use std::collections::BTreeSet;

use crate::harness::Engine::{Durable, Memory};
use crate::harness::{Client, Server, Value, wait_until};

/// Runs `command` with `count` numbers, each in the place of the `#` in `form`.
fn with_many(client: &mut Client, command: &str, form: &str, count: usize) -> Value {
    let words = (0..count).map(|number| form.replace('#', &number.to_string()));
    client.run(&format!("{command} {}", words.collect::<Vec<_>>().join(" ")))
}

fn texts(reply: &Value) -> Vec<String> {
    reply.items().iter().map(|item| item.text().to_owned()).collect()
}

#[test]
fn fields_expire_unasked_and_stay_gone_after_a_restart() {
    let mut server = Server::start(2, Durable);
    let mut client = server.client();
    client.run_all(&["HSET kept a 1", "HSETEX kept EX 9999 FIELDS 1 b 2"]);
    with_many(&mut client, "HSETEX kept PX 30 FIELDS 2000", "f# #", 2000);
    client.run_all(&["HSETEX gone PX 30 FIELDS 1 a 1", "HSETEX later PX 300 FIELDS 1 a 1"]);
    wait_until("a hash to go with its last field", || client.run("DBSIZE").integer() < 3);
    server.restart();
    let mut client = server.client();
    wait_until("a deadline to outlast the restart", || client.run("DBSIZE").integer() == 1);
    assert_eq!(client.run("HLEN kept").integer(), 2);
    let left = client.run("HTTL kept FIELDS 3 a b f0");
    assert!(matches!(
        left.items(),
        [Value::Integer(-1), Value::Integer(9000..), Value::Integer(-2)]
    ));
}

#[test]
fn a_write_to_a_large_one_logs_only_its_element() {
    let server = Server::start(1, Durable);
    let mut client = server.client();
    with_many(&mut client, "HSET h", "f# #", 3000);
    with_many(&mut client, "SADD s", "m#", 3000);
    for write in ["HSET h f1 x", "HEXPIRE h 999 FIELDS 1 f2", "HDEL h f3", "SADD s x", "SPOP s"] {
        let before = client.info("merge_rows_out");
        client.run(write);
        assert_eq!(client.info("merge_rows_out") - before, 2, "{write}: a header and an element");
    }
}

#[test]
fn a_scan_meets_each_lasting_field_once_while_the_hash_grows() {
    let server = Server::start(1, Memory);
    let (mut client, mut cursor, mut seen) = (server.client(), "0".to_owned(), Vec::new());
    with_many(&mut client, "HSET h", "old# #", 2000);
    for round in 0.. {
        let reply = client.run(&format!("HSCAN h {cursor} MATCH old* COUNT 200"));
        for pair in texts(&reply.items()[1]).chunks(2) {
            assert_eq!(pair[0], format!("old{}", pair[1]));
            seen.push(pair[1].parse::<usize>().unwrap());
        }
        cursor = reply.items()[0].text().to_owned();
        if cursor == "0" {
            assert!(round > 5);
            break;
        }
        with_many(&mut client, "HSET h", &format!("new{round}:# #"), 100);
    }
    seen.sort();
    assert!(seen.into_iter().eq(0..2000));
}

#[test]
fn popping_gives_each_member_once() {
    let server = Server::start(1, Memory);
    let mut client = server.client();
    for (form, count) in [("#", 100), ("m#", 100), ("m#", 2000)] {
        with_many(&mut client, "SADD s", form, count);
        let mut left = BTreeSet::from_iter(texts(&client.run("SMEMBERS s")));
        assert!(texts(&client.run("SRANDMEMBER s -300")).iter().all(|it| left.contains(it)));
        while !left.is_empty() {
            assert!(left.remove(client.run("SPOP s").text()));
            let popped = texts(&client.run("SPOP s 30"));
            assert_eq!(popped.len(), left.len().min(30));
            assert!(popped.iter().all(|member| left.remove(member)));
        }
        assert_eq!(client.run("EXISTS s").integer(), 0);
    }
}

#[test]
fn small_sets_of_integers_are_in_order() {
    let server = Server::start(3, Memory);
    let mut client = server.client();
    client.run_all(&["SADD a 10 -3 9", "SADD b 9 4 10"]);
    for (command, members) in
        [("SMEMBERS a", "-3 9 10"), ("SUNION a b", "-3 4 9 10"), ("SINTER b a", "9 10")]
    {
        assert_eq!(texts(&client.run(command)).join(" "), members);
    }
}

#[test]
fn a_request_past_a_limit_is_refused_and_changes_nothing() {
    let server = Server::start(1, Memory);
    let mut client = server.client();
    client.run_all(&["SADD s 1".to_owned(), format!("HSET h f {}", "v".repeat(8000))]);
    assert!(client.run("SRANDMEMBER s -1048577").error().contains("1048576"));
    assert!(client.run("HRANDFIELD h -9223372036854775807").error().contains("1048576"));
    assert!(
        with_many(&mut client, "HGETDEL h FIELDS 140000", "f", 140_000).error().contains("1 GB")
    );
    assert!(client.run("BITFIELD b SET u8 0 1 SET u8 4294967295 1").error().contains("offset"));
    assert_eq!(client.run_all(&["HLEN h", "DBSIZE"]), [1, 2].map(Value::Integer));
}
