//! Writes to a hot key share log rows, and no client can tell.

use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Client, Engine, Launch, PATIENCE, Server, Value};

const CLIENTS: usize = 8;
const PIPELINES: usize = 40;
const DEPTH: usize = 32;
const WRITES: usize = CLIENTS * PIPELINES * DEPTH;

/// Has every client send its lines in pipelines. Returns each one's replies.
fn hammer(server: &Server, line: impl Fn(usize) -> String + Sync) -> Vec<Vec<Value>> {
    let send = |index: usize| {
        let first = index * PIPELINES * DEPTH;
        let lines: Vec<_> = (first..first + PIPELINES * DEPTH).map(&line).collect();
        let mut client = server.client();
        lines.chunks(DEPTH).flat_map(|pipeline| client.run_all(pipeline)).collect()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..CLIENTS).map(|index| scope.spawn(move || send(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn increments_merge_into_few_rows_and_each_gets_its_own_reply() {
    for cores in [1, 3] {
        let mut server = Server::start(cores, Engine::Durable);
        let replies = hammer(&server, |_| "INCR hot".to_owned());
        assert!(replies.iter().all(|of_one_client| of_one_client.is_sorted()));
        let mut counts: Vec<_> = replies.concat().iter().map(Value::integer).collect();
        counts.sort_unstable();
        assert!(counts.into_iter().eq(1..=WRITES as i64));

        let mut client = server.client();
        let (writes, rows) = (client.info("merge_writes_in"), client.info("merge_rows_out"));
        assert_eq!(writes, WRITES as u64);
        assert!(rows > 0 && rows * 10 <= writes, "{writes} writes took {rows} rows");
        assert!(client.info("merge_flushes") > 0);

        server.restart();
        assert_eq!(server.client().run("GET hot").integer(), WRITES as i64);
    }
}

#[test]
fn each_overwritten_value_is_handed_to_exactly_one_client() {
    let mut server = Server::start(3, Engine::Durable);
    assert_eq!(server.client().run("SET hot -1"), Value::ok());
    let replies = hammer(&server, |nth| format!("SET hot {nth} GET")).concat();
    server.restart();
    let last = server.client().run("GET hot");
    let mut values: Vec<_> = replies.iter().chain([&last]).map(Value::integer).collect();
    values.sort_unstable();
    assert!(values.into_iter().eq(-1..WRITES as i64));
}

/// How long it takes to send `count` pipelines to a hot key, one after another.
fn time_pipelines(client: &mut Client, count: u32) -> Duration {
    let started = Instant::now();
    for _ in 0..count {
        client.run_all(&["INCR hot"; DEPTH]);
        assert!(started.elapsed() < PATIENCE, "every pipeline still waits out a long window");
    }
    started.elapsed()
}

#[test]
fn the_window_and_the_cap_change_live() {
    // At one window each, these would outlast the test's patience.
    const MANY: u32 = 100;
    const WINDOW: Duration = Duration::from_secs(1);
    let server = Launch::new(3, Engine::Durable).start();
    let (mut admin, mut client) = (server.client(), server.client());
    let mut configure =
        |pairs: &str| assert_eq!(admin.run(&format!("CONFIG SET {pairs}")), Value::ok());

    configure("merge-window-us 100000");
    let waited = time_pipelines(&mut client, 6);
    assert!(waited >= Duration::from_millis(400), "six windows passed in {waited:?}");

    configure(&format!("merge-window-us {} merge-max-writes 8", WINDOW.as_micros()));
    time_pipelines(&mut client, MANY);

    configure("merge-max-writes 0");
    let waited = time_pipelines(&mut client, 2);
    assert!(waited >= WINDOW / 2, "without a cap, two windows passed in {waited:?}");

    configure("merge-window-us 0");
    time_pipelines(&mut client, MANY);
    assert_eq!(client.run("GET hot").integer(), (8 + 2 * i64::from(MANY)) * DEPTH as i64);
}
