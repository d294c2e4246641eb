//! Each node and etcd in a network namespace of its own. Clients always reach every node.

use std::time::Instant;

use super::{SETTINGS, Trial, endure};
use crate::harness::{Cluster, Etcd, Network, Value, wait_until};

/// Cuts the first node off from the other nodes, from etcd or from both, for as long as `meanwhile`
/// takes.
fn cut_off(from_nodes: bool, from_etcd: bool, meanwhile: impl FnOnce(&Trial<'_>)) {
    let mut network = Network::enter();
    let machines = [(); 4].map(|()| network.add());
    let [etcd, first, others @ ..] = &machines;
    let mut cluster = Cluster::around(network.on(etcd, Etcd::start), SETTINGS);
    for machine in &machines[1..] {
        let launch = network.on(etcd, || cluster.launch()).with("bind", machine.address);
        cluster.nodes.push(network.on(machine, || launch.start()));
    }
    let lost = || others.iter().filter(|_| from_nodes).chain(from_etcd.then_some(etcd));
    endure(&mut cluster, |trial| {
        lost().for_each(|other| network.set_cut(first, other, true));
        let began = Instant::now();
        meanwhile(trial);
        println!("cut from nodes: {from_nodes}, from etcd: {from_etcd}, for {:?}", began.elapsed());
        lost().for_each(|other| network.set_cut(first, other, false));
    });
}

#[test]
fn a_primary_is_cut_off_from_all_from_its_backups_and_from_etcd() {
    if std::env::var_os("PARTITIONS").is_none() {
        return println!("not run: network namespaces need root; see `make test-partitions`");
    }
    cut_off(true, true, |trial| trial.await_failover());
    cut_off(false, true, |trial| trial.await_failover());
    // It keeps its lease, and so its buckets, which take no writes without a backup.
    cut_off(true, false, |trial| {
        let (node, key) = (&trial.cluster.nodes[0], &trial.ledgers[0].key);
        wait_until("writes to be refused", || {
            let mut client = node.client();
            client.send(&["APPEND", key, ""]);
            matches!(client.try_read(), Ok(Value::Error(text)) if text.starts_with("NOREPLICAS"))
        });
        trial.await_writes(&[1, 2]);
        assert_eq!(trial.primary_of_first_key(), node.address());
    });
}
