//! A network between client and server that a test can break.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Both,
    /// Requests arrive, and replies are lost.
    RequestsOnly,
    /// Connections stay open and carry nothing.
    Neither,
}

struct State {
    /// With none, connections are closed as they come.
    server: Option<SocketAddr>,
    flow: Flow,
    sockets: Vec<TcpStream>,
    reads: usize,
    ended: bool,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no thread of the proxy panics")
    }
}

pub struct Proxy {
    pub address: SocketAddr,
    state: Shared,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port is free");
        let address = listener.local_addr().expect("the port is bound");
        let state = State {
            server: Some(server),
            flow: Flow::Both,
            sockets: vec![],
            reads: 0,
            ended: false,
        };
        let state = Shared(Arc::new(Mutex::new(state)));
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.lock().ended) {
                _ = join(client, &shared);
            }
        });
        Self { address, state }
    }

    pub fn set_flow(&self, flow: Flow) {
        self.state.lock().flow = flow;
    }

    /// Closes every connection. New ones go to `server`, in working order.
    pub fn cut(&self, server: Option<SocketAddr>) {
        let mut state = self.state.lock();
        state.sockets.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        (state.server, state.flow) = (server, Flow::Both);
    }

    /// How many times bytes have come from a client. That is at most how often it wrote.
    pub fn reads(&self) -> usize {
        self.state.lock().reads
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut(None);
        self.state.lock().ended = true;
        _ = TcpStream::connect(self.address);
    }
}

fn join(client: TcpStream, shared: &Shared) -> std::io::Result<()> {
    let mut state = shared.lock();
    let Some(server) = state.server else { return Ok(()) };
    let server = TcpStream::connect(server)?;
    for (from, to, is_request) in [(&client, &server, true), (&server, &client, false)] {
        to.set_nodelay(true)?;
        let (from, to, shared) = (from.try_clone()?, to.try_clone()?, shared.clone());
        thread::spawn(move || relay(from, to, is_request, &shared));
    }
    state.sockets.extend([client, server]);
    Ok(())
}

fn relay(mut from: TcpStream, mut to: TcpStream, is_request: bool, shared: &Shared) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        let mut state = shared.lock();
        state.reads += usize::from(is_request);
        let passes = state.flow == Flow::Both || (state.flow == Flow::RequestsOnly && is_request);
        drop(state);
        if passes && to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    _ = to.shutdown(Shutdown::Both);
}
