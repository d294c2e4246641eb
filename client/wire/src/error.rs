/// Bytes that break the native protocol. The connection cannot go on after one of these.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    /// The handshake does not begin with [`MAGIC`](crate::MAGIC).
    #[error("the peer does not speak Heatsink's native protocol; check the host and port")]
    NotHeatsink,
    /// A welcome is written in a version that this build cannot read.
    #[error(
        "the peer chose protocol version {found}, and this build speaks {}; \
         upgrade the older side",
        crate::VERSION
    )]
    Version {
        /// The version that the peer named.
        found: u16,
    },
    /// Something is larger than the protocol allows.
    #[error("{what} is {found}, over the limit of {limit}")]
    TooLarge {
        /// What was measured.
        what: &'static str,
        /// The size that was found or announced.
        found: u64,
        /// The largest size allowed.
        limit: u64,
    },
    /// The bytes contradict themselves, in the way that the text names.
    #[error("malformed native frame: {0}")]
    Malformed(&'static str),
}

#[inline]
pub(crate) fn within(what: &'static str, found: u64, limit: u64) -> Result<(), WireError> {
    if found > limit { Err(WireError::TooLarge { what, found, limit }) } else { Ok(()) }
}
