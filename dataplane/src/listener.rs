//! The sockets that a node listens on.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use crate::StartError;
use crate::settings::Values;

pub const BACKLOG: i32 = 4096;
/// The kernel frees a killed server's ring, and with it the sockets, a moment after the process.
const RELEASE: Duration = Duration::from_secs(1);
const KEEPALIVE: Duration = Duration::from_secs(300);

/// One end of a connection.
#[derive(Clone, Debug)]
pub enum End {
    Tcp(SocketAddr),
    /// The path of the server's socket stands for both ends.
    Unix(Arc<Path>),
}

impl End {
    /// A client of the Unix socket is on this machine.
    pub fn ip(&self) -> IpAddr {
        match self {
            Self::Tcp(address) => address.ip(),
            Self::Unix(_) => Ipv4Addr::LOCALHOST.into(),
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(out),
            Self::Unix(path) => write!(out, "{}:0", path.display()),
        }
    }
}

pub struct Listener {
    pub socket: Socket,
    pub local: End,
    pub speaks_tls: bool,
    /// The inode of a Unix socket's file.
    inode: Option<u64>,
}

/// Opens all that the settings ask for, the main port first, and writes the ports back.
pub fn open_all(values: &mut Values) -> Result<Vec<Listener>, StartError> {
    let mut all =
        vec![Listener::tcp(values.bind, &mut values.port, values.tls_cert_file.is_some())?];
    if let Some(port) = &mut values.plaintext_port {
        all.push(Listener::tcp(values.bind, port, false)?);
    }
    if let Some(path) = &values.unixsocket {
        let listener = Listener::unix(path, values.unixsocketperm);
        all.push(listener.map_err(|cause| StartError::UnixSocket(path.clone(), cause))?);
    }
    Ok(all)
}

/// Repeats `attempt` for a moment, while the address is in use.
fn once_free(mut attempt: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    let given_up = Instant::now() + RELEASE;
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < given_up => {
                thread::sleep(Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
}

pub fn listen(address: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit both.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    if address.ip().is_loopback() {
        // Loopback has no congestion, and BBR's pacing costs CPU on every send. Where the host
        // forbids the choice, its default serves as well.
        _ = socket.set_tcp_congestion(b"reno");
    }
    once_free(|| socket.bind(&address.into()))?;
    socket.listen(BACKLOG)?;
    let bound = socket.local_addr()?.as_socket().expect("it is a TCP socket");
    Ok((socket, bound))
}

/// Removes a socket's file that nobody listens on. Anything else at the path stays.
fn remove_if_stale(path: &Path, address: &SockAddr) -> io::Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    if !found.file_type().is_socket() {
        return Err(io::Error::other("a file that is no socket is there"));
    }
    match Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?.connect(address) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Err(io::Error::new(ErrorKind::AddrInUse, "another program listens there")),
    }
}

impl Listener {
    fn tcp(ip: IpAddr, port: &mut u16, speaks_tls: bool) -> Result<Self, StartError> {
        let wanted = SocketAddr::new(ip, *port);
        let (socket, bound) = listen(wanted).map_err(|cause| StartError::Listen(wanted, cause))?;
        *port = bound.port();
        Ok(Self { socket, local: End::Tcp(bound), speaks_tls, inode: None })
    }

    fn unix(path: &Path, mode: u32) -> io::Result<Self> {
        let (socket, address) =
            (Socket::new(Domain::UNIX, Type::STREAM, None)?, SockAddr::unix(path)?);
        once_free(|| remove_if_stale(path, &address).and_then(|()| socket.bind(&address)))?;
        let inode = Some(fs::symlink_metadata(path)?.ino());
        let listener = Self { socket, local: End::Unix(path.into()), speaks_tls: false, inode };
        // Nobody can connect before it listens.
        fs::set_permissions(path, Permissions::from_mode(mode))?;
        listener.socket.listen(BACKLOG)?;
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Another server may have put its own file there since.
        if let End::Unix(path) = &self.local
            && fs::symlink_metadata(path).ok().map(|found| found.ino()) == self.inode
        {
            _ = fs::remove_file(path);
        }
    }
}
