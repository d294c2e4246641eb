//! Data folders that each version of the format has left, and `heatsink check` on them.
//!
//! Each folder here has the commands that made it, and is never changed. After raising the version,
//! `NEW_FORMAT=2 cargo test --test server formats::every` makes the next.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{Client, Engine, Finished, Launch, Process, Server, Value};

/// In the year 2286.
const DEADLINE: u64 = 9_999_999_999_000;

fn home() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/server/formats")
}

fn copy(from: &Path, to: &Path) {
    if from.is_file() {
        fs::copy(from, to).unwrap();
        return;
    }
    fs::create_dir_all(to).unwrap();
    let entries = from.read_dir().unwrap().flatten();
    entries.for_each(|entry| copy(&entry.path(), &to.join(entry.file_name())));
}

fn run(client: &mut Client, commands: &str) {
    for (line, reply) in commands.lines().zip(client.run_all(&commands.lines().collect::<Vec<_>>()))
    {
        assert!(!format!("{reply:?}").contains("Error"), "{line:.40}: {reply:?}");
    }
}

/// Commands for the trees, and then for the log.
fn commands() -> [String; 2] {
    let many = |each: &dyn Fn(u32) -> String| (0..600).map(each).collect::<Vec<_>>().join(" ");
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..2000).map(|_| random.alphanumeric()).collect();
    let (members, long_key) = (many(&|it| format!("member-{it}")), "k".repeat(1100));
    let for_trees = format!(
        "SET string value\nSET number 42\nSET dated value PXAT {DEADLINE}\nSET doomed value
         SET large {noise}\nSET compressible {}\nSET {long_key} value
         SETRANGE pages 20000 first\nSETRANGE pages 5 second\nPFADD sketch a b c
         RPUSH list a b c\nRPUSH large-list {members}\nPEXPIREAT large-list {DEADLINE}
         HSET hash a 1 b 2\nHSET large-hash {members} long {noise}
         HPEXPIREAT large-hash {DEADLINE} FIELDS 1 member-0
         SADD integers 3 -1 2\nSADD set a b c\nSADD large-set {members}
         ZADD sorted 1.5 a -inf b\nZADD large-sorted {}
         XADD stream 1-1 a b\nXADD stream 2-1 c d\nXGROUP CREATE stream group 0
         XREADGROUP GROUP group reader COUNT 1 STREAMS stream >
         SELECT 1\nSET swapped one\nSELECT 2\nSET flushed two\nSELECT 15\nSET last fifteen\nSELECT 0",
        "ab".repeat(400),
        many(&|it| format!("{it}.25 {it}")),
    );
    let for_log = format!(
        "MULTI\nDEL doomed\nINCR number\nSET logged value PXAT {DEADLINE}\nLPOP large-list
         HDEL large-hash member-2\nSADD large-set late\nZADD large-sorted -1 7\nXADD stream 3-1 e f
         SETRANGE pages 9000 third\nSWAPDB 1 3\nSELECT 2\nFLUSHDB\nSELECT 0\nEXEC"
    );
    [for_trees, for_log].map(|text| text.lines().map(|it| it.trim().to_owned() + "\n").collect())
}

fn make(folder: &Path) {
    let launch = Launch::new(2, Engine::Durable).with("checkpoint-bytes", "256kb");
    let ([for_trees, for_log], mut server) = (commands(), launch.start());
    run(&mut server.client(), &for_trees);
    assert!(server.terminate().success());
    server = launch.start();
    run(&mut server.client(), &for_log);
    server.kill();
    fs::create_dir(folder).expect("a format that has no folder yet");
    fs::remove_file(launch.dir().join("reserve")).unwrap();
    copy(&launch.dir(), &folder.join("data"));
    fs::write(folder.join("commands.txt"), for_trees + &for_log).unwrap();
}

/// All that a server holds, by database and key.
fn contents(server: &Server) -> BTreeMap<(u8, String), Vec<Value>> {
    let (mut client, mut all) = (server.client(), BTreeMap::new());
    for db in 0..16 {
        client.run(&format!("SELECT {db}"));
        let keys = client.run("KEYS *");
        assert_eq!(client.run("DBSIZE").integer(), keys.items().len() as i64);
        for key in keys.items().iter().map(Value::text) {
            let mut ask = |form: &str| client.run(&form.replace('@', key));
            let mut found = vec![ask("TYPE @"), ask("PEXPIRETIME @")];
            match found[0].text() {
                "string" => found.push(ask("GET @")),
                "list" => found.push(ask("LRANGE @ 0 -1")),
                "set" => found.push(ask("SORT @ ALPHA")),
                "zset" => found.push(ask("ZRANGE @ 0 -1 WITHSCORES")),
                "stream" => {
                    found.extend(["XRANGE @ - +", "XINFO GROUPS @", "XPENDING @ group"].map(ask))
                }
                _ => {
                    let names = ask("HKEYS @");
                    let mut names: Vec<_> = names.items().iter().map(Value::text).collect();
                    names.sort_unstable();
                    let (count, names) = (names.len(), names.join(" "));
                    found.push(ask(&format!("HMGET @ {names}")));
                    found.push(ask(&format!("HPEXPIRETIME @ FIELDS {count} {names}")));
                    found.push(Value::bulk(names));
                }
            }
            all.insert((db, key.to_owned()), found);
        }
    }
    all
}

fn check(dir: &Path, flags: &[&str]) -> Finished {
    let mut command = Command::new(env!("CARGO_BIN_EXE_heatsink"));
    Process::run(command.args(["check", "--dir"]).arg(dir).args(flags))
}

#[test]
fn every_format_opens_with_every_value() {
    if let Some(version) = std::env::var_os("NEW_FORMAT") {
        make(&home().join(version));
    }
    let folders = home().read_dir().unwrap().flatten().map(|entry| entry.path());
    let folders: Vec<_> = folders.filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let model = Server::start(1, Engine::Memory);
        run(&mut model.client(), &fs::read_to_string(folder.join("commands.txt")).unwrap());
        let (expected, launch) = (contents(&model), Launch::new(2, Engine::Durable));
        assert!(expected.len() > 20);
        copy(&folder.join("data"), &launch.dir());
        let checked = check(&launch.dir(), &[]);
        assert!(checked.status.success() && !checked.output.contains("records: 0"), "{checked:?}");
        for cores in [2, 3] {
            assert_eq!(contents(&launch.clone().with("cores", cores).start()), expected);
        }
    }
}

#[test]
fn a_damaged_folder_is_refused_checked_and_salvaged() {
    let launch = Launch::new(2, Engine::Durable);
    let dir = launch.dir();
    assert!(!check(&dir, &[]).status.success() && !dir.exists());
    copy(&home().join("1/data"), &dir);
    let segment = dir.join("layout-1/shard-0/log-2/segment-0");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[30] ^= 1;
    fs::write(&segment, &bytes).unwrap();

    let (started, checked) = (Process::run(&mut launch.command()), check(&dir, &[]));
    assert!(started.output.contains("heatsink check"), "{started:?}");
    for finished in [started, checked] {
        assert_eq!(finished.status.code(), Some(1));
        assert!(finished.output.contains(segment.to_str().unwrap()), "{finished:?}");
    }
    let salvaged = check(&dir, &["--salvage"]);
    assert!(salvaged.status.success() && salvaged.output.contains("damaged-1"), "{salvaged:?}");
    assert!(check(&dir, &[]).output.contains("is sound"));

    // The transaction in the logs is gone from both shards.
    let (model, server) = (Server::start(1, Engine::Memory), launch.start());
    let commands = fs::read_to_string(home().join("1/commands.txt")).unwrap();
    run(&mut model.client(), commands.split_once("MULTI").unwrap().0);
    assert_eq!(contents(&server), contents(&model));
    assert!(fs::read(dir.join("damaged-1/layout-1/shard-0/log-2/segment-0")).unwrap() == bytes);
    assert!(check(&dir, &[]).output.contains("is locked"));
}
