use glommio::{LocalExecutor, LocalExecutorBuilder, spawn_local};
use heatsink_client::{Bytes, Client, Config, Error, LoadError};

use crate::proxy::{Flow, Proxy};
use crate::support::{Origin, ms, options, patient, server, value};

#[test]
fn calls_batch_time_out_and_reconnect() {
    let server = server(3);
    let proxy = Proxy::to(server.address());
    LocalExecutor::default().run(async {
        let config = patient(Config::new("localhost", proxy.address.port())).database(1);
        let client = Client::connect_glommio(config).await.unwrap();
        let caller = |(number, client): (usize, Client)| {
            spawn_local(async move {
                for round in 1..=20 {
                    assert_eq!(client.incr(format!("own:{number}")).await, Ok(round));
                }
            })
        };
        for caller in
            Vec::from_iter(std::iter::repeat_n(client.clone(), 100).enumerate().map(caller))
        {
            caller.await;
        }
        let large = Bytes::from_iter((0..4 << 20).map(|at: u32| (at % 251) as u8));
        client.set("large", &large).await.unwrap();

        proxy.set_flow(Flow::Neither);
        assert_eq!(client.with_timeout(ms(20)).get("large").await, Err(Error::Timeout));
        proxy.cut(Some(server.address()));
        assert!(client.get("large").await == Ok(Some(large)));
    });
}

#[test]
fn callers_share_one_load_each_with_its_own_deadline() {
    let server = server(2);
    LocalExecutor::default().run(async {
        let client = Client::connect_glommio(patient(server.address())).await.unwrap();
        let origin = Origin::closed();
        let caller = |options| {
            let (client, origin) = (client.clone(), origin.clone());
            spawn_local(async move { client.get_or_load("key", options, || origin.load()).await })
        };
        let callers = Vec::from_iter((0..50).map(|_| caller(options())));
        while origin.loads() == 0 {
            glommio::timer::sleep(ms(1)).await;
        }
        assert_eq!(caller(options().wait(ms(20))).await, Err(LoadError::WaitTimeout));
        origin.open();
        for caller in callers {
            assert_eq!(caller.await, value("fresh"));
        }
        assert_eq!(origin.loads(), 1);
    });
}

#[test]
fn without_its_executor_a_client_fails_rather_than_hangs() {
    let server = server(2);
    let config = patient(server.address());
    let executor = LocalExecutorBuilder::default().spawn(async || {
        let client = Client::connect_glommio(config).await.unwrap();
        client.ping().await.unwrap();
        client
    });
    let client = executor.unwrap().join().unwrap();
    assert_eq!(futures_lite::future::block_on(client.get("k")), Err(Error::Closed));
}
