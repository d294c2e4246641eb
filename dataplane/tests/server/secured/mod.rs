//! TLS and Unix sockets.

mod cluster;
mod setup;
mod tools;
mod traffic;
mod unix;

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use heatsink_wire::tls::{Stream, Tls};

use crate::harness::{Authority, Client, Engine, Launch, Server, Value, encode};

/// Gives a launch a certificate for 127.0.0.1.
fn certified(launch: Launch, authority: &Authority) -> Launch {
    let [chain, key] = authority.issue("127.0.0.1");
    launch.with("tls-cert-file", chain).with("tls-key-file", key)
}

fn launch(cores: usize, authority: &Authority) -> Launch {
    certified(Launch::new(cores, Engine::Memory), authority)
}

/// A RESP connection to the `plaintext-port`.
fn plain(server: &Server) -> Client {
    let output = server.process.output();
    let address = output.split("plaintext=").nth(1).and_then(|rest| rest.split_whitespace().next());
    Client::connect(address.unwrap().parse().unwrap())
}

/// A RESP connection over any stream.
struct Talk<S>(BufReader<S>);

impl Talk<Stream<TcpStream>> {
    fn secured(address: SocketAddr, tls: &Tls) -> io::Result<Self> {
        let socket = Client::connect(address).stream().try_clone()?;
        let channel = tls.connector().unwrap().connect("127.0.0.1").unwrap();
        Ok(Self(BufReader::new(Stream::open(socket, Some(channel))?)))
    }
}

impl<S: Read + Write> Talk<S> {
    fn call(&mut self, command: &[impl AsRef<[u8]>]) -> io::Result<Value> {
        self.0.get_mut().write_all(&encode(command))?;
        Value::read(&mut self.0)
    }
}

/// Whether a client with these options gets an answer.
fn gets_in(server: &Server, tls: &Tls) -> bool {
    Talk::secured(server.address(), tls).and_then(|mut talk| talk.call(&["PING"])).is_ok()
}
