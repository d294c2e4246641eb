//! Real pauses and partitions, under concurrent clients whose histories must be linearizable.

mod ledger;
mod partitions;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use heatsink_client::{Command, Config, Error, Mark, blocking};
use heatsink_wire::bucket;

use super::native::Running;
use crate::harness::{Client, Cluster, PATIENCE, Value, table_at, wait_until};
use ledger::{Fate, Ledger};

const SETTINGS: &[(&str, &str)] = &[super::support::QUICK];
const TIMEOUT: Duration = Duration::from_millis(700);
/// Leaves the zones time to take leases between the writes.
const THINKING: Duration = Duration::from_millis(10);

/// Three nodes under load. Each starts as the primary of one hot key, a backup of the other two,
/// and the zone of one client.
struct Trial<'a> {
    cluster: &'a mut Cluster,
    /// In the order of the nodes.
    ledgers: &'a [Ledger],
}

impl Trial<'_> {
    /// Waits until writes that begin from now on have been acknowledged, for these nodes' keys.
    #[track_caller]
    fn await_writes(&self, nodes: &[usize]) {
        let awaited = nodes.iter().map(|&node| &self.ledgers[node]);
        for (ledger, begun) in awaited.map(|it| (it, it.progress().0)).collect::<Vec<_>>() {
            wait_until(&format!("writes to {}", ledger.key), || ledger.progress().1 >= begun + 5);
        }
    }

    #[track_caller]
    fn await_zone_hits(&self, node: usize) {
        let mut client = self.cluster.nodes[node].client();
        let before = client.info("hotzone_hits");
        wait_until("a zone to serve reads", || client.info("hotzone_hits") > before);
    }

    /// Where the second node takes the primary of the first one's key to be.
    fn primary_of_first_key(&self) -> SocketAddr {
        let table = table_at(self.cluster.nodes[1].address());
        table.primary(bucket(self.ledgers[0].key.as_bytes())).unwrap().address
    }

    /// The first node's key must get another primary, and all keys must take writes.
    #[track_caller]
    fn await_failover(&self) {
        wait_until("a failover", || self.primary_of_first_key() != self.cluster.nodes[0].address());
        self.await_writes(&[0, 1, 2]);
    }

    #[track_caller]
    fn await_healing(&mut self) {
        let table = self.cluster.settle();
        assert!(table.buckets.iter().all(|it| it.backups.len() == 2));
        self.await_writes(&[0, 1, 2]);
    }
}

/// Runs `faults` under load, and checks all that the clients have seen.
fn endure(cluster: &mut Cluster, faults: impl FnOnce(&mut Trial<'_>)) {
    let table = cluster.settle();
    let addresses: Vec<_> = cluster.nodes.iter().map(|node| node.address()).collect();
    let ledger = |&at: &SocketAddr| {
        let is_there = |key: &String| table.primary(bucket(key.as_bytes())).unwrap().address == at;
        Ledger::new((0..).map(|n| format!("hot{n}")).find(is_there).unwrap())
    };
    let ledgers: Vec<_> = addresses.iter().map(ledger).collect();
    let connect = |&at: &SocketAddr| blocking::Client::connect(Config::from(at).timeout(PATIENCE));
    let clients: Vec<_> = addresses.iter().map(|at| connect(at).unwrap()).collect();
    clients[0].mark(&Mark::prefix("hot"), None).unwrap();

    let running = AtomicBool::new(true);
    let repeat = |step: &mut dyn FnMut(bool)| {
        while running.load(Relaxed) {
            step(fastrand::u8(..8) == 0);
            thread::sleep(THINKING);
        }
    };
    thread::scope(|scope| {
        let _running = Running(&running);
        for (client, &address) in clients.iter().zip(&addresses) {
            for ledger in &ledgers {
                let client = client.with_timeout(TIMEOUT);
                scope.spawn(move || repeat(&mut |writes| follow(&client, ledger, writes)));
            }
            let (ledger, mut connection) = (&ledgers[0], None);
            scope.spawn(move || repeat(&mut |it| insist(address, &mut connection, ledger, it)));
        }
        let mut trial = Trial { cluster, ledgers: &ledgers };
        trial.await_writes(&[0, 1, 2]);
        trial.await_zone_hits(0);
        faults(&mut trial);
        trial.await_healing();
    });
    for ledger in &ledgers {
        ledger.close(clients[0].get(&ledger.key).unwrap().unwrap().to_vec());
    }
}

fn has_not_run(code: &str) -> bool {
    ["MOVED", "TRYAGAIN", "NOREPLICAS", "CLUSTERDOWN"].iter().any(|it| code.starts_with(it))
}

/// One call of the native client, which follows the table and reads from its zone.
fn follow(client: &blocking::Client, ledger: &Ledger, writes: bool) {
    if !writes {
        return ledger.read(|| Some(client.get(&ledger.key).ok()?.unwrap_or_default().to_vec()));
    }
    ledger.append(|entry| match client.call(Command::new("APPEND").arg(&ledger.key).arg(entry)) {
        Ok(reply) => Fate::Done(reply.value.into_int().unwrap() as usize),
        Err(Error::UnknownOutcome(_)) => Fate::Unknown,
        Err(Error::Timeout | Error::Unreachable(_)) => Fate::NotRun,
        Err(Error::Server(error)) if has_not_run(error.code()) => Fate::NotRun,
        Err(error) => panic!("{error}"),
    });
}

/// One call of a client that stays with its node, and so asks a primary that has been replaced.
fn insist(node: SocketAddr, connection: &mut Option<Client>, ledger: &Ledger, writes: bool) {
    let mut run = |line: String| {
        let mut client = connection.take().unwrap_or_else(|| Client::connect(node));
        client.stream().set_read_timeout(Some(TIMEOUT)).unwrap();
        let reply = client.try_send_lines(&[line]).and_then(|()| client.try_read()).ok()?;
        *connection = Some(client);
        Some(reply)
    };
    if !writes {
        return ledger.read(|| match run(format!("GET {}", ledger.key))? {
            Value::Error(text) if has_not_run(&text) => None,
            Value::NullBulk => Some(Vec::new()),
            value => Some(value.bytes().to_vec()),
        });
    }
    ledger.append(|entry| match run(format!("APPEND {} {entry}", ledger.key)) {
        Some(Value::Error(text)) if has_not_run(&text) => Fate::NotRun,
        Some(length) => Fate::Done(length.integer() as usize),
        None => Fate::Unknown,
    });
}

#[test]
fn a_node_is_stopped_that_is_a_primary_a_backup_and_a_zone() {
    endure(&mut Cluster::start_with(3, SETTINGS), |trial| {
        // Its zone's leases run out, and it keeps its roles.
        trial.cluster.nodes[0].process.signal(libc::SIGSTOP);
        thread::sleep(Duration::from_millis(400));
        trial.cluster.nodes[0].process.signal(libc::SIGCONT);
        trial.await_writes(&[0, 1, 2]);
        trial.await_zone_hits(0);

        trial.cluster.nodes[0].process.signal(libc::SIGSTOP);
        trial.await_failover();
        trial.cluster.nodes[0].process.signal(libc::SIGCONT);
    });
}
