//! A cluster of the memory engine that is full.

use heatsink_wire::bucket;

use crate::harness::{Cluster, Server, Value, wait_for};

#[test]
fn full_nodes_keep_the_same_keys_and_each_its_share() {
    let mut cluster = Cluster::start_with(2, &[("replicas", "1"), ("engine", "memory")]);
    let (first, table) = (cluster.id(0), cluster.table());
    let mut clients: Vec<_> = cluster.nodes.iter().map(Server::client).collect();
    // The first is always full a little sooner.
    for (client, kilobytes) in clients.iter_mut().zip([1000, 1030]) {
        assert_eq!(
            client.run(&format!("CONFIG SET namespace-quotas 0={kilobytes}kb")),
            Value::ok()
        );
    }
    let value = "x".repeat(1000);
    for round in 0..150 {
        let mut lines = [Vec::new(), Vec::new()];
        for key in (0..20).map(|nth| format!("{round}.{nth}")) {
            let primary = table.buckets[usize::from(bucket(key.as_bytes()))].primary;
            lines[usize::from(primary != first)].push(format!("SET {key} {value}"));
        }
        clients.iter_mut().zip(lines).for_each(|(client, lines)| drop(client.run_all(&lines)));
    }
    let led = wait_for("each node to hold the keys that the two lead, and no others", || {
        let led = [0, 1].map(|node| clients[node].run("DBSIZE").integer());
        let all = format!("db0:keys={},", led[0] + led[1]);
        clients.iter_mut().all(|it| it.run("INFO keyspace").text().contains(&all)).then_some(led)
    });
    assert!(led[0] + led[1] < 1100 && led.iter().all(|&keys| keys > 200), "{led:?}");
}
