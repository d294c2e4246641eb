//! Decoded requests, whose arguments stay where they arrived.

use std::ops::{Index, Range};

/// Where an argument is in a batch's bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline]
    pub fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, end: (start + len) as u32 }
    }
}

/// A request's arguments, the command's name first.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Args<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8], spans: &'a [Span]) -> Self {
        Self { bytes, spans }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.spans.len()
    }

    /// The argument at `index`, which must exist.
    #[inline]
    pub fn at(self, index: usize) -> &'a [u8] {
        let span = self.spans[index];
        &self.bytes[span.start as usize..span.end as usize]
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        (index < self.len()).then(|| self.at(index))
    }

    /// The arguments from `first` on, which may be none.
    #[inline]
    pub fn from(self, first: usize) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        (first.min(self.len())..self.len()).map(move |index| self.at(index))
    }

    /// `len` arguments from `first` on.
    #[inline]
    pub fn slice(self, first: usize, len: usize) -> Self {
        Self { bytes: self.bytes, spans: &self.spans[first..first + len] }
    }

    /// The bytes from the first argument to the last, framing between them included.
    #[inline]
    pub fn size(self) -> usize {
        (self.spans[self.len() - 1].end - self.spans[0].start) as usize
    }
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        self.at(index)
    }
}

pub(super) struct Request<T> {
    pub first_span: u32,
    pub argc: u32,
    pub id: u32,
    pub note: T,
}

/// Requests in order, each with a note of type `T`. It holds at most 4 GB.
pub struct Batch<T> {
    pub(super) bytes: Vec<u8>,
    pub(super) spans: Vec<Span>,
    pub(super) requests: Vec<Request<T>>,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self { bytes: Vec::new(), spans: Vec::new(), requests: Vec::new() }
    }
}

impl<T> Batch<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    /// The bytes that the arguments take.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The memory that the batch holds on to.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.spans.capacity() * size_of::<Span>()
    }

    #[inline]
    pub fn args(&self, index: usize) -> Args<'_> {
        let request = &self.requests[index];
        Args::new(&self.bytes, &self.spans[request.first_span as usize..][..request.argc as usize])
    }

    /// The id that a native client gave the request.
    #[inline]
    pub fn id(&self, index: usize) -> u32 {
        self.requests[index].id
    }

    #[inline]
    pub fn note(&self, index: usize) -> &T {
        &self.requests[index].note
    }

    #[inline]
    pub fn notes(&self, indexes: Range<usize>) -> impl Iterator<Item = &T> + Clone {
        self.requests[indexes].iter().map(|request| &request.note)
    }

    /// Adds a copy of a request.
    #[inline]
    pub fn push(&mut self, args: Args<'_>, id: u32, note: T) {
        let (first_span, from, to) = (self.spans.len() as u32, args.spans[0].start, self.size());
        assert!(to + args.size() <= u32::MAX as usize, "a batch outgrew its offsets");
        self.bytes.extend_from_slice(&args.bytes[from as usize..][..args.size()]);
        self.spans.extend(args.spans.iter().map(|span| Span {
            start: span.start - from + to as u32,
            end: span.end - from + to as u32,
        }));
        self.requests.push(Request { first_span, argc: args.len() as u32, id, note });
    }

    /// Adds a request that is made of separate arguments.
    pub fn push_parts<'a>(&mut self, args: impl Iterator<Item = &'a [u8]>, note: T)
    where
        T: Copy,
    {
        let first_span = self.spans.len();
        for argument in args {
            self.push_argument(argument);
        }
        self.finish(first_span, 0, |_| note);
    }

    /// Adds an argument to the request that [`finish`](Self::finish) will end.
    #[inline]
    pub fn push_argument(&mut self, argument: &[u8]) {
        assert!(self.size() + argument.len() <= u32::MAX as usize, "a batch outgrew its offsets");
        self.spans.push(Span::new(self.size(), argument.len()));
        self.bytes.extend_from_slice(argument);
    }

    /// Ends a request whose arguments are the spans from `first_span` on.
    #[inline(always)]
    pub fn finish(&mut self, first_span: usize, id: u32, note: impl Fn(Args<'_>) -> T) {
        let args = Args::new(&self.bytes, &self.spans[first_span..]);
        let (argc, note) = (args.len() as u32, note(args));
        self.requests.push(Request { first_span: first_span as u32, argc, id, note });
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.requests.clear();
    }
}
