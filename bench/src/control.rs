//! A plain blocking connection, for everything around a measurement.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::interrupt;
use crate::resp::{self, Reply};
use crate::workload::{Dataset, Kind, Verb};

/// How long a server may stay silent while it owes a reply.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// One `MSET` of this size costs a durable server one sync, which keeps preloading fast on all.
const PRELOAD_BATCH_BYTES: usize = 128 << 10;
const PRELOAD_BATCHES_IN_FLIGHT: usize = 4;

/// Opens a TCP connection that sends at once and does not wait for ever.
pub fn dial(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, PATIENCE)
        .with_context(|| format!("cannot connect to {address}; is the server running?"))?;
    stream.set_nodelay(true)?;
    if address.ip().is_loopback() {
        // Loopback has no congestion, and BBR, where it is the default, would pace the load and
        // spend CPU on it. Reno is always built in; a system that forbids it keeps its default.
        let _ = rustix::net::sockopt::set_tcp_congestion(&stream, "reno");
    }
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Reads from `stream` into `inbox` until `measure` finds a whole message, and gives its length.
pub fn read_message(
    stream: &mut TcpStream,
    inbox: &mut Vec<u8>,
    measure: impl Fn(&[u8]) -> Result<Option<usize>>,
) -> Result<usize> {
    let mut chunk = [0; 4096];
    loop {
        if let Some(length) = measure(inbox)? {
            return Ok(length);
        }
        let count = match stream.read(&mut chunk) {
            // The teardown of a ring interrupts a read that has a timeout.
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            read => read.context("the server did not reply")?,
        };
        ensure!(count > 0, "the server closed the connection");
        inbox.extend_from_slice(&chunk[..count]);
    }
}

/// A RESP connection that waits for each reply.
pub struct Control {
    stream: TcpStream,
    inbox: Vec<u8>,
    /// The length of the reply last handed out, which still heads `inbox`.
    lent: usize,
}

impl Control {
    /// Connects to the server at `address`.
    pub fn connect(address: SocketAddr) -> Result<Self> {
        Ok(Self { stream: dial(address)?, inbox: Vec::new(), lent: 0 })
    }

    /// Runs one command. An error reply becomes an error.
    pub fn call(&mut self, arguments: &[&str]) -> Result<Reply<'_>> {
        self.send(&arguments.iter().map(|argument| argument.as_bytes()).collect::<Vec<_>>())?;
        self.receive().with_context(|| format!("{} failed", arguments.join(" ")))
    }

    /// Sends one command and leaves its reply unread.
    pub fn send(&mut self, arguments: &[&[u8]]) -> Result<()> {
        let mut request = Vec::new();
        resp::write_command(arguments, &mut request);
        self.send_encoded(&request)
    }

    /// Sends commands that are encoded already, and leaves their replies unread.
    pub fn send_encoded(&mut self, requests: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(requests)?)
    }

    /// Reads one reply. An error reply becomes an error.
    pub fn receive(&mut self) -> Result<Reply<'_>> {
        self.inbox.drain(..std::mem::take(&mut self.lent));
        let measure = |input: &[u8]| Ok(resp::parse(input)?.map(|(_, length)| length));
        self.lent = read_message(&mut self.stream, &mut self.inbox, measure)?;
        match resp::parse(&self.inbox)?.expect("a whole reply was read").0 {
            error @ Reply::Error(_) => bail!("the server replied with {error}"),
            reply => Ok(reply),
        }
    }

    /// The server's `INFO`.
    pub fn info(&mut self) -> Result<Info> {
        match self.call(&["INFO"])? {
            Reply::Bulk(text) => {
                let text = String::from_utf8_lossy(text);
                let fields = text.lines().filter_map(|line| line.split_once(':'));
                Ok(Info(fields.map(|(name, value)| (name.into(), value.into())).collect()))
            }
            other => bail!("INFO gave {other}"),
        }
    }

    /// Stores the value of each of the first `keys` keys.
    pub fn preload(&mut self, dataset: &Dataset, keys: u32) -> Result<()> {
        let pair_bytes = dataset.key_bytes() + dataset.value(0).len();
        let per_batch = (PRELOAD_BATCH_BYTES / pair_bytes).max(1);
        let (mut request, mut name) = (Vec::new(), Vec::new());
        let mut in_flight = 0;
        for first in (0..keys).step_by(per_batch) {
            interrupt::check()?;
            let batch = first..keys.min(first.saturating_add(per_batch as u32));
            request.clear();
            resp::write_header(b'*', 1 + 2 * batch.len(), &mut request);
            resp::write_bulk(b"MSET", &mut request);
            for key in batch.clone() {
                name.clear();
                dataset.write_key(Verb::Set, key, &mut name);
                resp::write_bulk(&name, &mut request);
                resp::write_bulk(dataset.value(key), &mut request);
            }
            self.stream.write_all(&request).context("preloading failed")?;
            in_flight += 1;
            while in_flight > if batch.end == keys { 0 } else { PRELOAD_BATCHES_IN_FLIGHT } {
                self.receive().context("preloading with MSET failed")?;
                in_flight -= 1;
            }
        }
        Ok(())
    }

    /// Stores the first `elements` elements in collections of type `kind`.
    pub fn fill(&mut self, kind: Kind, dataset: &Dataset, elements: u32) -> Result<()> {
        let (mut request, mut unanswered) = (Vec::new(), 0);
        for element in 0..elements {
            kind.write_store(element, dataset, &mut request);
            unanswered += 1;
            if request.len() >= PRELOAD_BATCH_BYTES || element + 1 == elements {
                interrupt::check()?;
                self.stream.write_all(&request).context("preloading failed")?;
                request.clear();
                for _ in 0..std::mem::take(&mut unanswered) {
                    self.receive()
                        .with_context(|| format!("preloading {} failed", kind.family()))?;
                }
            }
        }
        Ok(())
    }
}

/// The fields of one `INFO` reply.
pub struct Info(HashMap<String, String>);

impl Info {
    /// The field `name`, if the server has it.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The number in the field `name`.
    pub fn number(&self, name: &str) -> Result<u64> {
        let number = self.text(name).and_then(|text| text.parse().ok());
        number.with_context(|| format!("INFO has no number called {name}"))
    }

    /// The number called `part` in a field of the form `name:a=1,b=2`.
    pub fn part(&self, name: &str, part: &str) -> Result<u64> {
        let pairs = self.text(name).unwrap_or_default().split(',');
        let found = pairs.filter_map(|pair| pair.split_once('=')).find(|(key, _)| *key == part);
        let number = found.and_then(|(_, text)| text.parse().ok());
        number.with_context(|| format!("INFO has no number called {part} in {name}"))
    }
}
