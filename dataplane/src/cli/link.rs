//! One blocking RESP2 connection, to Heatsink, Redis or Valkey.
//!
//! The client library will not do here: it speaks only to Heatsink, and spreads and repeats calls
//! over connections, whereas a backup or a `SELECT` belongs to one.

use std::fmt::{self, Display};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use heatsink_engine::parse_integer;
use heatsink_wire::tls::{Stream, Tls};
use socket2::Socket;

use crate::protocol::MAX_VALUE_BYTES;
use crate::top::printable;

/// How long a server may take to accept, and to give its first reply.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it may be silent later. A backup's first block waits for a checkpoint.
const TIMEOUT: Duration = Duration::from_secs(600);
const BUFFER_BYTES: usize = 64 << 10;

const MAX_LINE_BYTES: u64 = 64 << 10;
const MAX_DEPTH: usize = 8;
/// The most memory that one reply may take.
const MAX_REPLY_BYTES: usize = MAX_VALUE_BYTES + (1 << 20);

/// A connection has failed, or its server has objected.
#[derive(Debug, thiserror::Error)]
#[error("{server}: {problem}")]
pub struct LinkError {
    server: String,
    problem: String,
}

impl LinkError {
    pub fn at(place: Place<'_>, problem: impl Display) -> Self {
        Self { server: place.to_string(), problem: problem.to_string() }
    }
}

/// A reply.
#[derive(Debug, PartialEq, Eq)]
pub enum Value {
    Nil,
    Int(i64),
    Text(Vec<u8>),
    /// A string of more than [`MAX_VALUE_BYTES`], which was passed over.
    TooLong,
    List(Vec<Value>),
    /// An error's message, safe for a terminal.
    Error(String),
}

/// A reply to `INFO`.
pub struct Info(String);

impl Info {
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once(':'))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields().find_map(|(field, value)| (field == name).then_some(value))
    }

    /// The number of each database that holds keys, and how many.
    pub fn databases(&self) -> impl Iterator<Item = (u32, u64)> {
        self.fields().filter_map(|(field, value)| {
            let keys = value.strip_prefix("keys=")?.split(',').next()?.parse().ok()?;
            Some((field.strip_prefix("db")?.parse().ok()?, keys))
        })
    }
}

/// Where a server listens.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Tcp(&'a str, u16),
    Unix(&'a Path),
}

impl Display for Place<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) => write!(out, "{}:{port}", printable(host.as_bytes())),
            Self::Unix(path) => out.write_str(&printable(path.as_os_str().as_encoded_bytes())),
        }
    }
}

pub struct Link {
    server: String,
    stream: BufReader<Stream<Socket>>,
    /// Commands that have yet to be written.
    queued: Vec<u8>,
    has_answered: bool,
}

fn connect(place: Place<'_>) -> io::Result<Socket> {
    let socket = match place {
        Place::Unix(path) => Socket::from(UnixStream::connect(path)?),
        Place::Tcp(host, port) => {
            let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
            for address in (host, port).to_socket_addrs()? {
                outcome =
                    outcome.or_else(|_| TcpStream::connect_timeout(&address, GREETING_TIMEOUT));
            }
            outcome.and_then(|socket| socket.set_nodelay(true).map(|()| socket))?.into()
        }
    };
    socket.set_read_timeout(Some(GREETING_TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    Ok(socket)
}

impl Link {
    pub fn open(place: Place<'_>, tls: Option<Tls>) -> Result<Self, LinkError> {
        let failure = |problem: String| LinkError::at(place, problem);
        let of_tls = |error: &dyn Display| {
            failure(format!("TLS failed: {}", printable(error.to_string().as_bytes())))
        };
        let host = if let Place::Tcp(host, _) = place { host } else { "localhost" };
        let channel =
            tls.map(|tls| tls.connector()?.connect(host)).transpose().map_err(|it| of_tls(&it))?;
        let socket = connect(place).map_err(|error| {
            failure(format!("cannot connect: {error}; check that a server runs there"))
        })?;
        let stream = Stream::open(socket, channel).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => of_tls(&"it has not answered; check that it speaks TLS"),
            _ => of_tls(&error),
        })?;
        let stream = BufReader::with_capacity(BUFFER_BYTES, stream);
        Ok(Self { server: place.to_string(), stream, queued: Vec::new(), has_answered: false })
    }

    /// Sends `AUTH` with a password, or with a user and a password.
    pub fn log_in(&mut self, login: &[&[u8]]) -> Result<(), LinkError> {
        match self.call(&[&[&b"AUTH"[..]], login].concat())? {
            Value::Error(message) if message.starts_with("ERR this port") => {
                Err(self.error(message))
            }
            // The server's own words may quote the password.
            Value::Error(_) => {
                Err(self.error("it refuses the login; check the user and the password"))
            }
            _ => Ok(()),
        }
    }

    pub fn error(&self, problem: impl Display) -> LinkError {
        LinkError { server: self.server.clone(), problem: problem.to_string() }
    }

    /// The error for a reply that `command` should not have got.
    pub fn unexpected(&self, command: &str, reply: &Value) -> LinkError {
        match reply {
            Value::Error(message) if message.starts_with("NOAUTH") => {
                self.error(format_args!("{command} failed: {message} Give a password; see --help"))
            }
            Value::Error(message) => self.error(format_args!("{command} failed: {message}")),
            _ => self.error(format_args!("its reply to {command} makes no sense")),
        }
    }

    fn broken(&self, error: io::Error) -> LinkError {
        match error.kind() {
            ErrorKind::UnexpectedEof => self.error("it has closed the connection; see its log"),
            ErrorKind::WouldBlock => self.error("it has not answered in time; see its log"),
            ErrorKind::InvalidData => self.error("its reply is not RESP, or is too large"),
            _ => self.error(format_args!("the connection has failed: {error}")),
        }
    }

    /// Queues a command. The next [`Link::receive`] sends it at the latest.
    pub fn send(&mut self, command: &[&[u8]]) -> Result<(), LinkError> {
        self.try_send(command).map_err(|error| self.broken(error))
    }

    fn try_send(&mut self, command: &[&[u8]]) -> io::Result<()> {
        write!(self.queued, "*{}\r\n", command.len())?;
        for word in command {
            write!(self.queued, "${}\r\n", word.len())?;
            if self.queued.len() + word.len() <= BUFFER_BYTES {
                self.queued.extend_from_slice(word);
            } else {
                self.flush()?;
                self.stream.get_mut().write_all(word)?;
            }
            self.queued.extend_from_slice(b"\r\n");
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.get_mut().write_all(&self.queued).map(|()| self.queued.clear())
    }

    pub fn receive(&mut self) -> Result<Value, LinkError> {
        self.try_receive().map_err(|error| self.broken(error))
    }

    fn try_receive(&mut self) -> io::Result<Value> {
        self.flush()?;
        let reply = read_value(&mut self.stream, MAX_DEPTH, &mut { MAX_REPLY_BYTES })?;
        if !std::mem::replace(&mut self.has_answered, true) {
            self.stream.get_ref().socket().set_read_timeout(Some(TIMEOUT))?;
        }
        Ok(reply)
    }

    pub fn call(&mut self, command: &[&[u8]]) -> Result<Value, LinkError> {
        self.send(command)?;
        self.receive()
    }

    /// Calls a command that has to answer with a string.
    pub fn text(&mut self, command: &[&str]) -> Result<Vec<u8>, LinkError> {
        match self.call(&command.iter().map(|word| word.as_bytes()).collect::<Vec<_>>())? {
            Value::Text(text) => Ok(text),
            other => Err(self.unexpected(command[0], &other)),
        }
    }

    pub fn info(&mut self, section: &str) -> Result<Info, LinkError> {
        self.fields(&["INFO", section])
    }

    /// Calls a command that answers in the form of `INFO`.
    pub fn fields(&mut self, command: &[&str]) -> Result<Info, LinkError> {
        Ok(Info(String::from_utf8_lossy(&self.text(command)?).into_owned()))
    }
}

/// Reads a reply that takes at most `room` bytes, and only as they arrive.
fn read_value(input: &mut impl BufRead, depth: usize, room: &mut usize) -> io::Result<Value> {
    let invalid = || io::Error::from(ErrorKind::InvalidData);
    let mut spend = |bytes| room.checked_sub(bytes).map(|left| *room = left).ok_or_else(invalid);
    let mut line = Vec::new();
    input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    if line.is_empty() {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let (kind, rest) =
        line.strip_suffix(b"\r\n").and_then(<[_]>::split_first).ok_or_else(invalid)?;
    spend(size_of::<Value>() + rest.len())?;
    Ok(match (kind, parse_integer(rest)) {
        (b'+', _) => Value::Text(rest.into()),
        (b'-', _) => Value::Error(printable(rest)),
        (b':', Some(number)) => Value::Int(number),
        (b'$' | b'*', Some(-1)) => Value::Nil,
        (b'$', Some(len @ 0..)) => {
            let mut body = input.take(len as u64);
            let value = if len as usize > MAX_VALUE_BYTES {
                io::copy(&mut body, &mut io::sink()).map(|_| Value::TooLong)?
            } else {
                let mut text = Vec::new();
                spend(len as usize)?;
                body.read_to_end(&mut text).map(|_| Value::Text(text))?
            };
            let mut end = [0; 2];
            input.read_exact(&mut end)?;
            (end == *b"\r\n").then_some(value).ok_or_else(invalid)?
        }
        (b'*', Some(len @ 0..)) if depth > 0 => {
            let items = (0..len).map(|_| read_value(input, depth - 1, room));
            Value::List(items.collect::<io::Result<_>>()?)
        }
        _ => return Err(invalid()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(mut input: impl BufRead) -> Result<Value, ErrorKind> {
        read_value(&mut input, MAX_DEPTH, &mut 1000).map_err(|error| error.kind())
    }

    #[test]
    fn replies_that_are_cut_deep_or_large_are_errors() {
        assert_eq!(read(&b"$5\r\nab"[..]), Err(ErrorKind::UnexpectedEof));
        assert_eq!(read(&b"*99999999999\r\n:1\r\n"[..]), Err(ErrorKind::UnexpectedEof));
        let (deep, wide) = ("*1\r\n".repeat(9), format!("*99\r\n{}", ":1\r\n".repeat(99)));
        for input in ["HTTP/1.1 400\r\n", "$1\r\nabc", "$-2\r\n", "$2000\r\n", &deep, &wide] {
            assert_eq!(read(input.as_bytes()), Err(ErrorKind::InvalidData), "{input:?}");
        }
    }

    #[test]
    fn a_string_past_the_limit_is_passed_over() {
        let len = MAX_VALUE_BYTES as u64 + 1;
        let head = io::Cursor::new(format!("*2\r\n${len}\r\n"));
        let input = head.chain(io::repeat(0).take(len)).chain(&b"\r\n-ERR \x1b\r\n"[..]);
        let expected = vec![Value::TooLong, Value::Error("ERR \\u{1b}".into())];
        assert_eq!(read(BufReader::new(input)), Ok(Value::List(expected)));
    }
}
