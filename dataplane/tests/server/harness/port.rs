//! A loopback port for a program that cannot pick its own, or must keep it across restarts.

use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// While this socket is bound, the kernel gives its port to nobody who asks for a free one. As it
/// does not listen, a program may still bind the port by number.
pub struct Port(Socket);

impl Port {
    /// Takes a free one.
    pub fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).expect("a socket");
        socket.set_reuse_address(true).expect("SO_REUSEADDR");
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).expect("a free port");
        Self(socket)
    }

    /// The port, on 127.0.0.1.
    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().ok().and_then(|it| it.as_socket()).expect("the reserved address")
    }
}
