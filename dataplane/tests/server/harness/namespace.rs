//! A private network of namespaces, joined by a router that can drop what they send each other.
//!
//! The namespaces have no names and no link to the machine's own, so the kernel removes them when
//! the test ends, however it does. Making them needs root.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::process::Command;

use super::{Process, child};

/// The router. The thread that has made it is inside it, as are the threads that it starts.
pub struct Network {
    router: File,
    machines: usize,
}

/// A namespace with one address, and a wire to the router.
pub struct Machine {
    namespace: File,
    /// A loopback address, so that programs need no password to bind it.
    pub address: Ipv4Addr,
}

const ROUTER: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 1);

fn ip(line: &str) {
    let finished = Process::run(Command::new("ip").args(line.split(' ')));
    assert!(finished.status.success(), "ip {line}: {finished:?}");
}

/// Moves this thread to a new namespace, whose one address is `address`.
fn move_to_new(address: Ipv4Addr) -> File {
    child::unshare_network().expect("making a network namespace needs root, or CAP_SYS_ADMIN");
    for setting in ["conf/all/route_localnet", "ip_forward"] {
        std::fs::write(format!("/proc/sys/net/ipv4/{setting}"), "1").expect(setting);
    }
    ip("link set lo up");
    ip("address del 127.0.0.1/8 dev lo");
    ip(&format!("address add {address}/32 dev lo"));
    File::open("/proc/thread-self/ns/net").expect("this thread's namespace")
}

impl Network {
    /// Moves this thread, for good, into a new router.
    pub fn enter() -> Self {
        Self { router: move_to_new(ROUTER), machines: 0 }
    }

    /// Adds a machine. The first has the address 127.0.0.1.
    pub fn add(&mut self) -> Machine {
        self.machines += 1;
        let (address, wire) = (Ipv4Addr::new(127, 0, 0, self.machines as u8), self.machines);
        let namespace = move_to_new(address);
        let router = format!("/proc/{}/fd/{}", std::process::id(), self.router.as_raw_fd());
        ip(&format!("link add name wire type veth peer name wire{wire} netns {router}"));
        ip("link set wire up");
        ip(&format!("route add default via {ROUTER} dev wire onlink src {address}"));
        child::enter_network(&self.router);
        ip(&format!("link set wire{wire} up"));
        ip(&format!("route add {address} dev wire{wire} src {ROUTER}"));
        Machine { namespace, address }
    }

    /// Runs `work` on a machine. The programs that it starts stay there.
    pub fn on<T>(&self, machine: &Machine, work: impl FnOnce() -> T) -> T {
        child::enter_network(&machine.namespace);
        let result = work();
        child::enter_network(&self.router);
        result
    }

    /// Silently drops all packets between two machines, or stops doing so.
    pub fn set_cut(&self, one: &Machine, other: &Machine, is_cut: bool) {
        let verb = if is_cut { "add" } else { "del" };
        for (from, to) in [(one.address, other.address), (other.address, one.address)] {
            ip(&format!("rule {verb} from {from} to {to} blackhole"));
        }
    }
}
