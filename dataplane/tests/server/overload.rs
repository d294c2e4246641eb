//! The limits on all connections' buffers, and on a namespace's rates.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Client, Engine, Launch, Server, Value, encode, wait_until};

const MB: usize = 1 << 20;

fn tight(cores: usize) -> (Server, Client) {
    let server = Launch::new(cores, Engine::Memory).with("maxmemory-clients", "8mb").start();
    let mut admin = server.client();
    assert_eq!(admin.call(&["SET", "k", &"v".repeat(4000)]), Value::ok());
    (server, admin)
}

#[test]
fn clients_that_do_not_read_are_closed_and_the_others_are_served() {
    for cores in [1, 2] {
        let (server, mut admin) = tight(cores);
        let mut deaf: Vec<_> = (0..30).map(|_| server.client()).collect();
        deaf.iter_mut().for_each(|client| client.send_lines(&vec!["GET k"; 5000]));
        let mut most = 0;
        wait_until("the buffers to be back within their limit", || {
            let held = admin.info("mem_clients_normal") as usize;
            most = most.max(held);
            assert_eq!(admin.run("STRLEN k").integer(), 4000);
            admin.info("evicted_clients") > 0 && held <= 11 * MB
        });
        assert!(most < 40 * MB, "{most}");
        drop(deaf);
        wait_until("the buffers to be empty", || admin.info("mem_clients_normal") < MB as u64);
    }
}

#[test]
fn a_light_client_is_not_closed_for_the_heavy_ones() {
    let (server, mut admin) = tight(1);
    let queue = |bytes| {
        let mut client = server.client();
        assert_eq!(client.run("MULTI"), Value::ok());
        assert_eq!(client.call(&["SET", "queued", &"x".repeat(bytes)]).text(), "QUEUED");
        client
    };
    let (mut light, _heavy) = (queue(40_000), [queue(9 * MB), queue(9 * MB)]);
    wait_until("a heavy client to be closed", || admin.info("evicted_clients") > 0);
    assert_eq!(light.run("EXEC").items(), [Value::ok()]);
    assert_eq!(admin.info("evicted_clients"), 1);
}

#[test]
fn clients_that_keep_up_are_only_slowed() {
    let (server, mut admin) = tight(2);
    let value = "x".repeat(3 * MB);
    thread::scope(|scope| {
        for nth in 0..12 {
            let (mut client, value) = (server.client(), &value);
            scope.spawn(move || {
                for _ in 0..3 {
                    assert_eq!(client.call(&["SET", &format!("big{nth}"), value]), Value::ok());
                    assert_eq!(client.run(&format!("GET big{nth}")).bytes().len(), 3 * MB);
                    assert!(
                        client
                            .run_all(&vec!["GET k"; 200])
                            .iter()
                            .all(|it| it.bytes().len() == 4000)
                    );
                }
            });
        }
    });
    assert_eq!(admin.call(&["SET", "alone", &"x".repeat(40 * MB)]), Value::ok());
    assert_eq!(admin.info("evicted_clients"), 0);
}

#[test]
fn a_request_that_stops_halfway_does_not_hold_up_the_next_large_one() {
    let (server, mut admin) = tight(1);
    let (stalled, request) = (server.client(), encode(&["SET", "a", &"x".repeat(20 * MB)]));
    stalled.stream().write_all(&request[..15 * MB]).unwrap();
    wait_until("the half to arrive", || admin.info("mem_clients_normal") > 14 * MB as u64);
    assert_eq!(server.client().call(&["SET", "b", &"x".repeat(30 * MB)]), Value::ok());
    assert_eq!((admin.info("evicted_clients"), admin.run("EXISTS a").integer()), (1, 0));
}

/// Only the least time is asserted, which no slow machine can undercut.
#[test]
fn a_namespace_waits_for_its_rates_and_no_other_does() {
    let server = Launch::new(2, Engine::Memory)
        .with("namespace-requests-per-sec", "1=2000,3=1")
        .with("namespace-bytes-per-sec", "2=1mb")
        .start();
    let (mut client, began) = (server.client(), Instant::now());
    let evasive: Vec<_> = ["SELECT 1", "INCR n", "INCR m", "SELECT 0"].repeat(300);
    thread::scope(|scope| {
        scope.spawn(|| server.client().run_all(&evasive));
        client.run_all(&evasive);
    });
    assert!(began.elapsed() >= Duration::from_millis(450));

    let began = Instant::now();
    client.run_all(&["SELECT 2", &format!("SET k {}", "v".repeat(50_000)), "GET k"]);
    assert!(client.run_all(&["GET k"; 14]).iter().all(|it| it.bytes().len() == 50_000));
    assert!(began.elapsed() >= Duration::from_millis(500));

    let mut slow = server.client();
    slow.send_lines(&[&["SELECT 3"][..], &["INCR n"; 1000]].concat());
    assert_eq!(slow.read_many(2)[1].integer(), 1);
    assert_eq!(client.run_all(&["SELECT 0", "INCR n", "SELECT 3", "PING"])[1].integer(), 1);
    assert!(client.info("rate_limit_waits") > 0);
    assert_eq!(client.call(&["CONFIG", "SET", "namespace-requests-per-sec", ""]), Value::ok());
    assert_eq!(slow.read_many(999)[998].integer(), 1000);
}
