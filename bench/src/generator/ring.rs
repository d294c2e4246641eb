//! Sends and receives on many sockets with one system call a turn.
#![allow(unsafe_code)]

use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use io_uring::types::{BufRingEntry, CancelBuilder, Fixed, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};

/// The extra cache line keeps the buffers' first bytes out of each other's cache sets.
const BUFFER_BYTES: usize = (32 << 10) + 64;
const MIN_BUFFERS: usize = 64;
const MAX_BUFFERS: usize = 1024;
const GROUP: u16 = 0;
/// Set in the `user_data` of a send. The rest is the socket's index.
const SEND: u64 = 1 << 32;

/// The memory that the kernel receives into. The table must start on a page, of any size.
#[repr(C, align(65536))]
struct Shared {
    table: [BufRingEntry; MAX_BUFFERS],
    buffers: [[u8; BUFFER_BYTES]; MAX_BUFFERS],
}

struct Socket {
    _stream: TcpStream,
    /// What goes out after `sending`.
    outbox: Vec<u8>,
    /// Read by the kernel, and so left alone, whenever it is not empty.
    sending: Vec<u8>,
    sent: usize,
}

/// The sockets of one load and the ring that drives them.
pub struct Ring {
    ring: IoUring,
    sockets: Vec<Socket>,
    shared: NonNull<Shared>,
    /// A power of two. Few buffers stay in the CPU's cache.
    buffers: u16,
    tail: u16,
}

impl Ring {
    /// Starts receiving on `streams`, which are known by their index from here on.
    pub fn new(streams: Vec<TcpStream>) -> Result<Self> {
        let buffers = streams.len().next_power_of_two().clamp(MIN_BUFFERS, MAX_BUFFERS) as u16;
        // A socket has at most one send and one receive queued.
        let entries = (2 * streams.len() as u32).next_power_of_two();
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(2 * entries.max(buffers.into()))
            .build(entries)
            .context("cannot set up io_uring; it needs Linux 6.1, and a container must allow it")?;
        let files: Vec<_> = streams.iter().map(AsRawFd::as_raw_fd).collect();
        ring.submitter().register_files(&files).context("cannot register the sockets")?;
        let socket = |_stream| Socket { _stream, outbox: Vec::new(), sending: Vec::new(), sent: 0 };
        // SAFETY: `Shared` holds only integers, for which zero is a valid value.
        let shared = NonNull::from(Box::leak(unsafe { Box::<Shared>::new_zeroed().assume_init() }));
        let sockets = streams.into_iter().map(socket).collect();
        let mut this = Self { ring, sockets, shared, buffers, tail: 0 };
        let table = shared.as_ptr() as u64;
        // SAFETY: the table is page-aligned, long enough, and freed only after `drop` has ended
        // every receive.
        unsafe { this.ring.submitter().register_buf_ring_with_flags(table, buffers, GROUP, 0) }
            .context("cannot register the receive buffers")?;
        (0..buffers).for_each(|id| this.provide(id));
        (0..files.len()).for_each(|index| this.receive(index));
        Ok(this)
    }

    /// Sends what `write` appends, after all that was sent on this socket before.
    #[inline]
    pub fn send(&mut self, index: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let socket = &mut self.sockets[index];
        if socket.sending.is_empty() {
            write(&mut socket.sending);
            self.send_rest(index);
        } else {
            write(&mut socket.outbox);
        }
    }

    /// The bytes that wait behind this socket's send in flight.
    pub fn backlog(&self, index: usize) -> usize {
        self.sockets[index].outbox.len()
    }

    /// Submits what is queued and collects what has arrived, without waiting.
    pub fn submit(&mut self) -> Result<()> {
        tolerate_early_return(self.ring.submit())
    }

    /// Whether [`Self::submit`] and [`Self::reap`] have anything to do.
    pub fn has_work(&mut self) -> bool {
        let queue = self.ring.submission();
        let waiting = queue.taskrun() || queue.cq_overflow() || !queue.is_empty();
        drop(queue);
        waiting || !self.ring.completion().is_empty()
    }

    /// Like [`Self::submit`], but sleeps until something completes or `until` has come.
    pub fn sleep(&mut self, until: Instant) -> Result<()> {
        let timeout = Timespec::from(until.saturating_duration_since(Instant::now()));
        let arguments = SubmitArgs::new().timespec(&timeout);
        tolerate_early_return(self.ring.submitter().submit_with_args(1, &arguments))
    }

    /// Hands the bytes that have arrived to `on_bytes`, with their socket's index.
    #[inline]
    pub fn reap(&mut self, mut on_bytes: impl FnMut(usize, &mut [u8]) -> Result<()>) -> Result<()> {
        loop {
            let Some(done) = self.ring.completion().next() else { return Ok(()) };
            let index = done.user_data() as u32 as usize;
            match done.result() {
                error if error == -libc::ENOBUFS && done.user_data() & SEND == 0 => {
                    self.receive(index);
                }
                error @ ..0 => {
                    return Err(io::Error::from_raw_os_error(-error)).context("a connection broke");
                }
                0 => bail!("the server closed a connection"),
                count if done.user_data() & SEND != 0 => self.on_sent(index, count as usize),
                count => {
                    let id = cqueue::buffer_select(done.flags()).expect("data comes in a buffer");
                    // SAFETY: the kernel has filled this buffer, and leaves it alone until
                    // `provide` returns it.
                    let buffer = unsafe { &mut (*self.shared.as_ptr()).buffers[usize::from(id)] };
                    on_bytes(index, &mut buffer[..count as usize])?;
                    self.provide(id);
                    if !cqueue::more(done.flags()) {
                        self.receive(index);
                    }
                }
            }
        }
    }

    fn on_sent(&mut self, index: usize, count: usize) {
        let socket = &mut self.sockets[index];
        socket.sent += count;
        if socket.sent == socket.sending.len() {
            socket.sent = 0;
            socket.sending.clear();
            if socket.outbox.is_empty() {
                return;
            }
            std::mem::swap(&mut socket.sending, &mut socket.outbox);
        }
        self.send_rest(index);
    }

    fn send_rest(&mut self, index: usize) {
        let socket = &self.sockets[index];
        let rest = &socket.sending[socket.sent..];
        let length = rest.len().min(i32::MAX as usize) as u32;
        let send = opcode::Send::new(Fixed(index as u32), rest.as_ptr(), length);
        self.queue(&send.flags(libc::MSG_NOSIGNAL).build().user_data(SEND | index as u64));
    }

    fn receive(&mut self, index: usize) {
        let receive = opcode::RecvMulti::new(Fixed(index as u32), GROUP);
        self.queue(&receive.build().user_data(index as u64));
    }

    fn queue(&mut self, entry: &squeue::Entry) {
        // SAFETY: an entry points only into `shared` or into a socket's `sending`, which is not
        // touched until the send completes. `drop` ends all requests before it frees either.
        unsafe { self.ring.submission().push(entry) }.expect("the queue has two places a socket");
    }

    fn provide(&mut self, id: u16) {
        let shared = self.shared.as_ptr();
        let place = usize::from(self.tail & (self.buffers - 1));
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: there are as many places as buffers, so the kernel is done with this place. The
        // setters leave alone the field that holds the tail, which is published last.
        unsafe {
            let entry = &mut (*shared).table[place];
            entry.set_addr(&raw mut (*shared).buffers[usize::from(id)] as u64);
            entry.set_len(BUFFER_BYTES as u32);
            entry.set_bid(id);
            BufRingEntry::publish_tail(shared.cast(), self.tail);
        }
    }
}

fn tolerate_early_return(result: io::Result<usize>) -> Result<()> {
    match result {
        Err(error)
            if !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR | libc::EBUSY)) =>
        {
            Err(error).context("io_uring failed")
        }
        _ => Ok(()),
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        let timeout = Timespec::from(Duration::from_secs(1));
        let submitter = self.ring.submitter();
        let cancelled = submitter.register_sync_cancel(Some(timeout), CancelBuilder::any());
        if cancelled.is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            // The kernel may still use the buffers, so they are never freed.
            std::mem::forget(std::mem::take(&mut self.sockets));
            return;
        }
        let _ = submitter.unregister_buf_ring(GROUP);
        // SAFETY: it came from `Box::leak`, and no request is left that could write to it.
        drop(unsafe { Box::from_raw(self.shared.as_ptr()) });
    }
}
