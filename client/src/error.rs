//! What can go wrong with a call.

use std::fmt::{self, Write};
use std::sync::Arc;

use heatsink_wire::WireError;
use heatsink_wire::tls::TlsError;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// A write whose fate the client cannot tell always ends in [`Error::UnknownOutcome`]. After a
/// plain [`Timeout`](Error::Timeout), [`Unreachable`](Error::Unreachable) or
/// [`Overloaded`](Error::Overloaded), nothing was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server answered with an error.
    #[error(transparent)]
    Server(#[from] ServerError),
    /// A write was sent, and no reply came, for the reason inside. It is never sent again.
    #[error("the write may or may not have taken effect, so check before repeating it: {0}")]
    UnknownOutcome(Arc<Error>),
    /// The call's time ran out.
    #[error("no reply came in time; raise the timeout if the call is meant to take this long")]
    Timeout,
    /// No connection could be made.
    #[error("cannot reach Heatsink at {0}; check that it runs there")]
    Unreachable(Arc<str>),
    /// The connection broke. A read gets this only once its retries are spent.
    #[error("the connection was lost: {0}")]
    ConnectionLost(Arc<str>),
    /// The server turned the handshake down, or ended the connection with a complaint.
    #[error("the server refused the connection: {}", Printable(.0))]
    Refused(Arc<str>),
    /// TLS could not be set up, or one side has not accepted the other.
    #[error("TLS failed: {}", Printable(.0))]
    Tls(Arc<str>),
    /// The server sent bytes that break the protocol.
    #[error(transparent)]
    Protocol(Arc<WireError>),
    /// The reply is not of the type that the call returns.
    #[error("expected {expected} in the reply, and got {found}")]
    UnexpectedReply {
        /// What the call needs.
        expected: &'static str,
        /// What came.
        found: &'static str,
    },
    /// The connection already holds as many calls or bytes as it may, or `max_waiting_calls` calls
    /// are waiting in the server.
    #[error(
        "too many calls are waiting; make fewer at once, \
         or raise max_pending_calls, max_pending_bytes or, for blocking commands, max_waiting_calls"
    )]
    Overloaded,
    /// The call or the configuration is wrong, in the way that the text says. Nothing was sent.
    #[error("{0}")]
    Invalid(Arc<str>),
    /// The runtime that the client was connected on has stopped.
    #[error("the runtime that this client was connected on has stopped; connect again")]
    Closed,
}

impl Error {
    pub(crate) fn invalid(text: impl Into<Arc<str>>) -> Self {
        Self::Invalid(text.into())
    }

    pub(crate) fn lost(cause: impl ToString) -> Self {
        Self::ConnectionLost(cause.to_string().into())
    }

    /// Whether the server is out of reach, as opposed to having objected.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, Self::Timeout | Self::Unreachable(_) | Self::ConnectionLost(_))
    }
}

impl From<TlsError> for Error {
    fn from(error: TlsError) -> Self {
        Self::Tls(error.to_string().into())
    }
}

impl From<WireError> for Error {
    fn from(error: WireError) -> Self {
        Self::Protocol(Arc::new(error))
    }
}

/// An error reply, such as `WRONGTYPE Operation against a key holding the wrong kind of value`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", Printable(.0))]
pub struct ServerError(Arc<str>);

impl ServerError {
    pub(crate) fn new(text: &[u8]) -> Self {
        Self(String::from_utf8_lossy(text).into())
    }

    /// The first word, such as `ERR` or `WRONGTYPE`.
    pub fn code(&self) -> &str {
        self.0.split_once(' ').map_or(&self.0, |(code, _)| code)
    }

    /// What follows the code.
    pub fn message(&self) -> &str {
        self.0.split_once(' ').map_or("", |(_, message)| message)
    }
}

/// Text from the other side, with control characters escaped so that it cannot forge a log line or
/// drive a terminal.
pub(crate) struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|char| match char.is_control() {
            true => write!(f, "{}", char.escape_debug()),
            false => f.write_char(char),
        })
    }
}
