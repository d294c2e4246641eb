//! What sorted sets and SORT do by chance, at their limits, or unlike Valkey.

use std::collections::BTreeSet;

use crate::harness::{Client, Engine, Server, Value};

/// Gives `z` the members `m0`, `m1` and so on, each with its number as its score.
fn add(client: &mut Client, numbers: std::ops::Range<usize>) {
    let pairs: String = numbers.clone().map(|n| format!(" {n} m{n}")).collect();
    let command = format!("ZADD z{pairs}");
    let added = client.call(&command.split(' ').collect::<Vec<_>>());
    assert_eq!(added.integer(), numbers.len() as i64);
}

/// The numbers of the members in a flat reply, each checked against its score.
fn numbers(reply: &Value) -> Vec<usize> {
    let number = |pair: &[Value]| {
        assert_eq!(pair[0].text(), format!("m{}", pair[1].text()));
        pair[1].text().parse().unwrap()
    };
    reply.items().chunks(2).map(number).collect()
}

#[test]
fn a_scan_meets_each_lasting_member_once_while_others_come() {
    let server = Server::start(1, Engine::Memory);
    let client = &mut server.client();
    add(client, 0..2_000);
    let (mut cursor, mut seen, mut len) = ("0".to_owned(), BTreeSet::new(), 2_000);
    while seen.is_empty() || cursor != "0" {
        let reply = client.run(&format!("ZSCAN z {cursor} COUNT 100"));
        cursor = reply.items()[0].text().to_owned();
        assert!(numbers(&reply.items()[1]).into_iter().all(|number| seen.insert(number)));
        add(client, len..len + 50);
        len += 50;
    }
    assert_eq!(seen.range(..2_000).count(), 2_000);
}

#[test]
fn random_members_repeat_only_for_a_negative_count() {
    let server = Server::start(1, Engine::Memory);
    let client = &mut server.client();
    for (len, encoding) in [(128, "listpack"), (129, "skiplist")] {
        client.run("DEL z");
        add(client, 0..len);
        assert_eq!(client.run("OBJECT ENCODING z").text(), encoding);
        for count in [3, 100, 500] {
            let picked = numbers(&client.run(&format!("ZRANDMEMBER z {count} WITHSCORES")));
            assert_eq!(picked.len(), count.min(len));
            assert_eq!(picked.iter().collect::<BTreeSet<_>>().len(), picked.len());
        }
        assert_eq!(numbers(&client.run("ZRANDMEMBER z -500 WITHSCORES")).len(), 500);
        assert!(client.run("ZRANDMEMBER z -99999999999").error().contains("limit"));
    }
}

#[test]
fn minus_zero_and_negative_offsets_do_not_depend_on_size() {
    let server = Server::start(1, Engine::Memory);
    let client = &mut server.client();
    for len in [2, 200] {
        client.run("DEL z");
        add(client, 0..len);
        client.run("ZADD z -0 m1");
        assert_eq!(client.run("ZSCORE z m1").text(), "0");
        assert!(client.run("ZRANGE z -inf +inf BYSCORE LIMIT -1 5").items().is_empty());
    }
}

#[test]
fn sort_does_not_multiply_a_value_without_bound() {
    let server = Server::start(3, Engine::Memory);
    let client = &mut server.client();
    client.call(&["SET", "big1", &"x".repeat(1 << 20)]);
    client.run_all(&vec!["RPUSH l 1"; 1_100]);
    client.run("SET out kept");
    assert!(client.run("SORT l GET big* STORE out").error().contains("limit of 1 GB"));
    assert_eq!(client.run("GET out").text(), "kept");
    let long = format!("*{}", "x".repeat(5_000));
    assert!(client.call(&["SORT", "l", "BY", &long]).error().contains("limit of 4 KB"));
}
