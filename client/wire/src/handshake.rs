//! The opening exchange. Its outer layout is frozen, so that any two versions can tell each other
//! why they will not talk.

use crate::error::within;
use crate::{RoutingTable, WireError};

/// The first bytes in both directions. No RESP command begins with 0xff, and the line end makes a
/// Redis server answer with an error at once instead of waiting for more.
pub const MAGIC: [u8; 6] = *b"\xffHSK\r\n";
/// The protocol version that this build speaks.
pub const VERSION: u16 = 1;

const ANY_CORE: u16 = u16::MAX;
const WELCOME: u8 = 0;
const REFUSAL: u8 = 1;
const MAX_ANSWER_BODY: usize = 1 << 20;

/// What a client sends first. It sends nothing more until it has the [`Answer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The protocol version that the client speaks.
    pub version: u16,
    /// The core that should serve this connection, or `None` to let the server choose.
    pub core: Option<u16>,
}

impl Hello {
    /// The length of an encoded hello, in every version.
    pub const LEN: usize = MAGIC.len() + 4;

    /// A hello in this build's version.
    pub fn new(core: Option<u16>) -> Self {
        Self { version: VERSION, core }
    }

    /// The bytes to send.
    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..6].copy_from_slice(&MAGIC);
        bytes[6..8].copy_from_slice(&self.version.to_le_bytes());
        bytes[8..].copy_from_slice(&self.core.unwrap_or(ANY_CORE).to_le_bytes());
        bytes
    }

    /// Reads the hello in the first [`Hello::LEN`] bytes, or gives `None` if more are needed.
    /// Any version decodes: [`Answer::to`] judges it.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, WireError> {
        let Some(&[v0, v1, c0, c1]) = after_magic(bytes)?.first_chunk() else { return Ok(None) };
        let core = Some(u16::from_le_bytes([c0, c1])).filter(|&core| core != ANY_CORE);
        Ok(Some(Self { version: u16::from_le_bytes([v0, v1]), core }))
    }
}

/// The server's acceptance of a [`Hello`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Welcome {
    /// The protocol version of the frames that follow.
    pub version: u16,
    /// The core that serves this connection.
    pub core: u16,
    /// Which core owns which keys.
    pub routing: RoutingTable,
    /// Whether the server is a node of a cluster, whose [`Table`](crate::Table) says which keys
    /// it has.
    pub clustered: bool,
}

/// What the server says to a [`Hello`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Frames may follow.
    Welcome(Welcome),
    /// Why not. The server closes the connection after sending it.
    Refusal(String),
}

impl Answer {
    /// What a node with `cores` cores answers to a `hello` that arrived on the core `here`. A
    /// welcome names the core that must take the socket.
    pub fn to(hello: Hello, here: usize, cores: usize) -> Self {
        let core = hello.core.unwrap_or(here as u16);
        if hello.version != VERSION {
            Self::Refusal(format!(
                "the client speaks protocol version {}, and this server speaks {VERSION}; \
                 upgrade the older side",
                hello.version
            ))
        } else if usize::from(core) >= cores {
            Self::Refusal(format!(
                "there is no core {core}: this server has {cores}; \
                 connect without naming one to get the routing table"
            ))
        } else {
            let routing = RoutingTable::new(cores);
            Self::Welcome(Welcome { version: VERSION, core, routing, clustered: false })
        }
    }

    /// The same answer from a node that may be one of a cluster.
    #[must_use]
    pub fn clustered(self, clustered: bool) -> Self {
        match self {
            Self::Welcome(welcome) => Self::Welcome(Welcome { clustered, ..welcome }),
            refusal => refusal,
        }
    }

    /// Appends the bytes to send.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut body = Vec::new();
        let (kind, version) = match self {
            Self::Welcome(welcome) => {
                body.extend(welcome.core.to_le_bytes());
                body.push(welcome.clustered.into());
                welcome.routing.encode(&mut body);
                (WELCOME, welcome.version)
            }
            Self::Refusal(message) => {
                body.extend(message[..message.floor_char_boundary(MAX_ANSWER_BODY)].bytes());
                (REFUSAL, VERSION)
            }
        };
        out.extend(MAGIC);
        out.push(kind);
        out.extend(version.to_le_bytes());
        out.extend((body.len() as u32).to_le_bytes());
        out.extend(body);
    }

    /// Reads the answer at the start of `bytes` and says how many bytes it took, or gives `None`
    /// if more are needed.
    pub fn decode(bytes: &[u8]) -> Result<Option<(Self, usize)>, WireError> {
        let Some((&[kind, v0, v1, ref len @ ..], rest)) =
            after_magic(bytes)?.split_first_chunk::<7>()
        else {
            return Ok(None);
        };
        let (version, len) = (u16::from_le_bytes([v0, v1]), u32::from_le_bytes(*len));
        within("the length of the handshake", len.into(), MAX_ANSWER_BODY as u64)?;
        let Some((body, unread)) = rest.split_at_checked(len as usize) else { return Ok(None) };
        let answer = match kind {
            WELCOME => Self::Welcome(decode_welcome(version, body)?),
            REFUSAL => Self::Refusal(String::from_utf8_lossy(body).into_owned()),
            _ => return Err(WireError::Malformed("the answer is neither welcome nor refusal")),
        };
        Ok(Some((answer, bytes.len() - unread.len())))
    }
}

fn decode_welcome(version: u16, body: &[u8]) -> Result<Welcome, WireError> {
    if version != VERSION {
        return Err(WireError::Version { found: version });
    }
    let (&[c0, c1, clustered], table) =
        body.split_first_chunk().ok_or(WireError::Malformed("the welcome is cut short"))?;
    let (core, routing) = (u16::from_le_bytes([c0, c1]), RoutingTable::decode(table)?);
    if usize::from(core) >= routing.cores() {
        return Err(WireError::Malformed("the welcome names a core that is not there"));
    }
    Ok(Welcome { version, core, routing, clustered: clustered != 0 })
}

/// What follows the magic, which is nothing while the magic itself is incomplete.
fn after_magic(bytes: &[u8]) -> Result<&[u8], WireError> {
    let (start, rest) = bytes.split_at(bytes.len().min(MAGIC.len()));
    if MAGIC.starts_with(start) { Ok(rest) } else { Err(WireError::NotHeatsink) }
}
