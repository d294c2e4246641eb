//! The durable engine is killed under load, again and again, and must keep every promise.
//!
//! `kill -9` spares the page cache, so it cannot show a missing sync. To cut the power instead, run
//! one of these tests alone with `CRASH_DIR` on a disk that the shell command `CRASH_CUT` cuts off
//! and `CRASH_REBOOT` mounts again. `CRASH_ROUNDS` and `CRASH_SEED` lengthen and vary a run,
//! and `CRASH_BALLAST` is the number of large values.

mod ballast;
mod cell;
mod load;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fastrand::Rng;

use crate::harness::{Engine, Launch, Process, wait_until};
use ballast::Ballast;
use load::{Load, WRITERS};

const READERS: usize = 2;

/// How long a crash waits for the work that it aims at.
const AIM: Duration = Duration::from_millis(500);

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
    let (moves, mut core_counts) = (core_counts.len() > 1, core_counts.iter().cycle());
    let launch = match env::var_os("CRASH_DIR") {
        Some(dir) => Launch::under(dir.as_ref(), 1, Engine::Durable),
        None => Launch::new(1, Engine::Durable),
    };
    let launch = launch.with("checkpoint-bytes", "256kb");
    let mut next_launch = |rng: &mut Rng| {
        let maxmemory = ["256kb", "256kb", "1gb"][rng.usize(..3)];
        launch.clone().with("cores", core_counts.next().unwrap()).with("maxmemory", maxmemory)
    };

    let (load, ballast) = (Load::new(), Ballast { keys: number("CRASH_BALLAST", 150) });
    let mut crashes = BTreeMap::<&str, usize>::new();
    let mut server = next_launch(&mut rng).start();
    ballast.store(server.client());
    for round in 0..number("CRASH_ROUNDS", 6) {
        println!("seed {seed}, round {round}");
        let goal = load.acknowledged() + rng.u64(500..4000);
        thread::scope(|scope| {
            let load = &load;
            let clients: Vec<_> = (0..=WRITERS + READERS)
                .map(|index| {
                    let (client, rng) = (server.client(), rng.fork());
                    scope.spawn(move || match index {
                        0..WRITERS => load.write(index, client, rng),
                        WRITERS => ballast.churn(client, rng),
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
            let aim = ["load", "checkpoint", "compact"][rng.usize(..3)];
            let id = server.process.id();
            let is_hit = aim != "load" && freeze_when(&mut server.process, || is_busy(id, aim));
            *crashes.entry(if is_hit { aim } else { "load" }).or_default() += 1;
            run_hook("CRASH_CUT");
            if env::var_os("CRASH_CUT").is_some() && !is_hit {
                let stopped = server.process.wait();
                let names_file =
                    stopped.output.contains("/layout-") || stopped.output.contains("/reserve");
                assert!(stopped.status.code() == Some(1) && names_file, "{stopped:?}");
            }
            kill(&mut server.process);
        });
        run_hook("CRASH_REBOOT");

        let launch = next_launch(&mut rng);
        if rng.bool() {
            // Crash once more, in the middle of recovery or of the change of core count.
            let mut recovering = Process::spawn(&mut launch.command());
            let (dir, mut delay) = (launch.dir(), 0..rng.u64(..100));
            let is_late = Instant::now() + Duration::from_millis(rng.u64(..160));
            let awaits_move = moves && rng.u8(..3) > 0;
            freeze_when(&mut recovering, || match is_moving(&dir) {
                true => delay.next().is_none(),
                false => !awaits_move && Instant::now() > is_late,
            });
            *crashes
                .entry(if is_moving(&dir) { "change of cores" } else { "start" })
                .or_default() += 1;
            assert_eq!(recovering.status(), None, "the start failed");
            run_hook("CRASH_CUT");
            kill(&mut recovering);
            run_hook("CRASH_REBOOT");
        }
        server = launch.start();
        load.check_recovered(&mut server.client());
        ballast.check(server.client());
    }
    println!("{} writes were acknowledged; crashes during {crashes:?}", load.acknowledged());
    assert!(holds_a_table(&launch.dir()), "no checkpoint happened, so only the log was tested");
}

/// Stops the server at a moment when `condition` holds, since cutting the power takes a while. Says
/// whether one came.
fn freeze_when(server: &mut Process, mut condition: impl FnMut() -> bool) -> bool {
    let given_up = Instant::now() + AIM;
    while Instant::now() < given_up {
        if condition() {
            server.signal(libc::SIGSTOP);
            return true;
        }
        thread::sleep(Duration::from_micros(200));
    }
    false
}

/// Whether a thread whose name starts with `name` runs, or waits for the disk.
fn is_busy(process: u32, name: &str) -> bool {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let mut states = threads.filter_map(|it| fs::read_to_string(it.path().join("stat")).ok());
    states.any(|it| it.contains(&format!("({name}")) && (it.contains(") R") || it.contains(") D")))
}

fn is_moving(dir: &Path) -> bool {
    let names = dir.read_dir().unwrap().flatten().map(|entry| entry.file_name());
    names.filter(|name| name.as_encoded_bytes().starts_with(b"layout-")).count() > 1
}

fn kill(server: &mut Process) {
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
fn holds_a_table(dir: &Path) -> bool {
    let mut entries = dir.read_dir().into_iter().flatten().flatten();
    let is_table = |name: std::ffi::OsString| name.as_encoded_bytes().starts_with(b"table-");
    entries.any(|entry| is_table(entry.file_name()) || holds_a_table(&entry.path()))
}
