//! What the memory engine does at `maxmemory`.

use super::{MB, assert_oom, assert_settles_at, fill, limited, present, try_fill};
use crate::harness::{Engine, Launch, Value, wait_until};

#[test]
fn by_default_it_evicts_and_keeps_what_is_used() {
    for cores in [1, 3] {
        let server = limited(cores, 2 * MB).start();
        let mut client = server.client();
        assert_eq!(client.info_text("maxmemory_policy"), "allkeys-lru");
        fill(&mut client, "old", 0..3_000);
        fill(&mut client, "used", 0..100);
        (0..2).for_each(|_| _ = present(&mut client, "used", 0..100));
        fill(&mut client, "scan", 0..6_000);
        assert_settles_at(&mut client, 2 * MB);
        assert!(present(&mut client, "used", 0..100) > 90);
        wait_until("each key to be counted", || {
            client.run("DBSIZE").integer() as u64 + client.info("evicted_keys") == 9_100
        });
    }
}

#[test]
fn a_shard_that_takes_all_writes_gets_the_memory_of_the_others() {
    let server = limited(3, 2 * MB).start();
    let mut client = server.client();
    fill(&mut client, "any", 0..2_500);
    fill(&mut client, "{one}", 0..8_000);
    assert_settles_at(&mut client, 2 * MB);
    let kept = present(&mut client, "any", 0..2_500) as i64;
    let (all, in_one) = (client.run("DBSIZE").integer(), present(&mut client, "{one}", 0..8_000));
    assert!(in_one > 900 && all - kept > 900, "{in_one} and {kept} of {all}");
}

#[test]
fn scripts_and_transactions_evict_as_they_write() {
    for cores in [1, 3] {
        let server = limited(cores, MB).start();
        let mut client = server.client();
        let script = "for n = 1, 5000 do redis.call('set', '{s}' .. n, string.rep('v', 990)) end \
            return redis.call('dbsize')";
        let inside = client.call(&["EVAL", script, "1", "{s}"]).integer();
        assert!((800..1_300).contains(&inside), "{inside} keys on {cores} cores");

        let sets = (0..5_000).map(|n| format!("SET t{n} {}", "v".repeat(990)));
        let lines =
            ["MULTI".into()].into_iter().chain(sets).chain(["DBSIZE".into(), "EXEC".into()]);
        let replies = client.run_all(&Vec::from_iter(lines));
        let inside = replies[5_002].items()[5_000].integer();
        assert!((800..1_400).contains(&inside), "{inside} keys on {cores} cores");
        assert_settles_at(&mut client, MB);
        assert_eq!(client.run("DBSIZE").integer() as u64 + client.info("evicted_keys"), 10_000);
    }
}

#[test]
fn a_lowered_limit_is_reached_without_writes_and_everyone_hears_of_it() {
    let server = limited(3, 0).with("notify-keyspace-events", "Ee").start();
    let [mut client, mut watcher, mut listener] = [(); 3].map(|()| server.client());
    let mut tracker = server.client().resp3();
    let library = "#!lua name=kept\nredis.register_function('one', function() return 1 end)";
    client.call(&["FUNCTION", "LOAD", library]);
    fill(&mut client, "k", 0..4_000);
    client.run("CONFIG SET maxmemory 1mb");
    assert_settles_at(&mut client, MB);

    let left = client.run("KEYS *").items().len();
    let key = client.run("RANDOMKEY").text().to_owned();
    watcher.run(&format!("WATCH {key}"));
    tracker.run_all(&["CLIENT TRACKING ON", &format!("GET {key}")]);
    listener.run("SUBSCRIBE __keyevent@0__:evicted");
    client.run("CONFIG SET maxmemory 1");
    assert!(listener.read_many(left).iter().any(|message| message.items()[2].text() == key));
    assert_eq!(tracker.read().items()[1].items(), [Value::bulk(&key)]);
    assert_eq!((client.run("DBSIZE").integer(), client.info("evicted_keys")), (0, 4_000));
    assert_oom(&client.run("SET k v"));
    client.run("CONFIG SET maxmemory 0");
    let exec = watcher.run_all(&["MULTI", "PING", "EXEC"]).remove(2);
    assert_ne!(exec, Value::Array(vec![Value::simple("PONG")]));
    assert_eq!(client.run("FCALL one 0").integer(), 1);
}

#[test]
fn a_volatile_policy_takes_only_keys_with_a_ttl_and_then_refuses() {
    for cores in [1, 3] {
        let server = limited(cores, 2 * MB).with("maxmemory-policy", "volatile-ttl").start();
        let mut client = server.client();
        fill(&mut client, "kept", 0..1_000);
        assert_eq!(try_fill(&mut client, "ttl", 0..4_000, 990, " EX 1000"), 0);
        assert_settles_at(&mut client, 2 * MB);
        let evicted = client.info("evicted_keys");
        assert_oom(&client.run("SETRANGE large 1500000 x"));
        assert_eq!(client.info("evicted_keys"), evicted);

        let refused = try_fill(&mut client, "more", 0..3_000, 990, "");
        assert!(refused > 1_000, "{refused} on {cores} cores");
        assert_eq!(present(&mut client, "kept", 0..1_000), 1_000);
        assert_eq!(present(&mut client, "more", 0..3_000), 3_000 - refused);
    }
}

#[test]
fn a_write_that_could_never_fit_evicts_nothing_and_a_large_one_that_can_stays() {
    for cores in [1, 3] {
        let server = limited(cores, 2 * MB).start();
        let (mut client, huge) = (server.client(), "x".repeat(3 << 20));
        fill(&mut client, "k", 0..1_500);
        let pipeline = [
            "SET k0 v".to_owned(),
            format!("SET a {huge}"),
            format!("MSET a 1 b {huge} c 1 d 1"),
            format!("RPUSH a {huge}"),
            "SETRANGE a 3000000 x".into(),
            "SETBIT a 30000000 1".into(),
            "BITFIELD a SET u8 30000000 1".into(),
        ];
        client.run_all(&pipeline)[1..].iter().for_each(assert_oom);
        assert_oom(&client.call(&["EVAL", "return redis.call('set', 'a', ARGV[1])", "0", &huge]));
        assert_eq!((client.run("DBSIZE").integer(), client.info("evicted_keys")), (1_500, 0));

        assert_eq!(client.call(&["SET", "large", &huge[..1 << 20]]), Value::ok());
        assert_settles_at(&mut client, 2 * MB);
        assert_eq!(client.run("STRLEN large").integer(), 1 << 20);
    }
}

#[test]
fn the_policy_takes_the_names_of_redis_and_the_durable_engine_loses_nothing() {
    let server = Launch::new(1, Engine::Durable).start();
    let mut client = server.client();
    let policy = "maxmemory-policy";
    assert_eq!(client.run(&format!("CONFIG GET {policy}")).field(policy).text(), "noeviction");
    for name in ["volatile-lfu", "volatile-random", "noeviction", "allkeys-random", "allkeys-lfu"] {
        assert_eq!(client.run(&format!("CONFIG SET {policy} {name}")), Value::ok());
        assert_eq!(client.run(&format!("CONFIG GET {policy}")).field(policy).text(), name);
    }
    assert!(client.run(&format!("CONFIG SET {policy} lru")).error().contains("allkeys-lru"));
    fill(&mut client, "k", 0..2_000);
    client.run("CONFIG SET maxmemory 1mb");
    assert_eq!(client.info_text("maxmemory_policy"), "noeviction");
    assert_eq!(present(&mut client, "k", 0..2_000), 2_000);
}
