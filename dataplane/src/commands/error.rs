//! Why a command gave no ordinary reply. Wordings are Valkey's: clients match on them.

use std::borrow::Cow;

use heatsink_engine::collection::WrongType;

/// What a handler returns. On an error, whatever it wrote to the reply is taken back.
pub type Outcome<T = ()> = Result<T, CommandError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    /// Not a failure: the caller waits in the shard, which answers later.
    #[error("ERR the command has to wait")]
    Parked,
    /// Not a failure: a script has changed nothing, and has to run again.
    #[error("ERR the script needs all shards")]
    NeedsAllShards,
    #[error("ERR syntax error")]
    Syntax,
    #[error("ERR value is not an integer or out of range")]
    NotAnInteger,
    #[error("ERR wrong number of arguments for '{0}' command")]
    Arity(&'static str),
    #[error("WRONGTYPE Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("OOM command not allowed when used memory > 'maxmemory'.")]
    OutOfMemory,
    /// The disk has no room for a write.
    #[error("{0}")]
    Disk(&'static str),
    /// Any other message with the code `ERR`.
    #[error("ERR {0}")]
    Other(Cow<'static, str>),
    /// A message with a code of its own.
    #[error("{0} {1}")]
    Coded(&'static str, Cow<'static, str>),
}

impl From<WrongType> for CommandError {
    fn from(_: WrongType) -> Self {
        Self::WrongType
    }
}

impl CommandError {
    pub fn other(message: impl Into<Cow<'static, str>>) -> Self {
        Self::Other(message.into())
    }
}

/// The start of a user's argument, for use in a message.
pub fn excerpt(argument: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&argument[..argument.len().min(128)])
}
