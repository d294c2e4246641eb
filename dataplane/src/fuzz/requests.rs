//! The two protocols, from bytes to routed requests.

use heatsink_wire::{Hello, ReplyReader, RequestBuilder, Table};

use crate::commands::{Call, Resolved, table};
use crate::protocol::{Framing, Inbox, ProtocolError, Reply};

const SHARDS: usize = 3;

type Requests = Vec<Vec<Vec<u8>>>;

fn in_pieces(framing: Framing, input: &[u8], piece: usize) -> (Requests, Option<ProtocolError>) {
    let (mut inbox, mut requests) = (Inbox::default(), Requests::new());
    for piece in input.chunks(piece) {
        inbox.receive(piece);
        loop {
            if let Err(error) = inbox.decode(framing, |args| Resolved::new(args, SHARDS)) {
                return (requests, Some(error));
            } else if !inbox.has_request() {
                break;
            }
            for call in (0..inbox.batch.len()).map(|at| Call::of(&inbox.batch, at)) {
                // These look at the arguments before any handler has checked them.
                call.each_need(&mut 0, |_| {});
                call.element();
                call.without_secrets().for_each(drop);
                requests.push(call.args.from(0).map(<[u8]>::to_vec).collect());
            }
            inbox.next = inbox.batch.len();
        }
    }
    (requests, None)
}

/// However the bytes are cut up, they must give the same requests.
pub fn decode(framing: Framing, input: &[u8]) -> bool {
    let (requests, error) = in_pieces(framing, input, input.len().max(1));
    assert!(requests == in_pieces(framing, input, 1 + input.len() % 7).0);
    error.is_none() && !requests.is_empty()
}

/// The bytes also go to all else that reads from a native connection.
pub fn frames(input: &[u8]) -> bool {
    _ = (Hello::decode(input), Table::decode(input));
    if let Ok(mut reader) = ReplyReader::parse(input) {
        while reader.message().is_some() {
            while reader.part().is_some() {}
        }
    }
    decode(Framing::Native, input)
}

/// Each command, with arguments that many would take.
fn commands() -> impl Iterator<Item = Vec<&'static str>> {
    table::all().map(|command| {
        command.name.split('|').chain(["2", "1", "{a}b", "STREAMS", "k", "0"]).collect()
    })
}

pub fn in_resp() -> Vec<Vec<u8>> {
    let encode = |words: Vec<&str>| {
        let mut request = Reply::default();
        request.array(words.len());
        words.into_iter().for_each(|word| request.bulk(word));
        request.bytes
    };
    commands().map(encode).chain([b"SET \"a\\x41 b\" 'c'\r\nPING\n".to_vec()]).collect()
}

pub fn in_frames() -> Vec<Vec<u8>> {
    let encode = |words: Vec<&str>| {
        let (mut builder, mut frame) = (RequestBuilder::new(), Vec::new());
        builder.call(7, words);
        builder.call(8, ["GET", "key"]);
        builder.finish(&mut frame);
        frame
    };
    commands().step_by(8).map(encode).collect()
}
