//! Bytes to requests and replies to bytes, for RESP and the native protocol. Nothing here knows
//! a socket or what a command means.

mod batch;
mod inbox;
mod inline;
mod native;
mod reply;
mod resp;
#[cfg(test)]
mod tests;

pub use batch::{Args, Batch};
pub use inbox::{Framing, Inbox};
pub use reply::{Mark, Protocol, Reply};

/// The longest string that a request may hold or a command may make.
pub const MAX_VALUE_BYTES: usize = heatsink_wire::MAX_ARG_LEN;

/// Why a connection's input cannot be read any further. RESP's wordings are Valkey's.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    ArgumentCount,
    #[error("invalid bulk length")]
    ArgumentLength,
    #[error("invalid bulk length: an argument is limited to 512 MB")]
    ArgumentTooLong,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    ExpectedBulk(u8),
    #[error("invalid CRLF in request")]
    ExpectedLineEnd,
    #[error("too big request: a command is limited to 1040 MB")]
    RequestTooLong,
    #[error("too big inline request: it is limited to 64 KB")]
    InlineTooLong,
    #[error("unauthenticated request too big: it is limited to 4.5 KB before AUTH")]
    TooLongForGuest,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    /// A web page can make a browser send this to loopback. It gets no answer.
    #[error("this is not an HTTP server")]
    Http,
    #[error("{0}")]
    Native(String),
}
