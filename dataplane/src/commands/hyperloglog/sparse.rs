//! The sparse encoding: runs of registers that have the same rank.
//!
//! | Bits | Meaning |
//! |---|---|
//! | `00nnnnnn` | `n + 1` registers are zero |
//! | `01nnnnnn nnnnnnnn` | The same, for a long run |
//! | `1rrrrrnn` | `n + 1` registers have the rank `r + 1` |

use std::borrow::Cow;

use super::estimate::Observation;
use super::sketch::{Corrupted, HEADER_BYTES, REGISTERS, Registers};

/// Valkey's default for the size past which a string turns dense.
const MAX_BYTES: usize = 3000;
/// No string is longer, whatever its writer's limit was.
const MAX_VALID_BYTES: usize = HEADER_BYTES + 2 * REGISTERS;
const MAX_RANK: u8 = 32;
const MAX_RANKED_RUN: usize = 4;
const MAX_SHORT_RUN: usize = 64;
/// Valkey tries this often to join runs after a change. Doing the same gives the same bytes.
const JOIN_STEPS: usize = 5;

#[derive(Clone, Copy)]
struct Run {
    rank: u8,
    len: usize,
    bytes: usize,
}

/// The run at byte `at`, if a whole one is there.
#[inline]
fn run_at(string: &[u8], at: usize) -> Option<Run> {
    let (rank, less_one, bytes) = match *string.get(at)? {
        byte @ 0x80.. => ((byte >> 2 & 0x1f) + 1, usize::from(byte & 3), 1),
        byte @ 0x40.. => (0, usize::from(byte & 0x3f) << 8 | usize::from(*string.get(at + 1)?), 2),
        byte => (0, byte.into(), 1),
    };
    Some(Run { rank, len: less_one + 1, bytes })
}

fn ranked(rank: u8, len: usize) -> u8 {
    0x80 | (rank - 1) << 2 | (len - 1) as u8
}

/// Appends a run, unless it is empty.
pub fn push(string: &mut Vec<u8>, rank: u8, len: usize) {
    match (rank, len) {
        (_, 0) => {}
        (0, ..=MAX_SHORT_RUN) => string.push(len as u8 - 1),
        (0, _) => string.extend((0x4000 | (len as u16 - 1)).to_be_bytes()),
        _ => string.push(ranked(rank, len)),
    }
}

/// Takes note of `seen`, or returns false if only a dense string can.
pub fn add(string: &mut Cow<'_, [u8]>, seen: Observation) -> Result<bool, Corrupted> {
    if seen.rank > MAX_RANK || string.len() > MAX_VALID_BYTES {
        return Ok(false);
    }
    let (mut previous, mut at, mut before) = (HEADER_BYTES, HEADER_BYTES, seen.index);
    let run = loop {
        let run = run_at(string, at).ok_or(Corrupted)?;
        let Some(further) = before.checked_sub(run.len) else { break run };
        (previous, at, before) = (at, at + run.bytes, further);
    };
    if run.rank >= seen.rank {
        return Ok(true);
    }
    let mut pieces = Vec::new();
    for (rank, len) in [(run.rank, before), (seen.rank, 1), (run.rank, run.len - before - 1)] {
        push(&mut pieces, rank, len);
    }
    if pieces.len() > run.bytes && string.len() + pieces.len() - run.bytes > MAX_BYTES {
        return Ok(false);
    }
    string.to_mut().splice(at..at + run.bytes, pieces);
    join_runs(string.to_mut(), previous);
    Ok(true)
}

fn join_runs(string: &mut Vec<u8>, mut at: usize) {
    for _ in 0..JOIN_STEPS {
        let Some(run) = run_at(string, at) else { return };
        let joins = |next: &Run| next.rank == run.rank && run.len + next.len <= MAX_RANKED_RUN;
        match run_at(string, at + run.bytes).filter(joins) {
            Some(next) if run.rank > 0 => {
                string.remove(at);
                string[at] = ranked(run.rank, run.len + next.len);
            }
            _ => at += run.bytes,
        }
    }
}

pub fn merge_into(string: &[u8], registers: &mut Registers) -> Result<(), Corrupted> {
    let (mut at, mut index) = (HEADER_BYTES, 0);
    while at < string.len() {
        let run = run_at(string, at).ok_or(Corrupted)?;
        let covered = registers.get_mut(index..index + run.len).ok_or(Corrupted)?;
        if run.rank > 0 {
            covered.iter_mut().for_each(|register| *register = run.rank.max(*register));
        }
        (at, index) = (at + run.bytes, index + run.len);
    }
    if index == REGISTERS { Ok(()) } else { Err(Corrupted) }
}
