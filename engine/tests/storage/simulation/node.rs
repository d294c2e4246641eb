//! One core: its clients, its shard, its log, and its unreliable disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use heatsink_engine::storage::{
    Log, Records, Room, Seq, ShardStore, Space, StorageError, Transaction, Upkeep, Write,
};
use heatsink_engine::{Key, Shard, Value};

use super::Coverage;
use super::model::{Content, History, Name};
use crate::support::{bucket_of, load, overwrite};

const SECTOR: usize = 512;
const PLAIN_DBS: u16 = 3;

/// Nothing clears this database, so its counters only rise.
const COUNTER_DB: u16 = 3;

/// A counter and the value that INCR gave it.
type Increment = (Vec<u8>, u64);

/// A reply that waits for a record.
struct Held {
    gate: Seq,
    step: usize,
    increments: Vec<Increment>,
}

pub struct Node {
    pub inbox: VecDeque<Arc<Transaction>>,
    random: Rng,
    keys: Vec<Vec<u8>>,
    shard: Shard,
    history: History,
    held: Vec<Held>,
    log: Log,
    upkeep: Upkeep,
    in_flight: Vec<Write>,
    /// How seldom a due checkpoint runs. When it is very seldom, the log fills up.
    sloth: u32,
    takes_work: bool,
    space: Arc<Space>,
    /// Why the background work has stopped.
    failure: Option<StorageError>,
}

impl Node {
    pub fn start(store: ShardStore, owns: impl Fn(&[u8]) -> bool, mut random: Rng) -> Self {
        let rows = load(&store);
        let mut shard = Shard::durable(Records::new(bucket_of));
        for ((db, key), (deadline, value)) in &rows {
            shard.restore(*db, heatsink_engine::Row::new(key, Value::Plain(value), *deadline));
        }
        let key =
            |number: usize| format!("key{number}").repeat(if number % 9 == 8 { 300 } else { 1 });
        let keys = (0..).map(|number| key(number).into_bytes()).filter(|key| owns(key));
        let keys: Vec<_> = keys.take(16).collect();
        let space = store.space();
        let (log, upkeep) = store.start_stepped();
        Self {
            inbox: VecDeque::new(),
            history: History::new(rows, keys[0].clone()),
            sloth: [1, 2, 20][random.usize(..3)],
            random,
            keys,
            shard,
            held: Vec::new(),
            log,
            upkeep,
            in_flight: Vec::new(),
            takes_work: true,
            space,
            failure: None,
        }
    }

    pub fn stop_taking_work(&mut self) {
        self.takes_work = false;
    }

    pub fn is_settled(&self) -> bool {
        self.inbox.is_empty() && self.held.is_empty()
    }

    /// What would stop a server. The simulation goes on, to see what gets past it.
    pub fn failures(&self) -> impl Iterator<Item = &StorageError> {
        self.log.failure().into_iter().chain(&self.failure)
    }

    fn keep_up(&mut self, step: fn(&mut Upkeep) -> Result<bool, StorageError>) -> bool {
        self.failure.is_none()
            && step(&mut self.upkeep).map_err(|error| self.failure = Some(error)).unwrap_or(false)
    }

    /// Does one thing, and returns the increments that it acknowledged.
    pub fn step(&mut self, coverage: &mut Coverage) -> Vec<Increment> {
        match self.random.u8(..20) {
            0..4 if self.space.room() >= Room::Scarce => coverage.refusals += 1,
            0..4 if self.takes_work => self.execute(None),
            4 if self.takes_work => self.read(),
            5..8 => self.inbox.pop_front().into_iter().for_each(|it| self.execute(Some(it))),
            8..12 => {
                let seals = self.random.bool();
                let records =
                    if seals { self.shard.flush(Instant::now()) } else { self.shard.records() };
                self.in_flight.extend(self.log.next_write(records.expect("a durable shard")));
                self.in_flight.extend(self.log.retry());
                coverage.stalls += usize::from(self.log.is_idle() && !self.log.has_room());
            }
            12..15 if !self.in_flight.is_empty() => {
                let write = self.in_flight.swap_remove(self.random.usize(..self.in_flight.len()));
                let result = write.perform();
                self.log.written(write, result);
            }
            15..17 => return self.commit(coverage),
            17..19 => drop(self.keep_up(Upkeep::prepare_segment)),
            19 if self.random.u32(..self.sloth) == 0 => {
                coverage.checkpoints += usize::from(self.keep_up(Upkeep::checkpoint));
            }
            _ => {}
        }
        Vec::new()
    }

    fn commit(&mut self, coverage: &mut Coverage) -> Vec<Increment> {
        let committed = self.log.commit(|_| {});
        assert!(!self.log.can_commit());
        let mut increments = Vec::new();
        for reply in self.held.extract_if(.., |reply| reply.gate <= committed) {
            coverage.replies += 1;
            self.history.acknowledged = self.history.acknowledged.max(reply.step);
            increments.extend(reply.increments);
        }
        increments
    }

    /// Cuts the power. Of each write in flight, nothing, all or any of the sectors land.
    pub fn crash(mut self, coverage: &mut Coverage) -> History {
        // The crashes worth testing come in the middle of several writes.
        for _ in 0..self.random.u8(..4) {
            self.execute(None);
            let records = self.shard.flush(Instant::now()).expect("a durable shard");
            self.in_flight.extend(self.log.next_write(records));
        }
        for write in &self.in_flight {
            let lands_in_100 = [0, 50, 90, 100, 100][self.random.usize(..5)];
            coverage.torn_writes += usize::from(lands_in_100 % 100 != 0);
            for (number, sector) in write.bytes().chunks(SECTOR).enumerate() {
                if self.random.u8(..100) < lands_in_100 {
                    overwrite(write.path(), write.offset() + (number * SECTOR) as u64, sector);
                }
            }
        }
        self.history
    }

    fn any_name(&mut self, db: u16) -> Name {
        (db, self.keys[self.random.usize(..self.keys.len())].clone())
    }

    fn is_expired(&self, name: &Name) -> bool {
        let deadline = self.history.rows.get(name).and_then(|row| row.0);
        deadline.is_some_and(|deadline| deadline < self.shard.now())
    }

    /// Reads a row, which expires it if it is due, and compares it with the model's.
    fn get(&mut self, name: &Name) -> Option<Content> {
        if self.is_expired(name) {
            self.history.change(name.clone(), None);
        }
        let row = self.shard.get(name.0, Key::new(&name.1));
        let content = row.map(|row| (row.deadline(), row.value().to_vec()));
        assert!(content.as_ref() == self.history.rows.get(name), "a read is wrong");
        content
    }

    fn put(&mut self, name: Name, deadline: Option<u64>, value: Vec<u8>) {
        self.shard.put(name.0, Key::new(&name.1), Value::Plain(&value), deadline.into());
        self.history.change(name, Some((deadline, value)));
    }

    /// A reply that only read acknowledges the step whose result it saw.
    fn read(&mut self) {
        let db = self.random.u16(..=COUNTER_DB);
        let name = self.any_name(db);
        if !self.is_expired(&name) {
            self.get(&name);
            let (gate, step) = (self.shard.take_gate(), self.history.step_behind(&name));
            self.held.push(Held { gate, step, increments: Vec::new() });
        }
    }

    fn execute(&mut self, transaction: Option<Arc<Transaction>>) {
        if transaction.is_some() {
            self.shard.seal(None);
        }
        let increments = (0..self.random.u8(..4)).filter_map(|_| self.write()).collect();
        let ticket = transaction.as_ref().map(|transaction| transaction.ticket());
        let marker = self.history.end_step(ticket, self.random.u64(..));
        let (db, key) = &self.history.marker;
        self.shard.put(*db, Key::new(key), Value::Plain(&marker), None.into());
        if transaction.is_some() {
            self.shard.seal(transaction);
        }
        self.held.push(Held { gate: self.shard.take_gate(), step: self.history.len(), increments });
    }

    fn write(&mut self) -> Option<Increment> {
        let db = self.random.u16(..PLAIN_DBS);
        let name = self.any_name(db);
        match self.random.u8(..100) {
            0 => {
                self.shard.clear(db);
                self.move_rows(|from| (from != db).then_some(from));
            }
            1..3 => {
                let other = self.random.u16(..PLAIN_DBS);
                self.shard.swap(db, other);
                self.move_rows(|from| {
                    Some(if from == db {
                        other
                    } else if from == other {
                        db
                    } else {
                        from
                    })
                });
            }
            3..8 => {
                // Each boot's clock starts from 0, which would revive a key that merely looked dead.
                self.shard.advance(self.shard.now() + self.random.u64(..20));
                self.shard.upkeep();
                let names = self.history.rows.keys().filter(|name| self.is_expired(name));
                for name in names.cloned().collect::<Vec<_>>() {
                    self.get(&name);
                }
            }
            8..25 => {
                self.shard.remove(db, Key::new(&name.1));
                self.history.change(name, None);
            }
            25..50 => {
                let name = (COUNTER_DB, name.1);
                let old = self.get(&name).and_then(|(_, value)| value.try_into().ok());
                let new = old.map_or(0, u64::from_le_bytes) + 1;
                self.put(name.clone(), None, new.to_le_bytes().into());
                return Some((name.1, new));
            }
            _ => {
                let most = match self.random.u16(..1000) {
                    0..2 => 600_000,
                    2..100 => 12_000,
                    _ => 200,
                };
                let value = self.random.u64(..).to_le_bytes().repeat(self.random.usize(..most / 8));
                let deadline = self.shard.now() + self.random.u64(1..50);
                let deadline = (self.random.u8(..4) == 0).then_some(deadline);
                self.put(name, deadline, value);
            }
        }
        None
    }

    /// In the model, moves each row to the database that `to` gives for its own, or drops it.
    fn move_rows(&mut self, to: impl Fn(u16) -> Option<u16>) {
        let rows = self.history.rows.iter().filter(|((db, _), _)| to(*db) != Some(*db));
        let rows: Vec<_> = rows.map(|(name, content)| (name.clone(), content.clone())).collect();
        rows.iter().for_each(|(name, _)| self.history.change(name.clone(), None));
        for ((db, key), content) in rows {
            if let Some(db) = to(db) {
                self.history.change((db, key), Some(content));
            }
        }
    }
}
