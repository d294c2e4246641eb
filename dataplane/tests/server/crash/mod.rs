//! The durable engine is killed under load, again and again, and must keep every promise.
//!
//! `kill -9` spares the page cache, so it cannot show a missing sync. To cut the power instead, run
//! one of these tests alone with `CRASH_DIR` on a disk that the shell command `CRASH_CUT` cuts off
//! and `CRASH_REBOOT` mounts again. `CRASH_ROUNDS` and `CRASH_SEED` lengthen and vary a run.

mod cell;
mod load;

use std::env;
use std::process::Command;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use crate::harness::{Engine, Launch, Process, wait_until};
use load::{Load, WRITERS};

const READERS: usize = 2;

#[test]
fn one_core_keeps_its_promises() {
    crash_repeatedly(&[1]);
}

#[test]
fn three_cores_keep_their_promises() {
    crash_repeatedly(&[3]);
}

#[test]
fn a_changing_core_count_keeps_its_promises() {
    crash_repeatedly(&[3, 1, 2, 2, 4]);
}

fn crash_repeatedly(core_counts: &[usize]) {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let seed = number("CRASH_SEED", 1);
    let mut rng = Rng::with_seed(seed);
    let mut core_counts = core_counts.iter().cycle();
    let launch = match env::var_os("CRASH_DIR") {
        Some(dir) => Launch::under(dir.as_ref(), 1, Engine::Durable),
        None => Launch::new(1, Engine::Durable),
    };
    let launch = launch.with("checkpoint-bytes", "256kb");
    let mut next_launch = || launch.clone().with("cores", core_counts.next().unwrap());

    let load = Load::new();
    let mut server = next_launch().start();
    for round in 0..number("CRASH_ROUNDS", 6) {
        println!("seed {seed}, round {round}");
        let goal = load.acknowledged() + rng.u64(500..4000);
        thread::scope(|scope| {
            let load = &load;
            let clients: Vec<_> = (0..WRITERS + READERS)
                .map(|index| {
                    let (client, rng) = (server.client(), rng.fork());
                    scope.spawn(move || match index {
                        0..WRITERS => load.write(index, client, rng),
                        _ => load.read(client, rng),
                    })
                })
                .collect();
            let failed = || clients.iter().any(|client| client.is_finished());
            // Owned here, so that a failure kills it and thereby ends the clients.
            let mut server = server;
            wait_until("the load to make progress", || load.acknowledged() >= goal || failed());
            assert!(!failed(), "a client stopped before the crash");
            assert_eq!(server.process.status(), None, "the server ended by itself");
            crash(&mut server.process);
        });
        run_hook("CRASH_REBOOT");

        let launch = next_launch();
        if rng.u8(..3) == 0 {
            // Crash once more, in the middle of recovery or of the change of core count.
            let mut recovering = Process::spawn(&mut launch.command());
            thread::sleep(Duration::from_millis(rng.u64(..80)));
            assert_eq!(recovering.status(), None, "the start failed");
            crash(&mut recovering);
            run_hook("CRASH_REBOOT");
        }
        server = launch.start();
        load.check_recovered(&mut server.client());
    }
    println!("{} writes were acknowledged", load.acknowledged());
    assert!(holds_a_table(&launch.dir()), "no checkpoint happened, so only the log was tested");
}

fn crash(server: &mut Process) {
    run_hook("CRASH_CUT");
    server.signal(libc::SIGKILL);
    server.wait();
}

fn run_hook(variable: &str) {
    if let Some(script) = env::var_os(variable) {
        let hook = Process::run(Command::new("sh").arg("-c").arg(script));
        assert!(hook.status.success(), "{variable} failed: {}", hook.output);
    }
}

/// Whether any LSM tree under `dir` has a table.
fn holds_a_table(dir: &std::path::Path) -> bool {
    let mut entries = dir.read_dir().into_iter().flatten().flatten();
    let is_table = |name: std::ffi::OsString| name.as_encoded_bytes().starts_with(b"table-");
    entries.any(|entry| is_table(entry.file_name()) || holds_a_table(&entry.path()))
}
