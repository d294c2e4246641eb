//! Carries calls to the nodes of a cluster, as often as the router says.

mod scope;
mod spread;

use std::sync::Arc;
use std::time::{Duration, Instant};

use heatsink_wire::{SLOTS, bucket_of_slot};

use crate::machine::{Commands, Patience, Request};
use crate::net::{Chart, Cluster, Node, Place};
use crate::profile::Effect;
use crate::routing::{Next, Outcome, Route, Target, Trip};
use crate::{Client, Command, Error, Reply, Result, ServerError, Value};
use scope::Scope;

/// How long a zone gets to answer, before the read goes to the owner.
const ZONE_LIMIT: Duration = Duration::from_millis(500);
/// A write that is sent with less time left would only trade a clear error for an unknown outcome.
const LEAST_ATTEMPT: Duration = Duration::from_millis(20);

/// One caller's way through a cluster.
pub(crate) struct Courier<'a> {
    node: &'a Arc<Node>,
    cluster: &'a Cluster,
    patience: Patience,
    /// On the router's clock.
    started: Duration,
    now: Duration,
    /// Set if a command may wait in the server, and so needs a connection to itself.
    waiter: Option<&'a Client>,
    /// It carries a transaction whose keys seem to be in several slots.
    spans_slots: bool,
}

/// Whom a command is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Addressee {
    /// Whoever serves the trip's bucket.
    Bucket,
    /// The node whose address the client was given, or any other while that is away.
    Home,
    Node(Target),
}

/// Where one attempt goes.
#[derive(Clone, Copy)]
struct Stop {
    place: Place,
    /// Set if it is a zone, to the age of copy that will do.
    staleness: Option<Duration>,
}

impl<'a> Courier<'a> {
    /// `None` unless the client is connected to a cluster.
    #[inline]
    pub fn new(
        node: &'a Arc<Node>,
        patience: Patience,
        waiter: Option<&'a Client>,
    ) -> Option<Self> {
        let cluster = node.cluster.get()?;
        let now = cluster.now();
        Some(Self { node, cluster, patience, started: now, now, waiter, spans_slots: false })
    }

    /// Runs one command, on as many nodes as it concerns.
    pub async fn send(self, command: Command) -> Result<Reply> {
        let profile = command.profile()?;
        let (to, trip) = match Scope::of(&command, profile) {
            Scope::Key(key) => (Addressee::Bucket, scope::trip(&command, key, profile.effect)),
            Scope::Home => (Addressee::Home, scope::trip(&command, b"", profile.effect)),
            Scope::Scan => return Box::pin(self.scan(&command)).await,
            Scope::Slots(..) | Scope::Nodes(_) => {
                let Reply { value, hot } = Box::pin(self.spread(vec![command])).await?;
                let [value] = value.into_array()?;
                return Ok(Reply { value, hot });
            }
        };
        self.carry(Commands::One(command), profile.effect, to, trip).await
    }

    /// Runs commands from `MULTI` to `EXEC`, on the node of their first key.
    pub async fn transact(mut self, commands: Vec<Command>, effect: Effect) -> Result<Reply> {
        let slots = scope::slots(&commands[1..commands.len() - 1])?;
        // Each of two nodes would send it to the other.
        self.spans_slots = slots.iter().any(|slot| *slot != slots[0]);
        let bucket = slots.first().copied().map(bucket_of_slot);
        let to = bucket.map_or(Addressee::Home, |_| Addressee::Bucket);
        let trip = scope::plain_trip(bucket.unwrap_or(0), effect);
        self.carry(Commands::Many(commands), effect, to, trip).await
    }

    /// Runs one command or one transaction, on one node.
    async fn carry(
        mut self,
        commands: Commands,
        effect: Effect,
        to: Addressee,
        mut trip: Trip,
    ) -> Result<Reply> {
        loop {
            let stop = self.next_stop(&self.cluster.chart(), to, &mut trip);
            let is_zone = stop.is_some_and(|stop| stop.staleness.is_some());
            let mut result = match (stop, &commands) {
                (None, _) => Err(undealt()),
                (Some(stop), Commands::One(command)) => {
                    let commands = Commands::One(stop.address(command));
                    self.attempt(stop, commands, effect).await.map(|(reply, _)| reply)
                }
                (Some(stop), Commands::Many(commands)) => {
                    let commands = Commands::Many(commands.clone());
                    self.attempt(stop, commands, effect).await.map(|(reply, _)| reply)
                }
            };
            let telling = result.as_ref().map(|reply| match (&commands, &reply.value) {
                (Commands::Many(_), Value::Array(values)) => (why_aborted(values), false),
                (_, value) => (value, reply.hot),
            });
            let outcome = outcome(telling, is_zone);
            if self.spans_slots && matches!(outcome, Outcome::Moved { .. }) {
                let text = b"CROSSSLOT Keys in request don't hash to the same slot";
                return Err(ServerError::new(text).into());
            }
            match self.cluster.judge(&mut trip, outcome, effect) {
                Next::Again(pause) if self.pause(pause, self.gives_up(outcome, is_zone)).await => {}
                Next::Again(_) if is_zone => return Err(Error::Timeout),
                _ => {
                    result.iter_mut().for_each(|reply| reply.hot |= is_zone);
                    return result;
                }
            }
        }
    }

    fn next_stop(&self, chart: &Chart, to: Addressee, trip: &mut Trip) -> Option<Stop> {
        let (place, staleness) = match (to, chart.router.route(trip, self.now)) {
            (Addressee::Node(target), _) | (Addressee::Bucket, Route::Owner(target)) => {
                (chart.place(target)?, None)
            }
            (Addressee::Bucket, Route::Zone(target, age)) => (chart.place(target)?, Some(age)),
            (Addressee::Bucket, Route::Nowhere) => return None,
            (Addressee::Home, _) => {
                let other = chart.any_place().filter(|_| !trip.failures().is_multiple_of(4));
                (other.unwrap_or(self.cluster.home), None)
            }
        };
        Some(Stop { place, staleness })
    }

    fn time_left(&self) -> Duration {
        self.patience.timeout.saturating_sub(self.now - self.started)
    }

    /// Sends commands once. With the reply come the positions of those that were flagged hot.
    async fn attempt(
        &self,
        stop: Stop,
        commands: Commands,
        effect: Effect,
    ) -> Result<(Reply, Vec<usize>)> {
        let left = self.time_left();
        let timeout = if stop.staleness.is_some() { ZONE_LIMIT.min(left / 2) } else { left };
        let request = Request { commands, effect, patience: Patience { timeout, fail_fast: true } };
        match self.waiter {
            None => self.cluster.link(self.node, stop.place)?.exchange(request).await,
            Some(client) => Ok((Box::pin(client.wait_at(stop.place, request)).await?, Vec::new())),
        }
    }

    /// Whether the caller would rather fail than wait for what has gone wrong to be mended.
    fn gives_up(&self, outcome: Outcome, is_zone: bool) -> bool {
        self.patience.fail_fast && outcome == Outcome::NotRun && !is_zone
    }

    /// Waits before the next attempt, and says whether to make one.
    async fn pause(&mut self, pause: Duration, gives_up: bool) -> bool {
        self.now = self.cluster.now();
        if gives_up || self.time_left() <= pause + LEAST_ATTEMPT.min(self.patience.timeout / 4) {
            return false;
        } else if !pause.is_zero() {
            self.node.executor.sleep_until(Instant::now() + pause).await;
            self.now = self.cluster.now();
        }
        !self.time_left().is_zero()
    }
}

impl Stop {
    /// The command as this stop takes it.
    fn address(self, command: &Command) -> Command {
        match self.staleness {
            None => command.clone(),
            Some(age) => Command::read("ZONE.READ").arg(age.as_micros()).args(command.words()),
        }
    }
}

fn undealt() -> Error {
    Error::Unreachable("its cluster, which has no node for the key yet".into())
}

/// The reply that says whether a transaction ran: that of `EXEC`, unless it only names a refusal.
fn why_aborted(replies: &[Value]) -> &Value {
    let is_error = |value: &&Value| matches!(value, Value::Error(_));
    let exec = replies.last().expect("a transaction ends with EXEC");
    if is_error(&exec) { replies.iter().find(is_error).unwrap_or(exec) } else { exec }
}

/// What a reply and its hot flag, or the lack of one, mean for routing.
fn outcome(result: Result<(&Value, bool), &Error>, is_zone: bool) -> Outcome {
    match result {
        // Even an error of the command itself is left for the owner to give.
        Ok((Value::Error(error), _)) if is_zone => {
            Outcome::Declined { lastingly: error.code() != "TRYAGAIN" }
        }
        Ok((Value::Error(error), hot)) => match error.code() {
            "CLUSTERDOWN" | "NOREPLICAS" => Some(Outcome::NotRun),
            // A script may choose this code for an error of its own, after it has written.
            "TRYAGAIN" if error.message().ends_with("has not run") => Some(Outcome::NotRun),
            "MOVED" => moved(error.message()),
            _ => None,
        }
        .unwrap_or(Outcome::Answered { hot }),
        Ok((_, hot)) => Outcome::Answered { hot },
        Err(Error::UnknownOutcome(_)) => Outcome::Unknown,
        Err(error) if error.is_outage() || is_zone => Outcome::NotRun,
        Err(_) => Outcome::Answered { hot: false },
    }
}

/// Reads `SLOT IP:PORT`, in which an IPv6 address has no brackets.
fn moved(message: &str) -> Option<Outcome> {
    let (slot, address) = message.split_once(' ')?;
    let (slot, (ip, port)) = (slot.parse::<u16>().ok()?, address.rsplit_once(':')?);
    let to = std::net::SocketAddr::new(ip.parse().ok()?, port.parse().ok()?);
    (usize::from(slot) < SLOTS).then(|| Outcome::Moved { bucket: bucket_of_slot(slot), to })
}
