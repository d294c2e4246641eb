//! Hot-key detection, marks and the `__hot__` channel.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use heatsink_client::{Command, blocking};

use crate::harness::{Client, Engine, Launch, Server, Value, drop_root, wait_for, wait_until};

/// A server on which any steady traffic is hot.
pub fn eager(cores: usize) -> Launch {
    Launch::new(cores, Engine::Memory).with("hot-period-ms", 20).with("hot-requests-per-sec", 10)
}

/// A server on which no traffic of a test is hot.
fn indifferent(cores: usize, engine: Engine) -> Launch {
    let launch = Launch::new(cores, engine).with("hot-period-ms", 20);
    launch.with("hot-requests-per-sec", 1_000_000_000).with("hot-bytes-per-sec", "1000gb")
}

fn native(server: &Server) -> blocking::Client {
    let client = blocking::Client::connect(server.address().to_string()).unwrap();
    client.with_timeout(crate::harness::PATIENCE)
}

/// Repeats `traffic` until `list` has an entry for `key` whose `hot` is as given.
#[track_caller]
fn entry(client: &mut Client, traffic: &[&str], list: &str, key: &str, hot: bool) -> Value {
    wait_for(&format!("{key} in {list}"), || {
        client.run_all(traffic);
        let wanted = |entry: &&Value| {
            entry.field("key").bytes() == key.as_bytes()
                && entry.field("hot").integer() == i64::from(hot)
        };
        client.run(list).items().iter().find(wanted).cloned()
    })
}

/// Each mark as `kind name db`.
fn marks(client: &mut Client) -> Vec<String> {
    let line = |mark: &Value| {
        let (kind, name) = (mark.field("kind").text(), mark.field("name").text());
        format!("{kind} {name} {}", mark.field("db").integer())
    };
    client.run("HOT.MARKS").items().iter().map(line).collect()
}

fn is_flagged(client: &blocking::Client, key: &str) -> bool {
    client.call(Command::new("GET").arg(key)).unwrap().hot
}

#[test]
fn every_kind_of_command_counts_its_keys() {
    let server = eager(3).start();
    let mut client = server.client().resp3();
    let reads = [
        (&["GET absent"][..], "absent"),
        (&["MGET a b c second"], "second"),
        (&["MULTI", "STRLEN queued", "EXEC"], "queued"),
    ];
    for (traffic, key) in reads {
        let found = entry(&mut client, traffic, "HOT.LIST READS COUNT 100", key, true);
        assert!(found.field("reads_per_sec").integer() > 0);
        assert_eq!(found.field("writes_per_sec").integer(), 0);
    }
    client.run("SELECT 3");
    for (traffic, key) in [("INCR stock", "stock"), ("MSET x 1 y 2", "y")] {
        let found = entry(&mut client, &[traffic], "HOT.LIST WRITES", key, true);
        assert!(found.field("writes_per_sec").integer() > 0);
        assert_eq!([found.field("reads_per_sec").integer(), found.field("db").integer()], [0, 3]);
    }
}

#[test]
fn a_large_value_is_hot_by_its_bytes() {
    let server = indifferent(2, Engine::Memory).with("hot-bytes-per-sec", "1mb").start();
    let mut client = server.client();
    client.call(&[b"SET".to_vec(), b"large".to_vec(), vec![7; 1 << 20]]);
    let traffic = ["GET small", "GET small", "GET large", "GET small"];
    let list = "HOT.LIST BYTES COUNT 1";
    let large = wait_for("a period of reads alone", || {
        let large = entry(&mut client, &traffic, list, "large", true);
        (large.field("writes_per_sec").integer() == 0).then_some(large)
    });
    let each = large.field("bytes_per_sec").integer() / large.field("reads_per_sec").integer();
    assert!((1 << 19..1 << 21).contains(&each), "{large:?}");
    entry(&mut client, &traffic, "HOT.LIST COUNT 1", "small", false);
}

#[test]
fn native_requests_are_counted_and_their_replies_flagged() {
    let server = eager(2).start();
    let client = native(&server);
    assert!(!is_flagged(&client, "viral"));
    wait_until("the flag", || is_flagged(&client, "viral"));
    wait_until("the list", || {
        client.get("viral").unwrap();
        client.hot_list(Default::default(), 1).unwrap().iter().any(|k| k.key == "viral" && k.hot)
    });
    assert!(!is_flagged(&client, "other"));
}

#[test]
fn thresholds_and_the_period_change_live() {
    let server = indifferent(2, Engine::Memory).with("hot-period-ms", 60_000).start();
    let mut client = server.client();
    for (change, hot) in [
        ("hot-period-ms 20", false),
        ("hot-requests-per-sec 1", true),
        ("hot-requests-per-sec 1000000000", false),
        ("hot-bytes-per-sec 1", true),
    ] {
        assert_eq!(client.run(&format!("CONFIG SET {change}")), Value::ok());
        entry(&mut client, &["GET key"], "HOT.LIST", "key", hot);
    }
    for name in ["hot-period-ms", "hot-requests-per-sec", "hot-bytes-per-sec"] {
        for bad in ["0", "-1", "soon"] {
            assert!(client.run(&format!("CONFIG SET {name} {bad}")).error().contains(name));
        }
    }
}

#[test]
fn the_channel_tells_when_a_key_turns_hot_and_cools() {
    let server = eager(2).start();
    let (mut client, mut listener) = (server.client(), server.client());
    listener.run("SUBSCRIBE __hot__");
    let parse = |message: Value| {
        assert_eq!(message.items()[1].text(), "__hot__");
        serde_json::from_str::<serde_json::Value>(message.items()[2].text()).unwrap()
    };
    let hot = parse(wait_for("an event", || {
        client.call(&[&b"GET"[..], b"\"\xff"]);
        listener.read_within(Duration::from_millis(1))
    }));
    assert_eq!([&hot["event"], &hot["key"], &hot["key_hex"]], ["hot", "\"\u{fffd}", "22ff"]);
    assert!(hot["reads_per_sec"].as_u64().unwrap() >= 10);
    let cool = parse(listener.read());
    assert_eq!([&cool["event"], &cool["key_hex"]], ["cool", "22ff"]);
}

#[test]
fn marks_make_keys_hot_until_removed() {
    let server = indifferent(3, Engine::Memory).start();
    let (mut client, native) = (server.client(), native(&server));
    let keys = ["sale:1", "sale:12", "other"];
    for (mark, covered) in [
        ("KEY sale:1", [true, false, false]),
        ("prefix sale:", [true, true, false]),
        ("NAMESPACE", [true, true, true]),
    ] {
        assert_eq!(client.run(&format!("HOT.MARK {mark}")), Value::ok());
        wait_until(mark, || keys.map(|key| is_flagged(&native, key)) == covered);
        let listed = entry(&mut client, &["GET sale:1"], "HOT.LIST", "sale:1", true);
        assert_eq!(listed.field("marked").integer(), 1);
        assert_eq!(client.run(&format!("HOT.UNMARK {mark}")), Value::ok());
        wait_until("no flag", || !keys.iter().any(|key| is_flagged(&native, key)));
    }
}

#[test]
fn a_mark_expires() {
    let server = indifferent(2, Engine::Memory).start();
    let (mut client, native) = (server.client(), native(&server));
    client.run_all(&["HOT.MARK KEY brief EX 1000", "HOT.MARK KEY lasting"]);
    wait_until("the flag", || is_flagged(&native, "brief"));
    client.run("HOT.MARK KEY brief EX 1");
    wait_until("the expiry", || {
        !is_flagged(&native, "brief") && native.marks().unwrap().len() == 1
    });
    assert_eq!(marks(&mut client), ["key lasting 0"]);
}

#[test]
fn marks_survive_a_flush_and_a_crash_and_are_not_keys() {
    let mut server = indifferent(3, Engine::Durable).start();
    let mut client = server.client();
    client.run_all(&["HOT.MARK KEY a EX 1000", "HOT.MARK PREFIX p:", "HOT.MARK KEY gone"]);
    client.run_all(&["HOT.UNMARK KEY gone", "SELECT 2", "HOT.MARK NAMESPACE"]);
    assert_eq!(client.run_all(&["DBSIZE", "FLUSHALL"])[0].integer(), 0);
    server.restart();

    let (mut client, native) = (server.client(), native(&server));
    assert_eq!(marks(&mut client), ["prefix p: 0", "key a 0", "namespace  2"]);
    let ttls: Vec<_> = native.marks().unwrap().iter().map(|mark| mark.ttl).collect();
    assert!(matches!(ttls[..], [None, Some(ttl), None] if (800..=1000).contains(&ttl.as_secs())));
    assert_eq!(["a", "p:1", "gone"].map(|key| is_flagged(&native, key)), [true, true, false]);
}

#[test]
fn bad_arguments_are_named_and_change_nothing() {
    let server = Server::start(2, Engine::Memory);
    let mut client = server.client();
    let long = format!("HOT.MARK PREFIX {}", "x".repeat(1025));
    for (command, named) in [
        ("HOT.LIST COUNT", "COUNT"),
        ("HOT.LIST COUNT 0", "'0'"),
        ("HOT.LIST COUNT many", "'many'"),
        ("HOT.LIST LOUDEST", "'LOUDEST'"),
        ("HOT.LIST READS WRITES", "'WRITES'"),
        ("HOT.MARK", "hot.mark"),
        ("HOT.MARK SUFFIX s", "'SUFFIX'"),
        ("HOT.MARK KEY", "KEY"),
        ("HOT.MARK KEY k EX", "EX"),
        ("HOT.MARK KEY k EX -1", "'-1'"),
        ("HOT.MARK KEY k EX 9223372036854775807", "EX"),
        ("HOT.MARK KEY k EX 5 again", "'again'"),
        ("HOT.MARK NAMESPACE 3", "'3'"),
        (&long, "PREFIX is 1025 bytes"),
        ("HOT.UNMARK PREFIX", "PREFIX"),
        ("HOT.UNMARK KEY k EX 5", "'EX'"),
        ("HOT.MARKS all", "hot.marks"),
    ] {
        let reply = client.run(command);
        assert!(reply.error().contains(named), "{command}: {reply:?}");
    }
    assert!(marks(&mut client).is_empty());

    let commands: Vec<_> = (0..1025).map(|number| format!("HOT.MARK KEY {number}")).collect();
    assert!(client.run_all(&commands)[1024].error().contains("1024 marks"));
    assert_eq!(marks(&mut client).len(), 1024);
}

#[test]
fn a_huge_key_is_listed_by_its_beginning() {
    let server = eager(1).start();
    let get = format!("GET {}", "k".repeat(1 << 20));
    let listed = entry(&mut server.client(), &[&get], "HOT.LIST", &"k".repeat(1024), true);
    assert_eq!(listed.field("key_length").integer(), 1 << 20);
}

#[test]
fn detection_leaves_locked_memory_for_other_servers() {
    // Root is not charged for what it pins, and others may not be able to reach the build folder.
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let binary = folder.path().join("heatsink");
    // Copied by another process, so that no child of another test inherits it open for writing.
    let mut copy = std::process::Command::new("cp");
    assert!(copy.arg(env!("CARGO_BIN_EXE_heatsink")).arg(&binary).status().unwrap().success());
    let launch = eager(2);
    let mut command = launch.command_for(&binary);
    drop_root(&mut command);
    let server = launch.start_with(&mut command);

    let status = fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let pinned = status.lines().find_map(|line| line.strip_prefix("VmPin:")?.strip_suffix("kB"));
    assert!(pinned.unwrap().trim().parse::<u32>().unwrap() <= 512, "{pinned:?} kB are pinned");
}
