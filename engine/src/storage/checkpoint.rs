//! Moves committed records from the log into the tree, while serving and in recovery alike.

use std::time::Instant;

use super::Seq;
use super::effect::EffectHeader;
use super::error::Result;
use super::fold::Fold;
use super::reader::{Reader, Stop};
use super::segment::LogFolder;
use super::tree::Tree;

/// Whether a fold has used up its memory: half the log bytes that trigger a checkpoint.
pub(super) fn is_full(fold: &Fold, checkpoint_bytes: u64) -> bool {
    fold.bytes() >= checkpoint_bytes / 2
}

/// Makes one checkpoint, of the records up to `through` or as many as fit in memory.
pub(super) fn advance(
    tree: &mut Tree,
    folder: &LogFolder,
    through: Seq,
    checkpoint_bytes: u64,
) -> Result<()> {
    let started = Instant::now();
    let from = tree.position(folder.boot);
    let mut reader = Reader::open(folder, from)?;
    let mut fold = tree.start_fold();
    for _ in from.seq..through {
        match fold_record(&mut reader, &mut fold) {
            Ok(()) => tree.check_stop()?,
            Err(Stop::BadBatch) => return Err(reader.lost_batch()),
            Err(Stop::Failed(error)) => return Err(error),
        }
        if is_full(&fold, checkpoint_bytes) {
            break;
        }
    }
    let to = reader.position();
    drop(reader);
    let reading = started.elapsed();
    tree.ingest(fold, folder.boot, to)?;
    let (log_bytes, total) = (to.log_bytes - from.log_bytes, started.elapsed());
    tracing::debug!(shard = folder.shard, seq = to.seq, log_bytes, ?reading, ?total, "checkpoint");
    Ok(())
}

fn fold_record(reader: &mut Reader<'_>, fold: &mut Fold) -> Result<(), Stop> {
    let record = reader.record()?;
    let mut left = record.effects_len;
    while left > 0 {
        let header = EffectHeader::decode(reader.take(EffectHeader::LEN)?);
        let len = |header: &EffectHeader| (EffectHeader::LEN + header.body_len()) as u64;
        let Some(header) = header.filter(|header| len(header) <= left) else {
            return Err(reader.damaged("a record holds a malformed effect").into());
        };
        left -= len(&header);
        fold.apply(header.with_body(reader.take(header.body_len())?));
    }
    reader.skip(record.participants_len())
}
