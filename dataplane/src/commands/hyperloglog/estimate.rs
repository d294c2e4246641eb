//! From elements to registers, and from registers to a count.
//!
//! The estimator is the one in Otmar Ertl's "New cardinality estimation algorithms for HyperLogLog
//! sketches" (arXiv:1702.01284). Its sums are in Valkey's order, so that they round alike.

use std::cell::RefCell;
use std::f64::consts::LOG2_E;

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::sketch::{Corrupted, INDEX_BITS, REGISTERS, Registers};

/// The bits of a hash that are left for the rank.
const RANK_BITS: usize = 64 - INDEX_BITS as usize;
const HASH_SEED: u64 = 0xadc8_3b19;
const REMEMBERED_COUNTS: usize = 256;

/// What one element means to a sketch.
#[derive(Clone, Copy)]
pub struct Observation {
    /// The register.
    pub index: usize,
    /// One more than the number of zeros that the rest of its hash ends with.
    pub rank: u8,
}

impl Observation {
    pub fn of(element: &[u8]) -> Self {
        let hash = murmur_64a(element);
        let zeros = (hash >> INDEX_BITS | 1 << RANK_BITS).trailing_zeros();
        Self { index: hash as usize % REGISTERS, rank: zeros as u8 + 1 }
    }
}

/// Austin Appleby's MurmurHash64A, which is part of the format.
fn murmur_64a(bytes: &[u8]) -> u64 {
    let multiply = |number: u64| number.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold = |number: u64| number ^ number >> 47;
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(HASH_SEED ^ multiply(bytes.len() as u64), |hash, &word| {
        multiply(hash ^ multiply(fold(multiply(u64::from_le_bytes(word)))))
    });
    if !tail.is_empty() {
        hash = multiply(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold(multiply(fold(hash)))
}

/// Adds terms to `sum` until they no longer change it.
fn series(mut sum: f64, mut term: impl FnMut() -> f64) -> f64 {
    loop {
        let next = sum + term();
        if next == sum {
            return sum;
        }
        sum = next;
    }
}

/// The correction for the share of registers that are still zero.
fn sigma(mut share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let mut weight = 0.5;
    series(share, || {
        (share, weight) = (share * share, weight * 2.0);
        share * weight
    })
}

/// The correction for the share of registers that are not yet at the highest rank.
fn tau(mut share: f64) -> f64 {
    if share == 0.0 {
        return 0.0;
    }
    let mut weight = 1.0;
    let sum = series(1.0 - share, || {
        (share, weight) = (share.sqrt(), weight / 2.0);
        -(1.0 - share) * (1.0 - share) * weight
    });
    sum / 3.0
}

pub fn count(registers: &Registers) -> i64 {
    // Neighbours often have the same rank. In one table, each would wait for the one before.
    let mut tables = [[0u32; 64]; 4];
    for four in registers.as_chunks::<4>().0 {
        tables.iter_mut().zip(four).for_each(|(table, &rank)| table[usize::from(rank) % 64] += 1);
    }
    let with_rank = |rank: usize| f64::from(tables.iter().map(|table| table[rank]).sum::<u32>());
    let all = REGISTERS as f64;
    let highest = all * tau((all - with_rank(RANK_BITS + 1)) / all);
    let sum = (1..=RANK_BITS).rfold(highest, |sum, rank| (sum + with_rank(rank)) / 2.0);
    (LOG2_E / 2.0 * all * all / (sum + all * sigma(with_rank(0) / all))).round() as i64
}

struct Memory {
    /// Secret, so that nobody can make two strings with one digest.
    seed: u64,
    counts: [Option<(u128, i64)>; REMEMBERED_COUNTS],
}

thread_local! {
    static MEMORY: RefCell<Memory> =
        RefCell::new(Memory { seed: fastrand::u64(..), counts: [None; REMEMBERED_COUNTS] });
}

/// The count of `string`, which `count` gives unless this core has worked it out lately.
///
/// Valkey keeps it in the string. Here that would make a read a write, which has to be logged and
/// which ends the copies of a hot key.
pub fn remembered(
    string: &[u8],
    count: impl FnOnce() -> Result<i64, Corrupted>,
) -> Result<i64, Corrupted> {
    MEMORY.with_borrow_mut(|memory| {
        let digest = xxh3_128_with_seed(string, memory.seed);
        match &mut memory.counts[digest as usize % REMEMBERED_COUNTS] {
            Some((known, count)) if *known == digest => Ok(*count),
            slot => Ok(slot.insert((digest, count()?)).1),
        }
    })
}
