//! A command and its arguments, before it is sent.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use heatsink_wire::RequestBuilder;

use crate::profile::{Effect, Profile, Wait};
use crate::{Error, NOT_FOUND, Result};

/// From this length on, an argument goes to the socket from where it lies.
const SHARE_FROM: usize = 16 << 10;
/// Room for most commands.
const USUAL_LEN: usize = 120;
/// What a call takes in a frame, besides its arguments.
const CALL_HEAD_LEN: usize = 8;
/// In place of a length: the argument is the next one in `shared`.
const SHARED: u16 = u16::MAX;

/// Any Redis or Heatsink command, for [`Client::call`](crate::Client::call) or a
/// [`Pipeline`](crate::Pipeline).
///
/// ```
/// use heatsink_client::Command;
///
/// let command = Command::new("SETRANGE").arg("greeting").arg(6).arg(b"world");
/// ```
#[derive(Clone)]
pub struct Command {
    /// Each argument as a two-byte length and then its bytes. It is on the heap because a command
    /// is moved several times on its way, which costs more than one allocation if it is large.
    packed: Vec<u8>,
    shared: Vec<Bytes>,
    /// What the command adds to a frame, in bytes.
    size: usize,
    /// Known for typed calls, and looked up by name for raw ones.
    effect: Option<Effect>,
    stores_marker: bool,
}

impl Command {
    /// A command with this name and no arguments yet. A subcommand is an argument.
    #[inline]
    pub fn new(name: impl AsRef<[u8]>) -> Self {
        Self::named(name.as_ref(), None)
    }

    #[inline]
    fn named(name: &[u8], effect: Option<Effect>) -> Self {
        let (packed, shared) = (Vec::with_capacity(USUAL_LEN), Vec::new());
        let mut command =
            Self { packed, shared, size: CALL_HEAD_LEN, effect, stores_marker: false };
        command.push_slice(name);
        command
    }

    /// Adds an argument.
    #[inline]
    #[must_use]
    pub fn arg(mut self, arg: impl Arg) -> Self {
        arg.push_onto(&mut self);
        self
    }

    /// Adds each of `args`.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl Arg>) -> Self {
        args.into_iter().for_each(|arg| arg.push_onto(&mut self));
        self
    }

    /// A command that changes nothing, routed by its first argument.
    #[inline]
    pub(crate) fn read(name: &str) -> Self {
        Self::named(name.as_bytes(), Some(Effect::Reads))
    }

    /// A command that may change the keys that it names, routed by its first argument.
    #[inline]
    pub(crate) fn write(name: &str) -> Self {
        Self::named(name.as_bytes(), Some(Effect::Writes))
    }

    /// Turns this into a `GET`, in the buffer that it has.
    #[inline]
    pub(crate) fn become_get(&mut self, key: &[u8]) {
        self.packed.clear();
        self.shared.clear();
        (self.size, self.effect, self.stores_marker) = (CALL_HEAD_LEN, Some(Effect::Reads), false);
        self.push_slice(b"GET");
        self.push_slice(key);
    }

    /// Adds an argument that will be stored, and so must not read back as "not found".
    #[inline]
    pub(crate) fn value(mut self, value: impl Arg) -> Self {
        let start = self.packed.len();
        value.push_onto(&mut self);
        self.stores_marker |= self.packed.get(start + 2..) == Some(NOT_FOUND);
        self
    }

    /// Adds a time in whole milliseconds, rounded up so that a short one does not become zero.
    pub(crate) fn millis(self, time: Duration) -> Self {
        self.arg(time.as_nanos().div_ceil(1_000_000))
    }

    #[inline(always)]
    fn push_slice(&mut self, arg: &[u8]) {
        if arg.len() >= SHARE_FROM {
            return self.push_shared(Bytes::copy_from_slice(arg));
        }
        self.size += 4 + arg.len();
        self.packed.extend_from_slice(&(arg.len() as u16).to_le_bytes());
        self.packed.extend_from_slice(arg);
    }

    #[inline]
    fn push_owned(&mut self, arg: impl AsRef<[u8]> + Into<Bytes>) {
        match arg.as_ref() {
            short if short.len() < SHARE_FROM => self.push_slice(short),
            _ => self.push_shared(arg.into()),
        }
    }

    fn push_shared(&mut self, arg: Bytes) {
        self.size += 4 + arg.len();
        self.packed.extend_from_slice(&SHARED.to_le_bytes());
        self.shared.push(arg);
    }

    /// Each argument's bytes, and their owner if they are shared.
    #[inline]
    fn pieces(&self) -> impl Iterator<Item = (&[u8], Option<&Bytes>)> {
        let (mut packed, mut shared) = (&self.packed[..], self.shared.iter());
        std::iter::from_fn(move || {
            let (len, rest) = packed.split_first_chunk()?;
            packed = rest;
            match u16::from_le_bytes(*len) {
                SHARED => shared.next().map(|arg| (&arg[..], Some(arg))),
                len => Some((packed.split_off(..usize::from(len))?, None)),
            }
        })
    }

    /// The name, then the arguments.
    #[inline]
    pub(crate) fn words(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces().map(|(bytes, _)| bytes)
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Whether a typed call has made it.
    pub(crate) fn is_typed(&self) -> bool {
        self.effect.is_some()
    }

    /// What the command does after waiting in the server, if it may wait there.
    #[inline]
    pub(crate) fn wait(&self) -> Option<Wait> {
        let initial = self.words().next()?.first()?;
        if matches!(initial, b'B' | b'b' | b'X' | b'x') { Wait::of(self.words()) } else { None }
    }

    /// How the command must be treated, or why it cannot be sent.
    #[inline]
    pub(crate) fn profile(&self) -> Result<Profile> {
        match self.effect {
            _ if self.stores_marker => Err(Error::invalid(
                "this value is heatsink_client::NOT_FOUND, which reads back as a missing key; \
                 store it with a raw SET if that is what you mean",
            )),
            Some(effect) => Ok(Profile { effect, key_at: 1 }),
            None => Profile::of(self.words()),
        }
    }

    #[inline]
    pub(crate) fn encode(&self, id: u32, frame: &mut RequestBuilder) {
        frame.begin(id);
        for piece in self.pieces() {
            match piece {
                (_, Some(owner)) => frame.shared_arg(owner.clone()),
                (bytes, None) => frame.arg(bytes),
            }
        }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.words().map(Bytes::copy_from_slice)).finish()
    }
}

/// Something that can be an argument or a stored value: text, bytes or a number.
///
/// A large [`Bytes`], or a large `Vec<u8>` or `String` given by value, is sent without a copy.
pub trait Arg {
    /// Adds `self` to `command` as one argument. An implementation for your own type hands over
    /// to the one for text or bytes.
    fn push_onto(self, command: &mut Command);
}

macro_rules! args {
    ($($($ty:ty),+ => |$arg:ident, $command:ident| $push:expr;)+) => {$($(
        impl Arg for $ty {
            #[inline]
            fn push_onto(self, $command: &mut Command) {
                let $arg = self;
                $push
            }
        }
    )+)+};
}

args! {
    &str, &String, &[u8], &Vec<u8> => |arg, command| command.push_slice(arg.as_ref());
    String, Vec<u8>, Bytes => |arg, command| command.push_owned(arg);
    &Bytes => |arg, command| command.push_owned(arg.clone());
    i16, i32, i64, i128, isize, u16, u32, u64, u128, usize
        => |arg, command| command.push_slice(itoa::Buffer::new().format(arg).as_bytes());
    f64 => |arg, command| command.push_owned(arg.to_string());
}

impl<const N: usize> Arg for &[u8; N] {
    #[inline]
    fn push_onto(self, command: &mut Command) {
        command.push_slice(self);
    }
}
