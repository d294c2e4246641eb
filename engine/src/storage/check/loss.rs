//! What damage has cost, in words.

use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;

use super::Inspection;
use crate::storage::Seq;

const SLOTS_PER_BUCKET: u16 = 16;

/// One thing that a salvage gives up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant's text explains its fields")]
pub enum Loss {
    /// Every key in these buckets of a shard, in all databases.
    Buckets { shard: u16, buckets: Vec<u16> },
    /// All that a shard logged `after` its last readable record, which includes `bytes` that
    /// follow the damage.
    Tail { shard: u16, after: Seq, bytes: u64 },
    /// Readable records, the first of which is a transaction that another shard lacks.
    Records { shard: u16, records: RangeInclusive<Seq> },
    /// The atomicity of transactions that a shard has lost and the `other` has checkpointed.
    Atomicity { shard: u16, other: u16 },
}

impl Display for Loss {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Buckets { shard, buckets } => {
                let count = buckets.len();
                write!(out, "shard {shard}: every key in {count} of the 1,024 buckets: slots")?;
                buckets.chunk_by(|a, b| a + 1 == *b).try_for_each(|run| {
                    let end = (run[0] + run.len() as u16) * SLOTS_PER_BUCKET;
                    write!(out, " {}-{}", run[0] * SLOTS_PER_BUCKET, end - 1)
                })
            }
            Self::Tail { shard, after, bytes } => write!(
                out,
                "shard {shard}: any writes after record {after} of its log, whose keys go back to \
                 their earlier values: the damaged part, and {bytes} bytes that follow it"
            ),
            Self::Records { shard, records } => write!(
                out,
                "shard {shard}: records {} to {} of its log, from the first transaction that \
                 another shard lacks",
                records.start(),
                records.end(),
            ),
            Self::Atomicity { shard, other } => write!(
                out,
                "shards {shard} and {other}: transactions over both may be half done, as {other} \
                 has checkpointed past the point where the log of {shard} is cut"
            ),
        }
    }
}

impl Inspection {
    /// What a salvage would give up. It may be nothing, if only unused bytes are damaged.
    pub fn losses(&self) -> Vec<Loss> {
        let mut losses = Vec::new();
        for (shard, checked) in (0..).zip(&self.shards) {
            if !checked.lost_buckets.is_empty() {
                let buckets = checked.lost_buckets.iter().copied().collect();
                losses.push(Loss::Buckets { shard, buckets });
            }
            if checked.kept < checked.readable {
                losses.push(Loss::Records { shard, records: checked.kept + 1..=checked.readable });
            }
            if let Some(bytes) = checked.lost_tail {
                losses.push(Loss::Tail { shard, after: checked.readable, bytes });
            }
            if checked.lost_tail.is_some() || checked.kept < checked.readable {
                let others = (0..).zip(&self.shards);
                let ahead = others.filter(|it| it.1.checkpoint().ticket > checked.kept_ticket);
                losses.extend(ahead.map(|(other, _)| Loss::Atomicity { shard, other }));
            }
        }
        losses
    }
}
