//! CLIENT TRACKING.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};

use super::{as_in_valkey, replies};
use crate::harness::{
    Client, Engine, Link, Protocol, Server, Value, on_each_server, wait_for, wait_until,
};

fn invalidation(key: &str) -> Value {
    Value::Push(vec![Value::bulk("invalidate"), Value::Array(vec![Value::bulk(key)])])
}

/// The keys of an invalidation, or `None` for a reply.
fn invalidated(value: &Value) -> Option<&[Value]> {
    let Value::Push(push) = value else { return None };
    Some(if push[1].is_null() { &push[1..] } else { push[1].items() })
}

fn tracker(server: &Server, options: &str) -> Client {
    let mut client = server.client().resp3();
    assert_eq!(client.run(format!("CLIENT TRACKING ON {options}").trim()), Value::ok());
    client
}

#[test]
fn the_options_are_checked_as_in_valkey() {
    let lines = "CLIENT TRACKINGINFO; CLIENT GETREDIR; CLIENT CACHING yes; CLIENT TRACKING maybe
CLIENT TRACKING on what; CLIENT TRACKING on PREFIX a; CLIENT TRACKING on BCAST PREFIX
CLIENT TRACKING on REDIRECT 99999; CLIENT TRACKING on REDIRECT x; CLIENT TRACKING on OPTIN OPTOUT
CLIENT TRACKING on BCAST OPTIN; CLIENT TRACKING on BCAST PREFIX a PREFIX ab
CLIENT TRACKING on BCAST PREFIX b; CLIENT TRACKING on BCAST PREFIX bc; CLIENT TRACKING on
CLIENT TRACKING on BCAST PREFIX a NOLOOP; CLIENT TRACKINGINFO; CLIENT GETREDIR; CLIENT TRACKING off
CLIENT TRACKING on BCAST; CLIENT TRACKINGINFO; CLIENT TRACKING off; CLIENT TRACKING on OPTIN
CLIENT TRACKING on OPTOUT; CLIENT CACHING no; CLIENT CACHING x; CLIENT CACHING yes
CLIENT TRACKINGINFO; CLIENT TRACKING on; CLIENT CACHING yes; CLIENT TRACKING on BCAST
CLIENT TRACKING on OPTOUT; CLIENT CACHING no; CLIENT TRACKINGINFO; RESET; CLIENT TRACKINGINFO";
    as_in_valkey(|address| replies(&mut Client::connect(address).resp3(), lines));
}

/// Before `|` is what the tracker sends, and after it what another client then does.
const STORIES: &str = "\
CLIENT TRACKING on; GET a; MGET b c d; HGET h f | SET a 1; SET a 2; MSET b 1 c 1; HSET h f 1; SET e 1
GET a; GET absent; TTL b; EXISTS c | DEL absent; EXPIRE b 100; RENAME a z; SETNX c 2; GET d
INCR n; GET m; SET m 1 | INCR n; DEL c d
MULTI; GET p; LLEN q; EXEC | MULTI; SET p 1; RPUSH q 1; EXEC
GET a; GET b | EVAL redis.call('del',KEYS[1],KEYS[1]);redis.call('mset','a',1,'b',1,'c',1) 1 z
GET z | EVAL redis.call('set',KEYS[1],1);redis.call('mget','a','b','c',0) 1 z
EVAL redis.call('get',KEYS[1]) 1 y | SET y 1
GET a | FLUSHALL; SET a 1
CLIENT TRACKING on NOLOOP; GET a; SET a 2; GET b | SET a 3; SET b 1
CLIENT TRACKING on OPTIN; GET a; CLIENT CACHING yes; GET b; GET c | MSET a 1 b 1 c 1
CLIENT CACHING yes; EVAL redis.call('get',KEYS[1]);redis.pcall('del','e','f','g') 1 a | SET a 2
CLIENT CACHING yes; MULTI; GET a; GET b; EXEC; GET c | MSET a 1 b 1 c 1
CLIENT TRACKING off; CLIENT TRACKING on OPTOUT; GET a; CLIENT CACHING no; GET b; GET c | DEL a b c
GET a; CLIENT TRACKING off | SET a 1
CLIENT TRACKING on BCAST PREFIX u: PREFIX v; GET a | SET a 1; MSET u:1 1 u 1 v 1; SADD vs 1
SET u:own 1 | DEL u:1 u:absent; FLUSHDB
CLIENT TRACKING on BCAST NOLOOP PREFIX w; SET w1 1 | SET w2 1
RESET; HELLO 3 | SET w3 1";

#[test]
fn the_same_keys_are_invalidated_as_in_valkey() {
    as_in_valkey(|address| {
        let (mut tracker, mut other) = (Client::connect(address).resp3(), Client::connect(address));
        let story = |line: &str| {
            let (own, theirs) = line.split_once(" | ").unwrap();
            tracker.send_lines(&own.split("; ").collect::<Vec<_>>());
            let mut heard = tracker.drain();
            replies(&mut other, theirs);
            // A reply to a tracker comes no sooner than the invalidations of earlier writes.
            heard.extend([tracker.drain(), tracker.drain()].concat());
            let mut keys: Vec<_> =
                heard.iter().filter_map(invalidated).flatten().cloned().collect();
            keys.sort();
            (line.to_owned(), keys)
        };
        STORIES.lines().map(story).collect()
    });
}

#[test]
fn expiry_is_announced_without_a_request() {
    on_each_server(|server| {
        let (mut reader, mut follower) = (tracker(server, "NOLOOP"), tracker(server, "BCAST"));
        reader.run_all(&["MULTI", "SET k v PX 30", "GET k", "EXEC"]);
        assert_eq!(reader.read(), invalidation("k"));
        assert_eq!(follower.read_many(2), [invalidation("k"), invalidation("k")]);
        reader.run_all(&["MULTI", "HSET h a 1 b 2", "HPEXPIRE h 30 FIELDS 1 a", "HLEN h", "EXEC"]);
        assert_eq!(reader.read(), invalidation("h"));
    });
}

#[test]
fn a_write_that_has_been_announced_survives_a_crash() {
    let mut server = Server::start(3, Engine::Durable);
    let (mut follower, mut writer) = (tracker(&server, "BCAST"), server.client());
    writer.run_all(&["SET k 0", "CONFIG SET merge-window-us 300000"]);
    follower.read();
    writer.send_lines(&["INCR k", "INCR k"]);
    assert_eq!(follower.read_many(2), [invalidation("k"), invalidation("k")]);
    server.kill();
    server.restart();
    assert_eq!(server.client().run("GET k"), Value::bulk("2"));
}

#[test]
fn invalidations_can_be_redirected_or_native() {
    on_each_server(|server| {
        let (mut listener, mut writer) = (server.client(), server.client());
        let id = listener.run("CLIENT ID").integer();
        listener.run("SUBSCRIBE __redis__:invalidate");
        let mut reader = tracker(server, &format!("REDIRECT {id}"));
        assert_eq!(reader.run_all(&["GET k", "CLIENT GETREDIR"])[1].integer(), id);
        let mut native = Link::connect(server.address(), Protocol::Native);
        native.run_all(&["CLIENT TRACKING on", "GET k"]);
        writer.run_all(&["SET k v", "FLUSHALL"]);
        for keys in [Value::Array(vec![Value::bulk("k")]), Value::NullBulk] {
            let expected = [Value::bulk("message"), Value::bulk("__redis__:invalidate"), keys];
            assert_eq!(listener.read().items(), expected);
        }
        assert_eq!(native.read().items(), invalidation("k").items());

        drop(listener);
        wait_until("the listener to go", || writer.info("pubsub_clients") == 0);
        reader.run("GET k");
        writer.run("SET k v");
        assert_eq!(
            reader.read().items(),
            [Value::bulk("tracking-redir-broken"), Value::Integer(id)]
        );
    });
}

#[test]
fn a_full_table_invalidates_what_it_forgets() {
    let server = Server::start(3, Engine::Memory);
    let (mut admin, mut reader) = (server.client(), tracker(&server, ""));
    admin.run("CONFIG SET tracking-table-max-keys 30");
    reader.send_lines(&(0..500).map(|key| format!("GET {key}")).collect::<Vec<_>>());
    let mut heard = [reader.drain(), reader.drain()].concat();
    assert_eq!(admin.info("tracking_total_keys"), 30);
    admin.run_all(&(0..500).map(|key| format!("SET {key} v")).collect::<Vec<_>>());
    heard.extend([reader.drain(), reader.drain()].concat());
    let keys: Vec<_> = heard.iter().filter_map(invalidated).flatten().collect();
    assert_eq!((keys.len(), keys.iter().collect::<BTreeSet<_>>().len()), (500, 500));
}

/// Reads keys through a cache until told to stop. An invalidation that was lost, or that overtook
/// its read, leaves a stale value in the cache that it returns.
fn cache(client: &mut Client, keys: &[String], stop: &AtomicBool) -> HashMap<Value, Value> {
    let mut cache = HashMap::new();
    let next_reply = |cache: &mut HashMap<Value, Value>, client: &mut Client| loop {
        let value = client.read();
        match invalidated(&value) {
            Some(keys) => keys.iter().for_each(|key| _ = cache.remove(key)),
            None => return value,
        }
    };
    let mut rounds_left = 3;
    while rounds_left > 0 {
        rounds_left -= usize::from(stop.load(Ordering::SeqCst));
        let missing: Vec<_> =
            keys.iter().filter(|it| !cache.contains_key(&Value::bulk(it))).collect();
        let gets = missing.iter().map(|key| format!("GET {key}"));
        client.send_lines(&gets.chain(["PING".to_owned()]).collect::<Vec<_>>());
        for key in missing {
            let value = next_reply(&mut cache, client);
            cache.insert(Value::bulk(key), value);
        }
        next_reply(&mut cache, client);
    }
    cache
}

#[test]
fn no_cache_is_left_stale_by_racing_writes_and_hot_copies() {
    for engine in [Engine::Memory, Engine::Durable] {
        let server = Server::start(3, engine);
        let mut writer = server.client();
        let keys: Vec<_> = (0..24).map(|key| format!("k{key}")).collect();
        writer.run("HOT.MARK PREFIX k");
        wait_for("copies to be read", || {
            writer.run_all(&keys.iter().map(|key| format!("GET {key}")).collect::<Vec<_>>());
            (writer.info("hot_copy_hits") > 0).then_some(())
        });
        let mut random = fastrand::Rng::with_seed(5);
        let mut readers = ["", "", "", "BCAST", "BCAST", "OPTOUT"].map(|it| tracker(&server, it));
        for _ in 0..10 {
            let (stop, keys) = (&AtomicBool::new(false), &keys);
            std::thread::scope(|scope| {
                let caches = readers.each_mut().map(|it| scope.spawn(|| cache(it, keys, stop)));
                for _ in 0..8 {
                    let [a, b] = [(); 2].map(|()| random.choice(keys).unwrap());
                    let number = random.u32(..);
                    let lines = [
                        format!("INCR {a}"),
                        format!("MSET {a} {number} {b} {number}"),
                        format!("COPY {a} {b} REPLACE"),
                    ];
                    writer.run_all(&lines[random.usize(..3)..]);
                }
                stop.store(true, Ordering::SeqCst);
                for (key, cached) in caches.into_iter().flat_map(|it| it.join().unwrap()) {
                    let stored = writer.call(&["GET", key.text()]);
                    assert!(cached == stored || (cached.is_null() && stored.is_null()), "{key:?}");
                }
            });
        }
    }
}
