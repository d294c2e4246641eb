//! Properties of both decoders.

use heatsink_wire::RequestBuilder;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

type Requests = Vec<Vec<Vec<u8>>>;

/// Feeds `input` in pieces that end at `cuts`, and returns all that is decoded.
fn decode(framing: Framing, input: &[u8], cuts: &[usize]) -> (Requests, Option<ProtocolError>) {
    let mut ends: Vec<_> = cuts.iter().map(|cut| cut % (input.len() + 1)).collect();
    ends.push(input.len());
    ends.sort_unstable();
    let (mut inbox, mut requests, mut start) = (Inbox::default(), Requests::new(), 0);
    for end in ends {
        inbox.receive(&input[std::mem::replace(&mut start, end)..end]);
        loop {
            if let Err(error) = inbox.decode(framing, |_| ()) {
                return (requests, Some(error));
            }
            if !inbox.has_request() {
                break;
            }
            let args = |index| inbox.batch.args(index).from(0).map(<[u8]>::to_vec).collect();
            requests.extend((0..inbox.batch.len()).map(args));
            inbox.next = inbox.batch.len();
        }
    }
    (requests, None)
}

fn encode(framing: Framing, requests: &Requests) -> Vec<u8> {
    let (mut reply, mut builder) = (Reply::default(), RequestBuilder::new());
    for (id, args) in requests.iter().enumerate() {
        if framing == Framing::Resp {
            reply.array(args.len());
            args.iter().for_each(|arg| reply.bulk(arg));
        } else {
            builder.call(id as u32, args);
            if id % 3 == 2 || id + 1 == requests.len() {
                builder.finish(&mut reply.bytes);
            }
        }
    }
    reply.bytes
}

fn framing() -> impl Strategy<Value = Framing> {
    prop_oneof![Just(Framing::Resp), Just(Framing::Native)]
}

fn requests() -> impl Strategy<Value = Requests> {
    vec(vec(vec(any::<u8>(), 0..120), 1..12), 0..8)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn requests_survive_any_split(framing in framing(), sent in requests(), cuts in vec(any::<usize>(), 0..20)) {
        let input = encode(framing, &sent);
        prop_assert_eq!(decode(framing, &input, &cuts), (sent.clone(), None));
        let every_byte: Vec<_> = (0..input.len()).collect();
        prop_assert_eq!(decode(framing, &input, &every_byte), (sent, None));
    }

    #[test]
    fn damaged_requests_read_the_same_however_split(
        framing in framing(),
        sent in requests(),
        damage in vec(any::<(usize, u8)>(), 1..4),
        cuts in vec(any::<usize>(), 1..20),
    ) {
        let mut input = encode(framing, &sent);
        input.push(b'\n');
        for (at, byte) in damage {
            let at = at % input.len();
            input[at] = byte;
        }
        prop_assert_eq!(decode(framing, &input, &cuts), decode(framing, &input, &[]));
    }

    #[test]
    fn any_bytes_read_the_same_however_split(
        framing in framing(),
        input in vec(prop_oneof![any::<u8>(), prop::sample::select(&b"*$\r\n\r\n-0012 \"'\\x"[..])], 0..200),
    ) {
        let every_byte: Vec<_> = (0..input.len()).collect();
        prop_assert_eq!(decode(framing, &input, &every_byte), decode(framing, &input, &[]));
    }
}

#[test]
fn inline_requests_undo_quotes_and_skip_blank_lines() {
    let (requests, error) =
        decode(Framing::Resp, b"\r\nSET \"a\\x20\\n\" 'it\\'s' \"\"\r\nPING\n", &[]);
    assert_eq!(error, None);
    assert_eq!(requests, [vec![&b"SET"[..], b"a \n", b"it's", b""], vec![b"PING"]]);
}

#[test]
fn requests_before_a_fault_still_run() {
    for (fault, expected) in [
        (&b"*x\r\n"[..], ProtocolError::ArgumentCount),
        (b"*1\r\n$-1\r\n", ProtocolError::ArgumentLength),
        (b"*1\r\n$536870913\r\n", ProtocolError::ArgumentTooLong),
        (b"*2\r\n$1\r\na\r\n:1\r\n", ProtocolError::ExpectedBulk(b':')),
        (b"*1\r\n$1\r\nabc", ProtocolError::ExpectedLineEnd),
        (b"GET \"a\r\n", ProtocolError::UnbalancedQuotes),
        (&[b'a'; 65_537], ProtocolError::InlineTooLong),
        (b"GET / HTTP/1.1\r\nFLUSHALL\r\n", ProtocolError::Http),
        (b"SET /key HTTP/1.1\r\n", ProtocolError::Http),
    ] {
        let (requests, error) = decode(Framing::Resp, &[b"PING\r\n", fault].concat(), &[]);
        assert_eq!((requests, error), (vec![vec![b"PING".to_vec()]], Some(expected)));
    }
}
