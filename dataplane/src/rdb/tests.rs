//! Payloads that are old, damaged or hostile, with checksums that let them in.

use heatsink_engine::collection::Changes;
use heatsink_engine::collection::stream::{Id, Position, Stream};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const LIMIT: usize = 1 << 20;

fn read(body: &[u8]) -> Result<Option<Row>> {
    let of_valkey = body.first() == Some(&form::VALKEY_HASH_EXPIRING);
    let version = if of_valkey { VALKEY_VERSION } else { REDIS_VERSION };
    restore(&seal(body.to_vec(), version), b"key", None, 1, LIMIT)
}

fn body_of(row: &Row) -> Vec<u8> {
    let payload = dump(row, usize::MAX).unwrap();
    payload[..payload.len() - 10].to_vec()
}

/// A value in some form, and the same in the form that is written.
const SAMPLES: &[(&[u8], &[u8])] = &[
    (b"\x00\xc1\x18\xfc", b"\x00\x05-1000"),
    (b"\x00\xc3\x05\x08\x01ab\x80\x01", b"\x00\x08abababab"),
    (
        b"\x0a\x16\x16\0\0\0\x11\0\0\0\x03\0\0\x02ab\x04\xfe\x9c\x03\xc0\0\x01\xff",
        b"\x01\x03\x02ab\x04-100\x03256",
    ),
    (b"\x0e\x01\x0d\x0d\0\0\0\x0a\0\0\0\x01\0\0\xf8\xff", b"\x01\x01\x017"),
    (b"\x12\x02\x01\x01a\x02\x0a\x0a\0\0\0\x01\0\xdf\xff\x02\xff", b"\x01\x02\x01a\x02-1"),
    (b"\x0b\x0c\x02\0\0\0\x02\0\0\0\xff\xff\x05\0", b"\x02\x02\x02-1\x015"),
    (b"\x14\x0a\x0a\0\0\0\x01\0\x81m\x02\xff", b"\x02\x01\x01m"),
    (b"\x03\x01\x01m\x031.5", b"\x05\x01\x01m\0\0\0\0\0\0\xf8\x3f"),
    (b"\x0c\x10\x10\0\0\0\x0d\0\0\0\x02\0\0\x01m\x03\xf3\xff", b"\x05\x01\x01m\0\0\0\0\0\0\0\x40"),
    (b"\x0d\x10\x10\0\0\0\x0d\0\0\0\x02\0\0\x01f\x03\xf3\xff", b"\x04\x01\x01f\x012"),
    (b"\x18\x09\0\0\0\0\0\0\0\x01\x02\x01f\x01v", b"\x16\x01\x01f\x01v\x0a\0\0\0\0\0\0\0"),
    (
        b"\x19\x09\0\0\0\0\0\0\0\x0e\x0e\0\0\0\x03\0\x81f\x02\x01\x01\x09\x01\xff",
        b"\x16\x01\x01f\x011\x09\0\0\0\0\0\0\0",
    ),
];

fn bodies() -> Vec<Vec<u8>> {
    let (mut stream, changes) = (Stream::default(), &mut Changes::default());
    for (ms, name) in [(1, b"a"), (2, b"a"), (300, b"b")] {
        stream.add(Id { ms, seq: 1 }, [&name[..], b"value"].into_iter(), changes);
    }
    stream.add_group(b"group", Position { last: Id::ZERO, read: None }, changes);
    stream.edit_group(b"group", changes, |group| {
        group.activate(b"consumer", 5);
        group.deliver(Some(b"consumer"), 5, |_| true);
    });
    let stream = body_of(&Row::of_collection(b"key", Box::new(stream), None));
    let samples = SAMPLES.iter().flat_map(|it| [it.0.to_vec(), it.1.to_vec()]);
    samples.chain(std::iter::repeat_n(stream, 10)).collect()
}

#[test]
fn every_form_reads_as_its_plain_one() {
    for (body, plain) in SAMPLES {
        assert_eq!(read(body).map(|row| body_of(&row.unwrap())).as_deref(), Ok(*plain));
    }
}

#[test]
fn a_cut_value_or_a_wrong_checksum_is_an_error() {
    for body in bodies() {
        assert!(read(&body).is_ok());
        (0..body.len())
            .for_each(|len| assert_eq!(read(&body[..len]).err(), Some(Error::Malformed)));
        let payload = seal(body, COMMON_VERSION);
        for at in 0..payload.len() {
            let mut damaged = payload.clone();
            damaged[at] ^= 1;
            assert_eq!(restore(&damaged, b"key", None, 1, LIMIT).err(), Some(Error::Envelope));
        }
    }
}

#[test]
fn a_small_payload_cannot_become_a_large_value() {
    let mut out = Output::new(usize::MAX);
    let packed = [&b"\x00x"[..], &b"\xe0\xff\x00".repeat(100)].concat();
    out.raw(&[form::LIST]);
    out.length(100);
    for _ in 0..100 {
        out.raw(&[0xc3]);
        out.length(packed.len() as u64);
        out.length(1 + 264 * 100);
        out.raw(&packed);
    }
    assert_eq!(read(&out.finish().unwrap()).err(), Some(Error::TooLarge(LIMIT)));
    for form in 0..=u8::MAX {
        assert!(read(&[&[form, 0x81][..], &[0xff; 8]].concat()).is_err());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_value_is_refused_or_is_small_and_sound(
        mut body in prop::sample::select(bodies()),
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>(), 0..6), 1..4),
    ) {
        for (place, byte, kind) in edits {
            let at = place.index(body.len());
            match kind {
                0 => body.insert(at, byte),
                1 => _ = body.splice(at..=at, [0x81, byte, 255, 255, 255, 255, 255, 255, 255]),
                2 => body[at] = byte % 28,
                _ => body[at] = byte,
            }
        }
        if let Ok(Some(row)) = read(&body) {
            prop_assert!(row.footprint() < 64 << 10);
            let again = read(&body_of(&row)).unwrap().unwrap();
            prop_assert_eq!(body_of(&again).len(), body_of(&row).len());
        }
    }
}
