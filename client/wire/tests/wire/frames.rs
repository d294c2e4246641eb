use bytes::Bytes;
use heatsink_wire::*;
use proptest::collection::vec;
use proptest::prelude::*;

type OwnedCall = (u32, Vec<Vec<u8>>);

fn calls() -> impl Strategy<Value = Vec<OwnedCall>> {
    vec((any::<u32>(), vec(vec(any::<u8>(), 0..12), 1..4)), 0..5)
}

fn request(calls: &[OwnedCall]) -> Vec<u8> {
    let (mut builder, mut bytes) = (RequestBuilder::new(), Vec::new());
    calls.iter().for_each(|(id, args)| builder.call(*id, args));
    builder.finish(&mut bytes);
    bytes
}

fn read_request(frame: &[u8]) -> Result<Vec<OwnedCall>, WireError> {
    let arg = |(offset, len): (usize, usize)| frame[offset..offset + len].to_vec();
    Ok(RequestFrame::parse(frame)?
        .calls()
        .map(|call| (call.id, call.args.map(arg).collect()))
        .collect())
}

fn value() -> impl Strategy<Value = Vec<Item>> {
    let leaf = prop_oneof![
        Just(Item::Nil),
        any::<i64>().prop_map(Item::Int),
        (0..9u32).prop_map(Item::Bytes),
        (0..9u32).prop_map(Item::Status),
        (0..9u32).prop_map(Item::Error),
        (-1e9..1e9).prop_map(Item::Double),
        any::<bool>().prop_map(Item::Bool),
    ];
    leaf.prop_map(|item| vec![item]).prop_recursive(3, 12, 4, |inner| {
        (vec(inner, 0..5), any::<bool>()).prop_map(|(values, keyed)| {
            let head = match (values.len() as u32, keyed) {
                (len, true) if len % 2 == 0 => Item::Map(len / 2),
                (len, true) => Item::Set(len),
                (len, false) => Item::Array(len),
            };
            [vec![head], values.concat()].concat()
        })
    })
}

/// The items of a frame, and the data that they take.
fn messages() -> impl Strategy<Value = (Vec<Item>, Vec<u8>)> {
    let message = prop_oneof![
        (any::<u32>(), any::<bool>(), value()).prop_map(|(id, hot, value)| [
            vec![Item::Reply { id, hot }],
            value
        ]
        .concat()),
        value().prop_map(|value| [vec![Item::Push], value].concat()),
        (0..9u32).prop_map(|len| vec![Item::Fatal(len)]),
    ];
    vec(message, 0..4).prop_flat_map(|messages| {
        let items = messages.concat();
        let len = |item: &Item| match *item {
            Item::Bytes(len) | Item::Status(len) | Item::Error(len) | Item::Fatal(len) => len,
            _ => 0,
        };
        let data = vec(any::<u8>(), items.iter().map(len).sum::<u32>() as usize);
        (Just(items), data)
    })
}

fn reply(items: &[Item], data: &[u8]) -> Vec<u8> {
    let mut bytes = [&[0; HEADER_LEN], data].concat();
    let index_len = write_reply_index(items, &mut bytes);
    bytes[..HEADER_LEN].copy_from_slice(&header(data.len() as u64, index_len));
    bytes
}

fn read_reply(frame: &[u8]) -> Result<(Vec<Item>, Vec<u8>), WireError> {
    let (mut reader, mut items, mut data) = (ReplyReader::parse(frame)?, Vec::new(), Vec::new());
    let mut keep = |bytes: &[u8]| {
        data.extend(bytes);
        bytes.len() as u32
    };
    while let Some(message) = reader.message() {
        items.push(match message {
            Message::Reply { id, hot } => Item::Reply { id, hot },
            Message::Push => Item::Push,
            Message::Fatal(text) => Item::Fatal(keep(text)),
        });
        items.extend(std::iter::from_fn(|| reader.part()).map(|part| match part {
            Part::Nil => Item::Nil,
            Part::Int(int) => Item::Int(int),
            Part::Bytes(bytes) => Item::Bytes(keep(bytes)),
            Part::Status(text) => Item::Status(keep(text)),
            Part::Error(text) => Item::Error(keep(text)),
            Part::Double(double) => Item::Double(double),
            Part::Bool(bool) => Item::Bool(bool),
            Part::Array(len) => Item::Array(len as u32),
            Part::Set(len) => Item::Set(len as u32),
            Part::Map(pairs) => Item::Map(pairs as u32),
        }));
    }
    Ok((items, data))
}

/// Cuts `stream` into frames as a receiver would that gets `step` bytes at a time.
fn receive(
    stream: &[u8],
    step: usize,
    measure: fn(&[u8]) -> Result<Framing, WireError>,
) -> Vec<Vec<u8>> {
    let (mut buffer, mut frames) = (Vec::new(), Vec::new());
    for chunk in stream.chunks(step) {
        buffer.extend(chunk);
        loop {
            match measure(&buffer).expect("the stream is well formed") {
                Framing::Complete(len) => frames.push(buffer.drain(..len).collect()),
                Framing::Partial(needed) => break assert!(needed > buffer.len()),
            }
        }
    }
    assert!(buffer.is_empty());
    frames
}

#[test]
fn frames_have_the_documented_bytes() {
    let get = request(&[(7, vec![b"GET".to_vec(), b"k".to_vec()])]);
    let words = [7, 2, 3, 1, -16, 1, -16, 2].map(i32::to_le_bytes);
    assert_eq!(get, [&header(4, 32)[..], b"GETk", words.as_flattened()].concat());

    let answer = reply(&[Item::Reply { id: 7, hot: true }, Item::Bytes(2)], b"hi");
    let index = b"\0\x07\0\0\0\x01\0\0\0\x05\x02\0\0\0\0\0\0\0\xee\xff\xff\xff\x02\0\0\0";
    assert_eq!(answer, [&header(2, 26)[..], b"hi", index].concat());
}

#[test]
fn a_frame_past_the_limits_is_refused_by_its_header() {
    let too_large = |result| matches!(result, Err(WireError::TooLarge { .. }));
    assert!(too_large(request_frame_len(&header(MAX_REQUEST_DATA as u64 + 1, 16))));
    assert!(too_large(request_frame_len(&header(0, u32::MAX))));
    assert!(too_large(reply_frame_len(&header(u64::MAX, 8))));
    assert_eq!(request_frame_len(&header(1 << 30, 16)), Ok(Framing::Partial((1 << 30) + 28)));
}

#[test]
fn calls_past_the_limits_are_refused() {
    let mut builder = RequestBuilder::new();
    while builder.has_room(1, 4) {
        builder.call(0, ["PING"]);
    }
    assert_eq!(builder.len(), MAX_CALLS);
    builder.call(0, ["PING"]);
    let mut bytes = Vec::new();
    builder.finish(&mut bytes);
    assert!(matches!(read_request(&bytes), Err(WireError::TooLarge { found: 65_537, .. })));

    assert_eq!(RequestBuilder::check([3, MAX_ARG_LEN]), Ok(MAX_ARG_LEN + 3));
    assert!(RequestBuilder::check([MAX_ARG_LEN + 1]).is_err());
    assert!(RequestBuilder::check([MAX_ARG_LEN; 3]).is_err());
    assert!(read_request(&request(&[(1, vec![])])).is_err());
}

#[test]
fn replies_with_the_wrong_shape_are_refused() {
    let head = Item::Reply { id: 1, hot: false };
    for (items, data) in [
        (&[head][..], &b""[..]),
        (&[Item::Nil], b""),
        (&[head, Item::Nil, Item::Nil], b""),
        (&[head, head, Item::Nil], b""),
        (&[head, Item::Map(1), Item::Nil], b""),
        (&[head, Item::Array(u32::MAX)], b""),
        (&[head, Item::Bytes(3)], b"ab"),
        (&[head, Item::Bytes(1)], b"ab"),
    ] {
        assert!(ReplyReader::parse(&reply(items, data)).is_err(), "{items:?}");
    }
}

#[test]
fn an_unread_value_is_skipped() {
    let items = [Item::Push, Item::Array(1), Item::Bytes(2), Item::Fatal(3)];
    let frame = reply(&items, b"abbye");
    let mut reader = ReplyReader::parse(&frame).unwrap();
    assert_eq!(reader.message(), Some(Message::Push));
    assert_eq!(reader.message(), Some(Message::Fatal(b"bye")));
    assert_eq!(reader.message(), None);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn requests_survive_any_split(sent in vec(calls(), 1..4), step in 1..40usize) {
        let stream: Vec<u8> = sent.iter().flat_map(|calls| request(calls)).collect();
        for step in [1, step] {
            let frames = receive(&stream, step, request_frame_len);
            let read: Vec<_> = frames.iter().map(|frame| read_request(frame).unwrap()).collect();
            prop_assert_eq!(&read, &sent);
        }
    }

    #[test]
    fn replies_survive_any_split(sent in vec(messages(), 1..4), step in 1..40usize) {
        let stream: Vec<u8> = sent.iter().flat_map(|(items, data)| reply(items, data)).collect();
        for step in [1, step] {
            let frames = receive(&stream, step, reply_frame_len);
            let read: Vec<_> = frames.iter().map(|frame| read_reply(frame).unwrap()).collect();
            prop_assert_eq!(&read, &sent);
        }
    }

    #[test]
    fn shared_arguments_make_the_same_frame(calls in calls()) {
        let (mut builder, mut bytes) = (RequestBuilder::new(), Vec::new());
        for (id, args) in &calls {
            builder.begin(*id);
            for arg in args {
                match arg.len() % 2 {
                    0 => builder.shared_arg(Bytes::from(arg.clone())),
                    _ => builder.arg(arg),
                }
            }
        }
        builder.finish(&mut bytes);
        prop_assert_eq!(bytes, request(&calls));
        prop_assert!(builder.is_empty());
    }

    #[test]
    fn any_bytes_in_an_envelope_are_refused_or_read(data in vec(any::<u8>(), 0..8), index in vec(prop_oneof![0..3u8, 240..=255u8], 0..48)) {
        let frame = [&header(data.len() as u64, index.len() as u32)[..], &data, &index].concat();
        for bytes in [&frame, &index] {
            if let Ok(calls) = read_request(bytes) {
                prop_assert!(calls.iter().all(|(_, args)| !args.is_empty()));
            }
            if let Ok((_, taken)) = read_reply(bytes) {
                prop_assert!(bytes[HEADER_LEN..].starts_with(&taken));
            }
        }
    }

    #[test]
    fn damage_to_any_byte_is_refused_or_still_adds_up(calls in calls(), (items, data) in messages(), flip in 1..=255u8) {
        let damaged = |frame: Vec<u8>| (0..frame.len()).map(move |at| {
            let mut frame = frame.clone();
            frame[at] ^= flip;
            frame
        });
        let data_of = |frame: &[u8]| {
            let len = u64::from_le_bytes(*frame.first_chunk().unwrap()) as usize;
            frame[HEADER_LEN..][..len].to_vec()
        };
        for frame in damaged(request(&calls)) {
            if let Ok(calls) = read_request(&frame) {
                let taken: Vec<u8> = calls.iter().flat_map(|(_, args)| args.concat()).collect();
                prop_assert_eq!(taken, data_of(&frame));
            }
        }
        for frame in damaged(reply(&items, &data)) {
            if let Ok((_, taken)) = read_reply(&frame) {
                prop_assert_eq!(taken, data_of(&frame));
            }
        }
    }
}
