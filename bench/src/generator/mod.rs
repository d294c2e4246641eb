//! The load generator: one thread that drives every connection and checks every reply.

mod codec;
mod ledger;
mod ring;
mod schedule;
#[cfg(test)]
mod tests;

use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use heatsink_wire::tls::{Channel, Stream, Tls};
use serde::Serialize;

pub use codec::Protocol;
pub use ledger::Tally;

use crate::control::{self, PATIENCE};
use crate::workload::{Dataset, Step, Workload};
use crate::{interrupt, resp, system};
use codec::Encoder;
use ledger::{Expectations, Ledger};
use ring::Ring;
use schedule::Schedule;

const MAX_CONNECTIONS: usize = 16_384;
const MAX_PIPELINE: usize = heatsink_wire::MAX_CALLS;
/// The most keys and values in one batch, and in the batches of all connections together.
const MAX_BATCH_BYTES: usize = 1 << 30;
const MAX_BYTES_IN_FLIGHT: usize = 4 << 30;
/// An open loop skips a connection with this much unanswered or unsent.
const OPEN_WINDOW_REQUESTS: usize = 4096;
const OPEN_WINDOW_BYTES: usize = 256 << 10;
/// How many late requests an open loop sends before it looks at the replies again.
const OPEN_BURST: usize = 1024;
/// A longer gap between two polls was another thread's time, not this one's.
const LONGEST_POLL: Duration = Duration::from_micros(20);
/// How often a run reports progress and notices Ctrl-C.
const TICK: Duration = Duration::from_millis(100);

/// When requests are sent.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    /// Closed loop: each connection sends this many requests, awaits all replies, and repeats.
    Pipeline(usize),
    /// Open loop: this many requests a second, whether or not replies have come.
    Rate(u64),
}

/// A workload and the way it is sent.
#[derive(Clone, Debug, Serialize)]
pub struct Load {
    /// The requests.
    pub workload: Workload,
    /// Their encoding.
    pub protocol: Protocol,
    /// Whether they go through TLS, which takes any certificate.
    pub tls: bool,
    /// Whether each pipeline ends with a `WAITAOF` for this server and one replica.
    pub waits_for_replica: bool,
    /// How many connections carry them.
    pub connections: usize,
    /// When they are sent.
    pub pace: Pace,
    /// Whether every key is stored beforehand.
    pub preload: bool,
    /// The seed of the choice of keys and commands.
    pub seed: u64,
}

impl Load {
    /// `workload` over RESP on 50 connections, against preloaded keys.
    pub fn new(workload: Workload, pace: Pace) -> Self {
        Self {
            workload,
            protocol: Protocol::Resp,
            tls: false,
            waits_for_replica: false,
            connections: 50,
            pace,
            preload: true,
            seed: 1,
        }
    }

    /// Fails if the load cannot be sent within the generator's bounds.
    pub fn validate(&self) -> Result<()> {
        ensure!(
            (1..=MAX_CONNECTIONS).contains(&self.connections),
            "--connections must be 1 to {MAX_CONNECTIONS}"
        );
        let depth = match self.pace {
            Pace::Pipeline(depth) => depth,
            Pace::Rate(per_sec) => {
                ensure!((1..=1_000_000_000).contains(&per_sec), "--rate must be 1 to 1000000000");
                1
            }
        };
        ensure!((1..=MAX_PIPELINE).contains(&depth), "--pipeline must be 1 to {MAX_PIPELINE}");
        let request = self.workload.key_bytes.saturating_add(self.workload.value_bytes);
        let batch = request.saturating_mul(depth);
        ensure!(
            batch <= MAX_BATCH_BYTES && batch * self.connections <= MAX_BYTES_IN_FLIGHT,
            "over 1 GiB on one connection or 4 GiB on all would be in flight; \
             lower --value-bytes, --pipeline or --connections"
        );
        Ok(())
    }
}

/// What one run observed.
pub struct Run {
    /// Replies and their latency.
    pub tally: Tally,
    /// Requests of an open loop that came due but could not be sent before the end.
    pub unsent: u64,
    /// From the start to the last reply.
    pub elapsed: Duration,
    /// The generator's CPU time, less what it spent polling an idle ring.
    pub busy: Duration,
}

/// Steps that any of a group of connections may send: all of them, or one core's.
struct Lane {
    steps: Vec<Step>,
    cursor: usize,
}

impl Lane {
    fn take(&mut self, count: usize) -> &[Step] {
        while self.steps.len() < count {
            self.steps.extend_from_within(..);
        }
        if self.cursor + count > self.steps.len() {
            self.cursor = 0;
        }
        self.cursor += count;
        &self.steps[self.cursor - count..self.cursor]
    }
}

struct Connection {
    lane: usize,
    ledger: Ledger,
    /// The start of a reply whose rest has not arrived.
    partial: Vec<u8>,
    tls: Option<Channel>,
}

/// Open connections to one server, ready to send one load.
pub struct Generator<'a> {
    load: &'a Load,
    /// Whether to poll for replies rather than sleep.
    poll: bool,
    ring: Ring,
    encoder: Encoder<'a>,
    expected: Expectations<'a>,
    lanes: Vec<Lane>,
    connections: Vec<Connection>,
    /// The connection that an open loop tries next.
    rotation: usize,
    /// Connections that have just had their last reply.
    drained: Vec<usize>,
    /// Bytes before TLS has encrypted them, or after it has decrypted them.
    plaintext: Vec<u8>,
    sent: u64,
}

impl<'a> Generator<'a> {
    /// Connects to `address`. Pass `poll` only if this thread has a CPU to itself: it then never
    /// sleeps, which spares the server the cost of waking it, as a remote client would.
    pub fn connect(
        address: SocketAddr,
        load: &'a Load,
        dataset: &'a Dataset,
        poll: bool,
    ) -> Result<Self> {
        load.validate()?;
        let workload = &load.workload;
        let script = workload.script(load.seed)?;
        let lanes = match load.protocol {
            Protocol::Resp => vec![script],
            Protocol::Native => split_by_core(address, &script, dataset)?,
        };
        let sizes: Vec<usize> = lanes.iter().map(Vec::len).collect();
        let lane_of = deal(&sizes, load.connections)?;
        let connector = load.tls.then(|| Tls::new().insecure(true).connector()).transpose()?;
        let dial = |&lane: &usize| -> Result<(TcpStream, Connection)> {
            let stream = match load.protocol {
                Protocol::Resp => control::dial(address)?,
                Protocol::Native => codec::dial_native(address, lane)?.0,
            };
            let channel = connector.as_ref().map(|it| it.connect("localhost")).transpose()?;
            let (stream, tls) = Stream::open(stream, channel)?.into_parts();
            Ok((stream, Connection { lane, ledger: Ledger::default(), partial: Vec::new(), tls }))
        };
        let (streams, connections) = lane_of.iter().map(dial).collect::<Result<_>>()?;
        Ok(Self {
            load,
            poll,
            ring: Ring::new(streams)?,
            encoder: Encoder::new(load.protocol, workload, dataset),
            expected: Expectations {
                dataset,
                all_present: load.preload && !workload.loses_keys(),
                one_counter: workload.keys == 1,
            },
            lanes: lanes.into_iter().map(|steps| Lane { steps, cursor: 0 }).collect(),
            connections,
            rotation: 0,
            drained: Vec::new(),
            plaintext: Vec::new(),
            sent: 0,
        })
    }

    /// Sends the load for `span` and awaits the last reply. `progress` hears of the time passed.
    /// The first wrong reply ends the run with an error.
    pub fn run(&mut self, span: Duration, mut progress: impl FnMut(Duration)) -> Result<Run> {
        let (start, cpu_at_start) = (Instant::now(), system::thread_cpu_time());
        let end = span.as_nanos() as u64;
        let mut schedule = match self.load.pace {
            Pace::Rate(per_sec) => Schedule::new(per_sec, end),
            Pace::Pipeline(_) => Schedule::new(1, 0),
        };
        let (mut tally, mut polled) = (Tally::new(), Duration::ZERO);
        let (mut next_tick, mut last_news) = (TICK, (0, Duration::ZERO));
        let mut last_call = schedule.next_due().is_some();
        self.sent = 0;
        self.drained = (0..self.connections.len()).collect();
        loop {
            let elapsed = start.elapsed();
            let now = elapsed.as_nanos() as u64;
            self.receive(now, &mut tally)?;
            let mut wake = next_tick;
            // An open loop has one more turn, for what came due just before the end.
            if now < end || std::mem::take(&mut last_call) {
                wake = wake.min(span);
                if let Some(due) = self.send(now, &mut schedule) {
                    wake = wake.min(Duration::from_nanos(due));
                }
            } else if self.connections.iter().all(|it| it.ledger.span() == 0) {
                let unsent = schedule.abandon(tally.latency());
                let busy = (system::thread_cpu_time() - cpu_at_start).saturating_sub(polled);
                return Ok(Run { tally, unsent, elapsed, busy });
            }
            self.drained.clear();
            if elapsed >= next_tick {
                interrupt::check()?;
                progress(elapsed);
                next_tick = elapsed + TICK;
                if tally.replies != last_news.0 || tally.replies == self.sent {
                    last_news = (tally.replies, elapsed);
                }
                ensure!(elapsed - last_news.1 < PATIENCE, "no reply came for {PATIENCE:?}");
            }
            polled += self.wait(start + wake)?;
        }
    }

    /// Submits, and returns by `until` or with completions. Gives the time spent polling.
    fn wait(&mut self, until: Instant) -> Result<Duration> {
        let mut polled = Duration::ZERO;
        if !self.poll {
            self.ring.sleep(until)?;
            return Ok(polled);
        }
        if !self.ring.has_work() {
            let mut last = Instant::now();
            while !self.ring.has_work() && last < until {
                // The kernel finishes disk writes on whichever CPU takes the interrupt. Spinning
                // here would hold a server's sync back for a whole time slice.
                std::thread::yield_now();
                let now = Instant::now();
                if now - last < LONGEST_POLL {
                    polled += now - last;
                }
                last = now;
            }
        }
        self.ring.submit()?;
        Ok(polled)
    }

    fn receive(&mut self, now: u64, tally: &mut Tally) -> Result<()> {
        self.ring.reap(|index, bytes| {
            let Connection { ledger, partial, tls, .. } = &mut self.connections[index];
            let bytes: &[u8] = match tls {
                None => bytes,
                Some(tls) => {
                    self.plaintext.clear();
                    tls.receive(bytes, |data| self.plaintext.extend_from_slice(data))?;
                    &self.plaintext
                }
            };
            if bytes.is_empty() {
                return Ok(());
            }
            let mut decode = |input: &[u8]| {
                codec::decode(self.load.protocol, input, |id, reply| {
                    ledger.settle(id, reply, now, &self.expected, tally)
                })
            };
            if partial.is_empty() {
                partial.extend_from_slice(&bytes[decode(bytes)?..]);
            } else {
                partial.extend_from_slice(bytes);
                partial.drain(..decode(partial)?);
            }
            if ledger.span() == 0 {
                self.drained.push(index);
            }
            Ok(())
        })
    }

    /// Sends what may be sent at `now`, and says when more is due if only time stands in the way.
    fn send(&mut self, now: u64, schedule: &mut Schedule) -> Option<u64> {
        if let Pace::Pipeline(depth) = self.load.pace {
            (0..self.drained.len()).for_each(|at| self.issue(self.drained[at], depth, now));
            return None;
        }
        for _ in 0..OPEN_BURST {
            let count = self.connections.len();
            let index = (self.rotation..count).chain(0..self.rotation).find(|&index| {
                self.connections[index].ledger.span() < OPEN_WINDOW_REQUESTS
                    && self.ring.backlog(index) < OPEN_WINDOW_BYTES
            })?;
            let Some(due) = schedule.take(now) else { break };
            self.issue(index, 1, due);
            self.rotation = index + 1;
        }
        schedule.next_due()
    }

    fn issue(&mut self, index: usize, count: usize, due: u64) {
        let connection = &mut self.connections[index];
        let steps = self.lanes[connection.lane].take(count);
        let first_id = connection.ledger.enter(steps, due);
        if self.load.waits_for_replica {
            connection.ledger.awaits_replica = true;
            self.ring.send(index, |out| {
                self.encoder.encode(steps, first_id, out);
                resp::write_command(&[b"WAITAOF", b"1", b"1", b"0"], out);
            });
            return self.sent += count as u64;
        }
        self.ring.send(index, |out| match &mut connection.tls {
            None => self.encoder.encode(steps, first_id, out),
            Some(tls) => {
                self.plaintext.clear();
                self.encoder.encode(steps, first_id, &mut self.plaintext);
                tls.seal([&self.plaintext[..]], out).expect("a failed channel has ended the run");
            }
        });
        self.sent += count as u64;
    }
}

/// The steps of `script` whose keys each core owns.
fn split_by_core(
    address: SocketAddr,
    script: &[Step],
    dataset: &Dataset,
) -> Result<Vec<Vec<Step>>> {
    let (_, routing) = codec::dial_native(address, 0)?;
    let mut lanes = vec![Vec::new(); routing.cores()];
    let mut key = Vec::new();
    for step in script {
        key.clear();
        dataset.write_key(step.verb, step.key, &mut key);
        lanes[routing.core_of_key(&key)].push(*step);
    }
    Ok(lanes)
}

/// Gives each connection a lane. Lanes get connections in proportion to their `sizes`, so that a
/// skewed load stays skewed.
fn deal(sizes: &[usize], connections: usize) -> Result<Vec<usize>> {
    let mut lane_of: Vec<usize> = (0..sizes.len()).filter(|&lane| sizes[lane] > 0).collect();
    let used = lane_of.len();
    ensure!(
        used <= connections,
        "the keys live on {used} cores; give at least as many --connections"
    );
    let mut held = vec![1; sizes.len()];
    while lane_of.len() < connections {
        let burden = |&lane: &usize| sizes[lane] / (2 * held[lane] + 1);
        let neediest = (0..sizes.len()).max_by_key(burden).expect("there is a lane");
        held[neediest] += 1;
        lane_of.push(neediest);
    }
    Ok(lane_of)
}
