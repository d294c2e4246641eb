//! The Python and Node examples, each as several processes of many callers.

use std::path::Path;
use std::process::Command;

use super::Stage;
use crate::harness::{Engine, Process, Protocol, Server, Tool, Value, wait_for, wait_until};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");
const CALLERS: usize = 10;
const PATIENT_MS: u32 = 600_000;

#[test]
fn python() {
    check(|| {
        let mut command = Tool::Python.command("python");
        command.arg("-B").arg(Path::new(EXAMPLES).join("python/callers.py"));
        command
    });
}

#[test]
fn node() {
    let node = |arguments: &[&str]| {
        let mut command = Tool::Node.command("node");
        command.current_dir(Path::new(EXAMPLES).join("node")).args(arguments);
        command
    };
    let compiled = Process::run(&mut node(&["node_modules/typescript/bin/tsc", "--noCheck"]));
    assert!(compiled.status.success(), "{}", compiled.output);
    check(|| node(&["dist/callers.js"]));
}

/// What the callers of these processes got, sorted.
fn outcomes(processes: &[Process]) -> Vec<String> {
    let lines = |process: &Process| {
        let output = process.output();
        let whole = output.ends_with('\n') && output.lines().count() >= CALLERS;
        whole.then(|| output.lines().map(String::from).collect::<Vec<_>>())
    };
    let mut all: Vec<_> =
        processes.iter().flat_map(|it| wait_for("the callers", || lines(it))).collect();
    all.sort();
    all
}

fn check(program: impl Fn() -> Command) {
    let server = Server::start(3, Engine::Durable);
    let mut stage = Stage::new(&server, Protocol::Resp2);
    let start = |refresh_ms: u32, wait_ms: u32| {
        let arguments = [server.address().port().into(), CALLERS as u32, refresh_ms, wait_ms];
        Process::spawn(program().args(arguments.map(|number| number.to_string())))
    };
    let waiters = |processes: usize| (processes * CALLERS - 1) as u64;

    // One load, and one more when the process that runs it is killed.
    let killed = start(0, PATIENT_MS);
    stage.await_census(1, waiters(1));
    let processes = [(); 2].map(|()| start(0, PATIENT_MS));
    stage.await_census(1, waiters(3));
    assert_eq!(outcomes(&[start(0, 10)]), ["timed out"; CALLERS]);
    assert_eq!(stage.admin.run("GET loads").integer(), 1);
    drop(killed);
    stage.await_census(1, waiters(2));
    stage.admin.run("SET origin one");
    assert_eq!(outcomes(&processes), ["value one"; 2 * CALLERS]);
    assert_eq!(stage.admin.run("GET loads").integer(), 2);
    assert!(stage.admin.run("PTTL flats").integer() > 600_000);

    // Near expiry all get the old value at once, and one reloads.
    stage.admin.run_all(&["DEL origin loads", "PEXPIRE flats 500000"]);
    let processes = [(); 2].map(|()| start(600_000, PATIENT_MS));
    assert_eq!(outcomes(&processes), ["value one"; 2 * CALLERS]);
    stage.admin.run("SET origin two");
    wait_until("the refresh", || stage.admin.run("GET flats") == Value::bulk("two"));
    assert_eq!(stage.admin.run("GET loads").integer(), 1);

    // The loader's caller gets its error, and the others get the message.
    stage.admin.run("FLUSHDB");
    let processes = [(); 2].map(|()| start(0, PATIENT_MS));
    stage.await_census(1, waiters(2));
    stage.admin.run("SET origin down");
    let mut failures = outcomes(&processes);
    assert!(failures.iter().all(|line| line.contains("the origin is down")), "{failures:?}");
    assert!(failures.pop().unwrap().starts_with("own failed"));
    assert!(failures.iter().all(|line| line.starts_with("other failed")), "{failures:?}");
    assert!(stage.admin.run("GET flats").is_null());
    assert_eq!(stage.admin.run("GET loads").integer(), 1);
}
