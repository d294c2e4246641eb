//! Scripts that use keys outside the shards that they were given.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;

use fastrand::Rng;

use super::tags;
use crate::harness::{Client, Engine, Peer, Server, Value, wait_until};

/// Writes whose replies, or whose results, would differ if they ran twice.
const WRITES: &[&str] = &[
    "'incr', K",
    "'append', K, V",
    "'setrange', K, N, V",
    "'set', K, V, 'get'",
    "'getdel', K",
    "'set', K, N, 'nx'",
    "'del', K",
    "'expire', K, 9000, 'nx'",
    "'persist', K",
    "'rename', K, L",
    "'renamenx', K, L",
    "'copy', K, L",
    "'msetnx', K, V, L, V",
    "'rpush', K, MANY",
    "'lpop', K, N",
    "'lpush', K, V",
    "'lmove', K, L, 'left', 'right'",
    "'lrem', K, 1, N",
    "'ltrim', K, 1, -2",
    "'hset', K, MANY",
    "'hincrby', K, N, 1",
    "'hdel', K, MANY",
    "'sadd', K, MANY",
    "'srem', K, MANY",
    "'sunionstore', K, K, L",
    "'smove', K, L, N",
    "'zadd', K, MANY",
    "'zincrby', K, 1, N",
    "'zpopmin', K, N",
    "'setbit', K, N, 1",
    "'hexpire', K, 9000, 'nx', 'fields', 1, N",
    "'xadd', K, '1-*', N, V",
    "'xtrim', K, 'maxlen', N",
    "'xgroup', 'create', K, 'g', 0, 'mkstream'",
    "'xreadgroup', 'group', 'g', N, 'count', 1, 'streams', K, '>'",
    "'xack', K, 'g', '1-0', '1-1'",
    "'zremrangebyrank', K, 0, N",
    "'zunionstore', K, 2, K, L",
];

const DIGEST: &str = "local kind = redis.call('type', KEYS[1]).ok
    local read = {string = {'get'}, list = {'lrange', 0, -1}, hash = {'hgetall'},
                  set = {'smembers'}, zset = {'zrange', 0, -1, 'withscores'}, none = {'exists'},
                  stream = {'xrange', '-', '+'}}
    local value = redis.call(read[kind][1], KEYS[1], unpack(read[kind], 2))
    if kind == 'hash' then for i = 1, #value, 2 do value[i] = value[i] .. '=' .. value[i + 1] end end
    if kind == 'hash' or kind == 'set' then table.sort(value) end
    return {kind, redis.sha1hex(cjson.encode(value)), math.min(redis.call('ttl', KEYS[1]), 0)}";

fn random_call(rng: &mut Rng, keys: &[String]) -> String {
    let arguments = rng.choice(WRITES).unwrap().split(", ").map(|word| match word {
        "K" | "L" => format!("'{}'", rng.choice(keys).unwrap()),
        "N" => rng.choice([0, 1, 2, 7, 150, 900]).unwrap().to_string(),
        "V" => format!("('{}'):rep({})", rng.digit(10), rng.choice([1, 3, 9000]).unwrap()),
        "MANY" => format!("many({}, {})", rng.usize(..9), rng.choice([2, 6, 300, 600]).unwrap()),
        word => word.to_owned(),
    });
    format!("redis.pcall({})", arguments.collect::<Vec<_>>().join(", "))
}

#[test]
fn a_script_that_strays_has_the_effect_of_one_run() {
    let (mut server, valkey) = (Server::start(3, Engine::Durable), Peer::valkey());
    let (mut ours, mut theirs, tags) = (server.client(), valkey.client(), tags());
    let keys_in = |tag: &String| ["a", "b", "c", "d"].map(|name| format!("{tag}{name}"));
    let rng = &mut Rng::with_seed(5);
    for round in 0..600 {
        let declared = &tags[rng.usize(..2)..rng.usize(2..=3)];
        let declared = &declared[..declared.len().min(rng.usize(1..=2))];
        let keys: Vec<_> = declared.iter().flat_map(keys_in).collect();
        let calls: Vec<_> = (0..rng.usize(1..8)).map(|_| random_call(rng, &keys)).collect();
        let stray = ["", "redis.call('dbsize')", "pcall(redis.call, 'mget', unpack(ARGV))"];
        let script = format!(
            "local function many(from, n) local t = {{}} for i = 1, n do t[i] = from + i end return unpack(t) end
             local replies = {{{}}} {} return replies -- {round}",
            calls.join(", "),
            rng.choice(stray).unwrap(),
        );
        let head = ["EVAL".to_owned(), script, declared.len().to_string()];
        let command = [&head[..], declared, &tags].concat();
        assert_eq!(ours.call(&command), theirs.call(&command), "round {round}: {calls:?}");
        if round % 100 == 99 {
            server.restart();
            ours = server.client();
        }
        let digest =
            |key| ["EVAL_RO", DIGEST, "1"].map(String::from).into_iter().chain([key]).collect();
        let digests: Vec<Vec<_>> = tags.iter().flat_map(keys_in).map(digest).collect();
        assert_eq!(ours.pipeline(&digests), theirs.pipeline(&digests), "round {round}: {calls:?}");
    }
}

#[test]
fn an_undone_run_is_not_announced() {
    let server = Server::start(3, Engine::Durable);
    let [here, there, _] = tags();
    let (mut client, mut subscriber) = (server.client(), server.client());
    subscriber.run("SUBSCRIBE news");
    let script =
        "redis.call('publish', 'news', redis.call('incr', KEYS[1])) redis.call('get', ARGV[1])";
    let before = client.info("merge_writes_in");
    client.call(&["EVAL", script, "1", &here, &there]);
    client.run("PUBLISH news end");
    assert_eq!(client.info("merge_writes_in"), before + 1);
    for expected in ["1", "end"] {
        assert_eq!(subscriber.read().items()[2].text(), expected);
    }
}

/// Adds one to the first key, which it declares, and to the second, which it does not.
fn bump(version: impl std::fmt::Display, first: &str, second: &str) -> Vec<String> {
    let script =
        format!("redis.call('incr', KEYS[1]) return redis.call('incr', ARGV[1]) -- {version}");
    ["EVAL", &script, "1", first, second].map(String::from).into()
}

fn numbers(client: &mut Client, keys: &[String]) -> Vec<i64> {
    let reply = client.call(&[&["MGET".to_owned()], keys].concat());
    reply
        .items()
        .iter()
        .map(|it| if it.is_null() { 0 } else { it.text().parse().unwrap() })
        .collect()
}

#[test]
fn later_commands_wait_for_the_second_run() {
    let server = Server::start(3, Engine::Durable);
    let (mut client, tags, mut rng) = (server.client(), tags(), Rng::with_seed(9));
    let mut counts = [0; 3];
    for round in 0..60 {
        let (mut commands, mut expected) = (Vec::new(), Vec::new());
        for step in 0..rng.usize(1..20) {
            let (a, b) = (rng.usize(..3), rng.usize(..3));
            let is_script = rng.bool();
            counts[a] += i64::from(is_script);
            counts[b] += 1;
            expected.push(Value::Integer(counts[b]));
            commands.push(match is_script {
                true => bump(format!("{round} {}", step % 3), &tags[a], &tags[b]),
                false => vec!["INCR".to_owned(), tags[b].clone()],
            });
        }
        if round % 4 == 0 {
            let commands =
                [vec![vec!["MULTI".into()]], commands, vec![vec!["EXEC".into()]]].concat();
            assert_eq!(client.pipeline(&commands).pop().unwrap().items(), expected);
        } else {
            assert_eq!(client.pipeline(&commands), expected, "round {round}");
        }
    }
}

#[test]
fn undeclared_keys_change_atomically_for_readers_and_across_a_kill() {
    let (mut server, tags) = (Server::start(3, Engine::Durable), tags());
    let pair = &tags[1..];
    for life in 0..4 {
        let (acknowledged, done) = (&AtomicI64::new(0), &AtomicBool::new(false));
        let start = numbers(&mut server.client(), pair)[0];
        thread::scope(|scope| {
            for writer in 0..3 {
                let mut client = server.client();
                scope.spawn(move || {
                    for n in 0.. {
                        let command = bump(
                            format!("{life} {writer} {}", n / 2),
                            &pair[n % 2],
                            &pair[1 - n % 2],
                        );
                        let sent = std::io::Write::write_all(
                            &mut client.stream(),
                            &crate::harness::encode(&command),
                        );
                        let Ok(reply) = sent.and_then(|()| client.try_read()) else { break };
                        acknowledged.fetch_max(reply.integer(), SeqCst);
                    }
                    assert!(done.load(SeqCst), "a connection broke before the kill");
                });
            }
            let mut reader = server.client();
            let torn = std::iter::repeat_with(|| numbers(&mut reader, pair))
                .find(|seen| seen[0] != seen[1] || seen[0] > start + 150);
            done.store(true, SeqCst);
            server.kill();
            assert!(torn.as_ref().is_some_and(|seen| seen[0] == seen[1]), "{torn:?}");
        });
        server.restart();
        let kept = numbers(&mut server.client(), pair);
        assert!(kept[0] == kept[1] && kept[0] >= acknowledged.load(SeqCst), "{kept:?}");
    }
}

#[test]
fn a_write_to_an_undeclared_key_revokes_its_copies() {
    let server = Server::start(3, Engine::Memory);
    let declared = &tags()[0];
    let (hot, mut clients) = (format!("{declared}hot"), [(); 3].map(|()| server.client()));
    clients[0].run_all(&[format!("SET {hot} 0"), format!("HOT.MARK KEY {hot}")]);
    for count in 1..=6 {
        let before = clients[0].info("hot_copy_hits");
        wait_until("a read from a copy", || {
            clients.iter_mut().for_each(|it| _ = it.run_all(&vec![format!("GET {hot}"); 50]));
            clients[0].info("hot_copy_hits") > before
        });
        assert_eq!(clients[count % 3].call(&bump(0, declared, &hot)).integer(), count as i64);
        for client in &mut clients {
            assert_eq!(client.run(&format!("GET {hot}")).text(), count.to_string());
        }
    }
    assert_eq!(clients[0].run(&format!("GET {declared}")).text(), "6");
}

#[test]
fn a_script_that_outgrows_its_undo_log_still_runs_once() {
    let server = Server::start(3, Engine::Memory);
    let script = "local value, runs = ('x'):rep(2^20), redis.call('incr', KEYS[1])
        for i = 1, 80 do redis.call('set', KEYS[1] .. 'big', value) end return runs";
    assert_eq!(server.client().call(&["EVAL", script, "1", &tags()[1]]), Value::Integer(1));
}

#[test]
fn waiters_are_served_after_the_script_and_leases_never_wait_in_it() {
    let server = Server::start(3, Engine::Memory);
    let (mut client, mut waiter) = (server.client(), server.client());
    let [list, other, _] = tags();
    waiter.send(&["BLPOP", &list, "0"]);
    wait_until("the waiter", || client.info("blocked_clients") == 1);
    let script = "redis.call('rpush', KEYS[1], 'a') redis.call('get', ARGV[1]) return redis.call('rpush', KEYS[1], 'b')";
    assert_eq!(client.call(&["EVAL", script, "1", &list, &other]), Value::Integer(2));
    assert_eq!(waiter.read().items()[1].text(), "a");

    assert_eq!(waiter.run(&format!("LEASE.GET {other}")).items()[0].text(), "load");
    let reply = client.call(&["EVAL", "return redis.pcall('lease.get', KEYS[1])", "1", &other]);
    assert!(reply.error().starts_with("WAITTIMEOUT"), "{reply:?}");
}
