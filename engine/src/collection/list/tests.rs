use fastrand::Rng;

use super::*;
use crate::collection::contract;

fn contents(list: &List, range: Range<usize>, from: End) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    list.walk(range, from, |value| {
        all.push(value.to_vec());
        true
    });
    all
}

/// Makes one random edit to both, of up to `burst` elements, and compares them around it.
fn edit(
    list: &mut List,
    model: &mut Vec<Vec<u8>>,
    burst: usize,
    changes: &mut Changes<'_>,
    rng: &mut Rng,
) {
    let value = |rng: &mut Rng| match rng.u16(..600) {
        0 => vec![rng.u8(..); rng.usize(MAX_BYTES - 20..MAX_BYTES + 20)],
        1..6 => vec![rng.u8(..); rng.usize(..3000)],
        _ => rng.u32(..).to_be_bytes()[rng.usize(..=4)..].to_vec(),
    };
    let (count, anywhere) = (rng.usize(1..=burst), rng.usize(..=model.len()));
    let mut index = [0, model.len(), anywhere, anywhere][rng.usize(..4)];
    match rng.u8(..8) {
        0 | 1 if index < model.len() => {
            model[index] = value(rng);
            list.set(index, Value::Plain(&model[index]), changes);
        }
        2 | 3 => {
            let range = index.saturating_sub(count / 2)..model.len().min(index + count / 2 + 1);
            list.remove(range.clone(), changes);
            model.drain(range);
        }
        4 => {
            for index in (index..model.len().min(index + count)).rev().filter(|it| it % 8 > 0) {
                list.remove(index..index + 1, changes);
                model.remove(index);
            }
        }
        _ => {
            let onwards = usize::from(rng.bool());
            for _ in 0..count {
                model.insert(index, value(rng));
                list.insert(index, Value::Plain(&model[index]), changes);
                index += onwards;
            }
        }
    }
    assert_eq!(list.len(), model.len());
    let end = model.len().min(index + 100);
    let range = end.saturating_sub(200)..end;
    assert_eq!(contents(list, range.clone(), End::Left), model[range.clone()]);
    assert!(contents(list, range.clone(), End::Right).iter().eq(model[range].iter().rev()));
    if let Some(expected) = model.get(anywhere) {
        assert_eq!(*list.get(anywhere), **expected);
    }
}

#[test]
fn keeps_the_contract() {
    for (seed, burst) in [(1, 6), (2, 60)] {
        let mut model = Vec::new();
        contract::check(seed, 120, |list: &mut List, changes, rng| {
            edit(list, &mut model, burst, changes, rng);
        });
    }
}

#[test]
fn a_list_of_many_groups_agrees_with_a_vector() {
    let (mut list, mut model, rng) = (List::default(), Vec::new(), &mut Rng::with_seed(3));
    for _ in 0..250 {
        edit(&mut list, &mut model, 2000, &mut Changes::default(), rng);
    }
    assert!(model.len() > 20_000, "only {} elements", model.len());
    assert_eq!(contents(&list, 0..model.len(), End::Left), model);
    assert!(contents(&list, 0..model.len(), End::Right).iter().eq(model.iter().rev()));
    let mut copy = List::default();
    copy.set_header(&[LARGE]).unwrap();
    list.each_element(&mut |name, value| copy.set_element(name, Some(value)).unwrap());
    assert_eq!(contents(&copy, 0..model.len(), End::Left), model);
    list.remove(0..model.len(), &mut Changes::default());
    assert_eq!(list.footprint(), size_of::<List>());
}

fn names_reported(edit: impl FnOnce(&mut Changes<'_>)) -> usize {
    let mut changes = Changes { reported: Some(Vec::new()), ..Changes::default() };
    edit(&mut changes);
    changes.reported.unwrap().len()
}

#[test]
fn an_edit_reports_only_the_elements_concerned() {
    let (mut list, value) = (List::default(), Value::Plain(b"job"));
    (0..20_000).for_each(|_| list.push(End::Right, value, &mut Changes::default()));
    assert!(list.footprint() < 20_000 * 10, "{} bytes", list.footprint());
    assert_eq!(names_reported(|changes| list.push(End::Left, value, changes)), 1);
    assert_eq!(names_reported(|changes| list.push(End::Right, value, changes)), 1);
    assert_eq!(names_reported(|changes| list.insert(9000, value, changes)), 1);
    assert_eq!(names_reported(|changes| list.set(5000, value, changes)), 1);
    assert_eq!(names_reported(|changes| list.remove(7000..7003, changes)), 3);
    let crowded = names_reported(|changes| (0..5000).for_each(|_| list.insert(99, value, changes)));
    assert!(crowded < 5000 * 30, "{crowded} names for 5,000 insertions in one place");
}

#[test]
fn pushes_find_room_beside_the_outermost_ids() {
    let mut list = List::default();
    list.set_header(&[LARGE]).unwrap();
    list.set_element(&large::name(1), Some(b"b")).unwrap();
    list.set_element(&large::name(chunk::ID_LIMIT - 1), Some(b"c")).unwrap();
    list.push(End::Left, Value::Plain(b"a"), &mut Changes::default());
    list.push(End::Right, Value::Plain(b"d"), &mut Changes::default());
    assert_eq!(contents(&list, 0..4, End::Left), [b"a", b"b", b"c", b"d"]);
}
