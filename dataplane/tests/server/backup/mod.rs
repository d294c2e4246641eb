//! `heatsink backup`, `restore` and `import`.

mod files;
mod import;
mod moment;
mod stream;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Client, Engine, Finished, Launch, Process, Server, Value};

const ENGINES: [Engine; 2] = [Engine::Durable, Engine::Memory];
const LIBRARY: &str = "#!lua name=shop\nredis.register_function('price', function() return 7 end)";
/// A deadline in the year 2100.
const FAR: &str = "4102444800123";

fn heatsink(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_heatsink"));
    command.arg(subcommand).env_remove("IMPORT_FROM");
    command
}

fn against(server: &Server, subcommand: &str) -> Command {
    let mut command = heatsink(subcommand);
    command.arg(format!("--port={}", server.address().port()));
    command
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let Finished { status, output } = Process::run(command);
    assert!(status.success(), "{output}");
    output
}

#[track_caller]
fn fails(command: &mut Command, cause: &str) -> String {
    let Finished { status, output } = Process::run(command);
    assert!(status.code() == Some(1) && output.contains(cause), "{status}: {output}");
    output
}

fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// A server on a folder that was restored from `file`.
fn restored(file: &Path, cores: usize) -> Server {
    let launch = Launch::new(cores, Engine::Durable);
    let cores = format!("--cores={cores}");
    succeeds(heatsink("restore").arg(file).arg(cores).arg("--dir").arg(launch.dir()));
    launch.start()
}

#[track_caller]
fn run_all(client: &mut Client, lines: &[impl AsRef<str>]) {
    for (reply, line) in client.run_all(lines).iter().zip(lines) {
        assert!(!matches!(reply, Value::Error(_)), "{}: {reply:?}", line.as_ref());
    }
}

/// Stores `count` keys whose values of `len` bytes do not compress.
fn add_noise(client: &mut Client, count: usize, len: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let sets = (0..count).map(|nth| {
        let mut value = vec![0; len];
        random.fill(&mut value);
        vec![b"SET".to_vec(), format!("noise{nth}").into_bytes(), value]
    });
    assert!(client.pipeline(&sets.collect::<Vec<_>>()).iter().all(|it| *it == Value::ok()));
}

/// Stores every type, small and large, with every kind of deadline, in several databases.
fn add_every_type(client: &mut Client) {
    let mut lines = Vec::new();
    for (size, count) in [("small", 3), ("large", 700)] {
        let words = |word: fn(usize) -> String| (0..count).map(word).collect::<Vec<_>>().join(" ");
        lines.extend([
            format!("RPUSH {size}:list {}", words(|n| format!("item{n:030}"))),
            format!("SADD {size}:set {}", words(|n| format!("member{n}"))),
            format!("SADD {size}:numbers {}", words(|n| n.to_string())),
            format!("ZADD {size}:zset {}", words(|n| format!("{n}.5 member{n}"))),
            format!("HSET {size}:hash {}", words(|n| format!("field{n} {n}"))),
            format!("HSET {size}:fading {}", words(|n| format!("field{n} {n}"))),
            format!("HPEXPIREAT {size}:fading {FAR} FIELDS 1 field1"),
            format!("PFADD {size}:sketch {}", words(|n| n.to_string())),
            format!("SETBIT {size}:bitmap {} 1", count * 1000),
            format!("PEXPIREAT {size}:zset {FAR}"),
        ]);
        lines.extend((1..=count).map(|n| format!("XADD {size}:stream {n}-1 field {n}")));
        lines.extend([
            format!("XGROUP CREATE {size}:stream workers 0"),
            format!("XREADGROUP GROUP workers ann COUNT 2 STREAMS {size}:stream >"),
        ]);
    }
    lines.push(format!("SET expiring value PXAT {FAR}"));
    lines.extend(
        ["SELECT 15", "SET number 15", "SELECT 3", "SET number 3", "SELECT 0"].map(Into::into),
    );
    run_all(client, &lines);
    for (key, value) in [(&b""[..], &b"empty key"[..]), (b"\xff\r\n", b""), (&[7; 5000], b"long")] {
        assert_eq!(client.call(&[b"SET", key, value]), Value::ok());
    }
    assert_eq!(client.call(&["FUNCTION", "LOAD", LIBRARY]), Value::bulk("shop"));
    add_noise(client, 3, 200_000);
}

/// All that a client can learn of the keys, by database and key.
fn contents(client: &mut Client) -> BTreeMap<(u8, Vec<u8>), Vec<Value>> {
    let mut contents = BTreeMap::new();
    for db in (0..16).rev() {
        client.run(&format!("SELECT {db}"));
        for key in client.run("KEYS *").items().iter().map(Value::bytes) {
            let mut ask = |line: &str| {
                let words = line.split(' ').map(|it| if it == "KEY" { key } else { it.as_bytes() });
                client.call(&words.collect::<Vec<_>>())
            };
            let sorted = |reply: Value, width| {
                let mut groups: Vec<_> = reply.items().chunks(width).collect();
                groups.sort_by_key(|group| group[0].bytes());
                Value::Array(groups.concat())
            };
            let mut facts = match ask("TYPE KEY").text() {
                "string" => vec![ask("GET KEY")],
                "list" => vec![ask("LRANGE KEY 0 -1")],
                "set" => vec![sorted(ask("SMEMBERS KEY"), 1)],
                "zset" => vec![ask("ZRANGE KEY 0 -1 WITHSCORES")],
                "hash" => {
                    vec![
                        sorted(ask("HGETALL KEY"), 2),
                        ask("HPEXPIRETIME KEY FIELDS 2 field0 field1"),
                    ]
                }
                _ => vec![
                    ask("XRANGE KEY - +"),
                    ask("XPENDING KEY workers"),
                    ask("XINFO GROUPS KEY"),
                ],
            };
            facts.push(ask("PEXPIRETIME KEY"));
            contents.insert((db, key.to_vec()), facts);
        }
    }
    contents
}

#[track_caller]
fn assert_same(original: &mut Client, copy: &mut Client) {
    let (expected, found) = (contents(original), contents(copy));
    assert_eq!(found.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    for ((db, key), facts) in &expected {
        assert!(found[&(*db, key.clone())] == *facts, "{} differs", key.escape_ascii());
    }
    assert_eq!(copy.run("DBSIZE"), original.run("DBSIZE"));
    assert_eq!(copy.run("FCALL price 0").integer(), 7);
}
