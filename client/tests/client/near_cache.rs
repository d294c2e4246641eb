use std::time::Duration;

use heatsink_client::{Client, Config, Mark, Pipeline, SetOptions};

use crate::proxy::Proxy;
use crate::support::{LONG, Origin, command, connect, ms, options, server, until, value};

async fn near(config: impl Into<Config>, staleness: Duration) -> Client {
    let client = connect(config.into().max_staleness(staleness)).await;
    client.mark(&Mark::key("key"), None).await.expect("the key is marked");
    until("the key is hot", async || {
        client.call(command("GET key")).await.is_ok_and(|reply| reply.hot)
    })
    .await;
    client
}

/// Reads "key" often enough for it to be cached, if it can be.
async fn read(client: &Client) -> Option<String> {
    let mut values = Vec::new();
    for _ in 0..3 {
        values.push(client.get("key").await.expect("the read succeeds"));
    }
    values.swap_remove(0).map(|value| String::from_utf8_lossy(&value).into_owned())
}

#[tokio::test]
async fn only_hot_keys_are_kept_and_only_when_asked() {
    let server = server(2);
    let proxy = Proxy::to(server.address());
    let (client, plain) = (near(proxy.address, LONG).await, connect(server.address()).await);
    plain.set_many([("key", "old"), ("cold", "old")]).await.unwrap();
    for reader in [&client, &plain] {
        assert_eq!(read(reader).await.unwrap(), "old");
        for _ in 0..3 {
            assert_eq!(reader.get("cold").await.unwrap().unwrap(), "old");
        }
    }
    connect(server.address()).await.set_many([("key", "new"), ("cold", "new")]).await.unwrap();
    assert_eq!(read(&plain).await.unwrap(), "new");
    assert_eq!(client.get("cold").await.unwrap().unwrap(), "new");

    proxy.cut(None);
    assert_eq!(read(&client).await.unwrap(), "old");
    assert_eq!(
        client.get_or_load("key", options(), || Origin::opened().load()).await,
        value("old")
    );
}

#[tokio::test]
async fn a_copy_is_never_older_than_allowed_nor_outlives_its_key() {
    let server = server(1);
    let (brief, long) = (near(server.address(), ms(30)).await, near(server.address(), LONG).await);
    let writer = connect(server.address()).await;
    for round in 0..5 {
        writer.set("key", round).await.unwrap();
        tokio::time::sleep(ms(30)).await;
        assert_eq!(read(&brief).await, Some(round.to_string()));
    }
    writer.set_with("key", "brief", SetOptions::new().ttl(ms(100))).await.unwrap();
    read(&long).await;
    until("the key expires", async || !writer.exists("key").await.unwrap()).await;
    assert_eq!(read(&long).await, None);
}

#[tokio::test]
async fn every_kind_of_own_write_is_seen_at_once() {
    let server = server(3);
    let client = near(server.address(), LONG).await;
    assert_eq!(read(&client).await, None);
    client.set("key", 1).await.unwrap();
    assert_eq!(read(&client).await.unwrap(), "1");
    client.clone().incr("key").await.unwrap();
    assert_eq!(read(&client).await.unwrap(), "2");
    client.call(command("MSET other 4 key 3")).await.unwrap();
    assert_eq!(read(&client).await.unwrap(), "3");
    let mut pipeline = Pipeline::atomic();
    pipeline.call(command("RENAME other key"));
    client.run(pipeline).await.unwrap().check().unwrap();
    assert_eq!(read(&client).await.unwrap(), "4");
    client.call(command("FLUSHDB")).await.unwrap();
    assert_eq!(read(&client).await, None);
    assert_eq!(
        client.get_or_load("key", options(), || Origin::opened().load()).await,
        value("fresh")
    );
    assert_eq!(read(&client).await.unwrap(), "fresh");
}

#[tokio::test]
async fn a_cached_absence_does_not_cause_a_second_load() {
    let server = server(1);
    let (client, origin) = (near(server.address(), LONG).await, Origin::opened());
    assert_eq!(read(&client).await, None);
    connect(server.address()).await.set("key", "theirs").await.unwrap();
    assert_eq!(
        client.get_or_load("key", options(), || origin.clone().load()).await,
        value("theirs")
    );
    assert_eq!(origin.loads(), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn readers_cannot_bring_back_what_a_writer_replaced() {
    let server = server(2);
    let client = near(server.address(), LONG).await;
    let reader = |client: Client| async move {
        while client.get("key").await.is_ok() {
            tokio::task::yield_now().await;
        }
    };
    let readers = Vec::from_iter((0..4).map(|_| tokio::spawn(reader(client.clone()))));
    for count in 1..=300 {
        // Routed by its first key, so on another connection than the reads at times.
        client.set_many([(format!("other:{count}"), 0), ("key".into(), count)]).await.unwrap();
        assert_eq!(read(&client).await, Some(count.to_string()));
    }
    readers.iter().for_each(|reader| reader.abort());
}
