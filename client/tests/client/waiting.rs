//! Calls that wait in the server, and callers who leave them.

use std::pin::Pin;

use futures_lite::future;
use heatsink_client::End::{Left, Right};
use heatsink_client::{Client, Config, Error, Pipeline, Value};

use crate::support::{LONG, command, connect, ms, server, stat, until};

async fn blocked(client: &Client, count: u64) {
    until("so many wait", async || stat(client, "blocked_clients").await == count).await;
}

/// Polls `call` until the server has `count` waiters, and then no more.
async fn park<F: Future>(call: F, observer: &Client, count: u64) -> Pin<Box<F>> {
    let mut call = Box::pin(call);
    let ended = async { _ = call.as_mut().await };
    future::or(blocked(observer, count), async {
        ended.await;
        panic!("the call did not wait");
    })
    .await;
    call
}

async fn ask(client: &Client, line: &str) -> Value {
    client.call(command(line)).await.expect("the command succeeds").value
}

#[tokio::test]
async fn a_dropped_wait_ends_and_the_others_go_on() {
    let server = server(2);
    let client = connect(server.address()).await;
    let dropped = park(client.list_pop_waiting(["jobs"], Left, LONG), &client, 1).await;
    let patient = park(client.list_pop_waiting(["jobs"], Left, LONG), &client, 2).await;
    drop(dropped);
    blocked(&client, 1).await;
    client.list_push("jobs", Right, ["a", "b"]).await.unwrap();
    assert_eq!(patient.await, Ok(Some(("jobs".into(), "a".into()))));
    assert_eq!(client.list_range("jobs", 0, -1).await.unwrap(), ["b"]);
}

#[tokio::test]
async fn a_wait_that_times_out_takes_nothing_later() {
    let server = server(2);
    let client = connect(server.address()).await;
    ask(&client, "XGROUP CREATE s g $ MKSTREAM").await;
    let hasty = client.with_timeout(ms(50));
    for line in ["blpop k 0", "BLMOVE k l LEFT LEFT 0", "XREADGROUP GROUP g c BLOCK 0 STREAMS s >"]
    {
        let error = hasty.call(command(line)).await.unwrap_err();
        assert!(error == Error::Timeout || error == Error::UnknownOutcome(Error::Timeout.into()));
    }
    blocked(&client, 0).await;
    client.list_push("k", Right, ["a"]).await.unwrap();
    until("the element stays", async || client.list_len("k").await == Ok(1)).await;
}

#[tokio::test]
async fn what_was_popped_for_a_caller_who_left_is_put_back() {
    let server = server(2);
    let observer = connect(server.address()).await;
    let list = ("RPUSH {} a b c", "LRANGE {} 0 -1");
    let sorted = ("ZADD {} -inf a 0.1 b 3 c", "ZRANGE {} 0 -1 WITHSCORES");
    for (pop, (fill, read)) in [
        ("BLPOP other k 0", list),
        ("brpop k 0", list),
        ("BLMPOP 0 2 left k RIGHT COUNT 2", list),
        ("BLMPOP 0 1 k left COUNT 5", list),
        ("BZPOPMIN k 0", sorted),
        ("BZMPOP 0 1 k MAX COUNT 2", sorted),
    ] {
        let on = async |line: &str, key| ask(&observer, &line.replace("{}", key)).await;
        observer.delete_many(["k", "model"]).await.unwrap();
        on(fill, "model").await;
        let whole = on(read, "model").await;

        // The call holds the last handle of its client.
        let client = connect(server.address()).await;
        let call = park(async move { client.call(command(pop)).await }, &observer, 1).await;
        on(fill, "k").await;
        until("it pops", async || on(read, "k").await != whole).await;
        drop(call);
        until(pop, async || on(read, "k").await == whole).await;
    }
}

#[tokio::test]
async fn a_dropped_pipeline_puts_back_its_pops_in_order() {
    let server = server(2);
    let client = connect(server.address()).await;
    client.list_push("k", Right, ["a", "b", "c"]).await.unwrap();
    let mut pipeline = Pipeline::new();
    for key in ["k", "k", "empty"] {
        pipeline.list_pop_waiting([key], Left, LONG);
    }
    let call = park(client.run(pipeline), &client, 1).await;
    assert_eq!(client.list_len("k").await, Ok(1));
    drop(call);
    until("all is back", async || client.list_range("k", 0, -1).await.unwrap() == ["a", "b", "c"])
        .await;
    blocked(&client, 0).await;
}

#[tokio::test]
async fn waiting_calls_are_bounded_and_share_their_connections_in_turn() {
    let server = server(1);
    let client = connect(Config::from(server.address()).max_waiting_calls(1)).await;
    let pop = || client.list_pop_waiting(["k"], Left, LONG);
    for _ in 0..3 {
        let first = park(pop(), &client, 1).await;
        assert_eq!(pop().await, Err(Error::Overloaded));
        client.list_push("k", Right, ["a"]).await.unwrap();
        assert!(first.await.unwrap().is_some());
    }
    assert_eq!(stat(&client, "total_connections_received").await, 2);
}
