//! Many producers and consumers at once: no element is lost, and none comes twice.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use fastrand::Rng;

use super::{APART, everywhere};
use crate::harness::{Client, Engine, PATIENCE, Server, Value, wait_until};

const PRODUCERS: usize = 3;
const EACH: usize = 400;
const KEYS: [&str; 4] = ["a", "e", "c", "{a}2"];

fn numbers(reply: &Value) -> Vec<usize> {
    reply.items().iter().map(|item| item.text().parse().unwrap()).collect()
}

fn produce(mut client: Client, producer: usize) {
    let rng = &mut Rng::with_seed(producer as u64);
    let mut elements = (producer * EACH..(producer + 1) * EACH).peekable();
    while elements.peek().is_some() {
        let burst = elements.by_ref().take(rng.usize(1..4));
        let mut lines: Vec<_> =
            burst.map(|it| format!("RPUSH {} {it}", KEYS[rng.usize(..4)])).collect();
        if rng.u8(..4) == 0 {
            lines = [vec!["MULTI".to_owned()], lines, vec!["EXEC".to_owned()]].concat();
        }
        client.run_all(&lines);
    }
}

/// One random command, and the elements that it took out of the lists.
fn consume(client: &mut Client, rng: &mut Rng, timeout: &str) -> Vec<usize> {
    let [one, other] = [(); 2].map(|()| KEYS[rng.usize(..4)]);
    let reply = client.run(&match rng.u8(..4) {
        0 => format!("BLPOP {one} {timeout}"),
        1 => format!("BRPOP {one} {other} {timeout}"),
        2 => format!("BLMPOP {timeout} 2 {one} {other} LEFT COUNT 2"),
        _ => format!("BLMOVE {one} {other} LEFT RIGHT {timeout}"),
    });
    match reply {
        Value::Array(pair) if matches!(pair[1], Value::Array(_)) => numbers(&pair[1]),
        Value::Array(pair) => vec![pair[1].text().parse().unwrap()],
        Value::Bulk(_) | Value::NullArray => Vec::new(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_element_is_delivered_once_amid_timeouts_and_unblocking() {
    everywhere(|server, client| {
        let (delivered, start) = (&AtomicUsize::new(0), Instant::now());
        let goes_on = || delivered.load(SeqCst) < PRODUCERS * EACH && start.elapsed() < PATIENCE;
        let mut all = thread::scope(|scope| {
            let (mut ids, mut consumers) = (Vec::new(), Vec::new());
            for seed in 0..12 {
                let (mut client, mut rng) = (server.client(), Rng::with_seed(seed));
                ids.push(client.run("CLIENT ID").integer());
                consumers.push(scope.spawn(move || {
                    let mut taken = Vec::new();
                    while goes_on() {
                        let timeout = ["0.001", "0.003", "0"][rng.usize(..3)];
                        let more = consume(&mut client, &mut rng, timeout);
                        delivered.fetch_add(more.len(), SeqCst);
                        taken.extend(more);
                    }
                    taken
                }));
            }
            for producer in 0..PRODUCERS {
                scope.spawn(move || produce(server.client(), producer));
            }
            let mut ids = ids.iter().cycle();
            wait_until("the consumers to finish", || {
                client.run(&format!("CLIENT UNBLOCK {}", ids.next().unwrap()));
                consumers.iter().all(|consumer| consumer.is_finished())
            });
            consumers.into_iter().flat_map(|it| it.join().unwrap()).collect::<Vec<_>>()
        });
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..PRODUCERS * EACH));
        assert_eq!(client.run("DBSIZE"), Value::Integer(0));
    });
}

/// Few elements go round the lists, and no wait runs out, so a missed wake-up stops them all.
/// Movers that leave in mid-wait, and `kill -9`, must not change what the lists hold together.
#[test]
fn elements_in_motion_survive_disconnects_and_a_crash() {
    for cores in [1, 3] {
        let mut server = Server::start(cores, Engine::Durable);
        server.client().run("RPUSH a 0 1 2 3");
        for round in 0..3 {
            let (moves, mut rng) = (&AtomicUsize::new(0), Rng::with_seed(round));
            let line = |at: usize| {
                format!("BLMOVE {} {} LEFT RIGHT 0", APART[at % 3], APART[(at + 1) % 3])
            };
            thread::scope(|scope| {
                for mover in 0..9 {
                    let mut client = server.client();
                    scope.spawn(move || {
                        while client.try_send_lines(&[line(mover)]).is_ok()
                            && client.try_read().is_ok()
                        {
                            moves.fetch_add(1, SeqCst);
                        }
                    });
                }
                wait_until("the elements to move", || {
                    server.client().send_lines(&[line(rng.usize(..3))]);
                    moves.load(SeqCst) > 200
                });
                server.kill();
            });
            server.restart();
            let lists = server.client().run_all(&APART.map(|key| format!("LRANGE {key} 0 -1")));
            let mut all: Vec<_> = lists.iter().flat_map(numbers).collect();
            all.sort_unstable();
            assert_eq!(all, [0, 1, 2, 3], "{cores} cores, round {round}");
        }
    }
}
