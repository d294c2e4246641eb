use std::collections::HashSet;

use heatsink_client::{
    Bytes, Client, Config, Counted, Error, HotOrder, Mark, NOT_FOUND, Pipeline, SetOptions, Ttl,
    Value,
};

use crate::proxy::Proxy;
use crate::support::{LONG, command, connect, patient, server, until};

fn code<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    match result {
        Err(Error::Server(error)) => error.code().to_owned(),
        other => panic!("expected an error reply, and got {other:?}"),
    }
}

#[tokio::test]
async fn strings_and_their_expiry() -> Result<(), Error> {
    let server = server(3);
    let client = connect(server.address()).await;
    client.ping().await?;
    assert_eq!(client.get("a").await?, None);
    client.set_many([("a", "1"), ("b", ""), ("", "empty")]).await?;
    let values = client.get_many(["a", "nobody", "b", ""]).await?;
    assert_eq!(values, [Some("1".into()), None, Some("".into()), Some("empty".into())]);

    assert!(!client.set_with("a", 2, SetOptions::new().if_absent()).await?);
    assert!(!client.set_with("a", 2, SetOptions::new().if_equal("0")).await?);
    assert!(client.set_with("a", 2, SetOptions::new().if_equal("1").ttl(LONG)).await?);
    assert!(client.set_with("a", 3, SetOptions::new().if_present().keep_ttl()).await?);
    assert!(matches!(client.ttl("a").await?, Ttl::Left(left) if left > LONG / 2 && left <= LONG));
    assert!(client.persist("a").await?);
    assert_eq!((client.ttl("a").await?, client.ttl("z").await?), (Ttl::Forever, Ttl::Missing));
    assert!(client.expire("a", LONG).await? && !client.expire("z", LONG).await?);

    assert!(!client.delete_if_equal("a", "2").await?);
    assert_eq!(client.get_and_delete("a").await?.unwrap(), "3");
    assert!(client.exists("b").await? && client.delete("b").await? && !client.delete("b").await?);
    assert_eq!(client.delete_many(["a", ""]).await?, 1);
    assert_eq!(client.publish("news", "hello").await?, 0);
    Ok(())
}

#[tokio::test]
async fn counters() -> Result<(), Error> {
    let server = server(1);
    let client = connect(server.address()).await;
    assert_eq!(client.incr("n").await?, 1);
    assert_eq!(client.incr_by("n", 4).await?, 5);
    assert_eq!(client.decr("n").await?, 4);
    assert_eq!(client.incr_within("n", -4, 0..).await?, Counted { value: 0, added: -4 });
    assert_eq!(client.incr_within("n", -1, 0..).await?, Counted { value: 0, added: 0 });
    assert_eq!(client.incr_within("n", 3, ..3).await?, Counted { value: 0, added: 0 });
    assert_eq!(client.incr_within("n", 3, ..=3).await?, Counted { value: 3, added: 3 });
    assert_eq!(client.incr_by_float("n", 0.25).await?, 3.25);
    assert_eq!(code(client.incr("n").await), "ERR");
    Ok(())
}

#[tokio::test]
async fn binary_and_large_keys_and_values() -> Result<(), Error> {
    let server = server(2);
    let client = connect(server.address()).await;
    let mut rng = fastrand::Rng::with_seed(3);
    let mut random = |len| {
        let mut bytes = vec![0; len];
        rng.fill(&mut bytes);
        Bytes::from(bytes)
    };
    for (key_len, len) in
        [(1, 4095), (9, 16_383), (16_384, 16_384), (100_000, 65_535), (5, 32 << 20)]
    {
        let (key, value) = (random(key_len), random(len));
        client.set(&key, &value).await?;
        assert!(client.get(&key).await? == Some(value), "{key_len} {len}");
    }
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_sent_is_refused_and_harms_nothing() -> Result<(), Error> {
    let server = server(1);
    let client = connect(server.address()).await;
    let refused = |error: Option<Error>, named: &str| {
        assert!(matches!(&error, Some(Error::Invalid(text)) if text.contains(named)), "{error:?}");
    };
    refused(client.call(command("select 1")).await.err(), "SELECT");
    refused(client.set("k", vec![0; (512 << 20) + 1]).await.err(), "limit");
    refused(client.set("k", NOT_FOUND).await.err(), "NOT_FOUND");

    let mut pipeline = Pipeline::new();
    pipeline.set("k", 1);
    pipeline.call(command("MULTI"));
    refused(client.run(pipeline).await.err(), "Pipeline::atomic");
    let mut pipeline = Pipeline::new();
    (0..=65_536).for_each(|_| _ = pipeline.incr("k"));
    refused(client.run(pipeline).await.err(), "65536");

    assert_eq!(code(client.call(command("NO.SUCH k")).await), "ERR");
    assert_eq!(client.get("k").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_pipeline_takes_effect_in_order_across_cores() -> Result<(), Error> {
    let server = server(3);
    let client = connect(server.address()).await;
    let mut pipeline = Pipeline::new();
    pipeline.set("hop:0", "baton");
    for hop in 0..200 {
        pipeline.call(command(&format!("RENAME hop:{hop} hop:{}", hop + 1)));
    }
    let (wrong, last) = (pipeline.incr("hop:200"), pipeline.get("hop:200"));
    let counts: Vec<_> = (0..20_000).map(|n| pipeline.incr(format!("n:{}", n % 4))).collect();

    let mut replies = client.run(pipeline).await?;
    assert_eq!(code(replies.check()), "ERR");
    assert_eq!(code(replies.take(wrong)), "ERR");
    replies.check()?;
    assert_eq!(replies.take(last)?.unwrap(), "baton");
    for (n, count) in (0..).zip(counts) {
        assert_eq!(replies.take(count)?, n / 4 + 1);
    }
    assert!(matches!(replies.take(Pipeline::new().ping()), Err(Error::Invalid(_))));
    assert_eq!(client.run(Pipeline::atomic()).await?.into_values(), []);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn atomic_pipelines_share_connections_with_other_calls() -> Result<(), Error> {
    let server = server(3);
    let client = connect(server.address()).await;
    let teller = |client: Client| async move {
        for _ in 0..50 {
            let mut transfer = Pipeline::atomic();
            let (from, to) = (transfer.decr("a"), transfer.incr("b"));
            let mut replies = client.run(transfer).await?;
            assert_eq!(replies.take(from)? + replies.take(to)?, 0);
            client.incr("{a}.visits").await?;
        }
        Ok::<_, Error>(())
    };
    for teller in Vec::from_iter((0..16).map(|_| tokio::spawn(teller(client.clone())))) {
        teller.await.unwrap()?;
    }

    let mut broken = Pipeline::atomic();
    broken.incr("b");
    broken.call(command("NO.SUCH"));
    assert!(client.run(broken).await.unwrap_err().to_string().contains("unknown command"));
    assert_eq!(client.get("b").await?.unwrap(), "800");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn concurrent_callers_each_get_their_own_reply() {
    let server = server(3);
    let client = connect(server.address()).await;
    let caller = |(number, client): (usize, Client)| async move {
        let mut tickets = Vec::new();
        for round in 1..=40 {
            assert_eq!(client.incr(format!("own:{number}")).await, Ok(round));
            tickets.push(client.incr("shared").await.unwrap());
        }
        tickets
    };
    let callers = std::iter::repeat_n(client, 256).enumerate().map(caller).map(tokio::spawn);
    let mut tickets = HashSet::new();
    for caller in Vec::from_iter(callers) {
        tickets.extend(caller.await.unwrap());
    }
    assert_eq!(tickets, HashSet::from_iter(1..=256 * 40));
}

#[tokio::test]
async fn calls_made_together_are_written_together() {
    let server = server(1);
    let proxy = Proxy::to(server.address());
    let client = connect(proxy.address).await;
    let call = |client: Client| tokio::spawn(async move { client.incr("n").await });
    for call in Vec::from_iter(std::iter::repeat_n(client, 1000).map(call)) {
        call.await.unwrap().unwrap();
    }
    assert!(proxy.reads() < 10, "{} writes", proxy.reads());
}

#[tokio::test]
async fn each_key_goes_on_the_connection_of_its_core() -> Result<(), Error> {
    let server = server(3);
    let client = connect(server.address()).await;
    let mut pairs = HashSet::new();
    for key in (0..50).map(|n| format!("key:{n}")) {
        let mut pipeline = Pipeline::new();
        pipeline.get(&key);
        let id = pipeline.call(command("CLIENT ID"));
        let id = client.run(pipeline).await?.take(id)?.into_int()?;
        pairs.insert((heatsink_wire::core_of(heatsink_wire::bucket(key.as_bytes()), 3), id));
    }
    assert_eq!(pairs.len(), 3);
    assert_eq!(pairs.iter().map(|(_, id)| id).collect::<HashSet<_>>().len(), 3);
    Ok(())
}

#[tokio::test]
async fn the_database_is_selected_on_every_connection_and_again_after_a_cut() -> Result<(), Error> {
    let server = server(2);
    let proxy = Proxy::to(server.address());
    let url = format!("heatsink://localhost:{}/2", proxy.address.port());
    let (zero, two) = (connect(server.address()).await, connect(url.parse::<Config>()?).await);
    for key in 0..20 {
        two.set(key.to_string(), key).await?;
    }
    proxy.cut(Some(server.address()));
    for key in (0..20).map(|key: u32| key.to_string()) {
        assert_eq!(two.get(&key).await?.unwrap(), key);
    }
    assert_eq!(zero.call(command("DBSIZE")).await?.value, Value::Int(0));
    assert_eq!(code(Client::connect(patient(server.address()).database(99_999)).await), "ERR");
    Ok(())
}

#[tokio::test]
async fn a_busy_key_is_listed() {
    let server = server(2);
    let client = connect(server.address()).await;
    until("the key is listed", async || {
        let mut reads = Pipeline::new();
        (0..500).for_each(|_| _ = reads.get(b"busy\xff"));
        client.run(reads).await.unwrap().check().unwrap();
        let list = client.hot_list(HotOrder::Reads, 1).await.unwrap();
        matches!(&list[..], [top] if top.key == b"busy\xff"[..] && top.reads_per_sec > 0 && top.writes_per_sec == 0)
    })
    .await;
}

#[tokio::test]
async fn marks_are_listed_and_flag_replies() -> Result<(), Error> {
    let server = server(2);
    let client = connect(Config::from(server.address()).database(1)).await;
    let marks = [Mark::Namespace, Mark::prefix("sale:"), Mark::key("item")];
    for (mark, ttl) in marks.iter().zip([None, Some(LONG), None]) {
        client.mark(mark, ttl).await?;
    }
    let listed = client.marks().await?;
    assert_eq!(listed.len(), 3);
    for (mark, expires) in marks.iter().zip([false, true, false]) {
        let marked = listed.iter().find(|marked| marked.mark == *mark).unwrap();
        assert_eq!(
            (marked.db, marked.ttl.map(|ttl| ttl > LONG / 2 && ttl <= LONG)),
            (1, expires.then_some(true))
        );
    }

    client.unmark(&Mark::Namespace).await?;
    let is_hot = async |line| client.call(command(line)).await.unwrap().hot;
    until("marks apply", async || is_hot("GET sale:1").await && !is_hot("GET other").await).await;
    Ok(())
}

#[tokio::test]
async fn the_last_handle_closes_the_connections() {
    let server = server(2);
    let observer = connect(server.address()).await;
    let clients_are = async |count| {
        until("the count fits", async || {
            crate::support::stat(&observer, "connected_clients").await == count
        })
        .await;
    };
    let client = connect(server.address()).await;
    let clone = client.with_timeout(LONG);
    drop(client);
    clients_are(4).await;
    clone.ping().await.unwrap();
    drop(clone);
    clients_are(2).await;
}
