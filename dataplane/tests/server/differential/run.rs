//! Drives Heatsink and a peer through one sequence.

use std::collections::VecDeque;
use std::net::SocketAddr;

use super::compare::{Judge, as_native};
use super::template::{Generator, Words};
use crate::harness::{Client, Engine, Launch, NativeClient, Peer, Value};

const DEFAULT_STEPS: u64 = 4_000;
const COLD_STEPS: u64 = 1_500;
/// How often in a run all data is compared, after a restart if the engine is durable.
const AUDITS: u64 = 3;
const HISTORY: usize = 30;
/// The databases that templates name.
const DATABASES: [&str; 4] = ["0", "1", "2", "15"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Resp2,
    Resp3,
    /// Against the peer's RESP3.
    Native,
}

pub struct Plan<'a> {
    pub cores: usize,
    pub engine: Engine,
    pub wire: Wire,
    pub families: &'a [&'a [&'a str]],
}

enum Ours {
    Resp(Client),
    Native(NativeClient),
}

/// A connection to each server.
struct Twins {
    ours: Ours,
    theirs: Client,
    judge: Judge,
}

impl Twins {
    fn connect(wire: Wire, ours: SocketAddr, peer: &Peer) -> Self {
        let (ours, theirs) = match wire {
            Wire::Resp2 => (Ours::Resp(Client::connect(ours)), peer.client()),
            Wire::Resp3 => (Ours::Resp(Client::connect(ours).resp3()), peer.client().resp3()),
            Wire::Native => (Ours::Native(NativeClient::connect(ours)), peer.client().resp3()),
        };
        Self { ours, theirs, judge: Judge::default() }
    }

    fn ask(&mut self, commands: &[Words]) -> (Vec<Value>, Vec<Value>) {
        let theirs = self.theirs.pipeline(commands);
        match &mut self.ours {
            Ours::Resp(client) => (client.pipeline(commands), theirs),
            Ours::Native(client) => {
                (client.pipeline(commands), theirs.into_iter().map(as_native).collect())
            }
        }
    }
}

/// The latest commands, which a failure of any kind prints.
struct History {
    title: String,
    lines: VecDeque<String>,
}

impl History {
    fn note(&mut self, line: String) {
        if self.lines.len() == HISTORY {
            self.lines.pop_front();
        }
        self.lines.push_back(line);
    }

    /// Sends the commands as one pipeline, and returns the peer's replies if ours are the same.
    fn compare(&mut self, who: &str, twins: &mut Twins, commands: &[Words]) -> Vec<Value> {
        self.note(format!("-- {who} sends {}", commands.len()));
        let (ours, theirs) = twins.ask(commands);
        for ((command, ours), theirs) in commands.iter().zip(&ours).zip(&theirs) {
            let words = command.iter().map(|word| format!("\"{:.40}\"", escaped(word)));
            let line = words.collect::<Vec<_>>().join(" ");
            assert!(
                twins.judge.agree(command, ours, theirs),
                "{line}\n  Heatsink: {ours:?}\n  the peer: {theirs:?}"
            );
            self.note(format!("{line} -> {:.80}", format!("{theirs:?}")));
        }
        theirs
    }
}

fn escaped(word: &[u8]) -> String {
    word[..word.len().min(40)].escape_ascii().to_string()
}

impl Drop for History {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}, after:\n{}", self.title, self.lines.make_contiguous().join("\n"));
        }
    }
}

fn number_from(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

impl Plan<'_> {
    pub fn run(&self, peer: &Peer) {
        self.run_on(&Launch::new(self.cores, self.engine), DEFAULT_STEPS, peer);
    }

    /// With so little memory that nearly every row is on disk only.
    pub fn run_cold(&self, peer: &Peer) {
        self.run_on(&Launch::new(self.cores, self.engine).with("maxmemory", 1), COLD_STEPS, peer);
    }

    fn run_on(&self, launch: &Launch, steps: u64, peer: &Peer) {
        let Self { cores, engine, wire, families } = *self;
        let (seed, steps) = (number_from("SEED", 1), number_from("STEPS", steps));
        let title = format!("SEED={seed} STEPS={steps}, {wire:?}, {cores} cores, {engine}");
        let mut history = History { title, lines: VecDeque::new() };
        let variant = cores as u64 * 8 + wire as u64 * 2 + u64::from(engine == Engine::Durable);
        let mut generator = Generator::new(seed << 16 | variant);
        let templates = families.concat();

        let mut server = launch.start();
        assert_eq!(peer.client().run("FLUSHALL"), Value::ok());
        for _ in 0..AUDITS {
            // Two, so that one can spoil what the other watches.
            let mut clients =
                ["A", "B"].map(|who| (who, Twins::connect(wire, server.address(), peer)));
            let mut left = steps / AUDITS;
            while left > 0 {
                let depth = generator.rng.choice([1, 1, 1, 4, 40]).unwrap().min(left);
                let mut commands = Vec::new();
                for _ in 0..depth {
                    let template = generator.rng.choice(&templates).unwrap();
                    commands.extend(generator.commands(template));
                }
                let (who, twins) = generator.rng.choice(&mut clients).unwrap();
                history.compare(who, twins, &commands);
                left -= depth;
            }
            if engine == Engine::Durable {
                history.note("-- kill -9 and restart".to_owned());
                server.restart();
            }
            audit(&mut Twins::connect(wire, server.address(), peer), &mut history);
        }
    }
}

/// Compares every key of every database.
fn audit(twins: &mut Twins, history: &mut History) {
    let command = |name: &str, argument: &[u8]| vec![name.into(), argument.to_vec()];
    for db in DATABASES {
        let listing = [command("SELECT", db.as_bytes()), command("KEYS", b"*")];
        for key in history.compare("the audit", twins, &listing)[1].items() {
            let reads = ["TYPE", "PEXPIRETIME", "GET"].map(|name| command(name, key.bytes()));
            history.compare("the audit", twins, &reads);
            let whole_list = [b"LRANGE", key.bytes(), b"0", b"-1"].map(<[u8]>::to_vec).to_vec();
            history.compare("the audit", twins, &[whole_list]);
            let whole_stream =
                [b"XINFO", b"STREAM".as_slice(), key.bytes(), b"FULL", b"COUNT", b"0"];
            history.compare("the audit", twins, &[whole_stream.map(<[u8]>::to_vec).to_vec()]);
            let scored = [b"ZRANGE", key.bytes(), b"0", b"-1", b"WITHSCORES"].map(<[u8]>::to_vec);
            history.compare("the audit", twins, &[scored.to_vec()]);
            let mut reads =
                ["SMEMBERS", "HGETALL", "HPEXPIRETIME"].map(|it| command(it, key.bytes()));
            reads[2].extend(["FIELDS", "3", "a", "b", "c"].map(Vec::from));
            history.compare("the audit", twins, &reads);
        }
    }
}
