//! Keeps prepared segments ahead of the log, and bounds the log's size.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};

use super::buffer::BLOCK;
use super::error::Result;
use super::files;
use super::segment::{LogFolder, Segment};
use super::space::{Attempts, Room, Shortage, Space};
use super::upkeep::Progress;

/// How many segments wait for the log, so that a burst finds room while more are made.
const READY: u64 = 3;

const FIRST_SEGMENT: u64 = 1 << 20;
/// The size of segments on a disk that is full.
const FRUGAL_SEGMENT: u64 = 256 << 10;
const SMALLEST_SEGMENT: u64 = 4 * BLOCK as u64;
pub(super) const LARGEST_SEGMENT: u64 = 16 << 20;

/// Makes, recycles and removes the segments of one log.
pub(super) struct Supply {
    folder: LogFolder,
    to_log: Sender<Segment>,
    /// Held back until its successor exists, so that recovery can tell a lost last file.
    newest: Segment,
    /// The number and length of each segment that no checkpoint has passed, `newest` included.
    live: VecDeque<(u64, u64)>,
    /// The numbers of passed segments of `full_len` bytes.
    spares: Vec<u64>,
    full_len: u64,
    made_bytes: u64,
    live_limit: u64,
    /// How many segments the log had taken when the reserve was last complete.
    taken_at_rest: u64,
    space: Arc<Space>,
    attempts: Attempts,
    /// Held while the log is in its last segment, and no other can be had.
    exhausted: Option<Shortage>,
}

impl Supply {
    /// Starts a log in `folder`, with one segment ready.
    pub fn create(
        folder: LogFolder,
        checkpoint_bytes: u64,
        progress: &Progress,
        space: Arc<Space>,
    ) -> Result<(Self, Receiver<Segment>)> {
        files::make_folder(&folder.dir)?;
        let full_len = (checkpoint_bytes / 8).next_power_of_two();
        let full_len = full_len.clamp(SMALLEST_SEGMENT, LARGEST_SEGMENT);
        let frugal = space.room() >= Room::Scarce;
        let first_len = full_len.min(if frugal { FRUGAL_SEGMENT } else { FIRST_SEGMENT });
        let newest = folder.create(0, first_len, || true)?;
        let (to_log, from_supply) = mpsc::channel();
        let mut supply = Self {
            folder,
            to_log,
            live: [(0, newest.len)].into(),
            spares: Vec::new(),
            full_len,
            made_bytes: newest.len,
            live_limit: checkpoint_bytes.saturating_mul(2).saturating_add((READY + 2) * full_len),
            taken_at_rest: 0,
            newest,
            attempts: Attempts::new(space.clone()),
            space,
            exhausted: None,
        };
        supply.add_segment(progress, frugal)?;
        Ok((supply, from_supply))
    }

    /// Prepares one segment if one is wanted and allowed, and says whether it did.
    pub fn step(&mut self, progress: &Progress) -> Result<bool> {
        self.collect_passed(progress.checkpoint_segment.load(SeqCst))?;
        if self.space.room() == Room::Exhausted {
            self.space.spend();
        }
        let made = self.replenish(progress)?;
        if !made && self.space.room() >= Room::Tight {
            while self.has_spares() {
                self.remove_spare()?;
            }
        }
        self.space.review().map(|()| made)
    }

    fn replenish(&mut self, progress: &Progress) -> Result<bool> {
        let taken = progress.segments_taken.load(SeqCst);
        let ready = self.newest.number - taken;
        if ready >= READY {
            self.taken_at_rest = taken;
            return Ok(false);
        }
        let (room, is_stuck) = (self.space.room(), progress.checkpoints_lack_room());
        let limit = match room {
            // What has been accepted, and the deletes that will make room, must go somewhere.
            _ if is_stuck => self.live_limit.saturating_mul(2),
            Room::Ample => self.live_limit,
            _ => self.live_limit.min(2 * (READY + 1) * self.full_len),
        };
        let is_full = self.live.iter().map(|(_, len)| len).sum::<u64>() >= limit;
        progress.set_stalled(is_full && (ready == 0 || room >= Room::Tight));
        // A record longer than the limit must still get through, as no checkpoint can make room.
        let may_grow = !is_full || (ready == 0 && progress.waits_for_unfinished_record());
        let mut attempts = std::mem::replace(&mut self.attempts, Attempts::new(self.space.clone()));
        let made = may_grow && attempts.run(|frugal| self.add_segment(progress, frugal))?.is_some();
        let is_exhausted = !made && ready == 0 && (may_grow || is_stuck);
        self.exhausted = is_exhausted.then(|| self.space.shortage(Room::Exhausted, None));
        self.attempts = attempts;
        Ok(made)
    }

    pub fn space(&self) -> &Space {
        &self.space
    }

    fn collect_passed(&mut self, first_needed: u64) -> Result<()> {
        while let Some((number, len)) = self.live.pop_front_if(|it| it.0 < first_needed) {
            let kept_segments = (self.live.len() + self.spares.len()) as u64;
            if len == self.full_len && kept_segments * self.full_len < self.live_limit {
                self.spares.push(number);
            } else {
                self.remove(number)?;
            }
        }
        Ok(())
    }

    fn add_segment(&mut self, progress: &Progress, frugal: bool) -> Result<()> {
        let number = self.newest.number + 1;
        let segment = if let Some(spare) = self.spares.pop() {
            self.folder.adopt(&self.folder.path(spare), number, self.full_len)?
        } else {
            // Segments grow with the log's history, so a store that is little used stays small.
            let len = (self.made_bytes / 5).max(FIRST_SEGMENT).next_power_of_two();
            let len = if frugal { FRUGAL_SEGMENT } else { len };
            // If the log takes a second segment before the first is replaced, zeros can't keep up.
            let has_time = || {
                progress.segments_taken.load(SeqCst) <= self.taken_at_rest + 1
                    && !progress.is_stopping()
            };
            self.folder.create(number, len.min(self.full_len), has_time)?
        };
        self.made_bytes += segment.len;
        self.space.expect_files(self.full_len.min(FRUGAL_SEGMENT), segment.len);
        self.live.push_back((number, segment.len));
        // Sending fails only when the log is gone, and with it the need for the segment.
        if self.to_log.send(std::mem::replace(&mut self.newest, segment)).is_ok() {
            progress.segments_sent.store(number, SeqCst);
        }
        Ok(())
    }

    pub fn has_spares(&self) -> bool {
        !self.spares.is_empty()
    }

    /// Gives one spare segment's space back to the filesystem.
    pub fn remove_spare(&mut self) -> Result<()> {
        self.spares.pop().map_or(Ok(()), |number| self.remove(number))
    }

    fn remove(&self, number: u64) -> Result<()> {
        files::remove(&self.folder.path(number))
    }
}
