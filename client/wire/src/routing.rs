//! From a key to its slot, its bucket and the core that owns it.

use crc::{CRC_16_XMODEM, Crc, Table};

use crate::WireError;

/// How many slots keys are hashed to, as in Redis Cluster.
pub const SLOTS: usize = 16_384;
/// How many buckets the slots are grouped into. A bucket is the unit of ownership.
pub const BUCKETS: usize = 1_024;

/// The longest key that a zone keeps a copy of.
pub const MAX_ZONE_KEY_LEN: usize = 1_024;

const STRIDE: usize = 16;

/// `CRC_TABLE[n][b]` is the checksum of the byte `b` followed by `n` zero bytes.
static CRC_TABLE: [[u16; 256]; STRIDE] = *Crc::<u16, Table<STRIDE>>::new(&CRC_16_XMODEM).table();

/// The slot of a key: Redis's CRC16 of its `{hash tag}`, or of all of it if it has none.
#[inline]
pub fn slot(key: &[u8]) -> u16 {
    crc16(hash_tag(key).unwrap_or(key)) % SLOTS as u16
}

/// The bucket of a key.
#[inline]
pub fn bucket(key: &[u8]) -> u16 {
    bucket_of_slot(slot(key))
}

/// The bucket that a slot is in.
#[inline]
pub fn bucket_of_slot(slot: u16) -> u16 {
    slot / (SLOTS / BUCKETS) as u16
}

/// The core that owns `bucket` on a node with `cores` cores.
#[inline]
pub fn core_of(bucket: u16, cores: usize) -> usize {
    // A 32-bit division is several times faster than a 64-bit one on older processors.
    (u32::from(bucket) % cores as u32) as usize
}

/// What is between a key's first `{` and the next `}`, unless that is nothing.
#[inline]
pub fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    let len = memchr::memchr(b'}', rest)?;
    (len > 0).then(|| &rest[..len])
}

/// The `crc` crate ends with one dependent step for each odd byte, which is most of a short key.
/// This checksum starts from zero, so the odd bytes can go first, as independent look-ups.
#[inline]
fn crc16(bytes: &[u8]) -> u16 {
    let (odd, blocks) = bytes.as_rchunks::<STRIDE>();
    blocks.iter().fold(crc_from_zero(odd), |crc, block| {
        let mut block = *block;
        block[0] ^= (crc >> 8) as u8;
        block[1] ^= crc as u8;
        crc_from_zero(&block)
    })
}

#[inline]
fn crc_from_zero(block: &[u8]) -> u16 {
    block.iter().rev().zip(&CRC_TABLE).fold(0, |crc, (&byte, row)| crc ^ row[usize::from(byte)])
}

/// Which core owns each bucket. The server sends it in its [`Welcome`](crate::Welcome).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoutingTable {
    cores: u16,
    owners: Box<[u16; BUCKETS]>,
}

impl RoutingTable {
    /// The table of a node with `cores` cores, as [`core_of`] deals the buckets.
    ///
    /// # Panics
    ///
    /// If `cores` is 0 or above [`BUCKETS`].
    pub fn new(cores: usize) -> Self {
        assert!((1..=BUCKETS).contains(&cores), "a node has 1 to {BUCKETS} cores, not {cores}");
        let owners = std::array::from_fn(|bucket| core_of(bucket as u16, cores) as u16);
        Self { cores: cores as u16, owners: Box::new(owners) }
    }

    /// How many cores the node has.
    pub fn cores(&self) -> usize {
        self.cores.into()
    }

    /// The core that owns `bucket`, which must be below [`BUCKETS`].
    #[inline]
    pub fn owner(&self, bucket: u16) -> usize {
        self.owners[usize::from(bucket)].into()
    }

    /// The core that owns `key`.
    #[inline]
    pub fn core_of_key(&self, key: &[u8]) -> usize {
        if self.cores == 1 { 0 } else { self.owner(bucket(key)) }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.cores.to_le_bytes());
        out.extend(self.owners.iter().flat_map(|owner| owner.to_le_bytes()));
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        let (cores, owners) = match bytes.as_chunks() {
            ([cores, owners @ ..], []) if owners.len() == BUCKETS => (cores, owners),
            _ => return Err(WireError::Malformed("the routing table has the wrong length")),
        };
        let cores = u16::from_le_bytes(*cores);
        crate::error::within("the number of cores", cores.into(), BUCKETS as u64)?;
        let owners = Box::new(std::array::from_fn(|bucket| u16::from_le_bytes(owners[bucket])));
        if owners.iter().any(|&owner| owner >= cores) {
            return Err(WireError::Malformed("the routing table names a core that is not there"));
        }
        Ok(Self { cores, owners })
    }
}
