//! A disk that is full or fails, seen by clients.
//!
//! Without root, a limit on the size of files stands in for it. With `FULL_DIR` on a small disk of
//! its own, one test fills that disk instead.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use rlimit::{INFINITY, Resource};

use crate::harness::{Client, Engine, Launch, Server, Value, wait_until};

const MOMENT: Duration = Duration::from_millis(300);

fn limit_file_size(server: &Server, bytes: u64) {
    let id = server.process.id().cast_signed();
    rlimit::prlimit(id, Resource::FSIZE, Some((bytes, INFINITY)), None).unwrap();
}

/// It does not compress.
fn value(number: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(number).fill(&mut bytes);
    bytes
}

fn setting(number: u64, len: usize) -> Vec<Vec<u8>> {
    vec![b"SET".to_vec(), format!("key{number}").into_bytes(), value(number, len)]
}

fn set(client: &mut Client, number: u64, len: usize) -> Value {
    client.call(&setting(number, len))
}

/// The numbers below `count`, in groups of as many values of `len` as make a good pipeline.
fn groups(count: u64, len: usize) -> impl Iterator<Item = Range<u64>> {
    let size = (64_000 / len).max(1);
    (0..count).step_by(size).map(move |first| first..count.min(first + size as u64))
}

/// Writes until the disk is full, and returns how many writes in a row were acknowledged.
fn fill(client: &mut Client, len: usize) -> u64 {
    let refused = groups((1 << 30) / len as u64, len).find_map(|numbers| {
        let commands: Vec<_> = numbers.clone().map(|number| setting(number, len)).collect();
        numbers.zip(client.pipeline(&commands)).find(|(_, reply)| *reply != Value::ok())
    });
    let (count, reply) = refused.expect("the disk never filled");
    assert_misconf(&reply);
    count
}

#[track_caller]
fn assert_misconf(reply: &Value) {
    assert!(reply.error().contains("MISCONF the disk is"), "{reply:?}");
}

fn assert_holds(client: &mut Client, count: u64, len: usize) {
    for numbers in groups(count, len) {
        let lines: Vec<_> = numbers.clone().map(|number| format!("GET key{number}")).collect();
        assert!(numbers.map(|number| Value::bulk(value(number, len))).eq(client.run_all(&lines)));
    }
}

fn wait_for_writes(client: &mut Client) {
    wait_until("writes to resume", || client.run("SET resumed yes") == Value::ok());
    wait_until("INFO to say so", || client.info_text("aof_last_write_status") == "ok");
}

fn assert_refuses_growth(client: &mut Client) {
    for line in ["SET a b", "MSET a 1 b 2 c 3", "EVAL return(redis.call('incr','a')) 0"] {
        assert_misconf(&client.run(line));
    }
    let replies = client.run_all(&["MULTI", "SET a b", "EXEC"]);
    assert_misconf(&replies[1]);
    assert!(replies[2].error().starts_with("EXECABORT"), "{replies:?}");
    assert!(client.run("EVAL return(redis.call('get','a')) 0").is_null());
    assert_eq!(client.info_text("aof_last_write_status"), "err");
}

#[test]
fn without_room_for_checkpoints_deletes_and_reads_go_on() {
    for cores in [1, 3] {
        let launch = Launch::new(cores, Engine::Durable).with("checkpoint-bytes", "256kb");
        let mut server = launch.start();
        let (mut client, mut queued) = (server.client(), server.client());
        assert_eq!(queued.run_all(&["MULTI", "SET a b"])[1], Value::simple("QUEUED"));
        // Segments fit in this, and a value's file does not.
        limit_file_size(&server, 32 << 10);
        let count = fill(&mut client, 40_000);
        wait_until("the log to say why", || server.process.output().contains("ulimit -f"));
        assert!(client.info_text("disk_error").contains(launch.dir().to_str().unwrap()));
        assert_refuses_growth(&mut client);
        assert_misconf(&queued.run("EXEC"));
        assert_eq!(client.run(&format!("DEL key{}", count - 1)).integer(), 1);
        assert_holds(&mut client, count - 1, 40_000);

        limit_file_size(&server, INFINITY);
        wait_for_writes(&mut client);
        server.restart();
        assert_holds(&mut server.client(), count - 1, 40_000);
        assert_eq!(server.client().run("DBSIZE").integer(), count.cast_signed());
    }
}

#[test]
fn a_write_that_found_no_room_is_unseen_until_it_is_repeated() {
    for cores in [1, 3] {
        let mut server = Server::start(cores, Engine::Durable);
        // Connections are dealt to the cores in turn.
        let mut readers: Vec<_> = (0..cores).map(|_| server.client()).collect();
        let (mut client, mut writer) = (server.client(), server.client());
        (0..30).for_each(|number| assert_eq!(set(&mut client, number, 10), Value::ok()));
        client.run_all(&["SET brief v PX 1000", "SET stuck old"]);
        limit_file_size(&server, 8 << 10);
        writer.send_lines(&["SET stuck new"]);
        wait_until("the refusal", || server.process.output().contains("refusing all writes"));
        assert_eq!(client.info_text("disk_room"), "exhausted");
        readers.iter_mut().for_each(|reader| reader.send_lines(&["GET stuck"]));

        assert_refuses_growth(&mut client);
        assert_misconf(&client.run("DEL key0"));
        assert_holds(&mut client, 30, 10);
        wait_until("expiry", || client.run("GET brief").is_null());
        assert!(client.run("MGET x y z").items().iter().all(Value::is_null));
        assert_eq!(writer.read_within(MOMENT), None);
        readers.iter_mut().for_each(|it| assert_eq!(it.read_within(MOMENT / 10), None));

        limit_file_size(&server, INFINITY);
        assert_eq!(writer.read(), Value::ok());
        readers.iter_mut().for_each(|reader| assert_eq!(reader.read(), Value::bulk("new")));
        wait_for_writes(&mut client);
        server.restart();
        assert_eq!(server.client().run("GET stuck"), Value::bulk("new"));
    }
}

#[test]
fn no_read_waits_for_expiry_that_finds_no_room() {
    let mut server = Server::start(1, Engine::Durable);
    let mut client = server.client();
    // However long the machine stalls, something is left to expire.
    let later: Vec<_> = (2..60).map(|seconds| format!("SET {seconds} v EX {seconds}")).collect();
    client.run_all(&[&["SELECT 1".to_owned()], &later[..], &["SELECT 0".to_owned()]].concat());
    client.run("HSET hash kept v brief v");
    client.run_all(&["MULTI", "SET brief v PX 1000", "HPEXPIRE hash 1000 FIELDS 1 brief", "EXEC"]);
    limit_file_size(&server, 8 << 10);
    wait_until("the refusal", || server.process.output().contains("refusing all writes"));
    assert!(client.run("GET brief").is_null() && client.run("GET absent").is_null());
    assert_eq!(client.run("HKEYS hash").items(), [Value::bulk("kept")]);
    assert_eq!(client.run("DBSIZE").integer(), 1);
    drop(client);
    assert_eq!(server.terminate().code(), Some(0));
}

#[test]
fn any_other_failure_stops_the_server_and_names_the_file() {
    let launch = Launch::new(3, Engine::Durable).with("checkpoint-bytes", "256kb");
    let mut server = launch.start();
    let mut client = server.client();
    let (log, aside) = (launch.dir().join("layout-1/shard-1/log-1"), launch.dir().join("aside"));
    fs::rename(&log, &aside).unwrap();
    let mut increment = |_: &i64| {
        client.try_send_lines(&["MULTI", "INCR a", "INCR b", "INCR c", "INCR d", "EXEC"]).ok()?;
        (0..6).try_for_each(|_| client.try_read().ok().map(drop))
    };
    let acknowledged = (0..10_000).take_while(|round| increment(round).is_some()).count() as i64;
    let finished = server.process.wait();
    assert_eq!(finished.status.code(), Some(1));
    assert!(finished.output.contains(log.to_str().unwrap()), "{finished:?}");
    fs::rename(&aside, &log).unwrap();
    server.restart();
    let counts = server.client().run("MGET a b c d");
    let count = |value: &Value| if value.is_null() { 0 } else { value.integer() };
    assert!(counts.items().iter().all(|it| count(it) >= acknowledged && *it == counts.items()[0]));
}

#[test]
fn a_real_disk_fills_up_and_is_emptied() {
    let Some(disk) = std::env::var_os("FULL_DIR").map(PathBuf::from) else { return };
    for (cores, len) in [(2, 400), (1, 3000), (3, 200_000)] {
        let mut server = Launch::under(&disk, cores, Engine::Durable).start();
        let mut client = server.client();
        let count = fill(&mut client, len);
        println!("{cores} cores took {} MB", (count * len as u64) >> 20);
        let deletes = |count: u64| {
            let doomed = groups(count, len).filter(move |numbers| numbers.start >= count / 2);
            doomed.map(|it| it.fold("DEL".to_owned(), |line, number| format!("{line} key{number}")))
        };
        for line in deletes(count) {
            wait_until("a delete", || matches!(client.run(&line), Value::Integer(1..)));
        }
        wait_for_writes(&mut client);
        assert_holds(&mut client, count / 2, len);
        let huge = client.info("disk_free") as usize;
        assert_misconf(&set(&mut client, count, huge.min(500 << 20)));

        // Another program takes the rest, and whatever the server gives back.
        let mut other = File::create(disk.join("other")).unwrap();
        for _ in 0..2 {
            server.kill();
            while other.write_all(&[1; 4096]).is_ok() {}
            server.restart();
            assert_holds(&mut server.client(), count / 2, len);
        }
        let mut client = server.client();
        assert_refuses_growth(&mut client);
        // These may use up the reserve.
        deletes(count / 2).for_each(|line| drop(client.run(&line)));
        assert_eq!(client.run("FLUSHALL"), Value::ok());
        wait_for_writes(&mut client);
        fs::remove_file(disk.join("other")).unwrap();
    }
}

#[test]
fn a_server_without_room_can_be_imported_from() {
    let (server, target) = (Server::start(1, Engine::Durable), Server::start(1, Engine::Memory));
    let mut client = server.client();
    let later: Vec<_> = (1..60).map(|seconds| format!("SET {seconds} v EX {seconds}")).collect();
    client.run_all(&later);
    client.run_all(&["SELECT 7", "SET kept value"]);
    limit_file_size(&server, 8 << 10);
    wait_until("the refusal", || server.process.output().contains("refusing all writes"));
    let mut import = std::process::Command::new(env!("CARGO_BIN_EXE_heatsink"));
    import.arg("import").arg(format!("--from=redis://{}", server.address()));
    let finished =
        crate::harness::Process::run(import.arg(format!("--port={}", target.address().port())));
    assert!(finished.status.success(), "{}", finished.output);
    assert_eq!(target.client().run_all(&["SELECT 7", "GET kept"])[1], Value::bulk("value"));
}
