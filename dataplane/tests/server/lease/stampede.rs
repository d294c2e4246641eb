//! Many callers at once cause one load.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::{HELD, Stage, ask, everywhere, token, value};
use crate::harness::{Link, Protocol, Value, on_each_server};

#[test]
fn two_hundred_callers_cause_one_load() {
    everywhere(|stage| {
        let counts = |stage: &mut Stage<'_>| {
            (stage.admin.info("lease_grants"), stage.admin.info("lease_waits"))
        };
        let (grants, waits) = counts(stage);
        let mut callers: Vec<_> = (0..200).map(|_| stage.link()).collect();
        callers.iter_mut().for_each(|caller| caller.send(&[ask("k")]));
        stage.await_census(1, 199);
        assert_eq!(stage.admin.run("SET k v"), Value::ok());
        let replies: Vec<_> = callers.iter_mut().map(Link::read).collect();
        let others: Vec<_> = replies.iter().filter(|&reply| *reply != value("v")).collect();
        assert_eq!(others.len(), 1);
        token(others[0]);
        assert_eq!(counts(stage), (grants + 1, waits + 199));
    });
}

#[test]
fn callers_that_arrive_as_the_value_is_stored_never_load_again() {
    const KEYS: usize = 10_000;
    const STEP: usize = 100;
    on_each_server(|server| {
        let mut stage = Stage::new(server, Protocol::Native);
        let mut holder = stage.link();
        let mut callers = Protocol::ALL.map(|protocol| Link::connect(server.address(), protocol));
        for first in (0..KEYS).step_by(STEP) {
            let keys = first..first + STEP;
            let asks: Vec<_> = keys.clone().map(|key| ask(&key.to_string())).collect();
            let leases = holder.run_all(&asks);
            let stores = keys.clone().zip(&leases);
            let stores: Vec<_> = stores
                .map(|(key, lease)| format!("LEASE.SET {key} {} {key}", token(lease)))
                .collect();
            // The callers take turns to be just ahead of the stores and just behind.
            for (stores, asks) in stores.chunks(10).zip(asks.chunks(10)) {
                let (early, late) = callers.split_at_mut(first / STEP % 4);
                early.iter_mut().for_each(|caller| caller.send(asks));
                holder.send(stores);
                late.iter_mut().for_each(|caller| caller.send(asks));
            }
            assert!(keys.clone().all(|_| holder.read() == HELD));
            for caller in &mut callers {
                for key in keys.clone() {
                    let (id, reply) = caller.read_with_id();
                    assert_eq!(reply, value(id.map_or(key, |id| id as usize).to_string()));
                }
            }
        }
        assert_eq!(stage.admin.info("lease_grants"), KEYS as u64);
        assert_eq!(stage.census(), (0, 0));
    });
}

/// The cache-aside pattern: a writer changes the origin and then deletes the key, while readers
/// load it, release it or vanish.
#[test]
fn no_caller_gets_a_value_from_before_a_delete_that_it_arrived_after() {
    on_each_server(|server| {
        let (origin, deleted) = (AtomicU32::new(0), AtomicU32::new(0));
        let read = |protocol, seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut link = Link::connect(server.address(), protocol);
            for _ in 0..300 {
                let oldest = deleted.load(SeqCst);
                let reply = link.run(&ask("k"));
                if reply.items()[0].text() == "value" {
                    assert!(reply.items()[1].integer() >= oldest.into(), "{reply:?} < {oldest}");
                    continue;
                }
                let (lease, loaded) = (token(&reply), origin.load(SeqCst));
                match random.u8(..8) {
                    0 => link = Link::connect(server.address(), protocol),
                    1 => drop(link.run(&format!("LEASE.RELEASE k {lease}"))),
                    _ => drop(link.run(&format!("LEASE.SET k {lease} {loaded}"))),
                }
            }
        };
        std::thread::scope(|scope| {
            let readers: Vec<_> = (0..6)
                .map(|seed| scope.spawn(move || read(Protocol::ALL[seed % 3], seed as u64)))
                .collect();
            let mut writer = server.client();
            while !readers.iter().all(|reader| reader.is_finished()) {
                let version = origin.fetch_add(1, SeqCst) + 1;
                writer.run(["DEL k", "DEL a b k", "FLUSHDB"][version as usize % 3]);
                deleted.store(version, SeqCst);
            }
        });
        Stage::new(server, Protocol::Resp2).await_census(0, 0);
    });
}
