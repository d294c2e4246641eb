//! Real node processes around a real etcd.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use heatsink::cluster::controller::{Controller, Sight};
use heatsink::cluster::{Health, NodeId, Table};
use heatsink_wire::{BUCKETS, bucket};

use super::{Client, Engine, Etcd, Launch, PATIENCE, Port, Server, Value};

/// A cluster whose nodes have 1, 2, 3, 1, … cores, and keep their ports across restarts.
pub struct Cluster {
    /// In the order in which they were started. `nodes[0].kill()` and `.restart()` work as ever.
    pub nodes: Vec<Server>,
    /// Its etcd.
    pub etcd: Etcd,
    settings: Vec<(String, String)>,
    ports: Vec<Port>,
}

impl Cluster {
    /// Starts durable nodes with default settings, and waits until they have settled.
    pub fn start(nodes: usize) -> Self {
        Self::start_with(nodes, &[])
    }

    /// The same, with settings for every node, as in `&[("replicas", "1")]`.
    pub fn start_with(nodes: usize, settings: &[(&str, &str)]) -> Self {
        let mut cluster = Self::around(Etcd::start(), settings);
        (0..nodes).for_each(|_| _ = cluster.add());
        cluster.settle();
        cluster
    }

    /// One that has no node yet.
    pub fn around(etcd: Etcd, settings: &[(&str, &str)]) -> Self {
        let settings = settings.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self { nodes: Vec::new(), etcd, settings, ports: Vec::new() }
    }

    /// How to start another node, on a fresh folder and a port of its own.
    pub fn launch(&mut self) -> Launch {
        self.enlist(Launch::new(1 + self.ports.len() % 3, Engine::Durable))
    }

    /// Gives a launch the cluster's settings and a port of its own.
    pub fn enlist(&mut self, launch: Launch) -> Launch {
        let port = Port::reserve();
        let launch = launch.with("port", port.address().port()).with("etcd", self.etcd.url());
        self.ports.push(port);
        self.settings.iter().fold(launch, |launch, (name, value)| launch.with(name, value))
    }

    /// Starts another node, and returns its place in `nodes`. It does not wait for its buckets.
    pub fn add(&mut self) -> usize {
        let node = self.launch().start();
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn running(&mut self) -> Vec<SocketAddr> {
        let running = |node: &mut Server| node.process.status().is_none().then(|| node.address());
        self.nodes.iter_mut().filter_map(running).collect()
    }

    /// The table as the first running node has it.
    pub fn table(&mut self) -> Table {
        table_at(self.running()[0])
    }

    /// The number of a running node.
    pub fn id(&self, node: usize) -> NodeId {
        NodeId(cluster_info(&mut self.nodes[node].client(), "my_node").parse().expect("a number"))
    }

    /// The place in `nodes` of the node at the address of `id`.
    pub fn place_of(&mut self, id: NodeId) -> usize {
        let address = self.table().node(id).expect("the node is in the table").address;
        self.nodes.iter().rposition(|node| node.address() == address).expect("one of ours")
    }

    /// The place in `nodes` of the key's primary.
    pub fn primary_of(&mut self, key: &str) -> usize {
        let id = self.table().buckets[usize::from(bucket(key.as_bytes()))].primary;
        self.place_of(id)
    }

    /// The place in `nodes` of the controller.
    pub fn controller(&mut self) -> usize {
        let id = cluster_info(&mut Client::connect(self.running()[0]), "controller");
        self.place_of(NodeId(id.parse().expect("a number")))
    }

    /// Waits until the running nodes, none of them paused, all have one table in which just they
    /// are up, and in which nothing is left to move.
    #[track_caller]
    pub fn settle(&mut self) -> Table {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let (running, table) = (self.running(), self.table());
            let up = table.nodes.iter().filter(|node| node.up);
            let is_listed = |at: &SocketAddr| {
                let me = cluster_info(&mut Client::connect(*at), "my_node");
                up.clone().any(|node| node.id.to_string() == me)
            };
            if up.clone().count() == running.len()
                && is_at_rest(&table)
                && running.iter().all(|at| is_listed(at) && table_at(*at).version == table.version)
            {
                return table;
            }
            let (nodes, health) = (&table.nodes, Health::of(&table));
            assert!(Instant::now() < deadline, "the cluster did not settle: {health:?} {nodes:#?}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// A client that finds each key's node.
    pub fn router(&self) -> Router {
        let seeds = self.nodes.iter().map(Server::address).collect();
        Router { seeds, owners: HashMap::new(), clients: HashMap::new() }
    }
}

fn is_at_rest(table: &Table) -> bool {
    let present: BTreeSet<_> = table.nodes.iter().filter(|it| it.up).map(|it| it.id).collect();
    let is_whole = |it: &heatsink::cluster::Placement| it.in_sync().all(|id| present.contains(&id));
    if table.buckets.is_empty()
        || Health::of(table).moving > 0
        || !table.buckets.iter().all(is_whole)
    {
        return false;
    }
    let (mut next, never) = (table.clone(), Duration::ZERO);
    let sight = Sight { now: never, present: &present, steady_for: never };
    Controller::new(BUCKETS, never).step(&mut next, &sight);
    next == *table
}

/// The table as one node has it.
pub fn table_at(address: SocketAddr) -> Table {
    Table::decode(Client::connect(address).run("CLUSTER.TABLE").bytes()).expect("a valid table")
}

/// One field of `CLUSTER INFO`, without its `cluster_`.
#[track_caller]
pub fn cluster_info(client: &mut Client, field: &str) -> String {
    let (info, name) = (client.run("CLUSTER INFO"), format!("cluster_{field}:"));
    info.text().lines().find_map(|line| line.strip_prefix(&name)).expect(field).to_owned()
}

/// A RESP client for a whole cluster. The second word of each line is its key.
pub struct Router {
    seeds: Vec<SocketAddr>,
    owners: HashMap<u16, SocketAddr>,
    clients: HashMap<SocketAddr, Client>,
}

/// A connection that its server has closed would make the next outcome unknown for no reason.
fn is_open(client: &Client) -> bool {
    let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT;
    let mut byte = [std::mem::MaybeUninit::uninit()];
    let peeked = socket2::SockRef::from(client.stream()).recv_with_flags(&mut byte, flags);
    peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

impl Router {
    /// Runs a line, whose outcome must be known.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        self.try_run(line).expect(line)
    }

    /// Runs a line where its key is, and repeats it for as long as it has certainly not run. After
    /// an error, it may or may not have.
    #[track_caller]
    pub fn try_run(&mut self, line: &str) -> io::Result<Value> {
        let bucket = bucket(line.split(' ').nth(1).expect("a key").as_bytes());
        let deadline = Instant::now() + PATIENCE;
        for attempt in 0.. {
            let seed = self.seeds[attempt % self.seeds.len()];
            let at = self.owners.remove(&bucket).unwrap_or(seed);
            let kept = self.clients.remove(&at).filter(is_open);
            let reply = match kept.map_or_else(|| Client::try_connect(at), Ok) {
                Ok(mut client) => {
                    let reply = client.try_send_lines(&[line]).and_then(|()| client.try_read())?;
                    self.clients.insert(at, client);
                    Some(reply)
                }
                Err(_) => None,
            };
            match &reply {
                Some(Value::Error(text)) if text.starts_with("MOVED ") => {
                    let owner = text.rsplit(' ').next().and_then(|it| it.parse().ok());
                    self.owners.insert(bucket, owner.expect("MOVED ends in an address"));
                }
                Some(Value::Error(text))
                    if ["CLUSTERDOWN ", "NOREPLICAS ", "TRYAGAIN "]
                        .iter()
                        .any(|it| text.starts_with(it)) => {}
                Some(reply) => {
                    self.owners.insert(bucket, at);
                    return Ok(reply.clone());
                }
                None => {}
            }
            assert!(Instant::now() < deadline, "no node runs {line}; {at} answers {reply:?}");
            if attempt > 1 {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        unreachable!("the deadline comes first")
    }
}
