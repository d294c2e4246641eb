//! The native protocol of Heatsink, and [`tls`] beneath it. Neither opens a socket.
//!
//! A connection opens with a [`Hello`] and its [`Answer`]. After a welcome, both sides send
//! frames: `[data_len: u64][index_len: u32][data][index]`. The data section is raw byte strings
//! back to back, and the index is an rkyv archive that says what they mean.
//!
//! | Side | Writes with | Reads with |
//! |---|---|---|
//! | Client | [`RequestBuilder`] | [`reply_frame_len`], [`ReplyReader`] |
//! | Server | [`header`], [`write_reply_index`] | [`request_frame_len`], [`RequestFrame`] |
//!
//! ```
//! use heatsink_wire::{Framing, RequestBuilder, RequestFrame, request_frame_len};
//!
//! let mut builder = RequestBuilder::new();
//! builder.call(7, [&b"GET"[..], b"flats"]);
//! let mut bytes = Vec::new();
//! builder.finish(&mut bytes);
//!
//! assert_eq!(request_frame_len(&bytes)?, Framing::Complete(bytes.len()));
//! for call in RequestFrame::parse(&bytes)?.calls() {
//!     let args: Vec<_> = call.args.map(|(offset, len)| &bytes[offset..offset + len]).collect();
//!     assert_eq!((call.id, args), (7, vec![&b"GET"[..], b"flats"]));
//! }
//! # Ok::<(), heatsink_wire::WireError>(())
//! ```

mod archive;
mod error;
mod frame;
mod handshake;
mod reply;
mod request;
mod routing;
mod table;
pub mod tls;

pub use error::WireError;
pub use frame::{
    Framing, HEADER_LEN, MAX_ARG_LEN, MAX_ARGS, MAX_CALLS, MAX_REPLY_DATA, MAX_REPLY_ITEMS,
    MAX_REQUEST_DATA, header, reply_frame_len, request_frame_len,
};
pub use handshake::{Answer, Hello, MAGIC, VERSION, Welcome};
pub use reply::{Item, Message, Part, ReplyReader, write_reply_index};
pub use request::{Args, Call, Calls, RequestBuilder, RequestFrame};
pub use routing::{
    BUCKETS, MAX_ZONE_KEY_LEN, RoutingTable, SLOTS, bucket, bucket_of_slot, core_of, hash_tag, slot,
};
pub use table::{Learner, MAX_NODES, MAX_REPLICAS, Member, NodeId, Placement, Table};
