//! io_uring behind a safe interface: the ring owns whatever memory the kernel is using.

#![allow(unsafe_code)]

mod buffers;

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::null_mut;
use std::time::Duration;

use bytes::Bytes;
use heatsink_engine::storage::Write;
use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use slab::Slab;
use socket2::Socket;

use super::outbox::Parcel;
use buffers::Buffers;

const SUBMISSIONS: u32 = 512;
const COMPLETIONS: u32 = 4096;
/// Marks a completion that says nothing but that the core should take a turn.
const IGNORED: u64 = u64::MAX;
const SEND_FLAGS: i32 = libc::MSG_NOSIGNAL | libc::MSG_WAITALL;

/// An eventfd.
pub fn event_file() -> io::Result<File> {
    // SAFETY: the call takes no pointer.
    match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

/// Names an operation that goes on until it is cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing(u64);

/// What `sendmsg` reads. The slices point into the parcel that is kept beside it.
struct Message {
    header: libc::msghdr,
    _slices: Vec<libc::iovec>,
}

enum Operation {
    Accept { door: usize },
    Bell { descriptor: RawFd, count: Box<u64> },
    Receive { slot: u32 },
    Send { slot: u32, parcel: Parcel, _message: Option<Box<Message>> },
    Write(Write),
}

/// Something that has completed.
pub enum Event {
    /// Unless `more` is set, accepting has ended.
    Accepted {
        door: usize,
        socket: io::Result<Socket>,
        more: bool,
    },
    /// The bytes are in [`Ring::received`]. Unless `more` is set, receiving has ended.
    Received {
        slot: u32,
        len: io::Result<usize>,
        more: bool,
    },
    Sent {
        slot: u32,
        parcel: Parcel,
        len: io::Result<usize>,
    },
    Written(Write, io::Result<usize>),
}

pub struct Ring {
    uring: IoUring,
    operations: Slab<Operation>,
    /// Sends take microseconds each, so they are kept back from an early submission.
    sends: Vec<squeue::Entry>,
    buffers: Option<Buffers>,
    /// The buffer and length of the last event.
    filled: Option<(u16, usize)>,
    wait_flags: EnterFlags,
}

impl Ring {
    /// Makes a ring that only the calling thread can use.
    pub fn new() -> io::Result<Self> {
        let uring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS)
            .build(SUBMISSIONS)?;
        // SAFETY: `drop` frees the buffers only once every operation has ended.
        let buffers = Some(unsafe { Buffers::register(&uring.submitter())? });
        // Without the flag, an idle core shows as waiting for I/O.
        let no_iowait = uring.params().is_feature_no_iowait();
        let wait_flags = if no_iowait { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
        // SAFETY: the call takes no pointer. The default slack is half of the merge window.
        unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1000) };
        Ok(Self {
            uring,
            operations: Slab::new(),
            sends: Vec::new(),
            buffers,
            filled: None,
            wait_flags,
        })
    }

    /// A handle by which other rings can [`wake`](Self::wake) this one.
    pub fn handle(&self) -> io::Result<OwnedFd> {
        // SAFETY: the descriptor is open for as long as `self` is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.uring.as_raw_fd()) }.try_clone_to_owned()
    }

    /// # Safety
    ///
    /// All memory that `entry` points to must be owned by the operation that it names.
    unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: an operation is kept until its last completion.
        while unsafe { self.uring.submission().push(entry) }.is_err() {
            self.submit_ahead_of_sends();
        }
    }

    /// # Safety
    ///
    /// All memory that `entry` points to must be on the heap, and owned by `operation`.
    unsafe fn start(&mut self, entry: squeue::Entry, operation: Operation) -> u64 {
        let id = self.operations.insert(operation) as u64;
        // SAFETY: moving the operation leaves its heap memory where it is.
        unsafe { self.push(&entry.user_data(id)) };
        id
    }

    /// Accepts one connection, or with `many` all that come.
    pub fn accept(&mut self, door: usize, listener: &impl AsRawFd, many: bool) -> Standing {
        let (listener, flags) = (Fd(listener.as_raw_fd()), libc::SOCK_CLOEXEC);
        let entry = match many {
            true => opcode::AcceptMulti::new(listener).flags(flags).build(),
            false => opcode::Accept::new(listener, null_mut(), null_mut()).flags(flags).build(),
        };
        // SAFETY: the entry points to nothing.
        Standing(unsafe { self.start(entry, Operation::Accept { door }) })
    }

    /// From now on, a write to the eventfd ends a wait.
    pub fn listen(&mut self, descriptor: RawFd) {
        let mut count = Box::new(0u64);
        let entry = opcode::Read::new(Fd(descriptor), (&raw mut *count).cast(), 8).build();
        // SAFETY: the operation owns the count.
        unsafe { self.start(entry, Operation::Bell { descriptor, count }) };
    }

    /// Receives all that comes, or just once and at most `ration` bytes.
    pub fn receive(&mut self, slot: u32, socket: &Socket, ration: Option<u32>) -> Standing {
        let socket = Fd(socket.as_raw_fd());
        let entry = match ration {
            None => opcode::RecvMulti::new(socket, buffers::GROUP).build(),
            Some(len) => {
                let once = opcode::Recv::new(socket, null_mut(), len).buf_group(buffers::GROUP);
                once.build().flags(squeue::Flags::BUFFER_SELECT)
            }
        };
        // SAFETY: the entry points to nothing, and the buffers outlive every operation.
        Standing(unsafe { self.start(entry, Operation::Receive { slot }) })
    }

    pub fn send(&mut self, slot: u32, socket: &Socket, parcel: Parcel) {
        let socket = Fd(socket.as_raw_fd());
        let (entry, _message) = match &parcel {
            Parcel::Flat(bytes) => {
                let len = bytes.len().min(i32::MAX as usize) as u32;
                (opcode::Send::new(socket, bytes.as_ptr(), len).flags(SEND_FLAGS).build(), None)
            }
            Parcel::Pieces(pieces) => {
                let message = Message::new(pieces);
                let entry = opcode::SendMsg::new(socket, &raw const message.header);
                (entry.flags(SEND_FLAGS as u32).build(), Some(message))
            }
        };
        let id = self.operations.insert(Operation::Send { slot, parcel, _message });
        self.sends.push(entry.user_data(id as u64));
    }

    /// How many sends wait for the end of the turn.
    pub fn sends_kept_back(&self) -> usize {
        self.sends.len()
    }

    /// Lets all sends but the first `kept` go with the next submission, and says if there are any.
    pub fn hasten_sends_after(&mut self, kept: usize) -> bool {
        let any = self.sends.len() > kept;
        while self.sends.len() > kept {
            let entry = self.sends.remove(kept);
            // SAFETY: the entry's operation owns the parcel's bytes and the message, on the heap.
            unsafe { self.push(&entry) };
        }
        any
    }

    fn queue_sends(&mut self) {
        let mut sends = std::mem::take(&mut self.sends);
        // SAFETY: each entry's operation owns the parcel's bytes and the message, on the heap.
        sends.drain(..).for_each(|entry| unsafe { self.push(&entry) });
        self.sends = sends;
    }

    pub fn write(&mut self, write: Write) {
        let bytes = write.bytes();
        let entry = opcode::Write::new(Fd(write.fd()), bytes.as_ptr(), bytes.len() as u32);
        // SAFETY: the write owns its bytes, which stay where they are when it moves.
        unsafe { self.start(entry.offset(write.offset()).build(), Operation::Write(write)) };
    }

    /// Ends an operation. Its last event still comes.
    pub fn cancel(&mut self, operation: Standing) {
        self.notify(opcode::AsyncCancel::new(operation.0).build());
    }

    /// Ends the wait of another ring, once this is submitted.
    pub fn wake(&mut self, ring: &OwnedFd) {
        self.notify(opcode::MsgRingData::new(Fd(ring.as_raw_fd()), 0, IGNORED, None).build());
    }

    fn notify(&mut self, entry: squeue::Entry) {
        // SAFETY: neither caller's entry points to anything.
        unsafe { self.push(&entry.user_data(IGNORED).flags(squeue::Flags::SKIP_SUCCESS)) };
    }

    /// Submits what is queued and collects what has completed, without waiting.
    pub fn submit(&mut self) {
        self.queue_sends();
        self.submit_ahead_of_sends();
    }

    /// The same, but no client hears anything yet.
    pub fn submit_ahead_of_sends(&mut self) {
        let queue = self.uring.submission();
        let needed = !queue.is_empty() || queue.taskrun() || queue.cq_overflow();
        drop(queue);
        if needed {
            check(self.uring.submit());
        }
    }

    /// Whether anything has completed. It makes no system call unless something has.
    pub fn has_completions(&mut self) -> bool {
        self.submit();
        !self.uring.completion().is_empty()
    }

    /// Submits what is queued, and waits for a completion or the timeout.
    pub fn wait(&mut self, timeout: Duration) {
        self.queue_sends();
        let timeout = Timespec::from(timeout);
        let args = SubmitArgs::new().timespec(&timeout);
        check(self.uring.submitter().submit_with_args_and_flags(1, &args, self.wait_flags));
    }

    /// The bytes of the last [`Event::Received`].
    pub fn received(&mut self) -> &mut [u8] {
        match (self.filled, &mut self.buffers) {
            // SAFETY: the last completion reported them, and only the next gives the buffer back.
            (Some((id, len)), Some(buffers)) => unsafe { buffers.filled(id, len) },
            _ => &mut [],
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        if let (Some((id, _)), Some(buffers)) = (self.filled.take(), &mut self.buffers) {
            buffers.give_back(id);
        }
        loop {
            let completion = self.uring.completion().next()?;
            if completion.user_data() != IGNORED
                && let Some(event) = self.event(&completion)
            {
                return Some(event);
            }
        }
    }

    fn event(&mut self, completion: &cqueue::Entry) -> Option<Event> {
        let (id, result) = (completion.user_data() as usize, completion.result());
        let len = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        let more = cqueue::more(completion.flags());
        let operation = match self.operations[id] {
            Operation::Accept { door } if more => Operation::Accept { door },
            Operation::Receive { slot } if more => Operation::Receive { slot },
            _ => self.operations.remove(id),
        };
        Some(match operation {
            Operation::Accept { door } => {
                // SAFETY: the descriptor is new, so nothing else owns it.
                let socket = len.map(|_| unsafe { Socket::from_raw_fd(result) });
                Event::Accepted { door, socket, more }
            }
            Operation::Receive { slot } => {
                let buffer = cqueue::buffer_select(completion.flags());
                self.filled = buffer.map(|id| (id, result.max(0) as usize));
                Event::Received { slot, len, more }
            }
            Operation::Send { slot, parcel, .. } => Event::Sent { slot, parcel, len },
            Operation::Write(write) => Event::Written(write, len),
            Operation::Bell { descriptor, count } => {
                drop(count);
                if len.is_ok() {
                    self.listen(descriptor);
                }
                return None;
            }
        })
    }
}

impl Message {
    fn new(pieces: &[Bytes]) -> Box<Self> {
        let slice = |piece: &Bytes| libc::iovec {
            iov_base: piece.as_ptr().cast_mut().cast(),
            iov_len: piece.len(),
        };
        let mut slices: Vec<_> = pieces.iter().map(slice).collect();
        // SAFETY: all zeros is a message with no address, no slices and no control data.
        let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (slices.as_mut_ptr(), slices.len() as _);
        Box::new(Self { header, _slices: slices })
    }
}

/// An interrupted, timed-out or crowded `enter` is simply repeated in the next turn.
fn check(result: io::Result<usize>) {
    if let Err(error) = result {
        let passing = [libc::EINTR, libc::ETIME, libc::EBUSY, libc::EAGAIN, libc::ENOMEM];
        assert!(passing.contains(&error.raw_os_error().unwrap_or(0)), "io_uring_enter: {error}");
    }
}

impl Drop for Ring {
    /// Closing a ring does not wait for the kernel to let go of the operations' memory.
    fn drop(&mut self) {
        for _ in 0..500 {
            if self.operations.is_empty() {
                return;
            }
            self.notify(opcode::AsyncCancel2::new(CancelBuilder::any()).build());
            self.wait(Duration::from_millis(10));
            while self.next_event().is_some() {}
        }
        std::mem::forget((std::mem::take(&mut self.operations), self.buffers.take()));
    }
}
