//! Verifies a log from its checkpoint on. What lies before that is never read again.

use super::{Checked, Findings};
use crate::journal::begin_collection;
use crate::storage::buffer::BLOCK;
use crate::storage::effect::{Effect, STRING};
use crate::storage::error::{Result, StorageError};
use crate::storage::reader::{LOST_BATCH, Position, Reader, Window};
use crate::storage::recovery::Survey;
use crate::storage::segment::{FIRST_BATCH, LogFolder};

pub fn check(checked: &mut Checked, shards: u16, findings: &Findings) -> Result<Survey> {
    if checked.tree.is_none() {
        return Ok(Survey::of_lost_shard());
    }
    let (folder, from) = (&checked.log, checked.checkpoint());
    let mut survey = Survey::at(from);
    let mut end = from;
    let read = survey.read(folder, from, shards, |reader, len| {
        let mut decodes = true;
        reader.effects(len, |effect, _| {
            if let Effect::Put(_, content) = effect {
                decodes &=
                    content.kind == STRING || begin_collection(content.kind, content.value).is_ok();
            }
            Ok(())
        })?;
        end = reader.position();
        if decodes { Ok(()) } else { Err(reader.damaged("a row is malformed").into()) }
    });
    checked.readable = survey.seq;
    if findings.sift(read)?.is_none() {
        checked.lost_tail = Some(read_on(folder, end, findings)?);
    }
    Ok(survey)
}

/// Looks for more damage from `from` on, and returns the size of the whole batches after the first.
fn read_on(folder: &LogFolder, from: Position, findings: &Findings) -> Result<u64> {
    let last = findings.sift(folder.numbers())?.and_then(|all| all.last().copied());
    // The first bad block of each segment, with the lowest batch that could lie there.
    let (mut gaps, mut next, mut durable, mut bytes) = (Vec::new(), from.batch, 0, 0);
    let mut is_past_damage = false;
    for number in last.map_or(0..0, |last| from.segment..last + 1) {
        let Some(segment) = findings.sift(folder.open(number))? else {
            is_past_damage = true;
            continue;
        };
        let mut offset = if number == from.segment { from.offset } else { FIRST_BATCH };
        let (len, mut window, mut gap) = (segment.len, Window::new(segment), None);
        while offset < len {
            let Some((header, payload)) = findings.sift(window.batch(offset))?.flatten() else {
                gap.get_or_insert((offset, next));
                (offset, is_past_damage) = (offset + BLOCK as u64, true);
                continue;
            };
            (next, durable) = (header.number + 1, durable.max(header.durable));
            bytes += if is_past_damage { payload.len() as u64 } else { 0 };
            offset += header.padded_len() as u64;
        }
        gaps.extend(gap.map(|(offset, batch)| (folder.path(number), offset, batch)));
    }
    for (path, offset, _) in gaps.into_iter().filter(|gap| gap.2 <= durable) {
        findings.note(StorageError::damaged(&path, offset, LOST_BATCH))?;
    }
    Ok(bytes)
}

/// Passes on the number and the effects of each record that can be read but is not kept.
pub fn each_dropped(
    checked: &Checked,
    mut each: impl FnMut(u64, Effect<'_>) -> Result<()>,
) -> Result<()> {
    if checked.kept >= checked.readable {
        return Ok(());
    }
    let from = checked.checkpoint();
    let mut reader = Reader::open(&checked.log, from)?;
    (from.seq + 1..=checked.readable).try_for_each(|seq| {
        reader
            .durable_record(|effect, _| if seq > checked.kept { each(seq, effect) } else { Ok(()) })
    })
}
