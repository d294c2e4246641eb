//! Reads a backup from bytes that may be anything.

use std::io::{self, ErrorKind, Read};

use heatsink_engine::collection::Kind;
use heatsink_engine::{Db, Head, Piece, SYSTEM_DB};

use super::{
    BLOCK_BYTES, Counts, ELEMENT, END, HAS_DEADLINE, HAS_ELEMENTS, KEY, SIGNATURE, VERSION,
};
use crate::commands::MAX_KEY_BYTES;

/// No request is longer, and so no value or element.
const MAX_STRING_BYTES: usize = 1040 << 20;
/// More than a block takes that does not compress.
const MAX_PACKED_BYTES: usize = 2 * BLOCK_BYTES;

/// Why a backup was refused. Each is one line, with the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The input failed.
    #[error("cannot read the backup: {0}")]
    Io(io::Error),
    /// It does not start with the signature.
    #[error("this is not a Heatsink backup; name a file that `heatsink backup` wrote")]
    Foreign,
    /// A later version of Heatsink wrote it, in this format.
    #[error("the backup is in format {0}, and this build reads up to {VERSION}; upgrade heatsink")]
    Newer(u32),
    /// It ends before its end mark.
    #[error("the backup is cut off before its end mark; copy it again, or use another")]
    CutOff,
    /// It does not hold what was written.
    #[error("the backup is damaged at offset {offset}: {problem}; copy it again, or use another")]
    Damaged {
        /// Where the damaged part begins.
        offset: u64,
        /// What is wrong there.
        problem: &'static str,
    },
}

/// Passes on every key and element of a backup, and returns their counts.
///
/// A piece has passed its checksum, but only success says that the backup is whole. Memory is
/// taken for one block and one piece, as their bytes arrive.
pub fn read<E: From<ReadError>>(
    input: impl Read,
    mut each: impl FnMut(Piece<'_>) -> Result<(), E>,
) -> Result<Counts, E> {
    let mut blocks = Blocks::open(input)?;
    let (mut name, mut value) = (Vec::new(), Vec::new());
    let (mut counts, mut takes_elements) = (Counts::default(), false);
    loop {
        let piece = match blocks.array()? {
            [KEY] => {
                let [db, kind, flags] = blocks.array()?;
                let (db, has_elements) = (Db::from(db), flags & HAS_ELEMENTS != 0);
                let is_known = db <= SYSTEM_DB
                    && kind <= Kind::Stream as u8
                    && flags & !(HAS_DEADLINE | HAS_ELEMENTS) == 0
                    && (db != SYSTEM_DB || (kind == Kind::String as u8 && !has_elements));
                blocks.require(is_known, "a key has an unknown database, type or flag")?;
                let deadline = (flags & HAS_DEADLINE != 0).then(|| blocks.number()).transpose()?;
                blocks.string(&mut name, MAX_KEY_BYTES)?;
                blocks.string(&mut value, MAX_STRING_BYTES)?;
                takes_elements = has_elements;
                Piece::Key(Head { db, key: &name, kind, has_elements, deadline, value: &value })
            }
            [ELEMENT] if takes_elements => {
                blocks.string(&mut name, MAX_STRING_BYTES)?;
                blocks.string(&mut value, MAX_STRING_BYTES)?;
                Piece::Element(&name, &value)
            }
            [END] => break,
            _ => return Err(blocks.damaged("an entry is unknown or out of place").into()),
        };
        counts.add(piece);
        each(piece)?;
    }
    for count in [counts.keys, counts.system_rows, counts.elements] {
        let stated = blocks.number()?;
        blocks.require(stated == count, "the end mark has other counts than the entries")?;
    }
    blocks.end()?;
    Ok(counts)
}

/// The stream of entries within the file.
struct Blocks<R> {
    input: R,
    checksum: crc32fast::Hasher,
    /// Where the last checksummed part begins, and where it ends.
    offset: u64,
    next_offset: u64,
    part: Vec<u8>,
    block: Vec<u8>,
    /// What is left of `block`.
    unread: std::ops::Range<usize>,
}

fn explain(error: io::Error) -> ReadError {
    if error.kind() == ErrorKind::UnexpectedEof { ReadError::CutOff } else { ReadError::Io(error) }
}

impl<R: Read> Blocks<R> {
    fn open(mut input: R) -> Result<Self, ReadError> {
        let mut signature = Vec::new();
        input.by_ref().take(SIGNATURE.len() as u64).read_to_end(&mut signature).map_err(explain)?;
        if !SIGNATURE.starts_with(&signature) {
            return Err(ReadError::Foreign);
        }
        let mut blocks = Self {
            input,
            checksum: crc32fast::Hasher::new(),
            offset: 0,
            next_offset: SIGNATURE.len() as u64,
            part: Vec::new(),
            block: vec![0; BLOCK_BYTES],
            unread: 0..0,
        };
        blocks.checksum.update(SIGNATURE);
        match blocks.checked_number()? {
            VERSION => Ok(blocks),
            0 => Err(blocks.damaged("it has no format version")),
            newer => Err(ReadError::Newer(newer)),
        }
    }

    fn damaged(&self, problem: &'static str) -> ReadError {
        ReadError::Damaged { offset: self.offset, problem }
    }

    fn require(&self, holds: bool, problem: &'static str) -> Result<(), ReadError> {
        if holds { Ok(()) } else { Err(self.damaged(problem)) }
    }

    /// Reads `len` bytes into `part`, and the checksum after them.
    fn checked(&mut self, len: usize) -> Result<(), ReadError> {
        let mut stated = [0; 4];
        self.offset = self.next_offset;
        self.next_offset += (len + stated.len()) as u64;
        self.part.resize(len, 0);
        self.input.read_exact(&mut self.part).map_err(explain)?;
        self.input.read_exact(&mut stated).map_err(explain)?;
        self.checksum.update(&self.part);
        let found = self.checksum.clone().finalize();
        self.require(found == u32::from_le_bytes(stated), "a checksum is wrong")
    }

    fn checked_number(&mut self) -> Result<u32, ReadError> {
        self.checked(4)?;
        Ok(u32::from_le_bytes(self.part[..].try_into().expect("it has the length")))
    }

    fn next_block(&mut self) -> Result<(), ReadError> {
        let len = self.checked_number()? as usize;
        self.require(len <= MAX_PACKED_BYTES, "a block is too long")?;
        self.checked(len)?;
        let unpacked = lz4_flex::block::decompress_into(&self.part, &mut self.block);
        self.unread = 0..unpacked.map_err(|_| self.damaged("a block does not unpack"))?;
        Ok(())
    }

    /// Passes on the next `len` bytes, in as many runs as they have blocks.
    fn take(&mut self, mut len: usize, mut each: impl FnMut(&[u8])) -> Result<(), ReadError> {
        while len > 0 {
            if self.unread.is_empty() {
                self.next_block()?;
            }
            let run = len.min(self.unread.len());
            each(&self.block[self.unread.start..][..run]);
            self.unread.start += run;
            len -= run;
        }
        Ok(())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], ReadError> {
        let (mut array, mut filled) = ([0; N], 0);
        self.take(N, |run| {
            array[filled..][..run.len()].copy_from_slice(run);
            filled += run.len();
        })?;
        Ok(array)
    }

    fn number(&mut self) -> Result<u64, ReadError> {
        self.array().map(u64::from_le_bytes)
    }

    fn string(&mut self, out: &mut Vec<u8>, limit: usize) -> Result<(), ReadError> {
        let len = u32::from_le_bytes(self.array()?) as usize;
        self.require(len <= limit, "a key or value is too long")?;
        out.clear();
        self.take(len, |run| out.extend_from_slice(run))
    }

    fn end(mut self) -> Result<(), ReadError> {
        let more = self.input.by_ref().take(1).read_to_end(&mut self.part).map_err(explain)?;
        self.offset = self.next_offset;
        self.require(self.unread.is_empty() && more == 0, "bytes follow the end mark")
    }
}
