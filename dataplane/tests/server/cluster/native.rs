//! The native client in a cluster.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use heatsink_client::blocking::Client;
use heatsink_client::{Command, Config, Error, Pipeline, Script, Value};

use crate::harness::{Cluster, PATIENCE, Port, wait_until};

pub fn config(cluster: &Cluster, node: usize) -> Config {
    Config::from(cluster.nodes[node].address()).timeout(PATIENCE)
}

/// The sum of one of INFO's numbers over all nodes.
pub fn total(cluster: &Cluster, field: &str) -> u64 {
    cluster.nodes.iter().map(|node| node.client().info(field)).sum()
}

/// Ends the threads of a scope, also when a test fails.
pub struct Running<'a>(pub &'a AtomicBool);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

fn call(client: &Client, line: &str) -> Result<Value, Error> {
    let mut words = line.split(' ');
    Ok(client.call(Command::new(words.next().unwrap()).args(words))?.value)
}

fn code(result: Result<impl std::fmt::Debug, Error>) -> String {
    match result {
        Err(Error::Server(error)) => error.code().to_owned(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_kind_of_call_finds_its_nodes() {
    let cluster = Cluster::start(3);
    let (unused, real) = (Port::reserve(), cluster.nodes[1].address());
    let seeds = Config::from(unused.address()).or_address(real.ip().to_string(), real.port());
    let client = Client::connect(seeds.database(3).timeout(PATIENCE)).unwrap();
    let keys: Vec<_> = (0..100).map(|key| format!("k{key}")).collect();

    for key in &keys {
        client.set(key, key).unwrap();
        assert_eq!(client.get(key).unwrap().unwrap(), key);
    }
    assert_eq!(total(&cluster, "cross_core_requests"), 0, "each call went to the owning core");
    assert!(
        cluster.nodes.iter().all(|it| !it.client().run("INFO errorstats").text().contains("MOVED"))
    );
    assert_eq!(Client::connect(real).unwrap().get("k1").unwrap(), None, "that is namespace 0");

    client.set_many(keys.iter().zip(0..)).unwrap();
    let values = client.get_many(keys.iter().rev().chain([&"absent".into()])).unwrap();
    let expected = (0..100).rev().map(|it| Some(it.to_string().into())).chain([None]);
    assert_eq!(values, Vec::from_iter(expected));
    assert_eq!(code(call(&client, "MSET k1 1 k2 2")), "CROSSSLOT");
    assert_eq!(code(call(&client, "SWAPDB 0 3")), "ERR");

    let mut pipeline = Pipeline::new();
    let queued = Vec::from_iter(keys.iter().map(|key| (pipeline.incr(key), pipeline.get(key))));
    let deleted = pipeline.delete_many(&keys[50..]);
    let mut replies = client.run(pipeline).unwrap();
    for ((count, value), expected) in queued.into_iter().zip(1..) {
        assert_eq!(replies.take(count).unwrap(), expected);
        assert_eq!(replies.take(value).unwrap().unwrap(), expected.to_string());
    }
    assert_eq!(replies.take(deleted).unwrap(), 50);

    assert_eq!(call(&client, "DBSIZE").unwrap(), Value::Int(50));
    let (mut cursor, mut found) = ("0".to_owned(), BTreeSet::new());
    while cursor != "0" || found.is_empty() {
        let mut page =
            call(&client, &format!("SCAN {cursor} COUNT 7")).unwrap().into_list().unwrap();
        let listed = page.pop().unwrap().into_list().unwrap();
        found.extend(listed.into_iter().map(|key| key.into_text().unwrap()));
        cursor = page.pop().unwrap().into_text().unwrap();
    }
    assert_eq!(found, keys[..50].iter().cloned().collect());

    let script = Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
    for key in keys[..10].iter().map(|key| format!("{{{key}}}")) {
        assert_eq!(client.run_script(&script, [&key], [5]).unwrap(), Value::Int(5));
        let mut atomic = Pipeline::atomic();
        let (_, sum) =
            (atomic.call(Command::new("RPUSH").arg(key.clone() + "l").arg(1)), atomic.incr(&key));
        assert_eq!(client.run(atomic).unwrap().take(sum).unwrap(), 6);
        assert_ne!(call(&client, &format!("BLPOP {key}l 0")).unwrap(), Value::Nil);
        for loaded in ["first", "second"] {
            let load = || Ok::<_, Infallible>(Some(loaded));
            assert_eq!(
                client.get_or_load(key.clone() + "v", PATIENCE, load).unwrap().unwrap(),
                "first"
            );
        }
    }
    let limiter = Script::new("redis.call('INCR', KEYS[1]) return {err = 'TRYAGAIN later'}");
    assert_eq!(code(client.run_script(&limiter, ["calls"], [0])), "TRYAGAIN");
    assert_eq!(client.get("calls").unwrap().unwrap(), "1", "the script has run once");
    let mut atomic = Pipeline::atomic();
    _ = (atomic.incr("k1"), atomic.incr("k2"));
    assert_eq!(code(client.run(atomic)), "CROSSSLOT");

    glommio::LocalExecutor::default().run(async {
        let client = heatsink_client::Client::connect_glommio(config(&cluster, 2).database(3));
        assert_eq!(client.await.unwrap().delete_many(&keys).await.unwrap(), 50);
    });
    call(&client, "FLUSHDB").unwrap();
    assert_eq!(call(&client, "KEYS *").unwrap(), Value::Array(Vec::new()));
}

#[test]
fn growing_and_draining_give_no_error_and_a_crash_repeats_no_write() {
    let mut cluster = Cluster::start_with(3, &[("node-timeout-secs", "2")]);
    let clients = [0, 1].map(|node| Client::connect(config(&cluster, node)).unwrap());
    let (running, has_crashed, rounds) =
        (AtomicBool::new(true), AtomicBool::new(false), AtomicU64::new(0));
    let work = |client: &Client, name: usize| {
        let keys: Vec<_> = (0..64).map(|key| format!("{name}:{key}")).collect();
        // The least and the most that each counter may be.
        let mut bounds = vec![(0, 0); keys.len()];
        for at in (0..keys.len()).cycle().take_while(|_| running.load(Relaxed)) {
            let (mut pipeline, other) = (Pipeline::new(), (at + 1) % keys.len());
            let (_, second) = (pipeline.get(&keys[other]), pipeline.incr(&keys[at]));
            let result = match at % 3 {
                0 => client.run(pipeline).and_then(|mut replies| replies.take(second)),
                _ => client.incr(&keys[at]),
            };
            match (result, &mut bounds[at]) {
                (Ok(count), (least, most)) => {
                    assert!((*least + 1..=*most + 1).contains(&count), "{count} after {least}");
                    (*least, *most) = (count, count);
                }
                (Err(Error::UnknownOutcome(_)), (_, most)) if has_crashed.load(Relaxed) => {
                    *most += 1
                }
                (Err(error), _) => panic!("{error}"),
            }
            client.get_many(&keys[at / 4 * 4..][..4]).unwrap();
            rounds.fetch_add(1, Relaxed);
            thread::sleep(Duration::from_millis(1));
        }
    };
    thread::scope(|scope| {
        let _running = Running(&running);
        let workers = [0, 1].map(|name| {
            scope.spawn({
                let (work, client) = (&work, &clients[name]);
                move || work(client, name)
            })
        });
        let go_on = || {
            let enough = rounds.load(Relaxed) + 130;
            wait_until("more calls", || {
                rounds.load(Relaxed) > enough || workers.iter().any(|it| it.is_finished())
            });
        };
        go_on();
        cluster.add();
        cluster.settle();
        let drain = format!("CLUSTER.DRAIN {}", cluster.id(0));
        cluster.nodes[1].client().run(&drain);
        let drained = cluster.id(0);
        wait_until("the node to be drained", || {
            cluster.table().buckets.iter().all(|it| it.holders().all(|node| node != drained))
        });
        cluster.nodes[0].terminate();
        go_on();
        has_crashed.store(true, Relaxed);
        cluster.nodes[1].kill();
        cluster.settle();
        go_on();
    });
    clients.iter().for_each(|client| client.ping().unwrap());
}
