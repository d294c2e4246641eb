//! The durable engine with more data than memory.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::harness::{Client, Engine, Launch, Server, Value, wait_until};

const VALUE_BYTES: usize = 1000;
const KEYS: usize = 10_000;

fn value(version: usize) -> String {
    format!("{version:-<VALUE_BYTES$}")
}

fn fill(client: &mut Client, keys: impl Iterator<Item = usize>, options: &str) {
    let lines: Vec<_> = keys.map(|n| format!("SET key:{n} {}{options}", value(n))).collect();
    for chunk in lines.chunks(500) {
        assert!(client.run_all(chunk).iter().all(|reply| *reply == Value::ok()));
    }
}

/// A server that holds ten times its memory.
fn crowded(cores: usize) -> (Server, Client) {
    let server = Launch::new(cores, Engine::Durable).with("maxmemory", "1mb").start();
    let mut client = server.client();
    fill(&mut client, 0..KEYS, "");
    wait_until("rows to leave memory", || client.info("used_memory") <= 1 << 20);
    (server, client)
}

/// Moves every row out of memory, and then allows `maxmemory`.
fn chill(client: &mut Client, maxmemory: &str) {
    assert_eq!(client.run("CONFIG SET maxmemory 1"), Value::ok());
    wait_until("every row to leave memory", || client.info("resident_keys") == 0);
    assert_eq!(client.run(&format!("CONFIG SET maxmemory {maxmemory}")), Value::ok());
}

fn names(reply: &Value) -> Vec<String> {
    reply.items().iter().map(|key| key.text().to_owned()).collect()
}

fn scan(client: &mut Client, options: &str, mut between: impl FnMut(&mut Client)) -> Vec<String> {
    let (mut cursor, mut found) = ("0".to_owned(), Vec::new());
    loop {
        let reply = client.run(&format!("SCAN {cursor} {options}"));
        cursor = reply.items()[0].text().to_owned();
        assert!(cursor.parse::<u64>().unwrap() < 1 << 53);
        found.extend(names(&reply.items()[1]));
        if cursor == "0" {
            found.sort();
            return found;
        }
        between(client);
    }
}

#[test]
fn ten_times_the_memory_is_read_written_listed_and_counted_exactly() {
    for cores in [1, 3] {
        let (mut server, mut client) = crowded(cores);
        let mut model: BTreeMap<_, _> = (0..KEYS).map(|n| (format!("key:{n}"), value(n))).collect();
        let mut rng = Rng::with_seed(cores as u64);
        for round in 0..40 {
            let (mut lines, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..100 {
                let [key, other] = [(); 2].map(|()| format!("key:{}", rng.usize(..KEYS + 500)));
                let read = |key: &String| model.get(key).map(Value::bulk);
                let (line, reply) = match rng.u8(..6) {
                    0 => (format!("DEL {key}"), vec![model.remove(&key).map(|_| Value::bulk("1"))]),
                    1 => {
                        model.insert(key.clone(), value(round));
                        (format!("SET {key} {}", value(round)), vec![Some(Value::ok())])
                    }
                    2 => (format!("MGET {key} {other}"), vec![read(&key), read(&other)]),
                    _ => (format!("GET {key}"), vec![read(&key)]),
                };
                lines.push(line);
                expected.push(reply);
            }
            for ((line, reply), expected) in lines.iter().zip(client.run_all(&lines)).zip(expected)
            {
                let found = match &line[..3] {
                    "DEL" => vec![(reply.integer() == 1).then(|| Value::bulk("1"))],
                    "MGE" => {
                        reply.items().iter().map(|it| (!it.is_null()).then(|| it.clone())).collect()
                    }
                    _ => vec![(!reply.is_null()).then_some(reply)],
                };
                assert!(found == expected, "{line:.40} in round {round}");
            }
            if round % 20 == 19 {
                server.restart();
                client = server.client();
            }
            if round % 10 == 9 {
                let keys: Vec<_> = model.keys().cloned().collect();
                assert_eq!(client.run("DBSIZE").integer(), keys.len() as i64);
                let mut listed = names(&client.run("KEYS *"));
                listed.sort();
                assert!(listed == keys, "KEYS in round {round}");
                // Rows are still moving between memory and disk, so some may come twice.
                let mut scanned = scan(&mut client, "COUNT 700", |_| {});
                scanned.dedup();
                assert!(scanned == keys, "SCAN in round {round}");
                assert!(model.contains_key(client.run("RANDOMKEY").text()));
            }
        }
        assert!(client.info("used_memory") < 3 << 20);
    }
}

#[test]
fn a_scan_meets_each_key_once_and_misses_none_while_memory_changes() {
    let (_server, mut client) = crowded(2);
    fill(&mut client, KEYS - 100..KEYS + 100, "");
    let all: BTreeSet<_> = (0..KEYS + 100).map(|n| format!("key:{n}")).collect();
    assert_eq!(client.run("RPUSH list a").integer(), 1);
    assert_eq!(scan(&mut client, "COUNT 900 TYPE list", |_| {}), ["list"]);
    chill(&mut client, "1mb");
    assert!(scan(&mut client, "COUNT 300 MATCH key:*", |_| {}).iter().eq(&all));

    let mut limits = ["1", "100mb", "100mb", "100mb", "100mb", "2mb"].into_iter().cycle();
    let mut rng = Rng::with_seed(1);
    let found = scan(&mut client, "COUNT 400 MATCH key:*", |client| {
        client.run(&format!("CONFIG SET maxmemory {}", limits.next().unwrap()));
        fill(client, (0..50).map(|_| rng.usize(..KEYS)), "");
    });
    assert!(found.into_iter().collect::<BTreeSet<_>>() == all);
}

#[test]
fn the_count_is_exact_after_writes_too_many_to_read_first() {
    let server = Launch::new(1, Engine::Durable).with("maxmemory", "1mb").start();
    let mut client = server.client();
    let pairs = |keys: std::ops::Range<usize>| keys.map(|n| format!(" {n} v")).collect::<String>();
    let mut keys = 0;
    while client.info("blind_writes") == 0 {
        // Half of each batch is new.
        keys += 20_000;
        let starts = (keys.max(40_000) - 40_000..keys).step_by(2000);
        client
            .run_all(&starts.map(|at| format!("MSET{}", pairs(at..at + 2000))).collect::<Vec<_>>());
    }
    let atomic =
        client.run_all(&["MULTI", "SET one more", "EVAL return(redis.call('DBSIZE')) 0", "EXEC"]);
    assert_eq!(atomic[3].items()[1].integer(), keys as i64 + 1);
    assert_eq!(client.run("DBSIZE").integer(), keys as i64 + 1);
    assert!(client.info_text("db0").starts_with(&format!("keys={},", keys + 1)));
}

#[test]
fn many_who_ask_for_one_cold_key_share_one_read() {
    let (server, mut client) = crowded(1);
    assert_eq!(
        client
            .run(&format!("SADD big{}", (0..5000).map(|n| format!(" m{n}")).collect::<String>()))
            .integer(),
        5000
    );
    chill(&mut client, "1mb");
    wait_until("the cache to fill", || client.info("used_memory") > 600 << 10);
    let mut askers: Vec<_> = (0..20).map(|_| server.client()).collect();
    let before = client.info("cold_reads");
    askers.iter_mut().for_each(|it| it.send_lines(&["SCARD big", "GET absent", "GET absent"]));
    for asker in &mut askers {
        let replies = asker.read_many(3);
        assert!(replies[0].integer() == 5000 && replies[1].is_null() && replies[2].is_null());
    }
    assert!((1..=2).contains(&(client.info("cold_reads") - before)));
}

#[test]
fn scripts_transactions_and_sort_get_cold_rows_without_the_core_reading() {
    for cores in [1, 3] {
        let (_server, mut client) = crowded(cores);
        let script =
            "local n = 0 for i = 1, 300 do n = n + #redis.call('GET', 'key:' .. i) end return n";
        assert_eq!(client.call(&["EVAL", script, "0"]).integer(), 300 * VALUE_BYTES as i64);
        let replies = client.run_all(&[
            "RPUSH order 700 701",
            "SORT order GET key:*",
            "MULTI",
            "STRLEN key:800",
            "RENAME key:801 key:802",
            "EXEC",
            "MOVE key:900 1",
        ]);
        assert_eq!(names(&replies[1]), [value(700), value(701)]);
        assert_eq!(replies[5].items()[0].integer(), VALUE_BYTES as i64);
        assert_eq!(replies[6].integer(), 1);
        assert_eq!(client.run("GET key:802").text(), value(801));
        assert!(client.info("cold_reads") > 250);
        assert!(client.info("cold_reads_blocking") < 10);
    }
}

#[test]
fn cold_keys_expire_without_being_asked_for() {
    let (mut server, mut client) = crowded(2);
    fill(&mut client, 0..2000, " PX 1500");
    assert_eq!(client.run("EXPIRE key:5000 1000").integer(), 1);
    chill(&mut client, "1mb");
    wait_until("the keys to go", || client.run("DBSIZE").integer() == KEYS as i64 - 2000);
    assert_eq!(client.info("expired_keys"), 2000);
    assert!(client.info_text("db0").contains("expires=1,"));
    fill(&mut client, 0..100, " PX 1000");
    server.restart();
    let mut client = server.client();
    wait_until("the keys to go", || client.run("DBSIZE").integer() == KEYS as i64 - 2000);
}

#[test]
fn data_that_fits_comes_back_into_memory() {
    let (mut server, mut client) = crowded(2);
    assert_eq!(client.info("partial_shards"), 2);
    assert_eq!(
        client.run_all(&["SWAPDB 0 3", "CONFIG SET maxmemory 1gb"]),
        [Value::ok(), Value::ok()]
    );
    wait_until("every row to be resident", || client.info("partial_shards") == 0);
    assert_eq!(client.info("resident_keys"), KEYS as u64);
    server.restart();
    let mut client = server.client();
    assert_eq!(client.run_all(&["SELECT 3", "GET key:7"])[1].text(), value(7));
    assert_eq!(client.run_all(&["FLUSHALL", "DBSIZE"])[1].integer(), 0);
    assert_eq!(client.info("partial_shards"), 0);
}

#[test]
fn a_key_cannot_outgrow_memory_and_can_still_shrink() {
    let server = Launch::new(2, Engine::Durable).with("maxmemory", "20mb").start();
    let mut client = server.client();
    let push = format!("RPUSH list {}", "x".repeat(2000));
    let replies: Vec<_> = (0..60).flat_map(|_| client.run_all(&vec![&push; 100])).collect();
    let len = client.run("LLEN list").integer() as usize;
    assert!((2500..5243).contains(&len), "{len}");
    for refused in &replies[len..] {
        assert!(refused.error().starts_with("OOM one key may take at most 10485760 bytes"));
    }
    chill(&mut client, "20mb");
    assert!(client.run(&push).error().starts_with("OOM one key"));
    assert!(
        client.call(&["SET", "text", &"x".repeat(11 << 20)]).error().starts_with("OOM one key")
    );
    assert_eq!(client.run_all(&["LTRIM list 0 9", &push])[1].integer(), 11);
}
