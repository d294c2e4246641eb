//! Runs random clients at once, and checks that one Redis could have given all their replies.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use porcupine_rs::{Operation, check_operations, check_operations_info};

use super::model::{CLIENTS, Command, KEYS, Key, Redis, Step};
use crate::harness::{Client, Value};

/// How far the server's idea of the time may be from ours: it counts whole milliseconds.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(3);

#[derive(Clone, Copy)]
pub struct Mix {
    /// How many of a hundred pipelines may hold writes.
    pub writing_percent: u8,
    pub pipelines_per_client: usize,
}

struct Clock {
    start: Instant,
    deadline_ms: u128,
}

impl Clock {
    fn now(&self) -> i64 {
        self.start.elapsed().as_nanos() as i64
    }
}

/// Records and checks one short history on an empty database. Keys expire about `deadline_after`
/// into it. Returns how long the clients ran.
pub fn check_one(
    clients: &mut [Client; CLIENTS],
    mix: Mix,
    seed: u64,
    deadline_after: Duration,
) -> Duration {
    let start = Instant::now();
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let clock = Clock { start, deadline_ms: (wall + deadline_after).as_millis() };
    // The wall clock was read at some point between `start` and now.
    let deadline = clock.deadline_ms as i64 * 1_000_000 - wall.as_nanos() as i64;
    let tolerance = CLOCK_TOLERANCE.as_nanos() as i64;
    let expiry =
        operation(deadline - tolerance, deadline + clock.now() + tolerance, Step::Deadline);

    let (mut rng, barrier) = (Rng::with_seed(seed), Barrier::new(CLIENTS));
    let mut history = vec![expiry; 2];
    thread::scope(|scope| {
        let (barrier, clock) = (&barrier, &clock);
        let threads: Vec<_> = (clients.iter_mut().enumerate())
            .map(|(index, client)| {
                let script = script(mix, &mut rng);
                scope.spawn(move || {
                    barrier.wait();
                    record(index, client, script, clock)
                })
            })
            .collect();
        history.extend(threads.into_iter().flat_map(|thread| thread.join().unwrap()));
    });
    let length = start.elapsed();

    if !check_operations(&history) {
        show_longest_explanation(&history);
        panic!("the history above, of seed {seed}, is not linearizable");
    }
    length
}

fn show_longest_explanation(history: &[Operation<Redis>]) {
    let (_, info) = check_operations_info(history);
    let (orders, operations) = (&info.partial_linearizations[0], &info.partition_ops[0]);
    let longest = orders.iter().max_by_key(|order| order.len()).cloned().unwrap_or_default();
    let mut rest: Vec<_> = (0..operations.len()).filter(|index| !longest.contains(index)).collect();
    rest.sort_by_key(|&index| operations[index].call_time);
    for (title, indices) in [("The longest valid order:", longest), ("Left over:", rest)] {
        println!("{title}");
        for Operation { call_time, return_time, op, .. } in indices.iter().map(|&i| &operations[i])
        {
            println!("{:>7} to {:>7} µs  {op:?}", call_time / 1000, return_time / 1000);
        }
    }
}

fn operation(call_time: i64, return_time: i64, op: Step) -> Operation<Redis> {
    Operation { client_id: None, call_time, return_time, op, metadata: None }
}

fn record(
    index: usize,
    client: &mut Client,
    script: Vec<Vec<Command>>,
    clock: &Clock,
) -> Vec<Operation<Redis>> {
    let mut history = Vec::new();
    for pipeline in script {
        let lines: Vec<_> = pipeline.iter().map(|c| c.lines(clock.deadline_ms)).collect();
        let called = clock.now();
        client.send_lines(&lines.concat());
        for (command, lines) in pipeline.into_iter().zip(lines) {
            let reply = client.read_many(lines.len()).pop().unwrap();
            let step = Step::Call { client: index, sequence: history.len(), command, reply };
            history.push(operation(called, clock.now(), step));
        }
    }
    assert_eq!(client.run("UNWATCH"), Value::ok());
    history
}

fn script(mix: Mix, rng: &mut Rng) -> Vec<Vec<Command>> {
    let pipeline = |_| {
        let pick = if rng.u8(..100) < mix.writing_percent { any_command } else { read };
        let depth = if rng.bool() { 1 } else { rng.usize(2..6) };
        (0..depth).map(|_| pick(rng)).collect()
    };
    (0..mix.pipelines_per_client).map(pipeline).collect()
}

fn any_command(rng: &mut Rng) -> Command {
    match rng.u8(..16) {
        0 => Command::Watch(keys(rng)),
        1 | 2 => Command::Exec((0..rng.usize(1..4)).map(|_| read_or_write(rng)).collect()),
        _ => read_or_write(rng),
    }
}

fn read_or_write(rng: &mut Rng) -> Command {
    // Far enough apart that a value tells which write it came from, even after INCR.
    let value = rng.i64(1..1_000_000) * 1000;
    let (some, key) = (keys(rng), rng.usize(..KEYS.len()));
    match rng.u8(..40) {
        0..5 => Command::Set(key, value),
        5..10 => Command::SetExpiring(key, value),
        10..15 => Command::Incr(key),
        15..17 => Command::Del(some),
        17..20 => Command::MSet(some, value),
        20 => Command::MSetNx(some, value),
        21..24 => Command::Rename(key, (key + rng.usize(1..KEYS.len())) % KEYS.len()),
        24 => Command::FlushDb,
        25 => Command::Keys,
        _ => read(rng),
    }
}

fn read(rng: &mut Rng) -> Command {
    match rng.u8(..10) {
        0 => Command::Exists(keys(rng)),
        1..4 => Command::MGet(keys(rng)),
        _ => Command::Get(rng.usize(..KEYS.len())),
    }
}

fn keys(rng: &mut Rng) -> Vec<Key> {
    let mut keys: Vec<_> = (0..KEYS.len()).collect();
    rng.shuffle(&mut keys);
    keys.truncate(rng.usize(1..=KEYS.len()));
    keys
}

#[test]
fn the_checker_rejects_what_one_redis_cannot_do() {
    let overlapping = |calls: &[(usize, usize, Command, Value)]| {
        let step = |(client, sequence, command, reply)| {
            operation(0, 1, Step::Call { client, sequence, command, reply })
        };
        check_operations(&calls.iter().cloned().map(step).collect::<Vec<_>>())
    };
    let (one, none) = (Value::bulk("1"), Value::NullBulk);

    let pipelined_sets_seen_as = |first: &Value, second: &Value| {
        overlapping(&[
            (0, 0, Command::Set(0, 1), Value::ok()),
            (0, 1, Command::Set(1, 1), Value::ok()),
            (1, 0, Command::MGet(vec![0, 1]), Value::Array(vec![first.clone(), second.clone()])),
        ])
    };
    assert!(pipelined_sets_seen_as(&one, &none));
    assert!(!pipelined_sets_seen_as(&none, &one));

    let exec_after_a_seen_write_gets = |reply| {
        overlapping(&[
            (0, 0, Command::Watch(vec![0]), Value::ok()),
            (0, 1, Command::Get(0), none.clone()),
            (1, 0, Command::Set(0, 1), Value::ok()),
            (0, 2, Command::Exec(vec![Command::Get(0)]), reply),
        ])
    };
    assert!(exec_after_a_seen_write_gets(Value::NullArray));
    assert!(!exec_after_a_seen_write_gets(Value::Array(vec![one.clone()])));
}

#[test]
fn the_keys_fall_on_every_shard() {
    let table = heatsink_wire::RoutingTable::new(3);
    assert!((0..3).all(|core| KEYS.iter().any(|key| table.core_of_key(key.as_bytes()) == core)));
}
