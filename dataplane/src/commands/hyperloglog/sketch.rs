//! The string of a HyperLogLog: a header, then its registers in one of two encodings.
//!
//! The header is `HYLL`, the encoding, three unused bytes, and a little-endian count whose top bit
//! says that it is stale.

use std::borrow::Cow;

use heatsink_engine::Value;

use super::estimate::{self, Observation};
use super::{dense, sparse};
use crate::commands::{CommandError, Outcome};

pub const INDEX_BITS: u32 = 14;
pub const REGISTERS: usize = 1 << INDEX_BITS;
pub const HEADER_BYTES: usize = 16;

const MAGIC: &[u8] = b"HYLL";
const ENCODING_AT: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
const COUNT_AT: usize = 8;
const STALE_AT: usize = 15;
const STALE: u8 = 0x80;

/// The highest rank that each register has seen.
pub type Registers = [u8; REGISTERS];

/// The runs of a sparse string do not add up to its registers.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupted;

impl From<Corrupted> for CommandError {
    fn from(_: Corrupted) -> Self {
        Self::Coded("INVALIDOBJ", "Corrupted HLL object detected".into())
    }
}

/// The place and the byte that mark a sketch's count as stale, unless it is already.
pub fn staleness_patch(string: &[u8]) -> Option<(usize, u8)> {
    (string[STALE_AT] & STALE == 0).then_some((STALE_AT, string[STALE_AT] | STALE))
}

/// A string with a valid header. It is copied when it first changes.
pub struct Sketch<'a>(Cow<'a, [u8]>);

impl<'a> Sketch<'a> {
    pub fn new(value: Value<'a>) -> Outcome<Self> {
        let string = match value {
            Value::Plain(bytes) => bytes,
            Value::Shared(bytes) => bytes,
        };
        match (string.strip_prefix(MAGIC), string.len()) {
            (Some([DENSE, ..]), dense::BYTES) | (Some([SPARSE, ..]), HEADER_BYTES..) => {
                Ok(Self(string.into()))
            }
            _ => Err(CommandError::Coded(
                "WRONGTYPE",
                "Key is not a valid HyperLogLog string value.".into(),
            )),
        }
    }

    /// One that has seen nothing, and counts as changed.
    pub fn empty() -> Self {
        let mut string = [MAGIC, &[SPARSE]].concat();
        string.resize(HEADER_BYTES, 0);
        sparse::push(&mut string, 0, REGISTERS);
        Self(string.into())
    }

    pub fn is_dense(&self) -> bool {
        self.0[ENCODING_AT] == DENSE
    }

    pub fn add(&mut self, seen: Observation) -> Result<(), Corrupted> {
        if !self.is_dense() {
            if sparse::add(&mut self.0, seen)? {
                return Ok(());
            }
            self.make_dense(&self.registers()?);
        }
        if let Some((at, bytes)) = dense::patch(&self.0, seen) {
            self.0.to_mut()[at..][..bytes.len()].copy_from_slice(&bytes);
        }
        Ok(())
    }

    fn make_dense(&mut self, registers: &Registers) {
        let mut string = self.0[..HEADER_BYTES].to_vec();
        string[ENCODING_AT] = DENSE;
        dense::push(&mut string, registers);
        self.0 = string.into();
    }

    /// The string to store, if it has changed.
    pub fn into_changed(self) -> Option<Vec<u8>> {
        matches!(self.0, Cow::Owned(_)).then(|| self.into_stale())
    }

    fn into_stale(self) -> Vec<u8> {
        let mut string = self.0.into_owned();
        string[STALE_AT] |= STALE;
        string
    }

    /// The string with these registers, of which none is lower than its own.
    pub fn raised_to(mut self, registers: &Registers, dense: bool) -> Result<Vec<u8>, Corrupted> {
        if dense {
            self.make_dense(registers);
        } else {
            let mut used = registers.iter().enumerate().filter(|(_, rank)| **rank > 0);
            used.try_for_each(|(index, &rank)| self.add(Observation { index, rank }))?;
        }
        Ok(self.into_stale())
    }

    /// Raises each of `registers` to this sketch's.
    pub fn merge_into(&self, registers: &mut Registers) -> Result<(), Corrupted> {
        if !self.is_dense() {
            return sparse::merge_into(&self.0, registers);
        }
        dense::merge_into(&self.0, registers);
        Ok(())
    }

    fn registers(&self) -> Result<Registers, Corrupted> {
        let mut registers = [0; REGISTERS];
        self.merge_into(&mut registers).map(|()| registers)
    }

    pub fn count(&self) -> Result<i64, Corrupted> {
        let stored = self.0[COUNT_AT..].first_chunk().expect("the header was checked");
        match i64::from_le_bytes(*stored) {
            fresh @ 0.. => Ok(fresh),
            _ => estimate::remembered(&self.0, || Ok(estimate::count(&self.registers()?))),
        }
    }
}
