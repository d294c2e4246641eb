//! Decides where each shard's log ends after a crash, so that every transaction is whole or absent,
//! and folds it that far.

use bytes::Buf;

use super::error::Result;
use super::manifest::Manifest;
use super::reader::{Position, Reader, Stop};
use super::segment::LogFolder;
use super::store::{Start, each_shard};
use super::tree::Tree;
use super::{Seq, checkpoint, files};

/// Opens the trees of `manifest`, and folds into each what its log keeps.
pub(super) fn recover(start: &Start<'_>, manifest: &Manifest) -> Result<Vec<Tree>> {
    let dir = &start.options.dir;
    // Nothing is changed until all has been read, so a folder that is refused stays as it was.
    let surveyed = each_shard(dir, 0..manifest.shards, |shard, _| {
        let folder = manifest.log_folder(dir, shard);
        folder.check_format()?;
        let tree = Tree::open(&manifest.shard_folder(dir, shard))?;
        let survey = survey(&folder, tree.position(folder.boot), manifest.shards)?;
        Ok(((tree, folder), survey))
    })?;
    let (shards, surveys): (Vec<_>, Vec<_>) = surveyed.into_iter().unzip();
    let cuts = cut(&surveys);
    each_shard(dir, &shards, |_, (tree, _)| tree.tidy())?;
    let folded: Seq = shards.iter().map(|(tree, folder)| tree.position(folder.boot).seq).sum();
    start.meter.begin("Recovering the log", cuts.iter().sum::<Seq>() - folded);
    let checkpoint_bytes = start.options.checkpoint_bytes_among(manifest.shards);
    let fold = |shard: u16, (tree, folder)| {
        fold(start, tree, &folder, cuts[usize::from(shard)], checkpoint_bytes)
    };
    if !start.frugal {
        return each_shard(dir, shards, fold);
    }
    manifest.remove_other_layouts(dir)?;
    for (tree, folder) in &shards {
        folder.remove_other_boots()?;
        folder.remove_before(tree.position(folder.boot).segment)?;
    }
    (0..).zip(shards).map(|(shard, opened)| fold(shard, opened)).collect()
}

/// Folds a log up to record `through`. On a full disk each step takes a part of the free space,
/// and gives back the segments that it has passed.
fn fold(
    start: &Start<'_>,
    mut tree: Tree,
    folder: &LogFolder,
    through: Seq,
    checkpoint_bytes: u64,
) -> Result<Tree> {
    while let from = tree.position(folder.boot).seq
        && from < through
    {
        let room = if start.frugal { start.space.free_bytes() / 2 } else { u64::MAX };
        // The reserve may have gone to the space that is kept for root, and not show.
        let step = room.clamp(checkpoint_bytes / 64, checkpoint_bytes);
        checkpoint::advance(&mut tree, folder, through, step)?;
        let reached = tree.position(folder.boot);
        start.meter.advance(reached.seq - from);
        if start.frugal {
            folder.remove_before(reached.segment)?;
        } else {
            tree.compact_if_overdue()?;
        }
    }
    Ok(tree)
}

/// A transaction's record in one log.
struct Logged {
    seq: Seq,
    ticket: u64,
    participants: Box<[u16]>,
}

/// What one shard holds.
pub(super) struct Survey {
    /// The last whole record.
    pub seq: Seq,
    /// The last ticket. Tickets arrive in order, so the shard has its part of each earlier one.
    ticket: u64,
    /// The last ticket of the checkpoint, and the transactions after it.
    first_ticket: u64,
    transactions: Vec<Logged>,
}

/// Reads a log from its checkpoint to its end, and makes what it read durable.
fn survey(folder: &LogFolder, from: Position, shards: u16) -> Result<Survey> {
    let mut survey = Survey::at(from);
    let end = survey.read(folder, from, shards, |reader, len| reader.skip(len as usize))?;
    // A killed process leaves writes that can be read but are not yet durable. Other shards are
    // about to rely on them.
    (from.segment..=end.segment).try_for_each(|number| files::sync(&folder.path(number)))?;
    Ok(survey)
}

impl Survey {
    /// Of a log that has nothing after `checkpoint`.
    pub fn at(checkpoint: Position) -> Self {
        let Position { seq, ticket, .. } = checkpoint;
        Self { seq, ticket, first_ticket: ticket, transactions: Vec::new() }
    }

    /// Of a shard that has lost all its data. Cutting other logs for it would mend nothing.
    pub fn of_lost_shard() -> Self {
        Self::at(Position { ticket: u64::MAX, ..Position::START })
    }

    /// The last ticket up to record `seq`.
    pub fn ticket_through(&self, seq: Seq) -> u64 {
        self.transactions.iter().rfind(|it| it.seq <= seq).map_or(self.first_ticket, |it| it.ticket)
    }

    /// Adds the records from `from` on, and returns where the log ends. After an error it has those
    /// before the damage. `effects` is given the length of each record's, and consumes them.
    pub fn read(
        &mut self,
        folder: &LogFolder,
        from: Position,
        shards: u16,
        mut effects: impl FnMut(&mut Reader<'_>, u64) -> Result<(), Stop>,
    ) -> Result<Position> {
        let last = folder.numbers()?.last().map_or(from.segment, |&last| last.max(from.segment));
        let mut reader = Reader::open(folder, from)?;
        loop {
            match self.add_record(&mut reader, shards, &mut effects) {
                Ok(()) => {}
                Err(Stop::BadBatch) => break,
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
        let end = reader.position();
        reader.check_tail(last).map(|()| end)
    }

    fn add_record(
        &mut self,
        reader: &mut Reader<'_>,
        shards: u16,
        effects: impl FnOnce(&mut Reader<'_>, u64) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let record = reader.record()?;
        effects(reader, record.effects_len)?;
        let pairs = reader.take(record.participants_len())?.chunks_exact(2);
        let participants: Box<[u16]> = pairs.map(|mut pair| pair.get_u16_le()).collect();
        if participants.iter().any(|&shard| shard >= shards) {
            return Err(reader.damaged("a transaction names an unknown shard").into());
        }
        self.seq = record.seq;
        if record.ticket != 0 {
            self.ticket = record.ticket;
            self.transactions.push(Logged { seq: record.seq, ticket: record.ticket, participants });
        }
        Ok(())
    }
}

/// The last record that each shard keeps: the one before its first transaction that some
/// participant lacks or has itself cut off.
pub(super) fn cut(surveys: &[Survey]) -> Vec<Seq> {
    let mut kept: Vec<_> = surveys.iter().map(|survey| survey.seq).collect();
    let mut held: Vec<_> = surveys.iter().map(|survey| survey.ticket).collect();
    let mut all: Vec<(usize, &Logged)> = Vec::new();
    for (shard, survey) in surveys.iter().enumerate() {
        all.extend(survey.transactions.iter().map(|logged| (shard, logged)));
    }
    // A cut affects only later tickets, so one pass in ticket order reaches the stable state.
    all.sort_by_key(|(_, logged)| logged.ticket);
    for (shard, logged) in all {
        if logged.participants.iter().any(|&other| held[usize::from(other)] < logged.ticket) {
            held[shard] = held[shard].min(logged.ticket - 1);
            kept[shard] = kept[shard].min(logged.seq - 1);
        }
    }
    kept
}
