//! Decides where each shard's log ends after a crash, so that every transaction is whole or absent.

use bytes::Buf;

use super::error::Result;
use super::reader::{Position, Reader, Stop};
use super::segment::LogFolder;
use super::{Seq, files};

/// A transaction's record in one log.
struct Logged {
    seq: Seq,
    ticket: u64,
    participants: Box<[u16]>,
}

/// What one shard holds.
pub(super) struct Survey {
    /// The last whole record.
    seq: Seq,
    /// The last ticket. Tickets arrive in order, so the shard has its part of each earlier one.
    ticket: u64,
    /// The transactions after the checkpoint.
    transactions: Vec<Logged>,
}

/// Reads a log from its checkpoint to its end, and makes what it read durable.
pub(super) fn survey(folder: &LogFolder, from: Position, shards: u16) -> Result<Survey> {
    let last = folder.numbers()?.last().map_or(from.segment, |&last| last.max(from.segment));
    let mut survey = Survey { seq: from.seq, ticket: from.ticket, transactions: Vec::new() };
    let mut reader = Reader::open(folder, from)?;
    loop {
        match survey.add_record(&mut reader, shards) {
            Ok(()) => {}
            Err(Stop::BadBatch) => break,
            Err(Stop::Failed(error)) => return Err(error),
        }
    }
    let end = reader.position();
    reader.check_tail(last)?;
    // A killed process leaves writes that can be read but are not yet durable. Other shards are
    // about to rely on them.
    (from.segment..=end.segment).try_for_each(|number| files::sync(&folder.path(number)))?;
    Ok(survey)
}

impl Survey {
    fn add_record(&mut self, reader: &mut Reader<'_>, shards: u16) -> Result<(), Stop> {
        let record = reader.record()?;
        reader.skip(record.effects_len as usize)?;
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
