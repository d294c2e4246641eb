//! A core's dealings with requests: its door, its held replies, and the real [`Lender`], [`Keeper`]
//! and [`Leases`].

use std::time::{Duration, Instant};

use heatsink_client::routing::Outcome;
use heatsink_engine::OwnedKey;
use heatsink_engine::storage::Seq;

use super::history::{CallId, Key, Version};
use super::host::{Context, KEYS_PER_BUCKET};
use super::network::{CLIENTS, Micros, Network, Place, SECOND};
use super::shard::{Address, Input, Shard};
use super::world::Event;
use crate::cluster::replica::{Bucket, Verdict};
use crate::cluster::zone::{Ask, Declined, Grant, Keeper, KeeperAction, Lender, LenderAction};
use crate::cluster::zone::{Read, Reads, TERM, Terms};
use crate::lease::Leases;
use crate::partition::Caller;

/// The key that owners call hot.
pub const HOT_KEY: Key = 0;
const LONGEST_WAIT: Micros = 4 * SECOND;
const LOAD_TERM: Duration = Duration::from_secs(5);

pub fn bucket_of(key: Key) -> Bucket {
    Bucket::from(key) / KEYS_PER_BUCKET as Bucket
}

fn owned(key: Key) -> OwnedKey {
    OwnedKey::new(0, heatsink_engine::Key::new(&[key]))
}

#[derive(Clone, Debug)]
pub enum Command {
    Read,
    ZoneRead(Duration),
    /// One that is announced waits for a recall before it runs. Others wait behind the ceiling.
    Write {
        is_announced: bool,
    },
    /// Reads the key, and takes its single-flight lease if that is free.
    Load,
    /// Writes it, if this token still names that lease.
    Fill(String),
    Fetch(Ask),
}

impl Command {
    pub fn writes(&self) -> bool {
        matches!(self, Self::Write { .. } | Self::Fill(_))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Client(CallId),
    /// With the number of its fetch.
    Zone(Address, u64),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub from: Origin,
    pub key: Key,
    pub command: Command,
}

#[derive(Debug)]
pub enum Response {
    Value(Version),
    Leased(Version, String),
    LeaseLost,
    Copy(Grant, Option<Version>),
    Failed(Outcome),
}

impl Origin {
    pub fn answer(self, response: Response, from: Place, network: &mut Network) {
        match self {
            Self::Client(call) => network.send(from, CLIENTS, Event::Response(call, response)),
            Self::Zone(to, number) => {
                network.send(from, to.host, Event::Core(to, Input::Fetched(number, response)));
            }
        }
    }
}

pub struct Desk {
    pub lender: Lender<Key, Request>,
    keeper: Keeper<Key, Version, Origin>,
    leases: Leases,
    /// The lease table takes instants. Only their differences matter.
    epoch: Instant,
    /// Each with when it came.
    waiting: Vec<(Micros, Request)>,
    /// Whether a permit has changed since those last tried.
    pub has_opened: bool,
    table_tried: u64,
    held: Vec<(Seq, Origin, Response)>,
}

impl Desk {
    pub fn new(seed: u64) -> Self {
        Self {
            lender: Lender::new(seed),
            keeper: Keeper::new(usize::MAX),
            leases: Leases::new(),
            epoch: Instant::now(),
            waiting: Vec::new(),
            has_opened: false,
            table_tried: 0,
            held: Vec::new(),
        }
    }

    pub fn release(&mut self, committed: Seq, me: Address, network: &mut Network) {
        if !self.held.is_empty() {
            let watermark = committed.min(self.lender.ceiling());
            for (_, to, response) in self.held.extract_if(.., |it| it.0 <= watermark) {
                to.answer(response, me.host, network);
            }
        }
    }

    pub fn doubt(&mut self, record: Seq, me: Address, network: &mut Network) {
        for (_, to, _) in self.held.extract_if(.., |it| it.0 >= record) {
            to.answer(Response::Failed(Outcome::Unknown), me.host, network);
        }
    }

    /// The kernel closes a dead process's connections.
    pub fn close(&mut self, me: Address, network: &mut Network) {
        self.doubt(0, me, network);
        for (_, request) in self.waiting.drain(..) {
            request.from.answer(Response::Failed(Outcome::Unknown), me.host, network);
        }
    }

    pub fn resign(&mut self, bucket: Bucket) {
        let first = bucket as Key * KEYS_PER_BUCKET as Key;
        (first..).take(KEYS_PER_BUCKET).for_each(|key| drop(self.leases.end(&owned(key))));
    }
}

fn declined(why: Declined) -> Response {
    Response::Failed(Outcome::Declined { lastingly: why == Declined::Key })
}

impl Shard {
    pub fn admit(&mut self, request: Request, cx: &mut Context<'_>) {
        let Command::ZoneRead(staleness) = request.command else {
            return self.knock(cx.network.now, request, cx);
        };
        let response = match self.desk.keeper.read(&request.key, staleness, cx.now, || request.from)
        {
            Read::Hit(held) => {
                held.validity.count(Reads { count: 1, bytes: 1 }, staleness.is_zero());
                Response::Value(held.value)
            }
            Read::Declined(why) => declined(why),
            Read::Waits => return,
        };
        request.from.answer(response, self.me.host, cx.network);
    }

    fn knock(&mut self, came: Micros, request: Request, cx: &mut Context<'_>) {
        let bucket = bucket_of(request.key);
        let verdict = self.replica.permit(bucket).admits(request.command.writes(), cx.now);
        let outcome = match (verdict, cx.agent.table.primary(bucket)) {
            (Verdict::Run, _) => return self.run(request, cx),
            (_, Some(it)) if it.id != self.me.node && it.up => {
                Outcome::Moved { bucket, to: it.address }
            }
            (Verdict::Wait, Some(it))
                if it.id == self.me.node && cx.network.now < came + LONGEST_WAIT =>
            {
                return self.desk.waiting.push((came, request));
            }
            _ => Outcome::NotRun,
        };
        request.from.answer(Response::Failed(outcome), self.me.host, cx.network);
    }

    fn run(&mut self, Request { from, key, command }: Request, cx: &mut Context<'_>) {
        let (bucket, row) = (bucket_of(key), usize::from(key) % KEYS_PER_BUCKET);
        let (found, desk) = (self.buckets[usize::from(bucket)].stored.rows[row], &mut self.desk);
        let instant = desk.epoch + cx.now;
        if desk.leases.deadline().is_some_and(|deadline| deadline <= instant) {
            desk.resign(bucket);
        }
        let response = match (command, from) {
            (Command::Write { is_announced: true }, _) if desk.lender.knows(&key) => {
                let command = Command::Write { is_announced: false };
                return desk.lender.hold(&key, Request { from, key, command }, cx.now);
            }
            (Command::Fill(token), _) if !desk.leases.is_held(&owned(key), token.as_bytes()) => {
                Response::LeaseLost
            }
            (Command::Write { .. } | Command::Fill(_), Origin::Client(call)) => {
                desk.leases.end(&owned(key));
                desk.lender.written(&key, self.sealed + 1, cx.now);
                let version = cx.history.append(found, call);
                self.write(bucket, row, version, cx);
                Response::Value(version)
            }
            (Command::Load, _) if !desk.leases.is_loading(&owned(key)) => {
                let token = desk.leases.grant(owned(key), Caller::NOBODY, LOAD_TERM, instant);
                Response::Leased(found, token.expect("there is room"))
            }
            (Command::Fetch(ask), Origin::Zone(zone, _)) => {
                let epoch = cx.agent.table.buckets[usize::from(bucket)].epoch;
                let terms = Terms { epoch, is_busy: true };
                let may_lease = || self.replica.grant_copy(cx.now, bucket, TERM);
                let grant = desk.lender.lend(&key, zone.node, &ask, terms, cx.now, may_lease);
                let grant = grant.expect("there is room");
                Response::Copy(grant, (ask.held != Some(grant.version)).then_some(found))
            }
            _ => Response::Value(found),
        };
        self.desk.held.push((self.buckets[usize::from(bucket)].stamps[row], from, response));
    }

    pub fn take_copy(&mut self, number: u64, response: Response, cx: &mut Context<'_>) {
        let Response::Copy(grant, value) = response else {
            return self.desk.keeper.refused(number, cx.now);
        };
        let value = value.map(|value| (value, 1));
        if let Some((held, readers)) = self.desk.keeper.answered(number, grant, value, None, cx.now)
        {
            held.validity.count(Reads { count: readers.len() as u64, bytes: 0 }, false);
            for reader in readers {
                reader.answer(Response::Value(held.value), self.me.host, cx.network);
            }
        }
    }

    pub fn take_recall(&mut self, from: Address, key: Key, number: u64, cx: &mut Context<'_>) {
        self.desk.keeper.recall(&key);
        let event = Event::Core(from, Input::Recalled(self.me.node, number));
        cx.network.send(self.me.host, from.host, event);
    }

    /// Does what is due at the end of a turn, and returns when more will be.
    pub fn tend_desk(&mut self, cx: &mut Context<'_>) -> Micros {
        let version = cx.agent.table.version;
        let has_news = std::mem::replace(&mut self.desk.table_tried, version) != version;
        let is_overdue = |it: &(Micros, _)| it.0 + LONGEST_WAIT <= cx.network.now;
        if std::mem::take(&mut self.desk.has_opened)
            || has_news
            || self.desk.waiting.first().is_some_and(is_overdue)
        {
            for (came, request) in std::mem::take(&mut self.desk.waiting) {
                self.knock(came, request, cx);
            }
        }
        self.tend_lender(cx);
        self.tend_keeper(cx);
        let due = |time: Option<Duration>| time.map_or(Micros::MAX, |it| cx.clock.reaches(it));
        due(self.desk.lender.deadline()).min(due(self.desk.keeper.deadline()))
    }

    fn tend_lender(&mut self, cx: &mut Context<'_>) {
        if self.desk.lender.deadline().is_some_and(|due| due <= cx.now) {
            self.desk.lender.tick(cx.now);
        }
        while let Some(action) = self.desk.lender.next_action() {
            match action {
                LenderAction::Recall { zone, key, number } => {
                    if let Some(to) = Address::find(&cx.agent.table, zone, 0) {
                        let event = Event::Core(to, Input::Recall(self.me, key, number));
                        cx.network.send(self.me.host, to.host, event);
                    }
                }
                LenderAction::Resume(request) => self.knock(cx.network.now, request, cx),
                LenderAction::Leased(..) | LenderAction::Forget(_) => {}
            }
        }
    }

    fn tend_keeper(&mut self, cx: &mut Context<'_>) {
        if self.desk.keeper.deadline().is_some_and(|due| due <= cx.now) {
            self.desk.keeper.tick(cx.now);
        }
        while let Some(action) = self.desk.keeper.next_action() {
            match action {
                KeeperAction::Fetch { key, number, ask } => {
                    let table = &cx.agent.table;
                    let owner = table.primary(bucket_of(key));
                    let Some(to) = owner.and_then(|it| Address::find(table, it.id, 0)) else {
                        self.desk.keeper.refused(number, cx.now);
                        continue;
                    };
                    let (from, command) = (Origin::Zone(self.me, number), Command::Fetch(ask));
                    let event = Event::Core(to, Input::Request(Request { from, key, command }));
                    cx.network.send(self.me.host, to.host, event);
                }
                KeeperAction::Decline(reader, why) => {
                    reader.answer(declined(why), self.me.host, cx.network);
                }
            }
        }
    }
}
