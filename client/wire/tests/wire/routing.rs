use heatsink_wire::{BUCKETS, RoutingTable, bucket, core_of, slot};
use proptest::prelude::*;

#[test]
fn slots_are_those_of_redis() {
    assert_eq!(slot(b"123456789"), 0x31c3);
    assert_eq!(slot(b"foo"), 12182);
    assert_eq!(slot(b""), 0);
    assert_eq!(bucket(b"foo"), 12182 / 16);
}

#[test]
fn only_the_first_hash_tag_counts_and_only_if_it_is_not_empty() {
    let whole = |key: &[u8]| crc::Crc::<u16>::new(&crc::CRC_16_XMODEM).checksum(key) % 16_384;
    assert_eq!(slot(b"{user}.name"), whole(b"user"));
    assert_eq!(slot(b"a{b}{c}"), whole(b"b"));
    assert_eq!(slot(b"a{{b}}"), whole(b"{b"));
    for untagged in [&b"a{}{b}"[..], b"a{b", b"a}b{"] {
        assert_eq!(slot(untagged), whole(untagged));
    }
}

#[test]
fn the_table_agrees_with_core_of() {
    for cores in [1, 2, 3, 7, BUCKETS] {
        let table = RoutingTable::new(cores);
        assert!((0..BUCKETS as u16).all(|bucket| table.owner(bucket) == core_of(bucket, cores)));
        assert_eq!(table.core_of_key(b"foo"), 12182 / 16 % cores);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_checksum_is_xmodem_at_every_length(mut key in prop::collection::vec(any::<u8>(), 0..80)) {
        key.retain(|&byte| byte != b'{');
        let expected = crc::Crc::<u16>::new(&crc::CRC_16_XMODEM).checksum(&key) % 16_384;
        prop_assert_eq!(slot(&key), expected);
    }
}
