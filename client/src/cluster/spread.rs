//! Commands that go to several nodes: pipelines, calls on many keys, and calls on all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use heatsink_wire::{MAX_CALLS, slot};

use super::scope::{self, Merge, Scope};
use super::{Addressee, Courier, Stop, outcome, undealt};
use crate::machine::Commands;
use crate::profile::Effect;
use crate::routing::{Next, Target, Trip};
use crate::{Command, Error, Reply, Result, Value};

/// A command, or the part of one that goes to one node.
struct Piece {
    command: Command,
    effect: Effect,
    to: Addressee,
    trip: Trip,
    /// Pieces of one slot take effect in order.
    slot: Option<u16>,
    /// Which of the whole command's keys it has.
    positions: Vec<usize>,
    /// The result of its last attempt.
    result: Result<Reply>,
    is_done: bool,
}

/// For a command that is not simply one piece, how many it has and how their replies are merged.
type Plan = Option<(usize, Merge)>;

/// The pieces that go to one node in one frame.
struct Share {
    stop: Stop,
    pieces: Vec<usize>,
    commands: Vec<Command>,
    effect: Effect,
}

impl Piece {
    fn new(command: Command, effect: Effect, to: Addressee, trip: Trip) -> Self {
        let (positions, result) = (Vec::new(), Err(Error::Timeout));
        Self { command, effect, to, trip, slot: None, positions, result, is_done: false }
    }

    /// `may_use_zone` is false if it has to see what an earlier piece writes.
    fn keyed(command: Command, key: &[u8], effect: Effect, may_use_zone: bool) -> Self {
        let trip = match may_use_zone {
            true => scope::trip(&command, key, effect),
            false => scope::plain_trip(heatsink_wire::bucket(key), effect),
        };
        Self { slot: Some(slot(key)), ..Self::new(command, effect, Addressee::Bucket, trip) }
    }
}

impl Courier<'_> {
    /// Runs commands on their nodes, all at once. The reply is an array of theirs.
    pub async fn spread(mut self, commands: Vec<Command>) -> Result<Reply> {
        let (mut pieces, plans) = self.cut(commands)?;
        while let Some((pause, gives_up)) = self.round(&mut pieces).await {
            if !self.pause(pause, gives_up).await {
                break;
            }
        }
        if let Some(error) = failure(&pieces) {
            return Err(error);
        }
        let hot = pieces.first().is_some_and(|it| it.result.as_ref().is_ok_and(|it| it.hot));
        let mut parts = pieces.into_iter().map(|it| Ok((it.result?.value, it.positions)));
        let values = plans.into_iter().map(|plan| match plan {
            None => parts.next().expect("a command has its piece").map(|(value, _)| value),
            Some((count, merge)) => merge.apply(parts.by_ref().take(count).collect::<Result<_>>()?),
        });
        Ok(Reply { value: Value::Array(values.collect::<Result<_>>()?), hot })
    }

    /// The pieces, and each command's plan.
    fn cut(&self, commands: Vec<Command>) -> Result<(Vec<Piece>, Vec<Plan>)> {
        if commands.len() > MAX_CALLS {
            return Err(crate::machine::too_many_commands(commands.len()));
        }
        let profiles = commands.iter().map(Command::profile).collect::<Result<Vec<_>>>()?;
        let only_reads =
            self.waiter.is_none() && profiles.iter().all(|it| it.effect == Effect::Reads);
        // A command without a key goes with the one before it.
        let first_slot = |it| scope::slots(std::slice::from_ref(it)).ok()?.pop();
        let mut bucket = commands.iter().find_map(first_slot).map(heatsink_wire::bucket_of_slot);
        let (mut pieces, mut plans) = (Vec::with_capacity(commands.len()), Vec::new());
        for (command, profile) in commands.into_iter().zip(profiles) {
            let (effect, first) = (profile.effect, pieces.len());
            let merge = match Scope::of(&command, profile) {
                Scope::Key(key) => {
                    let key = key.to_vec();
                    bucket = Some(heatsink_wire::bucket(&key));
                    pieces.push(Piece::keyed(command, &key, effect, only_reads));
                    None
                }
                Scope::Home | Scope::Scan => {
                    let to = bucket.map_or(Addressee::Home, |_| Addressee::Bucket);
                    let trip = scope::plain_trip(bucket.unwrap_or(0), effect);
                    pieces.push(Piece::new(command, effect, to, trip));
                    None
                }
                Scope::Slots(step, merge) => {
                    pieces.extend(scope::by_slot(&command, step).into_iter().map(
                        |(part, keys)| {
                            let key = part.words().nth(1).expect("a part has a key").to_vec();
                            Piece {
                                positions: keys,
                                ..Piece::keyed(part, &key, effect, only_reads)
                            }
                        },
                    ));
                    Some(merge)
                }
                Scope::Nodes(merge) => {
                    pieces.extend(self.every_node()?.into_iter().map(|node| {
                        let trip = scope::plain_trip(0, effect);
                        Piece::new(command.clone(), effect, Addressee::Node(node), trip)
                    }));
                    Some(merge)
                }
            };
            plans.push(merge.map(|merge| (pieces.len() - first, merge)));
        }
        Ok((pieces, plans))
    }

    /// The nodes that run or have keys, in the order of their numbers.
    fn every_node(&self) -> Result<Vec<Target>> {
        let table = self.cluster.chart().router.table().clone();
        let up = table.nodes.iter().filter(|node| node.up).map(|node| node.id);
        let nodes = BTreeSet::from_iter(up.chain(table.buckets.iter().map(|it| it.primary)));
        let targets = Vec::from_iter(nodes.into_iter().map(|node| Target { node, core: 0 }));
        if targets.is_empty() { Err(undealt()) } else { Ok(targets) }
    }

    /// Makes one attempt at each piece that is not done. If another round is called for, returns
    /// the pause before it, and whether the caller would rather not wait.
    async fn round(&self, pieces: &mut [Piece]) -> Option<(Duration, bool)> {
        let (mut shares, mut results) = (self.deal(pieces), Vec::new());
        let attempts = shares.iter_mut().map(|share| {
            self.attempt(
                share.stop,
                Commands::Many(std::mem::take(&mut share.commands)),
                share.effect,
            )
        });
        let replies = join(attempts.collect()).await;
        for (share, reply) in shares.iter().zip(replies) {
            let is_zone = share.stop.staleness.is_some();
            match reply.and_then(|(reply, hot)| Ok((reply.value.into_list()?, hot))) {
                Ok((values, hot)) => {
                    let hot = BTreeSet::from_iter(hot);
                    for (position, (&index, value)) in share.pieces.iter().zip(values).enumerate() {
                        pieces[index].result = Ok(Reply { value, hot: hot.contains(&position) });
                    }
                }
                Err(error) => {
                    share
                        .pieces
                        .iter()
                        .for_each(|&index| pieces[index].result = Err(error.clone()));
                }
            }
            results.extend(share.pieces.iter().filter(|_| is_zone));
        }
        self.judge_all(pieces, &results.into_iter().collect())
    }

    /// A node's pieces share one connection, which keeps their order whichever cores own them.
    fn deal(&self, pieces: &mut [Piece]) -> Vec<Share> {
        let (chart, mut shares, mut open) = (self.cluster.chart(), Vec::new(), BTreeMap::new());
        for (index, piece) in pieces.iter_mut().enumerate().filter(|(_, piece)| !piece.is_done) {
            let Some(stop) = self.next_stop(&chart, piece.to, &mut piece.trip) else {
                piece.result = Err(undealt());
                continue;
            };
            let at =
                open.entry((stop.place.address, stop.staleness.is_some())).or_insert(usize::MAX);
            if shares.get(*at).is_none_or(|share: &Share| share.pieces.len() == MAX_CALLS) {
                // A second frame follows the first on the same connection.
                let stop = shares.get(*at).map_or(stop, |full| full.stop);
                *at = shares.len();
                let (pieces, commands) = Default::default();
                shares.push(Share { stop, pieces, commands, effect: Effect::Reads });
            }
            let share = &mut shares[*at];
            share.pieces.push(index);
            share.commands.push(stop.address(&piece.command));
            share.effect = share.effect.max(piece.effect);
        }
        shares
    }

    fn judge_all(&self, pieces: &mut [Piece], zoned: &BTreeSet<usize>) -> Option<(Duration, bool)> {
        let mut again: Option<(Duration, bool)> = None;
        // By slot, the most that a later piece has done, which an earlier must not overtake.
        let mut passed = BTreeMap::<u16, Effect>::new();
        for (index, piece) in pieces.iter_mut().enumerate().rev().filter(|(_, it)| !it.is_done) {
            let is_zone = zoned.contains(&index);
            let outcome = outcome(piece.result.as_ref().map(|it| (&it.value, it.hot)), is_zone);
            let later = piece.slot.and_then(|slot| passed.get(&slot));
            let is_overtaken = later.is_some_and(|&later| later.max(piece.effect) != Effect::Reads);
            match self.cluster.judge(&mut piece.trip, outcome, piece.effect) {
                Next::Again(pause) if !is_overtaken => {
                    let (longest, gives_up) = again.unwrap_or_default();
                    again = Some((longest.max(pause), gives_up || self.gives_up(outcome, is_zone)));
                    if is_zone {
                        piece.result = Err(Error::Timeout);
                    }
                }
                next => {
                    piece.is_done = true;
                    piece.result.iter_mut().for_each(|reply| reply.hot |= is_zone);
                    if let (Next::Done, Some(slot)) = (next, piece.slot) {
                        let most = passed.entry(slot).or_insert(piece.effect);
                        *most = piece.effect.max(*most);
                    }
                }
            }
        }
        again
    }

    /// The cursor holds a node's number above that node's own cursor.
    pub(super) async fn scan(self, command: &Command) -> Result<Reply> {
        let cursor = command.words().nth(1).and_then(|it| str::from_utf8(it).ok()?.parse().ok());
        let cursor: u128 =
            cursor.ok_or_else(|| Error::invalid("SCAN needs 0 or its last cursor"))?;
        let number = |target: &Target| u128::from(target.node.0) << 64;
        let mut nodes =
            self.every_node()?.into_iter().filter(|it| number(it) >> 64 >= cursor >> 64);
        let Some(node) = nodes.next() else { return Ok(scanned(0, Value::Array(Vec::new()))) };
        let own = if number(&node) >> 64 == cursor >> 64 { cursor as u64 } else { 0 };
        let part = Commands::One(Command::read("SCAN").arg(own).args(command.words().skip(2)));
        let reply = self.carry(part, Effect::Reads, Addressee::Node(node), Trip::read(0)).await?;
        let [next, keys] = reply.value.into_array()?;
        let next = match next.clone().into_text()?.parse::<u64>() {
            Ok(0) => nodes.next().as_ref().map_or(0, number),
            Ok(next) => number(&node) | u128::from(next),
            Err(_) => return Err(next.mismatch("a cursor")),
        };
        Ok(scanned(next, keys))
    }
}

fn scanned(cursor: u128, keys: Value) -> Reply {
    Reply { value: Value::Array(vec![Value::Bytes(cursor.to_string().into()), keys]), hot: false }
}

/// The error of the whole, if a piece has no reply. It must not say that nothing was written
/// unless that holds for every piece.
fn failure(pieces: &[Piece]) -> Option<Error> {
    let errors = || pieces.iter().filter_map(|piece| piece.result.as_ref().err());
    let first = errors().next()?.clone();
    let has_run = |it: &Piece| it.effect != Effect::Reads && it.is_done && it.result.is_ok();
    Some(match errors().find(|error| matches!(error, Error::UnknownOutcome(_))) {
        Some(unknown) => unknown.clone(),
        None if pieces.iter().any(has_run) => Error::UnknownOutcome(first.into()),
        None => first,
    })
}

/// Awaits all the futures together, starting them in order.
async fn join<F: Future>(futures: Vec<F>) -> Vec<F::Output> {
    let mut running: Vec<_> = futures.into_iter().map(|it| (Box::pin(it), None)).collect();
    poll_fn(|cx| {
        for (future, output) in running.iter_mut().filter(|(_, output)| output.is_none()) {
            if let Poll::Ready(ready) = future.as_mut().poll(cx) {
                *output = Some(ready);
            }
        }
        if running.iter().all(|(_, output)| output.is_some()) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
    running.into_iter().filter_map(|(_, output)| output).collect()
}
