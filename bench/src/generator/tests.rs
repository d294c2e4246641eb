//! The generator against a scripted server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use super::*;
use crate::resp;
use crate::workload::Verb;

const SPAN: Duration = Duration::from_millis(200);

fn read_number(input: &mut impl BufRead) -> Option<usize> {
    input.lines().next()?.ok()?[1..].parse().ok()
}

fn read_command(input: &mut impl BufRead) -> Option<Vec<Vec<u8>>> {
    let arguments = (0..read_number(input)?).map(|_| {
        let mut argument = vec![0; read_number(input)?];
        input.read_exact(&mut argument).ok()?;
        input.read_exact(&mut [0; 2]).ok()?;
        Some(argument)
    });
    arguments.collect()
}

/// Runs `load` against a server that answers each command with `answer`.
fn run_against(load: &Load, answer: impl Fn(&[Vec<u8>]) -> Vec<u8> + Sync) -> Result<Run> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let dataset = Dataset::new(&load.workload)?;
    let mut generator = Generator::connect(listener.local_addr()?, load, &dataset, false)?;
    thread::scope(|scope| {
        for stream in listener.incoming().take(load.connections) {
            let (stream, answer) = (stream?, &answer);
            scope.spawn(move || {
                let mut input = BufReader::new(&stream);
                while let Some(command) = read_command(input.by_ref())
                    && (&stream).write_all(&answer(&command)).is_ok()
                {}
            });
        }
        let run = generator.run(SPAN, |_| {});
        drop(generator);
        run
    })
}

#[test]
fn values_larger_than_every_buffer_go_both_ways() {
    let mut workload = Workload { value_bytes: 3 << 20, ..Workload::of(Verb::Get, 100) };
    workload.mix.extend(Workload::of(Verb::Set, 100).mix);
    let load = Load { connections: 2, ..Load::new(workload, Pace::Pipeline(8)) };
    let (dataset, served) = (Dataset::new(&load.workload).unwrap(), AtomicU64::new(0));
    let run = run_against(&load, |command| {
        served.fetch_add(1, Ordering::Relaxed);
        let digits = str::from_utf8(&command[1][8..]).unwrap();
        let value = dataset.value(u32::from_str_radix(digits, 16).unwrap());
        let mut reply = Vec::new();
        match command.get(2) {
            None => resp::write_bulk(value, &mut reply),
            Some(stored) if stored == value => reply.extend(b"+OK\r\n"),
            Some(_) => reply.extend(b"-ERR garbled\r\n"),
        }
        reply
    });
    assert_eq!(run.unwrap().tally.replies, served.into_inner());
}

#[test]
fn a_wrong_reply_ends_the_run_and_names_the_key() {
    let load = Load { connections: 1, ..Load::new(Workload::of(Verb::Get, 1), Pace::Pipeline(1)) };
    let error = run_against(&load, |_| b"$2\r\n\x1b[\r\n".to_vec()).err().unwrap();
    assert_eq!(error.to_string(), r#"wrong reply: GET key:000000000000 gave the 2 bytes "\x1b[""#);
}

#[test]
fn an_open_loop_charges_a_stall_to_every_request_it_held_up() {
    let load = Load { connections: 1, ..Load::new(Workload::of(Verb::Set, 1), Pace::Rate(1000)) };
    let served = AtomicU64::new(0);
    let run = run_against(&load, |_| {
        if served.fetch_add(1, Ordering::Relaxed) == 0 {
            thread::sleep(SPAN);
        }
        b"+OK\r\n".to_vec()
    });
    let mut run = run.unwrap();
    assert_eq!(run.tally.replies + run.unsent, 200);
    assert_eq!(run.tally.latency().len(), 200);
    // Half of the requests were due in the first half of the stall. A closed loop sees just one.
    assert!(run.tally.latency().value_at_quantile(0.55) >= SPAN.as_nanos() as u64 / 2);
}

#[test]
fn connections_follow_the_load_of_each_core() {
    let lane_of = deal(&[60_000, 0, 29_990, 10], 10).unwrap();
    let count = |lane| lane_of.iter().filter(|&&other| other == lane).count();
    assert_eq!([0, 1, 2, 3].map(count), [6, 0, 3, 1]);
    assert!(deal(&[5, 5, 5], 2).is_err());
}
