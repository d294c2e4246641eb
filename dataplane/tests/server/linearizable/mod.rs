//! Whatever its core count, a node must look like one Redis to concurrent clients.

mod history;
mod model;
mod one_clock;
mod staircase;

use std::time::Duration;

use fastrand::Rng;

use crate::harness::{Client, Engine, Launch, Peer, Server, Value, wait_until};
use history::Mix;
use model::KEYS;

const WRITE_HEAVY: Mix = Mix { writing_percent: 90, pipelines_per_client: 20 };
const READ_HEAVY: Mix = Mix { writing_percent: 3, pipelines_per_client: 80 };

/// Checks `HISTORIES` histories, or else `count`, and calls `prepare` before each.
fn check_histories(
    connect: impl Fn() -> Client,
    mix: Mix,
    count: u64,
    mut prepare: impl FnMut(&mut [Client]),
) {
    let count = std::env::var("HISTORIES").map_or(count, |text| text.parse().unwrap());
    let mut clients: [_; _] = std::array::from_fn(|_| connect());
    let mut length = Duration::from_millis(10);
    for seed in 0..count {
        assert_eq!(clients[0].run("FLUSHDB"), Value::ok());
        prepare(&mut clients);
        // The deadline should fall inside the history, however fast this machine is.
        let deadline_after = length.mul_f64(Rng::with_seed(seed).f64());
        length = history::check_one(&mut clients, mix, seed, deadline_after);
    }
}

#[test]
fn valkey_fits_the_model() {
    let valkey = Peer::valkey();
    check_histories(|| valkey.client(), WRITE_HEAVY, 15, |_| {});
}

fn check_writes(cores: usize, engine: Engine, histories: u64) {
    let server = Server::start(cores, engine);
    check_histories(|| server.client(), WRITE_HEAVY, histories, |_| {});
    staircase::climb(&server, 200, || {});
}

#[test]
fn one_durable_core() {
    check_writes(1, Engine::Durable, 15);
}

#[test]
fn three_durable_cores() {
    check_writes(3, Engine::Durable, 25);
}

#[test]
fn three_cores_whose_rows_keep_leaving_memory() {
    let server = Launch::new(3, Engine::Durable).with("maxmemory", 1).start();
    check_histories(|| server.client(), WRITE_HEAVY, 15, |_| {});
    staircase::climb(&server, 200, || {});
    assert!(server.client().info("cold_reads") > 0);
}

#[test]
fn three_memory_cores() {
    check_writes(3, Engine::Memory, 50);
}

/// A key that is written often loses its copies for a while, so every burst of writes first waits
/// until copies serve reads again. It then has copies to revoke.
fn check_with_hot_copies(engine: Engine) {
    let server = Launch::new(3, engine).with("hot-period-ms", 10).start();
    let mut admin = server.client();
    assert_eq!(admin.run("HOT.MARK NAMESPACE"), Value::ok());
    let mut await_hits = |meanwhile: &mut dyn FnMut()| {
        let goal = admin.info("hot_copy_hits") + 200;
        wait_until("hot copies to serve reads", || {
            meanwhile();
            admin.info("hot_copy_hits") >= goal
        });
    };
    let reads: Vec<_> = KEYS.repeat(4).iter().map(|key| format!("GET {key}")).collect();
    let read_all =
        |clients: &mut [Client]| clients.iter_mut().for_each(|it| _ = it.run_all(&reads));
    let warm_up = |clients: &mut [Client]| await_hits(&mut || read_all(clients));
    check_histories(|| server.client(), READ_HEAVY, 12, warm_up);
    staircase::climb(&server, 30, || await_hits(&mut || {}));
}

#[test]
fn hot_copies_of_durable_keys() {
    check_with_hot_copies(Engine::Durable);
}

#[test]
fn hot_copies_of_memory_keys() {
    check_with_hot_copies(Engine::Memory);
}

#[test]
fn keys_expire_in_step_on_all_shards() {
    let server = Server::start(3, Engine::Memory);
    one_clock::watch_keys_expire(&server);
    assert_eq!(server.client().run("HOT.MARK NAMESPACE"), Value::ok());
    one_clock::watch_keys_expire(&server);
}
