//! One kind of connection for all three protocols, so that a test can run on each.

use std::net::{SocketAddr, TcpStream};

use super::{Client, Engine, NativeClient, Server, Value, encode};

/// What a [`Link`] speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// RESP2.
    Resp2,
    /// RESP3.
    Resp3,
    /// Native frames.
    Native,
}

impl Protocol {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Resp2, Self::Resp3, Self::Native];
}

/// Runs `test` on a fresh server of each engine, with one core and with three.
pub fn on_each_server(mut test: impl FnMut(&mut Server)) {
    for engine in [Engine::Memory, Engine::Durable] {
        for cores in [1, 3] {
            println!("{engine} engine, {cores} cores");
            test(&mut Server::start(cores, engine));
        }
    }
}

/// A connection. Its calls are numbered from 0, and on the native protocol that is their id.
pub enum Link {
    /// RESP2 or RESP3.
    Resp(Client),
    /// The native protocol, and the next id.
    Native(NativeClient, u32),
}

impl Link {
    /// Connects, and agrees on the protocol.
    pub fn connect(address: SocketAddr, protocol: Protocol) -> Self {
        match protocol {
            Protocol::Resp2 => Self::Resp(Client::connect(address)),
            Protocol::Resp3 => Self::Resp(Client::connect(address).resp3()),
            Protocol::Native => Self::Native(NativeClient::connect(address), 0),
        }
    }

    /// The socket.
    pub fn stream(&self) -> &TcpStream {
        match self {
            Self::Resp(client) => client.stream(),
            Self::Native(client, _) => client.stream(),
        }
    }

    /// Sends all commands in one write, and leaves their replies unread.
    pub fn send_commands<W: AsRef<[u8]>>(&mut self, commands: impl IntoIterator<Item = Vec<W>>) {
        let commands: Vec<_> = commands.into_iter().collect();
        match self {
            Self::Resp(client) => {
                client.send_raw(&commands.iter().map(|it| encode(it)).collect::<Vec<_>>().concat());
            }
            Self::Native(client, id) => {
                client.send(*id, &commands);
                *id += commands.len() as u32;
            }
        }
    }

    /// Sends lines of words that single spaces part, and leaves their replies unread.
    pub fn send(&mut self, lines: &[impl AsRef<str>]) {
        self.send_commands(lines.iter().map(|line| line.as_ref().split(' ').collect()));
    }

    /// Sends one line, and reads the next reply or push.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        self.send(&[line]);
        self.read()
    }

    /// Sends all lines in one write, and reads as many replies or pushes.
    #[track_caller]
    pub fn run_all(&mut self, lines: &[impl AsRef<str>]) -> Vec<Value> {
        self.send(lines);
        lines.iter().map(|_| self.read()).collect()
    }

    /// Reads the next reply or push.
    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.read_with_id().1
    }

    /// Reads the next reply or push. Only a native reply has an id.
    #[track_caller]
    pub fn read_with_id(&mut self) -> (Option<u32>, Value) {
        match self {
            Self::Resp(client) => (None, client.read()),
            Self::Native(client, _) => client.read(),
        }
    }
}
