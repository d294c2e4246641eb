//! LCS: the longest common subsequence of two strings.

use bytes::Bytes;
use heatsink_engine::{Key, Value};

use crate::commands::Arity::AtLeast;
use crate::commands::parse::{self, Options};
use crate::commands::{Call, Command, CommandError, Effect, Keys, Outcome, Run, View};
use crate::protocol::{MAX_VALUE_BYTES, Reply};

pub const COMMANDS: &[Command] =
    &[Command::new("lcs", AtLeast(3), Keys::Pair(1), Effect::Read, Run::Data(lcs))];

/// The table that Valkey allows. Here a cell takes only a bit, but the limit also bounds the time.
const MAX_CELLS: usize = MAX_VALUE_BYTES / size_of::<u32>();

/// Bytes of the subsequence that are adjacent in both strings.
struct Match {
    in_a: usize,
    in_b: usize,
    len: usize,
}

/// The matches, last first. Among subsequences of one length it picks the one that Redis does.
fn matches(a: &[u8], b: &[u8]) -> Vec<Match> {
    if a.is_empty() {
        return Vec::new();
    }
    // One bit for each pair of bytes that differ: whether dropping `a`'s keeps more than `b`'s.
    let mut drops_a = vec![0u64; (a.len() * b.len()).div_ceil(64)];
    let (mut lengths, mut cell) = (vec![0u32; b.len()], 0);
    for byte_a in a {
        let (mut diagonal, mut left) = (0, 0);
        for (byte_b, length) in b.iter().zip(&mut lengths) {
            let above = *length;
            drops_a[cell / 64] |= u64::from(above > left) << (cell % 64);
            left = if byte_a == byte_b { diagonal + 1 } else { above.max(left) };
            (*length, diagonal, cell) = (left, above, cell + 1);
        }
    }

    let (mut found, mut i, mut j) = (Vec::new(), a.len(), b.len());
    while i > 0 && j > 0 {
        let backwards = a[..i].iter().rev().zip(b[..j].iter().rev());
        let cell = (i - 1) * b.len() + j - 1;
        match backwards.take_while(|(a, b)| a == b).count() {
            0 if drops_a[cell / 64] >> (cell % 64) & 1 == 1 => i -= 1,
            0 => j -= 1,
            len => {
                (i, j) = (i - len, j - len);
                found.push(Match { in_a: i, in_b: j, len });
            }
        }
    }
    found
}

/// A key's string apart from the view, since two are needed at once. A large one is shared.
fn operand(view: &mut View<'_>, key: Key<'_>) -> Outcome<Bytes> {
    let value = view.string(key);
    let value = value.or(Err(CommandError::other("The specified keys must contain string values")));
    Ok(match value? {
        Some(Value::Shared(bytes)) => bytes.clone(),
        other => Bytes::copy_from_slice(other.as_deref().unwrap_or_default()),
    })
}

fn lcs(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (a, b) = (operand(view, call.key())?, operand(view, call.key_at(2))?);
    let (mut only_len, mut indexes, mut with_len, mut least) = (false, false, false, 0);
    let mut options = Options::new(call.args, 3);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            "len" => only_len = true,
            "idx" => indexes = true,
            "withmatchlen" => with_len = true,
            "minmatchlen" => least = parse::int(options.value()?)?.max(0) as usize,
            _ => return Err(CommandError::Syntax),
        }
    }
    if only_len && indexes {
        let message = "If you want both the length and indexes, please just use IDX.";
        return Err(CommandError::other(message));
    }
    if (a.len() + 1) * (b.len() + 1) > MAX_CELLS {
        let message = "Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len";
        return Err(CommandError::other(message));
    }

    let mut matches = matches(&a, &b);
    let len = matches.iter().map(|it| it.len).sum();
    if only_len {
        reply.count(len);
    } else if indexes {
        matches.retain(|it| it.len >= least);
        reply.map(2);
        reply.bulk("matches");
        reply.array(matches.len());
        matches.iter().for_each(|it| it.reply(with_len, reply));
        reply.bulk("len");
        reply.count(len);
    } else {
        let pieces: Vec<_> = matches.iter().rev().map(|it| &a[it.in_a..][..it.len]).collect();
        reply.bulk(pieces.concat());
    }
    Ok(())
}

impl Match {
    fn reply(&self, with_len: bool, reply: &mut Reply) {
        reply.array(2 + usize::from(with_len));
        for first in [self.in_a, self.in_b] {
            reply.array(2);
            reply.count(first);
            reply.count(first + self.len - 1);
        }
        if with_len {
            reply.count(self.len);
        }
    }
}
