//! Request frames: calls, each a Redis command as a list of byte strings.

use bytes::Bytes;
use rkyv::primitive::ArchivedU32;
use rkyv::{Archive, Serialize};

use crate::archive::{self, Flat};
use crate::error::within;
use crate::frame::sections;
use crate::{
    HEADER_LEN, MAX_ARG_LEN, MAX_ARGS, MAX_CALLS, MAX_REQUEST_DATA, WireError, header,
    request_frame_len,
};

#[derive(Archive, Serialize, Debug)]
#[rkyv(derive(Debug))]
struct CallHead {
    id: u32,
    argc: u32,
}

#[derive(Archive, Serialize)]
struct RequestIndex<'a> {
    #[rkyv(with = Flat)]
    calls: &'a [CallHead],
    #[rkyv(with = Flat)]
    arg_lens: &'a [u32],
}

/// A validated request frame, read in place.
#[derive(Clone, Debug)]
pub struct RequestFrame<'a> {
    calls: Calls<'a>,
}

impl<'a> RequestFrame<'a> {
    /// Validates the frame at the start of `frame`: it is whole and within the limits, every call
    /// has a name, and the lengths add up.
    pub fn parse(frame: &'a [u8]) -> Result<Self, WireError> {
        let (data, index) = sections(frame, request_frame_len(frame)?)?;
        let index = archive::access::<ArchivedRequestIndex<'_>>(index)?;
        let (heads, lens) = (index.calls.as_slice(), index.arg_lens.as_slice());
        within("the number of calls in a frame", heads.len() as u64, MAX_CALLS as u64)?;

        let argcs = heads.iter().map(|head| u64::from(head.argc.to_native()));
        if argcs.clone().any(|argc| argc == 0) {
            return Err(WireError::Malformed("a call has no command name"));
        }
        if argcs.sum::<u64>() != lens.len() as u64 {
            return Err(WireError::Malformed("its calls and its arguments differ in number"));
        }
        if check_args(lens.iter().map(|len| len.to_native() as usize))? != data.len() {
            return Err(WireError::Malformed("its arguments and its data differ in length"));
        }
        Ok(Self { calls: Calls { heads: heads.iter(), lens, offset: HEADER_LEN } })
    }

    /// The calls, in the order in which they must take effect.
    #[inline]
    pub fn calls(&self) -> Calls<'a> {
        self.calls.clone()
    }
}

/// The total length of the arguments, if one frame can hold them.
#[inline]
fn check_args(lens: impl Iterator<Item = usize>) -> Result<usize, WireError> {
    let (count, longest, total) = lens.fold((0, 0, 0u64), |(count, longest, total), len| {
        (count + 1, len.max(longest), total.saturating_add(len as u64))
    });
    within("the number of arguments in a frame", count, MAX_ARGS as u64)?;
    within("the length of an argument", longest as u64, MAX_ARG_LEN as u64)?;
    within("the length of a frame's data", total, MAX_REQUEST_DATA as u64)?;
    Ok(total as usize)
}

/// The calls of a [`RequestFrame`].
#[derive(Clone, Debug)]
pub struct Calls<'a> {
    heads: std::slice::Iter<'a, ArchivedCallHead>,
    lens: &'a [ArchivedU32],
    offset: usize,
}

impl<'a> Iterator for Calls<'a> {
    type Item = Call<'a>;

    #[inline]
    fn next(&mut self) -> Option<Call<'a>> {
        let head = self.heads.next()?;
        let (lens, rest) = self.lens.split_at(head.argc.to_native() as usize);
        let args = Args { lens: lens.iter(), offset: self.offset };
        self.lens = rest;
        self.offset += lens.iter().map(|len| len.to_native() as usize).sum::<usize>();
        Some(Call { id: head.id.to_native(), args })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.heads.size_hint()
    }
}

impl ExactSizeIterator for Calls<'_> {}

/// One command.
#[derive(Clone, Debug)]
pub struct Call<'a> {
    /// The client's name for this call, to be repeated in its reply.
    pub id: u32,
    /// The command's name and then its arguments. Never empty.
    pub args: Args<'a>,
}

/// The arguments of a [`Call`], each as `(offset from the frame's first byte, length)`.
#[derive(Clone, Debug)]
pub struct Args<'a> {
    lens: std::slice::Iter<'a, ArchivedU32>,
    offset: usize,
}

impl Iterator for Args<'_> {
    type Item = (usize, usize);

    #[inline]
    fn next(&mut self) -> Option<(usize, usize)> {
        let (offset, len) = (self.offset, self.lens.next()?.to_native() as usize);
        self.offset += len;
        Some((offset, len))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.lens.size_hint()
    }
}

impl ExactSizeIterator for Args<'_> {}

/// Builds request frames, one after another, in buffers that it keeps.
///
/// It writes what it is given. Staying within the limits is the caller's job, for which there are
/// [`check`](Self::check) and [`has_room`](Self::has_room).
#[derive(Debug, Default)]
pub struct RequestBuilder {
    calls: Vec<CallHead>,
    arg_lens: Vec<u32>,
    copied: Vec<u8>,
    /// Arguments held by reference, each with the position in `copied` where it belongs.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
}

impl RequestBuilder {
    /// An empty builder.
    pub fn new() -> Self {
        Self::default()
    }

    /// The total of these argument lengths, or an error if no frame can hold them.
    #[inline]
    pub fn check(arg_lens: impl IntoIterator<Item = usize>) -> Result<usize, WireError> {
        check_args(arg_lens.into_iter())
    }

    /// Whether the frame can take one more call of `argc` arguments and `data_len` bytes.
    #[inline]
    pub fn has_room(&self, argc: usize, data_len: usize) -> bool {
        self.calls.len() < MAX_CALLS
            && self.arg_lens.len() + argc <= MAX_ARGS
            && self.data_len() + data_len <= MAX_REQUEST_DATA
    }

    /// Adds a whole call: the command's name, then its arguments.
    #[inline]
    pub fn call(&mut self, id: u32, args: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        self.begin(id);
        args.into_iter().for_each(|arg| self.arg(arg.as_ref()));
    }

    /// Starts a call. Its name must follow, as the first argument.
    #[inline]
    pub fn begin(&mut self, id: u32) {
        self.calls.push(CallHead { id, argc: 0 });
    }

    /// Copies an argument into the call last begun.
    #[inline]
    pub fn arg(&mut self, arg: &[u8]) {
        self.count(arg.len());
        self.copied.extend_from_slice(arg);
    }

    /// Adds an argument to the call last begun, without copying it. Worth it for large values.
    pub fn shared_arg(&mut self, arg: Bytes) {
        self.count(arg.len());
        self.shared_len += arg.len();
        self.shared.push((self.copied.len(), arg));
    }

    #[inline]
    fn count(&mut self, len: usize) {
        self.calls.last_mut().expect("an argument belongs to a call").argc += 1;
        self.arg_lens.push(u32::try_from(len).expect("an argument is shorter than 4 GiB"));
    }

    /// How many calls the frame holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    /// Whether the frame holds no call.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// How long the frame's data section is.
    #[inline]
    pub fn data_len(&self) -> usize {
        self.copied.len() + self.shared_len
    }

    /// Appends the frame to `out`, shared arguments included, and starts an empty one.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        self.finish_with(out, |out, arg| out.extend_from_slice(&arg));
    }

    /// As [`finish`](Self::finish), but leaves each shared argument out, and calls `splice` at the
    /// point of `out` where it must be sent. `splice` may only append to `out`.
    pub fn finish_with(&mut self, out: &mut Vec<u8>, mut splice: impl FnMut(&mut Vec<u8>, Bytes)) {
        let (header_at, data_len) = (out.len(), self.data_len());
        out.extend([0; HEADER_LEN]);
        let mut done = 0;
        for (at, arg) in self.shared.drain(..) {
            out.extend_from_slice(&self.copied[done..at]);
            splice(out, arg);
            done = at;
        }
        out.extend_from_slice(&self.copied[done..]);
        let index = RequestIndex { calls: &self.calls, arg_lens: &self.arg_lens };
        let index_len = archive::append(&index, out);
        out[header_at..][..HEADER_LEN].copy_from_slice(&header(data_len as u64, index_len));
        self.clear();
    }

    /// Forgets the calls added so far.
    pub fn clear(&mut self) {
        self.calls.clear();
        self.arg_lens.clear();
        self.copied.clear();
        self.shared.clear();
        self.shared_len = 0;
    }
}
