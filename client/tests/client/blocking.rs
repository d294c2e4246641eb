use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use heatsink_client::blocking::Client;
use heatsink_client::{Error, LoadError, Pipeline};

use crate::proxy::{Flow, Proxy};
use crate::support::{LONG, command, ms, options, patient, server, value};

#[test]
fn threads_share_a_client() {
    let server = server(2);
    let client = Client::connect(patient(server.address())).unwrap();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..100).for_each(|_| _ = client.incr("n").unwrap()));
        }
    });
    let mut pipeline = Pipeline::new();
    let count = pipeline.get("n");
    assert_eq!(client.run(pipeline).unwrap().take(count), Ok(Some("800".into())));
}

#[test]
fn calls_time_out() {
    let server = server(1);
    let proxy = Proxy::to(server.address());
    let client = Client::connect(patient(proxy.address)).unwrap();
    proxy.set_flow(Flow::Neither);
    assert_eq!(client.with_timeout(ms(20)).get("k"), Err(Error::Timeout));
    proxy.cut(None);
    assert!(matches!(Client::connect(proxy.address), Err(Error::Unreachable(_))));
}

#[test]
fn threads_share_one_load_and_a_panic_passes_it_on() {
    let server = server(2);
    let clients = [(); 2].map(|()| Client::connect(patient(server.address())).unwrap());
    let calls = AtomicUsize::new(0);
    let loader = || {
        assert!(calls.fetch_add(1, Ordering::SeqCst) > 0, "the first loader is meant to panic");
        let own = clients[0].get_or_load("key", options(), || Ok::<_, String>(Some("inner")));
        assert_eq!(own, Err(LoadError::Recursive));
        Ok::<_, String>(Some("fresh"))
    };
    let results: Vec<_> = thread::scope(|scope| {
        let callers = clients.iter().cycle().take(16);
        let callers =
            callers.map(|client| scope.spawn(|| client.get_or_load("key", options(), loader)));
        Vec::from_iter(callers).into_iter().filter_map(|caller| caller.join().ok()).collect()
    });
    assert_eq!(results, Vec::from_iter((0..15).map(|_| value("fresh"))));
    assert_eq!(calls.into_inner(), 2);
}

#[test]
fn a_refresh_runs_beside_the_reader() {
    let server = server(1);
    let client = Client::connect(patient(server.address())).unwrap();
    client.call(command("SET key ageing EX 50")).unwrap();
    let (open, gate) = mpsc::channel();
    let loader = move || gate.recv().map_err(|error| error.to_string());
    assert_eq!(client.get_or_load_ahead("key", options(), LONG / 2, loader), value("ageing"));
    open.send(Some("fresh")).unwrap();
    let is_stored = |_| {
        thread::sleep(ms(2));
        client.get("key") == Ok(Some("fresh".into()))
    };
    assert!((0..15_000).any(is_stored));
}

#[tokio::test]
async fn it_works_inside_an_async_task_too() {
    let server = server(1);
    let client = Client::connect(patient(server.address())).unwrap();
    for key in (0..300).map(|key| key.to_string()) {
        let loaded = client.get_or_load(key, options(), || Ok::<_, String>(Some("fresh")));
        assert_eq!(loaded, value("fresh"));
    }
}
