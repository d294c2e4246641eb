use heatsink_wire::{Answer, Hello, MAGIC, VERSION, WireError};
use proptest::prelude::*;

fn encoded(answer: &Answer) -> Vec<u8> {
    let mut bytes = Vec::new();
    answer.encode(&mut bytes);
    bytes
}

#[test]
fn a_hello_has_the_documented_bytes() {
    assert_eq!(&Hello::new(Some(2)).encode(), b"\xffHSK\r\n\x01\x00\x02\x00");
    assert_eq!(&Hello::new(None).encode(), b"\xffHSK\r\n\x01\x00\xff\xff");
}

#[test]
fn the_server_welcomes_or_says_why_not() {
    let core = |hello| match Answer::to(hello, 1, 3) {
        Answer::Welcome(welcome) => Ok(welcome.core),
        Answer::Refusal(message) => Err(message),
    };
    assert_eq!(core(Hello::new(None)), Ok(1));
    assert_eq!(core(Hello::new(Some(2))), Ok(2));
    assert!(core(Hello::new(Some(3))).unwrap_err().contains("no core 3"));
    assert!(core(Hello { version: 9, core: None }).unwrap_err().contains("version 9"));
}

#[test]
fn an_answer_split_at_any_byte_waits_for_the_rest() {
    for answer in [Answer::to(Hello::new(None), 0, 4), Answer::Refusal("não".into())] {
        let mut bytes = encoded(&answer);
        let len = bytes.len();
        assert!((0..len).all(|cut| Answer::decode(&bytes[..cut]) == Ok(None)));
        bytes.extend(b"next");
        assert_eq!(Answer::decode(&bytes), Ok(Some((answer, len))));
    }
}

#[test]
fn a_refusal_from_a_later_version_is_readable() {
    let mut bytes = encoded(&Answer::Refusal("too old".into()));
    bytes[MAGIC.len() + 1] = VERSION as u8 + 1;
    assert_eq!(Answer::decode(&bytes).unwrap().unwrap().0, Answer::Refusal("too old".into()));
}

#[test]
fn another_protocol_is_told_by_its_first_byte() {
    assert_eq!(Answer::decode(b"-"), Err(WireError::NotHeatsink));
    assert_eq!(Hello::decode(b"\xffX"), Err(WireError::NotHeatsink));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_hello_split_at_any_byte_waits_for_the_rest(version: u16, core in prop::option::of(0..u16::MAX)) {
        let hello = Hello { version, core };
        let bytes = hello.encode();
        prop_assert!((0..Hello::LEN).all(|cut| Hello::decode(&bytes[..cut]) == Ok(None)));
        prop_assert_eq!(Hello::decode(&bytes), Ok(Some(hello)));
    }

    #[test]
    fn a_damaged_welcome_never_routes_to_a_missing_core(at in 0..40usize, byte: u8) {
        let mut bytes = encoded(&Answer::to(Hello::new(None), 0, 4));
        bytes[at] = byte;
        if let Ok(Some((Answer::Welcome(welcome), _))) = Answer::decode(&bytes) {
            let cores = welcome.routing.cores();
            prop_assert!(usize::from(welcome.core) < cores);
            prop_assert!((0..1024).all(|bucket| welcome.routing.owner(bucket) < cores));
        }
    }
}
