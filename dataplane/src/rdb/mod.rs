//! Redis's RDB encoding of one value, and the checksummed payload of DUMP and RESTORE.
//!
//! It writes the plain forms, which every Valkey and Redis from 7.2 on reads, and reads every form
//! of Valkey 9 and Redis 8.8 but zipmaps and those of modules. Input is trusted in nothing: memory
//! is taken only for bytes that are there, and within a budget.

mod input;
mod output;
mod packed;
mod read;
mod stream;
#[cfg(test)]
mod tests;

use crc::{CRC_64_REDIS, Crc, Table};
use heatsink_engine::{Millis, Row};

pub use self::input::Input;
use self::output::Output;
pub use self::read::{Destination, read_value};

/// The first byte of a value.
mod form {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const ZSET_TEXT: u8 = 3;
    pub const HASH: u8 = 4;
    pub const ZSET: u8 = 5;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const ZSET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_ZIPLISTS: u8 = 14;
    pub const STREAM_1: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const ZSET_LISTPACK: u8 = 17;
    pub const LIST_LISTPACKS: u8 = 18;
    pub const STREAM_2: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_3: u8 = 21;
    /// From here on, Valkey and Redis give the numbers different meanings.
    pub const VALKEY_HASH_EXPIRING: u8 = 22;
    pub const REDIS_HASH_EXPIRING: u8 = 24;
    pub const REDIS_HASH_LISTPACK_EXPIRING: u8 = 25;
    pub const REDIS_STREAM_4: u8 = 26;
    pub const REDIS_STREAM_5: u8 = 27;
    /// No value, but the code of a library of functions.
    pub const LIBRARY: u8 = 0xf5;
}

/// The last version that Valkey and Redis share.
const COMMON_VERSION: u16 = 11;
const REDIS_VERSION: u16 = 14;
const VALKEY_VERSION: u16 = 80;

static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

/// Why a value was not read or written. The first two display in Valkey's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("DUMP payload version or checksum are wrong")]
    Envelope,
    #[error("Bad data format")]
    Malformed,
    #[error("the value is past the limit of {0} bytes")]
    TooLarge(usize),
}

type Result<T> = std::result::Result<T, Error>;

/// The payload for a row's value, of at most `limit` bytes.
pub fn dump(row: &Row, limit: usize) -> Result<Vec<u8>> {
    let mut out = Output::new(limit);
    let version = match out.value(row) {
        form::VALKEY_HASH_EXPIRING => VALKEY_VERSION,
        _ => COMMON_VERSION,
    };
    Ok(seal(out.finish()?, version))
}

/// Ends a payload with its version and checksum.
pub fn seal(mut bytes: Vec<u8>, version: u16) -> Vec<u8> {
    bytes.extend(version.to_le_bytes());
    bytes.extend(CHECKSUM.checksum(&bytes).to_le_bytes());
    bytes
}

/// The row that a payload stands for, unless all its parts have expired by `now`. Neither the row
/// nor what is unpacked on the way may take more than `limit` bytes.
pub fn restore(
    payload: &[u8],
    key: &[u8],
    deadline: Option<Millis>,
    now: Millis,
    limit: usize,
) -> Result<Option<Row>> {
    let (body, version) = unseal(payload)?;
    let mut input = Input::new(body, limit);
    let row = read_value(input.byte()?, version, &mut input, Destination { key, deadline, now })?;
    input.end().map(|()| row)
}

/// The payload of FUNCTION DUMP, for the code of each library.
pub fn dump_libraries<'a>(libraries: impl Iterator<Item = &'a [u8]>) -> Result<Vec<u8>> {
    let mut out = Output::new(usize::MAX);
    for code in libraries {
        out.raw(&[form::LIBRARY]);
        out.string(code);
    }
    Ok(seal(out.finish()?, COMMON_VERSION))
}

/// The code of each library in a payload, which may unpack to `limit` bytes.
pub fn restore_libraries(payload: &[u8], limit: usize) -> Result<Vec<input::Text<'_>>> {
    let (mut input, mut libraries) = (Input::new(unseal(payload)?.0, limit), Vec::new());
    while input.left() > 0 {
        input::require(input.byte()? == form::LIBRARY)?;
        input.spend(size_of::<input::Text<'_>>())?;
        libraries.push(input.string()?);
    }
    Ok(libraries)
}

/// A payload's contents and version.
fn unseal(payload: &[u8]) -> Result<(&[u8], u16)> {
    let (signed, checksum) = payload.split_last_chunk().ok_or(Error::Envelope)?;
    let (body, version) = signed.split_last_chunk().ok_or(Error::Envelope)?;
    let version = u16::from_le_bytes(*version);
    if (version > REDIS_VERSION && version != VALKEY_VERSION)
        || CHECKSUM.checksum(signed) != u64::from_le_bytes(*checksum)
    {
        return Err(Error::Envelope);
    }
    Ok((body, version))
}
