//! A copy's latest batches, which some other copy may lack.

use std::collections::VecDeque;

use heatsink_engine::storage::Seq;

use super::{Batch, Position};

/// Stands for the record of a batch from an earlier epoch, which no commit of this one passes.
pub const INHERITED: Seq = Seq::MAX;

/// Batches without a gap, up to the copy's position. They stay until they are committed, so the
/// bound on a primary's backlog bounds them too. Losing them costs a copy, and never a write.
#[derive(Default)]
pub struct Tail(VecDeque<Batch>);

impl Tail {
    pub fn push(&mut self, batch: Batch) {
        self.0.push_back(batch);
    }

    /// The batches that follow `position`. There are none for a copy without one, whose rows could
    /// be anything.
    pub fn after(&self, position: Position) -> impl Iterator<Item = &Batch> {
        self.0.iter().skip_while(move |batch| batch.from != position || position == Position::NONE)
    }

    /// The record of the first batch after sequence number `seq`, of those after record `passed`.
    pub fn first_after(&self, seq: u64, passed: Seq) -> Option<Seq> {
        let is_it = |it: &&Batch| it.to().seq > seq && (passed + 1..INHERITED).contains(&it.record);
        self.0.iter().find(is_it).map(|batch| batch.record)
    }

    /// Drops the batches that the primary has committed.
    pub fn trim(&mut self, committed: Seq) {
        while self.0.pop_front_if(|batch| batch.record <= committed).is_some() {}
        if self.0.capacity() > 64 && self.0.is_empty() {
            self.0 = VecDeque::new();
        }
    }

    /// Keeps what is here for the next primary.
    pub fn keep(&mut self) {
        self.0.iter_mut().for_each(|batch| batch.record = INHERITED);
    }

    /// Drops what was kept, now that all copies are level.
    pub fn release(&mut self) {
        let kept = self.0.iter().rposition(|batch| batch.record == INHERITED);
        self.0.drain(..kept.map_or(0, |last| last + 1));
    }
}
