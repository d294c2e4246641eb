use std::convert::Infallible;

use heatsink_engine::Head;

use super::*;

const HEAD: Head<'static> =
    Head { db: 3, key: b"key", kind: 0, has_elements: false, deadline: None, value: b"value" };

const PIECES: [Piece<'static>; 4] = [
    Piece::Key(Head { kind: 4, has_elements: true, deadline: Some(7), ..HEAD }),
    Piece::Element(b"name", b""),
    Piece::Key(Head { db: SYSTEM_DB, key: b"", ..HEAD }),
    Piece::Key(HEAD),
];

fn blocks(pieces: &[Piece<'_>]) -> Vec<Vec<u8>> {
    let mut blocks = Vec::new();
    let mut encoder = Encoder::new(|block| {
        blocks.push(block);
        Ok::<_, Infallible>(())
    });
    let Ok(()) = pieces.iter().try_for_each(|&piece| encoder.add(piece));
    let Ok(()) = encoder.finish();
    blocks
}

fn packed<B: AsRef<[u8]>>(blocks: impl IntoIterator<Item = B>) -> Vec<Vec<u8>> {
    let mut packer = Packer::default();
    blocks.into_iter().map(|block| packer.pack(block.as_ref())).collect()
}

/// [`PIECES`] in blocks of a few bytes.
fn small_blocks() -> Vec<Vec<u8>> {
    packed(blocks(&PIECES)[0].chunks(7))
}

fn verify(file: &[u8]) -> Result<Counts, ReadError> {
    read(file, |_| Ok(()))
}

#[test]
fn pieces_come_back_wherever_blocks_end() {
    let (mut random, mut noise) = (fastrand::Rng::with_seed(1), vec![0; 3 * BLOCK_BYTES]);
    random.fill(&mut noise);
    for len in (BLOCK_BYTES - 24..BLOCK_BYTES).step_by(3).chain([noise.len()]) {
        let large = Piece::Key(Head { value: &noise[..len], ..HEAD });
        let pieces = [&[large], &PIECES[..]].concat();
        let mut expected = pieces.iter();
        let counts = read(&packed(blocks(&pieces)).concat()[..], |piece| {
            assert!(expected.next() == Some(&piece));
            Ok::<_, ReadError>(())
        });
        assert_eq!(counts.unwrap(), Counts { keys: 3, system_rows: 1, elements: 1 });
    }
}

#[test]
fn every_cut_is_refused_as_one() {
    let file = small_blocks().concat();
    assert!(verify(&file).is_ok());
    for len in 0..file.len() {
        assert!(matches!(verify(&file[..len]), Err(ReadError::CutOff)), "{len} bytes");
    }
}

#[test]
fn every_flipped_bit_is_refused_before_a_wrong_piece_is_passed_on() {
    let file = small_blocks().concat();
    for bit in 0..file.len() * 8 {
        let (mut flipped, mut expected) = (file.clone(), PIECES.iter());
        flipped[bit / 8] ^= 1 << (bit % 8);
        let outcome = read(&flipped[..], |piece| {
            assert_eq!(expected.next(), Some(&piece));
            Ok(())
        });
        match outcome {
            Err(ReadError::Foreign) => assert!(bit / 8 < SIGNATURE.len()),
            Err(ReadError::Damaged { offset, .. }) => assert!(offset as usize <= bit / 8),
            other => panic!("bit {bit}: {other:?}"),
        }
    }
}

#[test]
fn blocks_that_are_missing_moved_or_added_are_refused() {
    let edits: [fn(&mut Vec<Vec<u8>>); 3] =
        [|it| _ = it.remove(2), |it| it.swap(2, 3), |it| it.push(vec![0])];
    for edit in edits {
        let mut blocks = small_blocks();
        edit(&mut blocks);
        assert!(matches!(verify(&blocks.concat()), Err(ReadError::Damaged { .. })));
    }
}

#[test]
fn a_newer_format_is_named() {
    let header = [&SIGNATURE[..], &2u32.to_le_bytes()].concat();
    let file = [&header[..], &crc32fast::hash(&header).to_le_bytes()].concat();
    assert!(matches!(verify(&file), Err(ReadError::Newer(2))));
}

#[test]
fn wrong_entries_behind_right_checksums_are_refused() {
    let whole = blocks(&PIECES).remove(0);
    let mut miscounted = whole.clone();
    *miscounted.last_mut().unwrap() = 1;
    let cases = [
        (miscounted, "other counts"),
        ([&whole[..], &[END]].concat(), "follow the end mark"),
        (blocks(&[PIECES[3], PIECES[1]]).remove(0), "out of place"),
        (blocks(&[Piece::Key(Head { db: 17, ..HEAD })]).remove(0), "unknown database"),
        (vec![KEY, 0, 0, 0, 0xff, 0xff, 0xff, 0xff], "too long"),
    ];
    for (block, problem) in cases {
        let error = verify(&packed([block]).concat()).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}
