//! The connections to the target: to one server, or to every node of its cluster.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use heatsink_engine::Db;
use heatsink_wire::{BUCKETS, Table, bucket};

use crate::cli::link::{Link, LinkError, Value};
use crate::cli::{Endpoint, Failure};

/// How long a cluster may refuse a key, as it does during a failover or a move.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(20);

struct Node {
    /// Absent outside a cluster.
    address: Option<SocketAddr>,
    link: Link,
    evicted_at_start: u64,
}

/// A command whose reply has yet to be read.
pub struct Sent {
    node: usize,
    /// All its words in a cluster, where it may have to be repeated. Otherwise just up to the key.
    words: Vec<Vec<u8>>,
}

impl Sent {
    pub fn key(&self) -> &[u8] {
        &self.words[1]
    }
}

pub struct Nodes {
    endpoint: Endpoint,
    nodes: Vec<Node>,
    /// By bucket, the place in `nodes` of its primary.
    owners: Vec<usize>,
    db: Db,
}

fn evicted(link: &mut Link) -> Result<u64, LinkError> {
    Ok(link.info("stats")?.get("evicted_keys").and_then(|it| it.parse().ok()).unwrap_or(0))
}

impl Nodes {
    pub fn connect(endpoint: &Endpoint) -> Result<Self, Failure> {
        let (mut link, owners) = (endpoint.connect()?, vec![0; BUCKETS]);
        let mut all = Self { endpoint: endpoint.clone(), nodes: Vec::new(), owners, db: 0 };
        if link.info("cluster")?.get("cluster_enabled") != Some("1") {
            all.nodes.push(Node { address: None, evicted_at_start: evicted(&mut link)?, link });
            return Ok(all);
        }
        let table = Table::decode(&link.text(&["CLUSTER.TABLE"])?)?;
        for member in table.nodes.iter().filter(|member| member.up) {
            let place = all.place_of(member.address)?;
            let is_led = |&bucket: &u16| table.primary(bucket).is_some_and(|it| it.id == member.id);
            (0..BUCKETS as u16)
                .filter(is_led)
                .for_each(|bucket| all.owners[usize::from(bucket)] = place);
        }
        if all.nodes.is_empty() {
            return Err(link.error("no node of its cluster is up; try again when one is").into());
        }
        Ok(all)
    }

    fn place_of(&mut self, address: SocketAddr) -> Result<usize, LinkError> {
        if let Some(place) = self.nodes.iter().position(|node| node.address == Some(address)) {
            return Ok(place);
        }
        let mut link = self.endpoint.connect_at(address)?;
        if self.db != 0 {
            link.text(&["SELECT", &self.db.to_string()])?;
        }
        let evicted_at_start = evicted(&mut link)?;
        self.nodes.push(Node { address: Some(address), link, evicted_at_start });
        Ok(self.nodes.len() - 1)
    }

    pub fn links(&mut self) -> impl Iterator<Item = &mut Link> {
        self.nodes.iter_mut().map(|node| &mut node.link)
    }

    pub fn first(&mut self) -> &mut Link {
        &mut self.nodes[0].link
    }

    /// The selected database.
    pub fn db(&self) -> Db {
        self.db
    }

    /// No reply may be outstanding.
    pub fn select(&mut self, db: Db) -> Result<(), LinkError> {
        self.db = db;
        self.links().try_for_each(|link| link.text(&["SELECT", &db.to_string()]).map(drop))
    }

    /// How many keys have been evicted since the start.
    pub fn evicted(&mut self) -> Result<u64, LinkError> {
        let since = |it: &mut Node| Ok(evicted(&mut it.link)?.saturating_sub(it.evicted_at_start));
        self.nodes.iter_mut().map(since).sum()
    }

    /// Sends a command to the node of its second word.
    pub fn send(&mut self, command: &[&[u8]]) -> Result<Sent, LinkError> {
        let node = self.owners[usize::from(bucket(command[1]))];
        self.nodes[node].link.send(command)?;
        let kept = if self.nodes[node].address.is_some() { command } else { &command[..2] };
        Ok(Sent { node, words: kept.iter().map(|word| word.to_vec()).collect() })
    }

    /// Passes on the replies to all that is outstanding. What a cluster has not run is repeated.
    pub fn receive(
        &mut self,
        mut outstanding: Vec<Sent>,
        mut each: impl FnMut(&Sent, Value, &Link),
    ) -> Result<(), LinkError> {
        let deadline = Instant::now() + PATIENCE;
        while !outstanding.is_empty() {
            let mut refused = Vec::new();
            for sent in outstanding.drain(..) {
                let node = &mut self.nodes[sent.node];
                let may_repeat = node.address.is_some() && Instant::now() < deadline;
                match node.link.receive()? {
                    Value::Error(text) if may_repeat && passes(&text) => refused.push((sent, text)),
                    reply => each(&sent, reply, &node.link),
                }
            }
            if !refused.is_empty() {
                std::thread::sleep(RETRY);
            }
            for (sent, text) in refused {
                let moved = text.strip_prefix("MOVED ").and_then(|it| it.split_once(' '));
                if let Some(address) = moved.and_then(|(_slot, to)| address_in(to)) {
                    self.owners[usize::from(bucket(sent.key()))] = self.place_of(address)?;
                }
                let words: Vec<_> = sent.words.iter().map(Vec::as_slice).collect();
                outstanding.push(self.send(&words)?);
            }
        }
        Ok(())
    }
}

/// Whether an error says that a command has not run, for a reason that should pass.
fn passes(error: &str) -> bool {
    matches!(error.split(' ').next(), Some("MOVED" | "TRYAGAIN" | "NOREPLICAS" | "CLUSTERDOWN"))
}

/// `MOVED` gives an IPv6 address without brackets.
fn address_in(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.rsplit_once(':')?;
    Some(SocketAddr::new(ip.parse().ok()?, port.parse().ok()?))
}
