//! Puts primaries' frames together, checks and applies them, and confirms them once they are on
//! this shard's own disk.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use heatsink_engine::storage::{Room, Seq};
use heatsink_engine::{Value, Wait, check_changes};

use crate::cluster::replica::{Bucket, Frame, Malformed, Reply, Time};
use crate::commands::CommandError;
use crate::commands::replication::FramePiece;
use crate::partition::{Answer, Caller};
use crate::reactor::Reactor;

/// The most that one connection's unfinished frame and waiting frames may take. A primary stays
/// far below it, unless one command has written about as much.
const MAX_WAITING_BYTES: usize = 8 << 30;
/// What a waiting frame counts beyond its own bytes.
const FRAME_BYTES: usize = 4 << 10;
/// A longer reply leaves out the batches that its primary lacks.
const MAX_REPLY_BYTES: usize = 256 << 20;

/// How long a frame waits for storage that is behind. That slows its primary's writers down, and
/// much longer would have this node ejected.
const LONGEST_DELAY: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Sender {
    unfinished: Vec<u8>,
    waiting_bytes: usize,
}

struct Arrival {
    caller: Caller,
    frame: Frame,
    bytes: usize,
    came: Time,
    /// The rows that are being read for it, once they have been asked for.
    rows: Option<Option<Wait>>,
}

impl Arrival {
    fn is_overdue(&self, now: Time) -> bool {
        now >= self.came + LONGEST_DELAY
    }
}

#[derive(Default)]
pub struct Inbound {
    /// By client.
    senders: HashMap<u64, Sender>,
    arrivals: VecDeque<Arrival>,
    /// Replies, each with the record that it waits for.
    confirmations: VecDeque<(Seq, Answer)>,
}

pub fn is_sound(bucket: Bucket, changes: &[u8]) -> bool {
    check_changes(changes, bucket, heatsink_wire::bucket).is_ok()
}

impl Inbound {
    fn add(
        &mut self,
        FramePiece { caller, from, bytes, is_last }: FramePiece,
        came: Time,
    ) -> Result<(), Malformed> {
        let sender = self.senders.entry(caller.address.client).or_default();
        if sender.waiting_bytes + sender.unfinished.len() + bytes.len() > MAX_WAITING_BYTES {
            sender.unfinished = Vec::new();
            return Err(Malformed);
        }
        let whole = if is_last && sender.unfinished.is_empty() {
            bytes
        } else {
            sender.unfinished.extend_from_slice(&bytes);
            if !is_last {
                return Ok(());
            }
            Bytes::from(std::mem::take(&mut sender.unfinished))
        };
        let (bytes, frame) = (whole.len() + FRAME_BYTES, Frame::decode(whole)?);
        let mut changes = frame.steps.iter().filter_map(|(it, step)| Some((*it, step.effects()?)));
        if frame.from.node != from || !changes.all(|(bucket, changes)| is_sound(bucket, changes)) {
            return Err(Malformed);
        }
        sender.waiting_bytes += bytes;
        self.arrivals.push_back(Arrival { caller, frame, bytes, came, rows: None });
        Ok(())
    }
}

impl Reactor {
    pub(super) fn collect_frames(&mut self) {
        let mut pieces = std::mem::take(&mut self.tally.frame_pieces);
        for piece in pieces.drain(..) {
            let (caller, is_last) = (piece.caller, piece.is_last);
            match self.replication.inbound.add(piece, self.replication.turn_time) {
                Ok(()) if is_last => {}
                Ok(()) => self.answer_peer(Answer::new(caller, |reply| reply.nil())),
                Err(fault) => self.refuse_frame(caller, fault.to_string()),
            }
        }
        self.tally.frame_pieces = pieces;
    }

    fn refuse_frame(&mut self, caller: Caller, cause: String) {
        self.answer_peer(Answer::new(caller, |reply| reply.error(CommandError::other(cause))));
    }

    /// It passes by the watermark, which may be waiting for the very node that waits for this.
    fn answer_peer(&mut self, Answer { to, mut reply, .. }: Answer) {
        let sends = self.ring.sends_kept_back();
        self.with_client(to, |this, connection| {
            connection.parked -= 1;
            connection.outbox.push(&mut reply, &mut this.buffers);
        });
        self.urgent |= self.ring.hasten_sends_after(sends);
    }

    /// Applies the frames that have come. They wait for rows that are on disk only, and for a while
    /// if storage is behind.
    pub(super) fn take_frames(&mut self, now: Time) {
        if self.replication.inbound.arrivals.is_empty() {
            return;
        }
        let turn = self.now;
        let had_writes = self.replica_and_shard().1.flush_deadline(turn).is_some();
        let is_behind = self.storage_is_behind();
        let is_due = |it: &mut Arrival| !is_behind || it.rows.is_some() || it.is_overdue(now);
        while let Some(mut it) = self.replication.inbound.arrivals.pop_front_if(is_due) {
            let shard = self.replica_and_shard().1;
            let wait = it.rows.get_or_insert_with(|| {
                let steps = it.frame.steps.iter().filter(|_| shard.is_partial());
                let changes: Vec<_> = steps.filter_map(|(_, step)| step.effects()).collect();
                changes.into_iter().for_each(|changes| shard.want_changed(changes));
                shard.read_wanted()
            });
            if wait.as_mut().is_some_and(|wait| !shard.has_read(wait)) {
                self.replication.inbound.arrivals.push_front(it);
                break;
            }
            if let Some(sender) =
                self.replication.inbound.senders.get_mut(&it.caller.address.client)
            {
                sender.waiting_bytes -= it.bytes;
            }
            self.take_frame(now, it.caller, it.frame);
        }
        // The primary has merged them already. Writes of this node's own keep their window.
        if !had_writes && self.flush_deadline().is_some() {
            self.flush();
        }
    }

    fn take_frame(&mut self, now: Time, caller: Caller, frame: Frame) {
        if self.room == Room::Exhausted && frame.steps.iter().any(|it| it.1.effects().is_some()) {
            return self.refuse_frame(caller, "the disk is full".into());
        } else if frame.opens() {
            self.seal_and_ship();
        }
        let reply = self.replica().receive(now, frame);
        if !self.act(now) {
            return self.refuse_frame(caller, "the changes do not fit this node's copy".into());
        }
        let bytes = encode(reply);
        let answer = Answer::new(caller, |reply| reply.value(Value::Plain(&bytes)));
        let record =
            if self.log.is_some() { self.replica_and_shard().1.latest_record() } else { 0 };
        self.replication.inbound.confirmations.push_back((record, answer));
    }

    pub(super) fn confirm_frames(&mut self) {
        let durable = self.replication.durable;
        while let Some((_, answer)) =
            self.replication.inbound.confirmations.pop_front_if(|it| it.0 <= durable)
        {
            self.answer_peer(answer);
        }
    }

    pub(super) fn forget_closed_senders(&mut self) {
        let Inbound { senders, arrivals, confirmations } = &mut self.replication.inbound;
        senders.retain(|&client, _| self.node.clients.is_open(client));
        arrivals.retain(|it| senders.contains_key(&it.caller.address.client));
        confirmations.retain(|(_, answer)| senders.contains_key(&answer.to.client));
    }
}

fn encode(mut reply: Reply) -> Vec<u8> {
    let missing = reply.opened.iter().flat_map(|it| &it.missing);
    if missing.map(|batch| batch.effects.len()).sum::<usize>() > MAX_REPLY_BYTES {
        reply.opened.iter_mut().for_each(|it| it.missing.clear());
    }
    let mut bytes = Vec::with_capacity(64);
    reply.encode(&mut bytes);
    bytes
}
