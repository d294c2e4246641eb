//! Which loaders the current code is running inside, so that none waits for itself.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;

use super::flight::Flight;
use crate::engine::Engine;
use crate::net::Node;

thread_local! {
    static LOADING: RefCell<Vec<(Arc<Node>, Bytes)>> = const { RefCell::new(Vec::new()) };
}

/// Leaves the innermost loader, also when it panics.
struct Leave;

impl Drop for Leave {
    fn drop(&mut self) {
        LOADING.with_borrow_mut(Vec::pop);
    }
}

/// Awaits `loader`. Whichever thread polls it is inside it for just that long.
pub(super) async fn inside<T>(
    engine: &Engine,
    flight: &Flight,
    loader: impl Future<Output = T>,
) -> T {
    let mut loader = pin!(loader);
    poll_fn(|cx| {
        LOADING.with_borrow_mut(|stack| stack.push((Arc::clone(&engine.node), flight.key.clone())));
        let _leave = Leave;
        loader.as_mut().poll(cx)
    })
    .await
}

/// Whether this is inside the loader of `key`, be it through another client of the same database.
pub(super) fn is_loading(engine: &Engine, key: &[u8]) -> bool {
    let here = &engine.node.config;
    LOADING.with_borrow(|stack| {
        stack.iter().any(|(node, loading)| {
            let there = &node.config;
            loading == key
                && (&there.host, there.port, there.database)
                    == (&here.host, here.port, here.database)
        })
    })
}
