//! Replies as the server sends them.

use bytes::Bytes;

use crate::{Error, Result, ServerError};

/// The reply to a raw command.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// What the server answered.
    pub value: Value,
    /// Whether the server holds the command's key to be hot.
    pub hot: bool,
}

/// A value in a reply. The types are those of RESP3.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    #[default]
    Nil,
    /// An integer.
    Int(i64),
    /// A byte string.
    Bytes(Bytes),
    /// A status such as `OK`.
    Status(Bytes),
    /// An error inside a larger reply. An error that is the whole reply becomes [`Error::Server`].
    Error(ServerError),
    /// A floating-point number.
    Double(f64),
    /// A boolean.
    Bool(bool),
    /// An array.
    Array(Vec<Value>),
    /// A set.
    Set(Vec<Value>),
    /// A map, in the server's order.
    Map(Vec<(Value, Value)>),
}

impl Value {
    /// The integer that this is.
    #[inline]
    pub fn into_int(self) -> Result<i64> {
        match self {
            Self::Int(int) => Ok(int),
            other => Err(other.mismatch("an integer")),
        }
    }

    /// The byte string or status that this is.
    #[inline]
    pub fn into_bytes(self) -> Result<Bytes> {
        match self {
            Self::Bytes(bytes) | Self::Status(bytes) => Ok(bytes),
            other => Err(other.mismatch("a string")),
        }
    }

    /// The string that this is, as text. Bytes that are not UTF-8 become U+FFFD.
    pub fn into_text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.into_bytes()?).into_owned())
    }

    /// The elements of the array or set that this is.
    pub fn into_list(self) -> Result<Vec<Value>> {
        match self {
            Self::Array(values) | Self::Set(values) => Ok(values),
            other => Err(other.mismatch("an array")),
        }
    }

    /// The pairs of the map that this is.
    pub fn into_map(self) -> Result<Vec<(Value, Value)>> {
        match self {
            Self::Map(pairs) => Ok(pairs),
            other => Err(other.mismatch("a map")),
        }
    }

    /// `None` for [`Value::Nil`], and otherwise the value.
    #[inline]
    pub fn into_option(self) -> Option<Self> {
        if matches!(self, Self::Nil) { None } else { Some(self) }
    }

    #[inline(always)]
    pub(crate) fn into_optional_bytes(self) -> Result<Option<Bytes>> {
        match self {
            Self::Bytes(bytes) => Ok(Some(bytes)),
            other => other.into_option().map(Self::into_bytes).transpose(),
        }
    }

    pub(crate) fn into_array<const N: usize>(self) -> Result<[Self; N]> {
        let wrong = |values| Self::Array(values).mismatch("an array of another length");
        self.into_list()?.try_into().map_err(wrong)
    }

    pub(crate) fn into_count(self) -> Result<u64> {
        let int = self.into_int()?;
        u64::try_from(int).map_err(|_| Self::Int(int).mismatch("a count of zero or more"))
    }

    pub(crate) fn into_flag(self) -> Result<bool> {
        Ok(self.into_int()? != 0)
    }

    #[inline]
    pub(crate) fn into_done(self) -> Result<()> {
        match self {
            Self::Status(_) => Ok(()),
            other => Err(other.mismatch("a status")),
        }
    }

    #[inline]
    pub(crate) fn into_result(self) -> Result<Self> {
        match self {
            Self::Error(error) => Err(error.into()),
            value => Ok(value),
        }
    }

    #[cold]
    pub(crate) fn mismatch(self, expected: &'static str) -> Error {
        let found = match self {
            Self::Error(error) => return error.into(),
            Self::Nil => "nil",
            Self::Int(_) => "an integer",
            Self::Bytes(_) => "a string",
            Self::Status(_) => "a status",
            Self::Double(_) => "a double",
            Self::Bool(_) => "a boolean",
            Self::Array(_) => "an array",
            Self::Set(_) => "a set",
            Self::Map(_) => "a map",
        };
        Error::UnexpectedReply { expected, found }
    }
}
