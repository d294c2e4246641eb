//! One core: it drives the real [`Replica`] in the order that the reactor does, over a model of a log.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use heatsink_engine::storage::Seq;

use super::etcd::ProcessId;
use super::history::{Key, Version};
use super::host::{Context, Disk, KEYS_PER_BUCKET, MAX_BUCKETS, Stored};
use super::network::{MS, Micros, Network, Place};
use super::serve::{Desk, HOT_KEY, Request, Response, bucket_of};
use super::world::Event;
use crate::cluster::replica::{
    Action, Bucket, Frame, Peer, Position, Replica, Reply, Session, Timing,
};
use crate::cluster::{NodeId, Table};

/// Where a message goes.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub host: Place,
    pub node: NodeId,
    pub core: u16,
    /// An answer is for the process that has asked. Anything else is for any process of the node.
    pub incarnation: Option<u64>,
}

impl Address {
    pub fn of(ProcessId { host, node, incarnation }: ProcessId, core: u16) -> Self {
        Self { host, node, core, incarnation: Some(incarnation) }
    }

    pub fn find(table: &Table, node: NodeId, core: u16) -> Option<Self> {
        Some(Self { host: table.node(node)?.address.port().into(), node, core, incarnation: None })
    }

    pub fn peer(self) -> Peer {
        Peer { node: self.node, core: self.core }
    }
}

#[derive(Debug)]
pub enum Input {
    Alarm,
    Synced(Seq),
    Frame(Address, Frame),
    Reply(Peer, Reply),
    Failed(Peer, Session),
    Request(Request),
    Fetched(u64, Response),
    Recall(Address, Key, u64),
    Recalled(NodeId, u64),
}

/// One bucket in memory.
#[derive(Clone, Copy, Default)]
pub struct Resident {
    pub stored: Stored,
    /// The record that last changed each row.
    pub stamps: [Seq; KEYS_PER_BUCKET],
    /// Whether the open record changes it.
    is_dirty: bool,
    /// Which of its rows this node has written in that record, if the record has a batch for it.
    written: Option<[bool; KEYS_PER_BUCKET]>,
}

pub struct Shard {
    pub me: Address,
    pub replica: Replica,
    pub buckets: [Resident; MAX_BUCKETS],
    pub desk: Desk,
    /// The last record that is sealed. The next is open.
    pub sealed: Seq,
    durable: Seq,
    /// What is sealed and not yet on disk: each bucket as its record leaves it.
    unsynced: VecDeque<(Seq, usize, Stored)>,
    flush_at: Option<Micros>,
    last_sync_at: Micros,
    confirmations: VecDeque<(Seq, Address, Reply)>,
    /// The job that it copies for, the next row, and when to send that.
    copy: (u64, usize, Micros),
    alarm: Micros,
}

fn encode(rows: impl Iterator<Item = (usize, Version)>) -> Bytes {
    rows.flat_map(|(row, version)| (version.0 << 8 | row as u32).to_le_bytes()).collect()
}

impl Shard {
    pub fn new(me: Address, now: Duration, table: Arc<Table>, disk: &[Stored], seed: u64) -> Self {
        let stored = |bucket: Bucket| disk[usize::from(bucket)].position;
        let timing = Timing::default();
        let mut buckets = [Resident::default(); MAX_BUCKETS];
        buckets.iter_mut().zip(disk).for_each(|(it, stored)| it.stored = *stored);
        Self {
            me,
            replica: Replica::new(now, (me.node, me.core), timing, table, disk.len(), stored),
            buckets,
            desk: Desk::new(seed),
            sealed: 0,
            durable: 0,
            unsynced: VecDeque::new(),
            flush_at: None,
            last_sync_at: 0,
            confirmations: VecDeque::new(),
            copy: (0, 0, 0),
            alarm: 0,
        }
    }

    pub fn crash(mut self, disk: &mut Disk, has_power: bool, network: &mut Network) {
        self.sync(network.random.u64(self.durable..=self.sealed), disk);
        if has_power {
            self.desk.close(self.me, network);
        }
    }

    fn sync(&mut self, record: Seq, disk: &mut Disk) {
        while let Some((_, bucket, stored)) = self.unsynced.pop_front_if(|it| it.0 <= record) {
            disk.buckets[bucket] = stored;
        }
        self.durable = record;
    }

    /// One turn of the reactor. Says whether a permit has changed.
    pub fn take(&mut self, input: Input, cx: &mut Context<'_>) -> bool {
        match input {
            Input::Alarm => {}
            Input::Synced(record) => self.sync(record, cx.disk),
            Input::Frame(from, frame) => self.take_frame(from, frame, cx),
            Input::Reply(peer, reply) => self.replica.answered(cx.now, peer, reply),
            Input::Failed(peer, session) => self.replica.failed(cx.now, peer, session),
            Input::Request(request) => self.admit(request, cx),
            Input::Fetched(number, response) => self.take_copy(number, response, cx),
            Input::Recall(from, key, number) => self.take_recall(from, key, number, cx),
            Input::Recalled(zone, number) => self.desk.lender.recalled(number, zone, cx.now),
        }
        self.act(cx);
        if cx.agent.table.version != self.replica.table().version {
            self.seal(cx);
            self.replica.set_table(cx.now, cx.agent.table.clone());
            self.act(cx);
        }
        if cx.now >= self.replica.deadline() {
            self.seal(cx);
            self.replica.tick(cx.now);
            self.act(cx);
        }
        let mut due = self.copy_some(cx);
        let has_opened = self.desk.has_opened;
        due = due.min(self.tend_desk(cx));
        match self.flush_at {
            Some(at) if at <= cx.network.now => self.seal(cx),
            Some(at) => due = due.min(at),
            None => {}
        }
        while let Some((_, to, reply)) = self.confirmations.pop_front_if(|it| it.0 <= self.durable)
        {
            let connection = reply.session.number;
            let event = Event::Core(to, Input::Reply(self.me.peer(), reply));
            cx.network.send_in_order(self.me.host, to.host, connection, event);
        }
        self.desk.release(self.replica.commit(self.durable), self.me, cx.network);

        due = due.min(cx.clock.reaches(self.replica.deadline()));
        if due < self.alarm || self.alarm <= cx.network.now {
            self.alarm = due.max(cx.network.now + 1);
            cx.network.at(self.alarm, Event::Core(self.me, Input::Alarm));
        }
        has_opened
    }

    fn take_frame(&mut self, from: Address, frame: Frame, cx: &mut Context<'_>) {
        if frame.opens() {
            self.seal(cx);
        }
        let reply = self.replica.receive(cx.now, frame);
        self.act(cx);
        self.confirmations.push_back((
            self.sealed + u64::from(self.flush_at.is_some()),
            from,
            reply,
        ));
    }

    /// A bucket, to change it in the open record.
    fn touch(&mut self, bucket: Bucket, flush_at: Micros) -> &mut Resident {
        self.flush_at.get_or_insert(flush_at);
        let it = &mut self.buckets[usize::from(bucket)];
        it.is_dirty = true;
        it
    }

    pub fn write(&mut self, bucket: Bucket, row: usize, version: Version, cx: &mut Context<'_>) {
        let window = if cx.network.percent(20) { cx.network.random.u64(..3 * MS) } else { 0 };
        let (record, it) = (self.sealed + 1, self.touch(bucket, cx.network.now + window));
        (it.stored.rows[row], it.stamps[row]) = (version, record);
        it.written.get_or_insert_default()[row] = true;
    }

    fn seal(&mut self, cx: &mut Context<'_>) {
        if self.flush_at.take().is_none() {
            return;
        }
        self.sealed += 1;
        for (bucket, it) in self.buckets.iter_mut().enumerate() {
            if let Some(written) = it.written.take() {
                let rows = it.stored.rows.into_iter().enumerate().filter(|(row, _)| written[*row]);
                it.stored.position =
                    self.replica.wrote(self.sealed, bucket as Bucket, encode(rows));
            }
            if std::mem::take(&mut it.is_dirty) {
                self.unsynced.push_back((self.sealed, bucket, it.stored));
            }
        }
        self.last_sync_at =
            cx.network.within(100..3 * MS).max(self.last_sync_at).max(cx.syncs_from);
        cx.network.at(self.last_sync_at, Event::Core(self.me, Input::Synced(self.sealed)));
        self.act(cx);
    }

    /// Sends one row at a time, so that writes get in between. Returns when the next is due.
    fn copy_some(&mut self, cx: &mut Context<'_>) -> Micros {
        let Some(job) = self.replica.next_copy() else { return Micros::MAX };
        if self.copy.0 != job.id {
            self.copy = (job.id, 0, cx.network.now);
        }
        if self.copy.2 <= cx.network.now {
            self.seal(cx);
            let row = self.copy.1;
            let version = self.buckets[usize::from(job.bucket)].stored.rows[row];
            self.replica.copied(
                job,
                encode([(row, version)].into_iter()),
                row + 1 == KEYS_PER_BUCKET,
            );
            self.copy = (job.id, row + 1, cx.network.within(0..100 * MS));
            self.act(cx);
        }
        self.copy.2
    }

    fn act(&mut self, cx: &mut Context<'_>) {
        while let Some(action) = self.replica.poll(cx.now) {
            let (record, now) = (self.sealed + 1, cx.network.now);
            match action {
                Action::Send(peer, frame) => {
                    let Some(to) = Address::find(&cx.agent.table, peer.node, peer.core) else {
                        continue;
                    };
                    let connection = frame.session.number;
                    let event = Event::Core(to, Input::Frame(self.me, frame));
                    cx.network.send_in_order(self.me.host, to.host, connection, event);
                }
                Action::Propose(proposal) => cx.agent.propose(proposal, cx.now, cx.network),
                Action::Apply { bucket, mut effects, position } => {
                    let it = self.touch(bucket, now);
                    while let Ok(entry) = effects.try_get_u32_le() {
                        let row = usize::from(entry as u8);
                        (it.stored.rows[row], it.stamps[row]) = (Version(entry >> 8), record);
                    }
                    it.stored.position = position;
                }
                Action::Clear(bucket) => self.touch(bucket, now).stored = Stored::default(),
                Action::Lead { bucket, epoch } => {
                    if bucket == bucket_of(HOT_KEY) && epoch > 1 {
                        cx.network.at(now, Event::Rush);
                    }
                    if self.buckets[usize::from(bucket)].stored.position == Position::NONE {
                        self.touch(bucket, now).written.get_or_insert_default();
                    }
                }
                Action::Resign(bucket) => self.desk.resign(bucket),
                Action::Doubt(record) => self.desk.doubt(record, self.me, cx.network),
                Action::Permit(..) => self.desk.has_opened = true,
                // What is on its way may still arrive.
                Action::Disconnect(_) => {}
            }
        }
    }
}
