//! `get_or_load` when the leader does not finish in good order.

use heatsink::Server;
use heatsink_client::{Client, LoadError, LoadOptions};
use tokio::task::JoinHandle;

use crate::proxy::{Flow, Proxy};
use crate::support::*;

/// A leader behind a proxy, and callers in two more processes who wait for it.
struct Scene {
    server: Server,
    proxy: Proxy,
    home: Client,
    observer: Client,
    origin: Origin,
    waiters: Vec<JoinHandle<Loaded>>,
}

impl Scene {
    async fn new(leading: LoadOptions) -> (Self, Leader) {
        let server = server(2);
        let proxy = Proxy::to(server.address());
        let (home, observer) = (connect(proxy.address).await, connect(server.address()).await);
        let (leader, origin) = (Leader::start(&home, leading).await, Origin::closed());
        let mut waiters = origin.callers(&observer, 10, options());
        waiters.extend(origin.callers(&connect(server.address()).await, 10, options()));
        until("both wait, or one leads", async || {
            stat(&observer, "lease_waits").await + origin.loads() as u64 >= 2
        })
        .await;
        (Self { server, proxy, home, observer, origin, waiters }, leader)
    }

    async fn add_waiters_at_home(&mut self) {
        self.waiters.extend(self.origin.callers(&self.home, 10, options()));
        settle(&self.home, "key").await;
    }

    async fn successor_starts(&self) {
        until("a waiter takes over", async || self.origin.loads() > 0).await;
    }

    async fn exactly_one_took_over(self) {
        self.successor_starts().await;
        self.origin.open();
        all_get(self.waiters, value("fresh")).await;
        assert_eq!(self.origin.loads(), 1);
        assert_eq!(self.observer.get("key").await, Ok(Some("fresh".into())));
    }
}

#[tokio::test]
async fn a_leader_that_is_dropped() {
    let (mut scene, leader) = Scene::new(options()).await;
    scene.add_waiters_at_home().await;
    leader.task.abort();
    scene.exactly_one_took_over().await;
}

#[tokio::test]
async fn a_leader_that_panics() {
    let (mut scene, leader) = Scene::new(options()).await;
    scene.add_waiters_at_home().await;
    drop(leader.verdict);
    assert!(leader.task.await.unwrap_err().is_panic());
    scene.exactly_one_took_over().await;
}

#[tokio::test]
async fn a_leader_whose_connection_ends_can_neither_store_nor_fail() {
    for verdict in [Ok(Some("late")), Err("late".to_owned())] {
        let (scene, leader) = Scene::new(options()).await;
        scene.proxy.cut(None);
        scene.successor_starts().await;
        scene.proxy.cut(Some(scene.server.address()));
        scene.home.get("key").await.unwrap();

        let own = verdict.clone().map(|value| value.map(Into::into)).map_err(LoadError::Loader);
        assert_eq!(leader.finish(verdict).await, own);
        assert_eq!(scene.observer.get("key").await, Ok(None));
        scene.exactly_one_took_over().await;
    }
}

#[tokio::test]
async fn a_leader_that_is_silent_past_its_term() {
    let (scene, leader) = Scene::new(options().term(ms(100))).await;
    scene.proxy.set_flow(Flow::Neither);
    scene.exactly_one_took_over().await;
    leader.task.abort();
}

#[tokio::test]
async fn a_loader_that_hangs() {
    let (mut scene, leader) = Scene::new(options().max_load_time(ms(200))).await;
    scene.add_waiters_at_home().await;
    scene.successor_starts().await;
    assert_eq!(leader.finish(Ok(Some("late"))).await, value("late"));
    scene.exactly_one_took_over().await;
}

#[tokio::test]
async fn a_slow_loader_keeps_its_lease_past_the_term() {
    let (scene, leader) = Scene::new(options().term(ms(2500))).await;
    tokio::time::sleep(ms(3000)).await;
    assert_eq!(leader.finish(Ok(Some("slow"))).await, value("slow"));
    all_get(scene.waiters, value("slow")).await;
    assert_eq!(scene.origin.loads(), 0);
}

#[tokio::test]
async fn a_lease_that_reaches_a_waiter_who_has_left_is_passed_on() {
    let server = server(1);
    let (home, gone) = (connect(server.address()).await, connect(server.address()).await);
    let (leader, origin) = (Leader::start(&home, options()).await, Origin::opened());
    let leaving = origin.callers(&gone, 1, options());
    parked(&home, 1).await;
    let staying = origin.callers(&connect(server.address()).await, 5, options());
    parked(&home, 2).await;
    leaving[0].abort();
    leader.task.abort();
    let passed_on = tokio::time::timeout(LONG / 4, all_get(staying, value("fresh"))).await;
    assert_eq!((passed_on, origin.loads()), (Ok(()), 1));
}

#[tokio::test]
async fn a_token_from_before_a_restart_is_void() {
    for verdict in [Ok(Some("late")), Err("late".to_owned())] {
        let (before, after) = (server(1), server(1));
        let proxy = Proxy::to(before.address());
        let (home, other) = (connect(proxy.address).await, connect(after.address()).await);
        let late = Leader::start(&home, options()).await;
        let successor = Leader::start(&other, options()).await;
        proxy.cut(Some(after.address()));
        home.get("key").await.unwrap();

        _ = late.finish(verdict).await;
        assert_eq!(other.get("key").await, Ok(None));
        assert_eq!(successor.finish(Ok(Some("new"))).await, value("new"));
        assert_eq!(other.get("key").await, Ok(Some("new".into())));
    }
}
