//! Checks that a type keeps the promises of [`Collection`].

use std::collections::BTreeMap;

use fastrand::Rng;

use super::{Changes, Collection};

/// Each name that an edit reported, with what its `old` closure gave, in order.
pub(crate) type Reported = Vec<(Vec<u8>, Option<Vec<u8>>)>;

/// All that is stored of a collection.
#[derive(Debug, PartialEq)]
struct Stored {
    header: Vec<u8>,
    elements: BTreeMap<Vec<u8>, Vec<u8>>,
}

fn stored(collection: &dyn Collection) -> Stored {
    let (mut header, mut elements) = (Vec::new(), BTreeMap::new());
    collection.header(&mut header);
    collection.each_element(&mut |name, value| {
        assert!(elements.insert(name.to_vec(), value.to_vec()).is_none(), "a name came twice");
    });
    assert!(!collection.is_compact() || elements.is_empty(), "compact, yet with elements");
    Stored { header, elements }
}

fn element(collection: &dyn Collection, name: &[u8]) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    collection.element(name, &mut value).then_some(value)
}

fn rebuild<C: Collection + Default>(from: &Stored, rng: &mut Rng) -> C {
    let mut elements: Vec<_> = from.elements.iter().collect();
    rng.shuffle(&mut elements);
    let mut collection = C::default();
    collection.set_header(&from.header).expect("its own header");
    for (name, value) in elements {
        collection.set_element(name, Some(value)).expect("its own element");
    }
    collection
}

fn apply(to: &mut dyn Collection, header: &[u8], elements: &Reported) {
    to.set_header(header).expect("its own header");
    for (name, value) in elements {
        to.set_element(name, value.as_deref()).expect("its own element");
    }
}

/// Makes `rounds` rounds of a few calls of `edit` each, starting from an empty collection, and
/// checks the contract after every round. The edits should take it past its compact form.
///
/// Now and then the collection is swapped for one that was rebuilt, caught up or undone, so an
/// `edit` that keeps a model also checks that those behave like the original. A collection that
/// an edit leaves void is swapped for an empty one, as a shard would do.
pub(crate) fn check<C: Collection + Default>(
    seed: u64,
    rounds: usize,
    mut edit: impl FnMut(&mut C, &mut Changes<'_>, &mut Rng),
) {
    println!("contract seed {seed}");
    let rng = &mut Rng::with_seed(seed);
    let (mut live, mut was_large) = (C::default(), false);
    for round in 0..rounds {
        let (before, compact, footprint) = (stored(&live), live.is_compact(), live.footprint());
        let older = live.duplicate();
        let mut changes = Changes { reported: Some(Vec::new()), ..Changes::default() };
        for _ in 0..rng.usize(1..=4) {
            edit(&mut live, &mut changes, rng);
            if live.is_void() {
                break;
            }
        }
        if live.is_void() {
            live = C::default();
            continue;
        }
        let after = stored(&live);
        assert_eq!(stored(&*older), before, "round {round}: a duplicate differs");
        assert!(changes.any || after == before, "round {round}: a change was not reported");
        assert!(changes.any || live.footprint() == footprint, "round {round}: footprint moved");
        assert!(compact || !live.is_compact(), "round {round}: it became compact again");
        was_large |= !live.is_compact();

        let mut twin: C = rebuild(&after, rng);
        assert_eq!(stored(&twin), after, "round {round}: rebuilt, it differs");
        assert_eq!(twin.is_compact(), live.is_compact());
        if !compact {
            let mut undo = changes.reported.take().expect("it was set above");
            let mut redo: Reported =
                undo.iter().map(|(name, _)| (name.clone(), element(&live, name))).collect();
            for (name, value) in &redo {
                assert_eq!(value.as_ref(), after.elements.get(name), "round {round}: element");
            }
            rng.shuffle(&mut redo);
            undo.reverse();
            apply(&mut twin, &before.header, &undo);
            assert_eq!(stored(&twin), before, "round {round}: undone, it differs");
            apply(&mut twin, &after.header, &redo);
            assert_eq!(stored(&twin), after, "round {round}: caught up, it differs");
        }
        if round % 8 == 0 {
            damage::<C>(&after, rng);
            shed(live.duplicate(), &after);
        }
        if rng.u8(..8) == 0 {
            live = twin;
        }
    }
    assert!(was_large, "the edits never left the compact form");
}

fn shed(mut collection: Box<dyn Collection>, stored: &Stored) {
    let most = stored.header.len() + 2 * stored.elements.len() + 1024;
    assert!((0..most).any(|_| collection.shed() == 0), "shedding does not end");
}

fn mangle(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(..3) {
        let (at, any) = (rng.usize(..=bytes.len()), rng.u8(..));
        let byte = [0, 1, 0x7f, 0x80, 0xff, any][rng.usize(..6)];
        match rng.u8(..4) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, byte),
            _ => bytes.iter_mut().skip(at).take(rng.usize(1..=8)).for_each(|it| *it = byte),
        }
    }
    bytes
}

/// Damaged bytes are refused, or leave something that can be stored and freed.
fn damage<C: Collection + Default>(from: &Stored, rng: &mut Rng) {
    let elements: Vec<_> = from.elements.iter().take(200).collect();
    for _ in 0..8 {
        let mut collection = C::default();
        let mut accepted = collection.set_header(&mangle(&from.header, rng)).is_ok();
        for _ in 0..12 {
            let (name, value) = match rng.choice(&elements) {
                Some((name, value)) => (mangle(name, rng), mangle(value, rng)),
                None => (mangle(&[0; 8], rng), mangle(&[0; 8], rng)),
            };
            let value = (rng.u8(..4) > 0).then_some(&value[..]);
            accepted &= collection.set_element(&name, value).is_ok();
        }
        if rng.bool() {
            accepted &= collection.set_header(&mangle(&from.header, rng)).is_ok();
        }
        if accepted {
            shed(collection.duplicate(), &stored(&collection));
        }
    }
}
