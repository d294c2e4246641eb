use super::*;

#[test]
fn a_short_lasting_string_takes_only_its_key_and_value() {
    assert_eq!(Row::new(&[1; 16], Value::Plain(&[2; 64]), None).footprint(), 80);
    assert_eq!(Row::new(&[1; 16], Value::Plain(&[2; 64]), Some(7)).footprint(), 96);
}

#[test]
fn a_row_keeps_all_that_it_holds_through_every_change_of_form() {
    const LENGTHS: [usize; 14] = [0, 1, 7, 8, 9, 64, 127, 128, 500, 511, 512, 8064, 8192, 9000];
    let mut rng = fastrand::Rng::with_seed(6);
    let bytes = |rng: &mut fastrand::Rng| {
        let mut bytes = vec![0; LENGTHS[rng.usize(..LENGTHS.len())]];
        rng.fill(&mut bytes);
        bytes
    };
    for _ in 0..1_000 {
        let (key, mut value) = (bytes(&mut rng), bytes(&mut rng));
        let (mut deadline, mut stamp) = (None, 0);
        let standing = Standing { on_probation: rng.bool(), uses: rng.u8(..=Standing::MAX_USES) };
        let mut row = Row::new(&key, Value::Plain(&value), None);
        row.set_standing(standing);
        for _ in 0..8 {
            match rng.u8(..6) {
                0 => {
                    deadline = rng.bool().then(|| rng.u64(..1 << 50));
                    row.set_deadline(deadline);
                }
                1 => {
                    stamp = rng.u32(..2);
                    row.set_stamp(stamp);
                }
                2 => {
                    let offset = rng.usize(..=value.len());
                    value.resize(value.len().max(offset + 2), 0);
                    value[offset..][..2].copy_from_slice(b"ab");
                    row.splice(offset, b"ab");
                }
                _ => {
                    value = bytes(&mut rng);
                    row.set_value(Value::Plain(&value));
                }
            }
            assert!(row.key() == key && *row.value() == value);
            assert_eq!((row.deadline(), row.stamp(), row.standing()), (deadline, stamp, standing));
        }
    }
}
