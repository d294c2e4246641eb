use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::pin::pin;

use futures_lite::future::{block_on, poll_once};
use heatsink_client::{Client, Config, Error};
use heatsink_wire::{Answer, HEADER_LEN, Hello, Item, header, write_reply_index};

use crate::proxy::{Flow, Proxy};
use crate::support::{connect, ms, patient, server, until};

#[tokio::test]
async fn when_replies_are_lost_a_read_is_retried_and_a_write_is_not() {
    let server = server(1);
    let proxy = Proxy::to(server.address());
    let (client, direct) = (connect(proxy.address).await, connect(server.address()).await);
    proxy.set_flow(Flow::RequestsOnly);
    let cut = async {
        until("the write lands", async || direct.exists("n").await.unwrap()).await;
        proxy.cut(Some(server.address()));
    };
    let (write, read, ()) = tokio::join!(client.incr("n"), client.get("n"), cut);
    assert!(matches!(write, Err(Error::UnknownOutcome(_))), "{write:?}");
    assert_eq!(read, Ok(Some("1".into())));
    assert_eq!(client.incr("n").await, Ok(2));
}

#[tokio::test]
async fn a_silent_connection_times_out_and_is_replaced() {
    let server = server(1);
    let proxy = Proxy::to(server.address());
    let client = Client::connect(patient(proxy.address).timeout(ms(100))).await.unwrap();
    proxy.set_flow(Flow::Neither);
    let (read, write) = tokio::join!(client.get("n"), client.incr("n"));
    assert_eq!(read, Err(Error::Timeout));
    assert_eq!(write, Err(Error::UnknownOutcome(Error::Timeout.into())));

    // Unasked, the client gives the connection up, and its new hello is lost too.
    until("the client reconnects", async || proxy.reads() >= 3).await;
    proxy.cut(Some(server.address()));
    until("it works again", async || client.get("n").await == Ok(None)).await;
}

#[tokio::test]
async fn calls_wait_out_a_restart_even_with_another_core_count() {
    let first = server(3);
    let proxy = Proxy::to(first.address());
    let client = connect(proxy.address).await;
    let keys: Vec<_> = (0..30).map(|n| format!("key:{n}")).collect();
    for cores in [1, 4] {
        proxy.cut(None);
        let next = server(cores);
        let (read, ()) = tokio::join!(client.get("key:0"), async {
            tokio::time::sleep(ms(30)).await;
            proxy.cut(Some(next.address()));
        });
        assert_eq!(read, Ok(None));
        for key in &keys {
            assert_eq!(client.get(key).await, Ok(None));
            assert_eq!(client.incr(key).await, Ok(1));
        }
    }
}

#[tokio::test]
async fn an_unreachable_server_is_named() {
    let server = server(1);
    let proxy = Proxy::to(server.address());
    let hasty = connect(Config::from(proxy.address).fail_fast(true)).await;
    let waiting = connect(proxy.address).await.with_timeout(ms(20));
    proxy.cut(None);
    let names_it = |error: Error| matches!(&error, Error::Unreachable(text) if text.contains(&proxy.address.to_string()));
    assert!(names_it(hasty.get("k").await.unwrap_err()));
    assert!(names_it(hasty.incr("k").await.unwrap_err()));
    assert!(names_it(Client::connect(proxy.address).await.unwrap_err()));
    until("the timeout has its cause", async || names_it(waiting.get("k").await.unwrap_err()))
        .await;

    proxy.cut(Some(server.address()));
    until("it is back", async || hasty.get("k").await == Ok(None)).await;
    proxy.set_flow(Flow::Neither);
    assert!(names_it(
        Client::connect(Config::from(proxy.address).connect_timeout(ms(20))).await.unwrap_err()
    ));
}

#[tokio::test]
async fn cancelled_calls_leave_the_connection_in_step() {
    let server = server(1);
    let client = connect(server.address()).await;
    for round in 1..=200 {
        assert_eq!(poll_once(client.incr("never sent")).await, None);
        let mut sent = pin!(client.incr("maybe sent"));
        for _ in 0..round % 4 {
            if poll_once(sent.as_mut()).await.is_some() {
                break;
            }
            tokio::task::yield_now().await;
        }
        assert_eq!(client.incr_by("kept", 1000).await, Ok(round * 1000));
    }
    assert_eq!(client.get("never sent").await, Ok(None));
}

#[tokio::test]
async fn a_full_queue_is_an_error_for_the_newcomer_only() {
    let server = server(1);
    let client = connect(Config::from(server.address()).max_pending_calls(2)).await;
    let results = tokio::join!(biased; client.incr("n"), client.incr("n"), client.incr("n"));
    assert_eq!(results, (Ok(1), Ok(2), Err(Error::Overloaded)));
    assert_eq!(client.incr("n").await, Ok(3));
}

#[test]
fn without_its_runtime_a_client_fails_rather_than_hangs() {
    let server = server(2);
    assert!(matches!(block_on(Client::connect(server.address())), Err(Error::Invalid(_))));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client = runtime.block_on(connect(server.address()));
    drop(runtime);
    assert_eq!(block_on(client.get("k")), Err(Error::Closed));
}

/// Serves one connection: it answers the hello with `greeting` and the first request with `reply`,
/// and then hangs up.
fn liar(greeting: Vec<u8>, reply: Vec<u8>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port is free");
    let address = listener.local_addr().expect("the port is bound");
    std::thread::spawn(move || -> std::io::Result<()> {
        let (mut socket, _) = listener.accept()?;
        for answer in [greeting, reply] {
            _ = socket.read(&mut [0; 4096])?;
            socket.write_all(&answer)?;
        }
        Ok(())
    });
    address
}

fn greeting(answer: Answer) -> Vec<u8> {
    let mut bytes = Vec::new();
    answer.encode(&mut bytes);
    bytes
}

fn frame(items: &[Item], data: &[u8]) -> Vec<u8> {
    let mut bytes = [&[0; HEADER_LEN], data].concat();
    let index_len = write_reply_index(items, &mut bytes);
    bytes[..HEADER_LEN].copy_from_slice(&header(data.len() as u64, index_len));
    bytes
}

async fn incr_answered_with(reply: Vec<u8>) -> Result<i64, Error> {
    let address = liar(greeting(Answer::to(Hello::new(None), 0, 1)), reply);
    connect(address).await.incr("n").await
}

#[tokio::test]
async fn a_server_of_another_kind_or_version_is_told_apart() {
    for (greeting, named) in [
        (b"-ERR max number of clients reached\r\n".to_vec(), "max number of clients"),
        (b"HTTP/1.1 400 Bad Request\r\n".to_vec(), "does not speak Heatsink's native protocol"),
        (greeting(Answer::Refusal("too old\x1b[2J".into())), "too old\\u{1b}[2J"),
    ] {
        let error = Client::connect(patient(liar(greeting, vec![]))).await.unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
}

#[tokio::test]
async fn garbage_from_the_server_is_an_error() {
    let reply = |id| Item::Reply { id, hot: false };
    let good = frame(&[Item::Push, Item::Nil, reply(0), Item::Int(7)], b"");
    assert_eq!(incr_answered_with(good.clone()).await, Ok(7));
    for (garbage, named) in [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), "over the limit"),
        ([&header(0, 8)[..], &[0x7f; 8]].concat(), "not a valid archive"),
        (frame(&[reply(9), Item::Nil], b""), "answers no call"),
        (frame(&[reply(0), Item::Array(u32::MAX)], b""), "cut short"),
        (frame(&[reply(0), Item::Bytes(1)], b"x"), "expected an integer"),
        (frame(&[Item::Fatal(3)], b"bye"), "bye"),
        (header(1 << 31, 8).to_vec(), "closed"),
    ] {
        let error = incr_answered_with(garbage).await.unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }

    // A driver that panicked would show as `Closed`.
    let mut rng = fastrand::Rng::with_seed(5);
    for at in 0..good.len() {
        let mut damaged = good.clone();
        damaged[at] ^= rng.u8(1..);
        let result = incr_answered_with(damaged).await;
        assert!(!format!("{result:?}").contains("Closed"), "byte {at}: {result:?}");
    }
}
