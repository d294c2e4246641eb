//! Whatever its core count, a node must look like one Redis to concurrent clients.

mod history;
mod model;
mod one_clock;
mod staircase;

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::harness::{Client, Engine, Peer, Server, Value, wait_until};
use history::Mix;

const WRITE_HEAVY: Mix = Mix { writing_percent: 90, pipelines_per_client: 20 };
const READ_HEAVY: Mix = Mix { writing_percent: 3, pipelines_per_client: 80 };

/// Checks `HISTORIES` histories, or else `count`.
fn check_histories(connect: impl Fn() -> Client, mix: Mix, count: u64) {
    let count = std::env::var("HISTORIES").map_or(count, |text| text.parse().unwrap());
    let mut clients = std::array::from_fn(|_| connect());
    let mut usual_length = Duration::MAX;
    for seed in 0..count {
        // The deadline should fall inside the history, however fast this machine is.
        let deadline_after = usual_length.min(Duration::from_secs(1));
        let started = Instant::now();
        history::check_one(
            &mut clients,
            mix,
            seed,
            deadline_after.mul_f64(Rng::with_seed(seed).f64()),
        );
        usual_length = started.elapsed();
    }
}

#[test]
fn valkey_fits_the_model() {
    let valkey = Peer::valkey();
    check_histories(|| valkey.client(), WRITE_HEAVY, 20);
}

fn check_writes(cores: usize, engine: Engine, histories: u64) {
    let server = Server::start(cores, engine);
    check_histories(|| server.client(), WRITE_HEAVY, histories);
    staircase::climb(&server, 300, Duration::ZERO);
}

#[test]
fn one_durable_core() {
    check_writes(1, Engine::Durable, 15);
}

#[test]
fn three_durable_cores() {
    check_writes(3, Engine::Durable, 40);
}

#[test]
fn three_memory_cores() {
    check_writes(3, Engine::Memory, 80);
}

fn check_with_hot_copies(engine: Engine) {
    let server = Server::start(3, engine);
    let mut admin = server.client();
    assert_eq!(admin.run("HOT.MARK NAMESPACE"), Value::ok());
    let mut until_copies_served = |check: &dyn Fn()| {
        let goal = admin.info("hot_copy_hits") + 200;
        wait_until("hot copies to serve reads", || {
            check();
            admin.info("hot_copy_hits") >= goal
        });
    };
    until_copies_served(&|| check_histories(|| server.client(), READ_HEAVY, 15));
    until_copies_served(&|| staircase::climb(&server, 100, Duration::from_millis(5)));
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
