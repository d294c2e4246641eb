//! DUMP and RESTORE, between Heatsink and its peers.

use super::{as_in_valkey, replies};
use crate::harness::{Client, Engine, Peer, Server, Value};

const SIZES: [usize; 3] = [1, 20, 700];

/// Makes a key of each type in each size, which between them take every encoding.
fn fill(client: &mut Client) {
    let mut lines = vec!["XGROUP CREATE stream:empty g $ MKSTREAM".to_owned()];
    let numbers = [0, -1, 127, 128, -4096, 4096, 40_000, -9_000_000, 1 << 40, i64::MIN];
    let mut texts: Vec<_> = numbers.iter().map(i64::to_string).collect();
    texts.extend(
        [0, 63, 64, 126, 4095, 4096, 16_378, 70_000].map(|len| "ab".repeat(len)[..len].to_owned()),
    );
    for (index, text) in texts.iter().enumerate() {
        lines.push(format!("SET string:{index} {text}"));
        lines.push(format!("RPUSH list:texts {text}"));
        lines.push(format!("XADD stream:texts {}-0 {text} {text}", index + 1));
    }
    for size in SIZES {
        for n in 0..size {
            let (number, score) =
                (numbers[n % numbers.len()], ["1.5", "-inf", "3", "1e300"][n % 4]);
            lines.extend([
                format!("RPUSH list:{size} element{n} {number}"),
                format!("SADD set:{size} member{n}"),
                format!("SADD set:numbers{size} {}", number / 2 + n as i64),
                format!("ZADD zset:{size} {score} member{n}"),
                format!("HSET hash:{size} field{n} {number}"),
                format!("HSET hash:expiring{size} field{n} {number}"),
                format!(
                    "XADD stream:{size} {}-{} name{} {number} b c",
                    1 + n * 1000,
                    9 - n % 9,
                    n % 3
                ),
            ]);
        }
        lines.extend([
            format!("HPEXPIREAT hash:expiring{size} 4000000000000 FIELDS 1 field0"),
            format!("HPEXPIREAT hash:expiring{size} 4000000005000 FIELDS 1 field7"),
            format!("XGROUP CREATE stream:{size} g 0"),
            format!("XGROUP CREATE stream:{size} late $"),
            format!("XGROUP CREATECONSUMER stream:{size} g idle"),
            format!("XREADGROUP GROUP g one COUNT 3 STREAMS stream:{size} >"),
            format!("XREADGROUP GROUP g two COUNT 4 STREAMS stream:{size} >"),
            format!("XDEL stream:{size} 1001-8 12001-6"),
        ]);
    }
    for chunk in lines.chunks(500) {
        let replies = client.run_all(chunk);
        assert_eq!(replies.iter().find(|reply| matches!(reply, Value::Error(_))), None);
    }
}

/// All that can be read of a key, in a form that is the same on every server.
fn contents(client: &mut Client, key: &str) -> Vec<Value> {
    let mut read = |line: &str| client.run(&line.replace('#', key));
    let sorted = |reply: Value, width| {
        let mut parts: Vec<_> = reply.items().chunks(width).map(<[_]>::to_vec).collect();
        parts.sort();
        parts.concat()
    };
    match key.split(':').next().unwrap() {
        "string" => vec![read("GET #")],
        "list" => vec![read("LRANGE # 0 -1")],
        "set" => sorted(read("SMEMBERS #"), 1),
        "zset" => vec![read("ZRANGE # 0 -1 WITHSCORES")],
        "hash" => {
            let deadlines = read("HPEXPIRETIME # FIELDS 3 field0 field1 field7");
            [sorted(read("HGETALL #"), 2), vec![deadlines]].concat()
        }
        _ => {
            let info = read("XINFO STREAM # FULL COUNT 0");
            let names = "length last-generated-id max-deleted-entry-id entries-added entries";
            let mut found: Vec<_> = names.split(' ').map(|name| info.field(name).clone()).collect();
            for group in info.field("groups").items() {
                let names = ["name", "last-delivered-id", "entries-read", "pending", "consumers"];
                found.extend(names.map(|name| group.field(name).clone()));
            }
            found
        }
    }
}

fn restore(client: &mut Client, key: &str, ttl: &str, payload: &[u8], options: &str) -> Value {
    let head = [b"RESTORE", key.as_bytes(), ttl.as_bytes(), payload];
    let options = options.split_whitespace().map(str::as_bytes);
    client.call(&head.into_iter().chain(options).collect::<Vec<_>>())
}

/// Copies the keys that match a pattern, and requires them to read the same afterwards.
fn copy(from: &mut Client, to: &mut Client, pattern: &str) {
    let keys = from.call(&["KEYS", pattern]);
    assert!(!keys.items().is_empty());
    for key in keys.items().iter().map(Value::text) {
        let payload = from.call(&["DUMP", key]);
        assert_eq!(restore(to, key, "0", payload.bytes(), "REPLACE"), Value::ok(), "{key}");
        assert!(contents(to, key) == contents(from, key), "{key} differs");
    }
}

#[test]
fn every_type_goes_from_valkey_through_a_restart_and_back() {
    let (valkey, mut server) = (Peer::valkey(), Server::start(3, Engine::Durable));
    fill(&mut valkey.client());
    copy(&mut valkey.client(), &mut server.client(), "*");
    server.restart();
    let (target, mut original) = (Peer::valkey(), valkey.client());
    // It then checks every byte of a listpack.
    target.client().run("CONFIG SET sanitize-dump-payload yes");
    copy(&mut server.client(), &mut target.client(), "*");
    for key in original.run("KEYS *").items().iter().map(Value::text) {
        assert!(contents(&mut target.client(), key) == contents(&mut original, key), "{key}");
    }
    let backwards = "XREVRANGE stream:texts + -";
    assert!(target.client().run(backwards) == original.run(backwards));
}

#[test]
fn every_type_comes_from_redis() {
    let (redis, server) = (Peer::redis(), Server::start(1, Engine::Memory));
    let (mut from, mut to) = (redis.client(), server.client());
    fill(&mut from);
    from.run("XADD stream:once IDMP producer message * a b").text();
    copy(&mut from, &mut to, "*");
    for pattern in ["[slz]*", "hash:[0-9]*"] {
        copy(&mut to, &mut from, pattern);
    }

    assert_eq!(from.run("XNACK stream:20 g FAIL IDS 1 1-9").integer(), 1);
    let payload = from.run("DUMP stream:20");
    assert_eq!(restore(&mut to, "released", "0", payload.bytes(), ""), Value::ok());
    let pending = to.run("XPENDING released g - + 1");
    assert_eq!(pending.items()[0].items()[..2], ["1-9", ""].map(Value::bulk));
}

#[test]
fn the_options_and_errors_are_valkeys() {
    as_in_valkey(|address| {
        let mut client = Client::connect(address);
        let payload = client.run_all(&["SET k value", "DUMP k"]).remove(1);
        let cases = "k 0 ; k x ; k 0 REPLACE; a -1 ; a x ; a 0 WHAT; a 0 FREQ; a 0 FREQ 256; \
            a 0 FREQ x; a 0 IDLETIME -1; a 0 IDLETIME 1 FREQ 1; a 0 FREQ 1 IDLETIME 1; a 0 FREQ 5; \
            b 4000000000000 ABSTTL IDLETIME 9; c 1 ABSTTL; k 1 ABSTTL REPLACE; d 9000000 ";
        let mut heard = Vec::new();
        for case in cases.split("; ") {
            let words: Vec<_> = case.splitn(3, ' ').collect();
            let reply = restore(&mut client, words[0], words[1], payload.bytes(), words[2]);
            heard.push((case.to_owned(), vec![reply]));
        }
        assert!((8_000_000..=9_000_000).contains(&client.run("PTTL d").integer()));
        let rest = "MGET k a b c d; PEXPIRETIME b; TTL a; DUMP absent; RESTORE e 0 x; \
            RESTORE e 0 0123456789abcdef; RESTORE a 0 x REPLACE; GET a";
        [heard, replies(&mut client, rest)].concat()
    });
}
