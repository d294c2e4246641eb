//! The backup file: a signature and a version, then compressed blocks that together hold one
//! stream of entries. `docs/backup.md` gives the layout.

mod read;
#[cfg(test)]
mod tests;
mod write;

use heatsink_engine::{Piece, SYSTEM_DB};

pub use read::{ReadError, read};
pub(crate) use write::{Encoder, Packer};

const SIGNATURE: &[u8; 8] = b"HEATBACK";
const VERSION: u32 = 1;

/// The most that a block unpacks to.
const BLOCK_BYTES: usize = 256 << 10;

/// The first byte of an entry.
const KEY: u8 = 1;
const ELEMENT: u8 = 2;
const END: u8 = 3;

/// The flags of a key.
const HAS_DEADLINE: u8 = 1;
const HAS_ELEMENTS: u8 = 2;

/// What a backup holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The keys of all databases.
    pub keys: u64,
    /// Hot marks and function libraries.
    pub system_rows: u64,
    /// The parts of large collections.
    pub elements: u64,
}

impl Counts {
    fn add(&mut self, piece: Piece<'_>) {
        match piece {
            Piece::Key(head) if head.db == SYSTEM_DB => self.system_rows += 1,
            Piece::Key(_) => self.keys += 1,
            Piece::Element(..) => self.elements += 1,
        }
    }
}
