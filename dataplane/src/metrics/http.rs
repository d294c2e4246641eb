//! Just enough HTTP for a scraper: one `GET` for each connection.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

use futures_lite::{AsyncReadExt, AsyncWriteExt, FutureExt};
use glommio::net::{TcpListener, TcpStream};
use glommio::timer::sleep;
use socket2::Socket;

use super::{ailment, families};
use crate::node::Node;
use crate::settings::Values;
use crate::{StartError, listener};

const MOST_CONNECTIONS: usize = 64;
const MOST_REQUEST_BYTES: usize = 16 << 10;
const MOST_HEADERS: usize = 64;
const TIME_LIMIT: Duration = Duration::from_secs(5);
/// The pause after an accept has failed, as it does while descriptors have run out.
const RETRY: Duration = Duration::from_millis(100);

const PLAIN: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Opens the port, if the settings ask for one, and writes its number back.
pub fn listen(values: &mut Values) -> Result<Option<Socket>, StartError> {
    let Some(port) = &mut values.metrics_port else { return Ok(None) };
    let wanted = SocketAddr::new(values.metrics_bind, *port);
    let (socket, bound) =
        listener::listen(wanted).map_err(|cause| StartError::MetricsPort(wanted, cause))?;
    *port = bound.port();
    Ok(Some(socket))
}

/// Must be called on the background executor.
pub async fn serve(node: Arc<Node>, socket: Option<Socket>) -> Infallible {
    let Some(socket) = socket else { return future::pending().await };
    // SAFETY: the descriptor is an open listening socket, and `socket` gives it up.
    let listener = unsafe { TcpListener::from_raw_fd(socket.into_raw_fd()) };
    let open = Rc::new(Cell::new(0));
    loop {
        let accepted =
            if open.get() < MOST_CONNECTIONS { listener.accept().await.ok() } else { None };
        let Some(stream) = accepted else {
            sleep(RETRY).await;
            continue;
        };
        let (node, open) = (node.clone(), open.clone());
        open.set(open.get() + 1);
        let talk = async move {
            let too_slow = async {
                sleep(TIME_LIMIT).await;
                Ok(())
            };
            _ = answer(&node, stream).or(too_slow).await;
            open.set(open.get() - 1);
        };
        glommio::spawn_local(talk).detach();
    }
}

async fn answer(node: &Arc<Node>, mut stream: TcpStream) -> io::Result<()> {
    let (mut received, mut len) = (vec![0; MOST_REQUEST_BYTES], 0);
    let (status, kind, body, is_head) = loop {
        let more = stream.read(&mut received[len..]).await?;
        len += more;
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&received[..len]) {
            Ok(httparse::Status::Partial) if more > 0 && len < received.len() => {}
            Ok(httparse::Status::Complete(_)) => {
                let (method, path) = request.method.zip(request.path).expect("it is complete");
                let (status, kind, body) = respond(node, method, path);
                break (status, kind, body, method == "HEAD");
            }
            _ => break ("400 Bad Request", PLAIN, "this port speaks HTTP\n".into(), false),
        }
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + if is_head { "" } else { &body }).as_bytes()).await
}

fn respond(node: &Arc<Node>, method: &str, target: &str) -> (&'static str, &'static str, String) {
    match (method, target.split('?').next().unwrap_or_default()) {
        ("GET" | "HEAD", "/metrics") => ("200 OK", OPEN_METRICS, families::render(node)),
        ("GET" | "HEAD", "/health") => match ailment(node) {
            None => ("200 OK", PLAIN, "ok\n".into()),
            Some(ailment) => ("503 Service Unavailable", PLAIN, ailment + "\n"),
        },
        ("GET" | "HEAD", _) => ("404 Not Found", PLAIN, "try /metrics or /health\n".into()),
        _ => ("405 Method Not Allowed", PLAIN, "use GET\n".into()),
    }
}
