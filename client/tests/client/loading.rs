//! `get_or_load` while every party stays alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use heatsink_client::{Client, Error, LoadError, LoadOptions, NOT_FOUND, Ttl};

use crate::proxy::Proxy;
use crate::support::*;

#[tokio::test]
async fn ten_thousand_callers_over_eight_clients_load_once_for_each_expiry() {
    let server = server(2);
    let mut clients = Vec::new();
    for _ in 0..8 {
        clients.push(connect(server.address()).await);
    }
    for (expiry, each) in [(1, 1250), (2, 25), (3, 25)] {
        let origin = Origin::closed();
        let callers = clients.iter().flat_map(|client| origin.callers(client, each, options()));
        let callers = callers.collect();
        parked(&clients[0], 7 * expiry).await;
        origin.open();
        all_get(callers, value("fresh")).await;
        assert_eq!(origin.loads(), 1);

        assert!(matches!(clients[0].ttl("key").await, Ok(Ttl::Left(left)) if left <= LONG));
        clients[0].expire("key", ms(1)).await.unwrap();
        until("the key expires", async || clients[0].get("key").await == Ok(None)).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn callers_who_arrive_as_the_value_is_stored_do_not_load_it_again() {
    const KEYS: usize = 10_000;
    let server = server(2);
    let clients = [connect(server.address()).await, connect(server.address()).await];
    let loads = Arc::new(AtomicUsize::new(0));
    let lane = |lane: usize| {
        let (clients, loads) = (clients.clone(), Arc::clone(&loads));
        tokio::spawn(async move {
            let mut rng = fastrand::Rng::with_seed(lane as u64);
            for key in (lane..KEYS).step_by(100).map(|key| key.to_string()) {
                // A load is three round trips long, so these arrive all through it.
                let caller = async |client: &Client, delay: u8| {
                    for _ in 0..delay {
                        client.exists(&key).await.unwrap();
                    }
                    let loader = async || {
                        loads.fetch_add(1, Ordering::SeqCst);
                        Ok::<_, String>(Some(key.clone()))
                    };
                    assert_eq!(
                        client.get_or_load(&key, options(), loader).await.unwrap().unwrap(),
                        key
                    );
                };
                let [here, there] = &clients;
                tokio::join!(
                    caller(here, 0),
                    caller(here, rng.u8(..4)),
                    caller(there, rng.u8(..4))
                );
            }
        })
    };
    for lane in Vec::from_iter((0..100).map(lane)) {
        lane.await.unwrap();
    }
    assert_eq!(loads.load(Ordering::SeqCst), KEYS);
}

#[tokio::test]
async fn after_a_write_during_a_load_nobody_new_gets_the_old_value() {
    let server = server(2);
    let (here, there) = (connect(server.address()).await, connect(server.address()).await);
    for (write, expected) in [("DEL key", "fresh"), ("FLUSHDB", "fresh"), ("SET key set", "set")] {
        here.delete("key").await.unwrap();
        let (leader, origin) = (Leader::start(&here, options()).await, Origin::closed());
        there.call(command(write)).await.unwrap();
        let mut late = origin.callers(&here, 20, options());
        late.extend(origin.callers(&there, 20, options()));
        settle(&here, "key").await;

        assert_eq!(leader.finish(Ok(Some("old"))).await, value("old"));
        assert_ne!(there.get("key").await.unwrap(), Some("old".into()), "{write}");
        origin.open();
        all_get(late, value(expected)).await;
        assert_eq!(origin.loads(), usize::from(expected == "fresh"), "{write}");
    }
}

#[tokio::test]
async fn nobody_waits_out_a_load_that_a_delete_has_voided() {
    let server = server(1);
    let client = connect(server.address()).await;
    let leader = Leader::start(&client, options()).await;
    client.delete("key").await.unwrap();
    all_get(Origin::opened().callers(&client, 5, options()), value("fresh")).await;
    assert_eq!(leader.finish(Ok(Some("old"))).await, value("old"));
    assert_eq!(client.get("key").await, Ok(Some("fresh".into())));
}

#[tokio::test]
async fn a_failure_reaches_those_present_and_the_next_caller_loads_afresh() {
    let server = server(2);
    let (here, there) = (connect(server.address()).await, connect(server.address()).await);
    let (leader, origin) = (Leader::start(&here, options()).await, Origin::opened());
    let (near, far) = (origin.callers(&here, 20, options()), origin.callers(&there, 20, options()));
    parked(&here, 1).await;
    settle(&here, "key").await;
    settle(&there, "key").await;

    let message = "no pool\r\n+OK é";
    assert_eq!(leader.finish(Err(message.into())).await, Err(LoadError::Loader(message.into())));
    all_get(near, Err(LoadError::OtherFailed(message.into()))).await;
    for caller in far {
        let error = caller.await.unwrap().unwrap_err();
        assert!(
            matches!(&error, LoadError::OtherFailed(text) if text.starts_with("no pool") && text.ends_with("+OK é"))
        );
        assert!(!error.to_string().contains('\n'));
    }
    assert_eq!(origin.loads(), 0);
    all_get(origin.callers(&there, 1, options()), value("fresh")).await;
}

#[tokio::test]
async fn waiters_that_leave_or_time_out_change_nothing_for_the_others() {
    let server = server(1);
    let (here, there) = (connect(server.address()).await, connect(server.address()).await);
    let (leader, origin) = (Leader::start(&here, options()).await, Origin::opened());
    let mut staying = Vec::new();
    for client in [&here, &there] {
        // In the other process, the impatient one is the first, and asks the server for all.
        let impatient = origin.callers(client, 1, options().wait(ms(30)));
        settle(client, "key").await;
        let leaving = origin.callers(client, 2, options());
        staying.extend(origin.callers(client, 5, options()));
        all_get(impatient, Err(LoadError::WaitTimeout)).await;
        settle(client, "key").await;
        leaving.iter().for_each(|caller| caller.abort());
    }
    assert_eq!(there.get("key").await, Ok(None), "a plain GET does not wait");
    assert_eq!(leader.finish(Ok(Some("loaded"))).await, value("loaded"));
    all_get(staying, value("loaded")).await;
    assert_eq!(origin.loads(), 0);
}

#[tokio::test]
async fn callers_that_are_dropped_one_after_another_share_one_parked_request() {
    let server = server(1);
    let (here, there) = (connect(server.address()).await, connect(server.address()).await);
    let (leader, origin) = (Leader::start(&here, options()).await, Origin::opened());
    for _ in 0..20 {
        let leaving = origin.callers(&there, 1, options()).remove(0);
        settle(&there, "key").await;
        leaving.abort();
    }
    let staying = origin.callers(&there, 5, options());
    settle(&there, "key").await;
    assert_eq!(stat(&there, "lease_waiters").await, 1);
    _ = leader.finish(Err("down".into())).await;
    all_get(staying, Err(LoadError::OtherFailed("down".into()))).await;
}

#[tokio::test]
async fn a_loader_may_load_another_key_but_not_its_own() {
    let server = server(2);
    let (client, other) = (connect(server.address()).await, connect(server.address()).await);
    let inner = || Origin::opened().load();
    let outer = client.get_or_load("outer", options(), async || {
        for client in [&client, &other] {
            assert_eq!(
                client.get_or_load("outer", options(), inner).await,
                Err(LoadError::Recursive)
            );
        }
        let cycle = async || client.get_or_load("outer", options(), inner).await;
        let cycle = client.get_or_load("cycle", options(), cycle).await;
        assert_eq!(cycle, Err(LoadError::Loader(LoadError::Recursive)));
        client.get_or_load("inner", options(), inner).await
    });
    assert_eq!(outer.await, Ok(Some("fresh".into())));

    // Two calls in one task are side by side, not one inside the other.
    let slow = async || {
        settle(&client, "twin").await;
        inner().await
    };
    let twins = tokio::join!(
        client.get_or_load("twin", options(), slow),
        client.get_or_load("twin", options(), slow)
    );
    assert_eq!(twins, (value("fresh"), value("fresh")));
}

#[tokio::test]
async fn not_found_is_cached_only_on_request_and_is_never_a_value() {
    let server = server(1);
    let (client, origin) = (connect(server.address()).await, Origin::opened());
    assert_eq!(Leader::start(&client, options()).await.finish(Ok(None)).await, Ok(None));
    assert_eq!(client.exists("key").await, Ok(false));

    let leader = Leader::start(&client, options().cache_not_found(LONG / 2)).await;
    assert_eq!(leader.finish(Ok(None)).await, Ok(None));
    all_get(origin.callers(&connect(server.address()).await, 3, options()), Ok(None)).await;
    assert_eq!(client.get("key").await, Ok(None));
    assert_eq!(client.get_many(["key"]).await, Ok(vec![None]));
    assert!(matches!(client.ttl("key").await, Ok(Ttl::Left(left)) if left <= LONG / 2));
    assert_eq!(origin.loads(), 0);

    client.delete("key").await.unwrap();
    for (loaded, is_stored) in [(NOT_FOUND, false), (b"", true)] {
        let got =
            client.get_or_load("key", options(), async || Ok::<_, String>(Some(loaded))).await;
        assert_eq!((got, client.exists("key").await), (Ok(Some(loaded.into())), Ok(is_stored)));
    }
}

#[tokio::test]
async fn without_a_server_callers_still_share_one_load() {
    let server = server(2);
    let proxy = Proxy::to(server.address());
    let (client, origin) = (connect(proxy.address).await, Origin::closed());
    proxy.cut(None);
    let callers = origin.callers(&client, 200, options());
    until("the load starts", async || origin.loads() > 0).await;
    settle(&client.with_timeout(ms(5)), "key").await;
    origin.open();
    all_get(callers, value("fresh")).await;
    assert_eq!(origin.loads(), 1);
}

#[tokio::test]
async fn readers_do_not_wait_for_a_refresh_and_one_runs_for_each_expiry() {
    let server = server(2);
    let clients = [connect(server.address()).await, connect(server.address()).await];
    let read = async |client: &Client, origin: &Origin| {
        let origin = origin.clone();
        client.get_or_load_ahead("key", options(), LONG / 2, || origin.load()).await
    };
    let first = Origin::opened();
    for client in &clients {
        assert_eq!(read(client, &first).await, value("fresh"));
    }
    assert_eq!(first.loads(), 1);

    for _ in 0..100 {
        let origin = Origin::closed();
        clients[0].call(command("SET key ageing EX 50")).await.unwrap();
        // The origin is closed, so a reader who waited for it would never return.
        until("a refresh starts", async || {
            for client in clients.iter().cycle().take(4) {
                assert_eq!(read(client, &origin).await, value("ageing"));
            }
            origin.loads() > 0
        })
        .await;
        origin.open();
        until("it is stored", async || read(&clients[1], &origin).await == value("fresh")).await;
        assert_eq!(origin.loads(), 1);
    }
}

#[tokio::test]
async fn options_that_cannot_work_fail_before_the_loader_runs() {
    let server = server(1);
    let (client, origin) = (connect(server.address()).await, Origin::opened());
    let invalid = |result: Loaded| matches!(result, Err(LoadError::Client(Error::Invalid(_))));
    assert!(invalid(client.get_or_load("key", ms(0), || origin.clone().load()).await));
    let (jittered, loader) = (LoadOptions::new(ms(100)).jitter(0.5), origin.clone());
    assert!(invalid(client.get_or_load_ahead("key", jittered, ms(50), || loader.load()).await));
    assert_eq!(origin.loads(), 0);

    let most = std::time::Duration::MAX;
    let endless = LoadOptions::new(most).term(most).wait(most).max_load_time(most);
    all_get(origin.callers(&client.with_timeout(most), 2, endless), value("fresh")).await;
}
