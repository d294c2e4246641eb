//! A blocking RESP client.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use super::{PATIENCE, Value};

/// A command as RESP.
pub fn encode(command: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut frame = format!("*{}\r\n", command.len()).into_bytes();
    for word in command.iter().map(AsRef::as_ref) {
        frame.extend_from_slice(format!("${}\r\n", word.len()).as_bytes());
        frame.extend_from_slice(word);
        frame.extend_from_slice(b"\r\n");
    }
    frame
}

fn encode_lines(lines: &[impl AsRef<str>]) -> Vec<u8> {
    let frames = lines.iter().map(|line| encode(&line.as_ref().split(' ').collect::<Vec<_>>()));
    frames.collect::<Vec<_>>().concat()
}

/// One connection. A failure, or a wait longer than [`PATIENCE`], fails the test, except in the
/// `try_` methods. The `run` methods take lines of words that single spaces part; `call`, `send`
/// and `pipeline` take any bytes.
pub struct Client {
    reader: BufReader<TcpStream>,
}

impl Client {
    /// Connects, in RESP2.
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        Self::try_connect(address).expect("connect")
    }

    /// Connects to a server that may be gone.
    pub fn try_connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, PATIENCE)?;
        stream.set_nodelay(true).expect("TCP_NODELAY");
        stream.set_read_timeout(Some(PATIENCE)).expect("a read timeout");
        stream.set_write_timeout(Some(PATIENCE)).expect("a write timeout");
        Ok(Self { reader: BufReader::new(stream) })
    }

    /// Switches to RESP3.
    #[track_caller]
    pub fn resp3(mut self) -> Self {
        assert_eq!(self.run("HELLO 3").field("proto").integer(), 3);
        self
    }

    /// The socket, to shut down or to write from another thread.
    pub fn stream(&self) -> &TcpStream {
        self.reader.get_ref()
    }

    /// Sends a line such as `SET key value`, and reads its reply.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        self.run_all(&[line]).remove(0)
    }

    /// Sends all lines in one write, then reads their replies.
    #[track_caller]
    pub fn run_all(&mut self, lines: &[impl AsRef<str>]) -> Vec<Value> {
        self.send_lines(lines);
        self.read_many(lines.len())
    }

    /// Sends one command and reads its reply.
    #[track_caller]
    pub fn call(&mut self, command: &[impl AsRef<[u8]>]) -> Value {
        self.send(command);
        self.read()
    }

    /// Sends all commands in one write, then reads their replies.
    #[track_caller]
    pub fn pipeline<W: AsRef<[u8]>>(&mut self, commands: &[Vec<W>]) -> Vec<Value> {
        self.send_raw(&commands.iter().map(|command| encode(command)).collect::<Vec<_>>().concat());
        self.read_many(commands.len())
    }

    /// Sends one command, and leaves its reply unread.
    #[track_caller]
    pub fn send(&mut self, command: &[impl AsRef<[u8]>]) {
        self.send_raw(&encode(command));
    }

    /// Sends all lines in one write, and leaves their replies unread.
    #[track_caller]
    pub fn send_lines(&mut self, lines: &[impl AsRef<str>]) {
        self.try_send_lines(lines).expect("send");
    }

    /// As [`send_lines`](Self::send_lines), to a server that may be gone.
    pub fn try_send_lines(&mut self, lines: &[impl AsRef<str>]) -> io::Result<()> {
        self.stream().write_all(&encode_lines(lines))
    }

    /// Sends bytes as they are.
    #[track_caller]
    pub fn send_raw(&mut self, bytes: &[u8]) {
        self.stream().write_all(bytes).expect("send");
    }

    /// Reads one reply or push.
    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.try_read().expect("a reply")
    }

    /// Reads `count` replies.
    #[track_caller]
    pub fn read_many(&mut self, count: usize) -> Vec<Value> {
        (0..count).map(|_| self.try_read()).collect::<io::Result<_>>().expect("a reply")
    }

    /// Reads one reply from a server that may be gone.
    pub fn try_read(&mut self) -> io::Result<Value> {
        Value::read(&mut self.reader)
    }

    /// Reads one reply, if it starts to arrive within `wait`.
    #[track_caller]
    pub fn read_within(&mut self, wait: Duration) -> Option<Value> {
        self.stream().set_read_timeout(Some(wait)).expect("a read timeout");
        let silent =
            self.reader.fill_buf().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.stream().set_read_timeout(Some(PATIENCE)).expect("a read timeout");
        (!silent).then(|| self.read())
    }

    /// Sends a PING, and reads everything that comes before its reply.
    #[track_caller]
    pub fn drain(&mut self) -> Vec<Value> {
        let mark = Value::bulk("mark");
        let pongs = [Value::Array(vec![Value::bulk("pong"), mark.clone()]), mark];
        self.send(&["PING", "mark"]);
        std::iter::repeat_with(|| self.read()).take_while(|reply| !pongs.contains(reply)).collect()
    }

    /// Reads replies until the server closes the connection.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> Vec<Value> {
        let mut replies = Vec::new();
        loop {
            match self.try_read() {
                Ok(reply) => replies.push(reply),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    panic!("still open after {} replies, last {:?}", replies.len(), replies.last())
                }
                Err(_) => return replies,
            }
        }
    }

    /// One numeric field of `INFO everything`.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> u64 {
        let text = self.info_text(field);
        text.parse().unwrap_or_else(|_| panic!("{field} is {text:?}, not a number"))
    }

    /// One field of `INFO everything`.
    #[track_caller]
    pub fn info_text(&mut self, field: &str) -> String {
        let info = self.run("INFO everything");
        let found =
            info.text().lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        found.unwrap_or_else(|| panic!("no {field} in {info:?}")).to_owned()
    }
}
