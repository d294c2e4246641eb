//! The dense encoding: six bits a register, the lowest first, so four registers in three bytes.

use super::estimate::Observation;
use super::sketch::{HEADER_BYTES, REGISTERS, Registers};

/// The length of every dense string.
pub const BYTES: usize = HEADER_BYTES + REGISTERS / 4 * 3;

fn unpack([a, b, c]: [u8; 3]) -> [u8; 4] {
    [a, a >> 6 | b << 2, b >> 4 | c << 4, c >> 2].map(|register| register & 0x3f)
}

fn pack([a, b, c, d]: [u8; 4]) -> [u8; 3] {
    [a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2]
}

/// The place and the bytes that take note of `seen` in `string`, unless it is no news.
pub fn patch(string: &[u8], seen: Observation) -> Option<(usize, [u8; 3])> {
    let at = HEADER_BYTES + seen.index / 4 * 3;
    let mut four = unpack(*string[at..].first_chunk().expect("the length was checked"));
    let old = std::mem::replace(&mut four[seen.index % 4], seen.rank);
    (old < seen.rank).then(|| (at, pack(four)))
}

pub fn push(string: &mut Vec<u8>, registers: &Registers) {
    string.extend(registers.as_chunks().0.iter().flat_map(|&four| pack(four)));
}

pub fn merge_into(string: &[u8], registers: &mut Registers) {
    let packed = string[HEADER_BYTES..].as_chunks().0;
    for (four, &three) in registers.as_chunks_mut::<4>().0.iter_mut().zip(packed) {
        let ranks = unpack(three);
        *four = std::array::from_fn(|at| four[at].max(ranks[at]));
    }
}
