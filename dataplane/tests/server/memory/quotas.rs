//! Tenants that share a node.

use super::{MB, assert_oom, assert_settles_at, fill, limited, present, try_fill};
use crate::harness::{Client, Engine, Launch, Server, Value, wait_until};

fn tenant(server: &Server, db: u16) -> Client {
    let mut client = server.client();
    client.run(&format!("SELECT {db}"));
    client
}

fn used_by(client: &mut Client, db: u16) -> u64 {
    let line = client.info_text(&format!("namespace{db}"));
    line.split(['=', ',']).nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_tenant_evicts_its_own_keys_and_none_within_a_quota() {
    for cores in [1, 3] {
        let server = limited(cores, 4 * MB).with("namespace-quotas", "1=2mb,2=1mb").start();
        let [mut common, mut quiet, mut noisy] = [0, 1, 2].map(|db| tenant(&server, db));
        fill(&mut quiet, "k", 0..1_800);
        fill(&mut common, "k", 0..500);
        fill(&mut noisy, "k", 0..4_000);
        wait_until("the quota to hold", || used_by(&mut common, 2) <= MB);
        assert_eq!(present(&mut common, "k", 0..500), 500);
        assert_oom(&noisy.run("SETRANGE large 1500000 x"));

        let held = noisy.run("DBSIZE");
        fill(&mut common, "k", 0..5_000);
        assert_settles_at(&mut common, 4 * MB);
        assert_eq!(present(&mut quiet, "k", 0..1_800), 1_800);
        assert!(held.integer() > 900 && noisy.run("DBSIZE").integer() > 900);

        assert_eq!(common.run("CONFIG SET namespace-quotas 1=512kb"), Value::ok());
        wait_until("the new quota to hold", || used_by(&mut common, 1) <= MB / 2);
        assert!(quiet.run("DBSIZE").integer() > 400);
    }
}

#[test]
fn without_eviction_only_the_tenant_at_its_quota_is_refused_by_any_way_in() {
    let launch = limited(3, 0).with("namespace-quotas", "1=256kb");
    let server = launch.with("maxmemory-policy", "noeviction").start();
    let [mut other, mut full] = [0, 1].map(|db| tenant(&server, db));
    try_fill(&mut full, "k", 0..400, 990, "");
    wait_until("the quota to be reached", || full.run("SET k v") != Value::ok());
    fill(&mut other, "o", 0..1_000);
    for refused in ["MOVE o1 1", "COPY o1 o1 DB 1"] {
        assert_oom(&other.run(refused));
    }
    let script = "redis.call('select', 1) return redis.call('set', 'k', 1)";
    assert_oom(&other.call(&["EVAL", script, "0"]));
    assert_oom(&other.run_all(&["MULTI", "SELECT 1", "SET k v", "EXEC"])[2]);
    assert_eq!(full.run_all(&["MULTI", "SELECT 0", "SET k v", "EXEC"])[3].items().len(), 2);
}

#[test]
fn in_the_durable_engine_a_quota_bounds_the_cached_rows_and_loses_none() {
    let server = Launch::new(2, Engine::Durable).with("namespace-quotas", "1=512kb").start();
    let [mut common, mut bounded] = [0, 1].map(|db| tenant(&server, db));
    fill(&mut common, "k", 0..1_000);
    fill(&mut bounded, "k", 0..3_000);
    wait_until("the quota to hold", || used_by(&mut common, 1) <= MB / 2);
    assert_eq!(present(&mut bounded, "k", 0..3_000), 3_000);
    wait_until("the quota to hold after reads", || used_by(&mut common, 1) <= MB / 2);
    assert!(used_by(&mut common, 0) > 1_000_000);
    assert_eq!(common.info("evicted_keys"), 0);
}

#[test]
fn a_malformed_list_of_quotas_changes_nothing() {
    let server = limited(1, 0).with("namespace-quotas", "3=1kb 15=2mb").start();
    let mut client = server.client();
    for bad in ["16=1mb", "1", "1=much", "1=1mb,1=2mb", "=1mb", "-1=1mb"] {
        let reply = client.run(&format!("CONFIG SET namespace-quotas {bad}"));
        assert!(reply.error().contains("argument must"), "{bad}");
    }
    let read = client.run("CONFIG GET namespace-quotas");
    assert_eq!(read.field("namespace-quotas").text(), "3=1024,15=2097152");
    assert_eq!(client.call(&["CONFIG", "SET", "namespace-quotas", ""]), Value::ok());
}
