//! The decoder for native request frames.

use heatsink_wire::{Framing, RequestFrame, WireError, request_frame_len};

use super::ProtocolError;
use super::batch::{Args, Batch, Request, Span};

impl From<WireError> for ProtocolError {
    fn from(error: WireError) -> Self {
        Self::Native(error.to_string())
    }
}

/// Takes one frame from `cursor` on, and returns whether all of it was there.
pub(super) fn decode<T>(
    batch: &mut Batch<T>,
    cursor: &mut usize,
    note: impl Fn(Args<'_>) -> T,
) -> Result<bool, ProtocolError> {
    let Batch { bytes, spans, requests } = batch;
    let Framing::Complete(len) = request_frame_len(&bytes[*cursor..])? else {
        return Ok(false);
    };
    for call in RequestFrame::parse(&bytes[*cursor..][..len])?.calls() {
        let first_span = spans.len();
        spans.extend(call.args.map(|(offset, len)| Span::new(*cursor + offset, len)));
        let args = Args::new(bytes, &spans[first_span..]);
        let (first_span, argc) = (first_span as u32, args.len() as u32);
        requests.push(Request { first_span, argc, id: call.id, note: note(args) });
    }
    *cursor += len;
    Ok(true)
}
