//! What becomes of those who rely on a bucket when it leaves, and of frames that make no sense.

use heatsink::cluster::replica::{Batch, Frame, Peer, Position, Reply, Session, Step};
use heatsink_wire::bucket;

use super::{key_on, persist, three_with_one_backup};
use crate::harness::{Cluster, NativeClient, Value, wait_until};

#[test]
fn those_who_rely_on_a_bucket_are_told_when_it_leaves() {
    let mut cluster = three_with_one_backup(&[]);
    bad_frames_change_nothing(&mut cluster);
    let [list, missing, watched] =
        ["list", "missing", "watched"].map(|it| key_on(&mut cluster, 2, it));
    let [mut blocked, mut holder, mut waiter, mut watcher] =
        [(); 4].map(|()| cluster.nodes[2].client());
    let mut tracker = cluster.nodes[2].client().resp3();
    let token =
        persist(&mut holder, &format!("LEASE.GET {missing} TERM 600000")).items()[1].clone();
    blocked.send_lines(&[format!("BLPOP {list} 0")]);
    waiter.send_lines(&[format!("LEASE.GET {missing} WAIT 600000")]);
    wait_until("both to wait", || holder.info("blocked_clients") == 2);
    assert_eq!(watcher.run(&format!("WATCH {watched}")), Value::ok());
    assert_eq!(tracker.run("CLIENT TRACKING ON"), Value::ok());
    assert!(tracker.run(&format!("GET {watched}")).is_null());

    let library = "#!lua name=lib\nredis.register_function('one', function() return 1 end)";
    assert_eq!(cluster.nodes[0].client().call(&["FUNCTION", "LOAD", library]), Value::bulk("lib"));
    let newcomer = cluster.add();
    let (id, mut operator) = (cluster.id(2), cluster.nodes[0].client());
    assert_eq!(operator.run(&format!("CLUSTER.DRAIN {id}")), Value::ok());
    for client in [&mut blocked, &mut waiter] {
        let reply = client.read();
        assert!(reply.error().starts_with("MOVED") || reply.error().starts_with("TRYAGAIN"));
    }
    assert_eq!(tracker.read(), Value::Push(vec![Value::bulk("invalidate"), Value::Null]));
    wait_until("the key to move", || cluster.primary_of(&watched) != 2);
    wait_until("the node to know", || {
        matches!(holder.run(&format!("GET {watched}")), Value::Error(_))
    });
    assert!(watcher.run_all(&["MULTI", "PING", "EXEC"])[2].error().starts_with("MOVED"));
    let stored = cluster.router().run(&format!("LEASE.SET {missing} {} late", token.text()));
    assert_eq!(stored, Value::Integer(0));
    let mut newcomer = cluster.nodes[newcomer].client();
    wait_until("the library to arrive", || newcomer.run("FCALL one 0") == Value::Integer(1));
}

fn bad_frames_change_nothing(cluster: &mut Cluster) {
    let key = key_on(cluster, 0, "kept");
    assert_eq!(cluster.router().run(&format!("SET {key} 1")), Value::ok());
    let (me, other, table) = (cluster.id(0), cluster.id(1), cluster.table());
    let mut peer = NativeClient::connect(cluster.nodes[0].address());
    assert!(matches!(peer.run("PEER.REPLICA LAST x"), Value::Error(_)));
    assert_eq!(peer.run(&format!("PEER.HELLO {:032x} {other} {me}", table.cluster)), Value::ok());
    let mut send =
        |bytes: &[u8]| peer.pipeline(&[vec![&b"PEER.REPLICA"[..], b"LAST", bytes]]).remove(0);
    let frame = |node, number, steps| {
        let (from, session) = (Peer { node, core: 99 }, Session { process: 1, number });
        let mut bytes = Vec::new();
        Frame { from, session, number: 0, committed: 0, steps }.encode(&mut bytes);
        bytes
    };
    let (own, from) = (bucket(key.as_bytes()), Position::NONE);
    let write =
        Step::Write(Batch { from, epoch: 1, record: 1, effects: b"\x03nonsense"[..].into() });
    for bad in [b"nonsense".to_vec(), frame(me, 1, Vec::new()), frame(other, 1, vec![(own, write)])]
    {
        assert_eq!(send(&bad).error(), "ERR a replication message is malformed");
    }
    let mut reply = |bytes: Vec<u8>| Reply::decode(send(&bytes).bytes().to_vec().into()).unwrap();
    assert!(!reply(frame(other, 1, vec![(u16::MAX, Step::Reset)])).accepted);
    let open = Step::Open { epoch: 1, table: table.version, position: from };
    assert_eq!(
        reply(frame(other, 2, vec![(own, open), (own, Step::Reset)])).opened[0].position,
        None
    );
    assert_eq!(cluster.router().run(&format!("GET {key}")), Value::bulk("1"));
}
