use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::collection::{Collection, contract};
use crate::row::Value;

type Model = BTreeMap<Id, Vec<Vec<u8>>>;

fn fields(rng: &mut Rng) -> Vec<Vec<u8>> {
    let mut fields = Vec::new();
    for index in 0..if rng.u8(..4) == 0 { rng.u8(1..4) } else { 2 } {
        let len = match rng.u8(..100) {
            0 => rng.usize(8_100..8_300),
            1..4 => rng.usize(100..3_000),
            _ => rng.usize(..6),
        };
        fields.push(if rng.u8(..20) == 0 { Vec::new() } else { vec![b'f', index] });
        fields.push(vec![rng.u8(..); len]);
    }
    fields
}

fn add(stream: &mut Stream, model: &mut Model, changes: &mut Changes<'_>, rng: &mut Rng) {
    let Id { ms, seq } = stream.history().last;
    let id = match rng.u8(..20) {
        0 => Id { ms: ms + rng.u64(1..1 << 40), seq: rng.u64(..u64::MAX / 2) },
        1..8 => Id { ms: ms + 1, seq: 0 },
        _ => Id { ms, seq: seq + 1 },
    };
    let fields = fields(rng);
    stream.add(id, fields.iter().map(Vec::as_slice), changes);
    model.insert(id, fields);
}

/// An entry's id, or one next to it.
fn any_id(model: &Model, rng: &mut Rng) -> Id {
    let id = model.keys().nth(rng.usize(..=model.len())).copied().unwrap_or(Id::MAX);
    [id.previous(), id.next(), None, None][rng.usize(..4)].unwrap_or(id)
}

fn compare(stream: &Stream, model: &Model, rng: &mut Rng) {
    let (entries, ids) = (stream.entries(), any_id(model, rng)..=any_id(model, rng));
    let read = |entry: Entry<'_>| (entry.id, entry.items().map(<[u8]>::to_vec).collect::<Vec<_>>());
    let wanted = model.iter().filter(|(id, _)| ids.contains(id));
    let wanted: Vec<_> = wanted.map(|(&id, fields)| (id, fields.clone())).collect();
    assert_eq!(entries.len(), model.len());
    assert_eq!(entries.range(ids.clone()).map(read).collect::<Vec<_>>(), wanted);
    assert!(
        entries.range(ids.clone()).rev().map(|it| it.id).eq(wanted.iter().rev().map(|it| it.0))
    );
    assert_eq!(entries.count(ids.clone(), 150), wanted.len().min(150));
    assert_eq!(entries.get(*ids.start()).map(|it| read(it).1).as_ref(), model.get(ids.start()));
    assert_eq!(entries.first().map(|it| it.id).as_ref(), model.keys().next());
    assert_eq!(entries.last().map(|it| it.id).as_ref(), model.keys().next_back());
    for (_, group) in stream.groups() {
        let held = group
            .consumers
            .iter()
            .flat_map(|(name, consumer)| consumer.pending.iter().map(move |&id| (id, name)));
        let mut held: Vec<_> = held.collect();
        held.sort();
        assert!(held.into_iter().eq(group.pending.iter().map(|(&id, it)| (id, &it.consumer))));
    }
}

fn trim(stream: &mut Stream, model: &mut Model, changes: &mut Changes<'_>, rng: &mut Rng) {
    let (threshold, due) = if rng.bool() {
        let most = rng.usize(..400);
        (Threshold::MaxLen(most), model.len().saturating_sub(most))
    } else {
        let least = any_id(model, rng);
        (Threshold::MinId(least), model.range(..least).count())
    };
    let roughly = rng.bool().then(|| rng.usize(1..300));
    let removed = stream.trim(Trim { threshold, roughly }, changes);
    match roughly {
        Some(most) => assert!(removed <= due.min(most) && removed + 100 > due.min(most)),
        None => assert_eq!(removed, due),
    }
    (0..removed).for_each(|_| drop(model.pop_first()));
}

fn edit_group(editor: &mut GroupEditor<'_, '_>, id: Id, rng: &mut Rng) {
    let (consumer, now) = (&b"xyz"[..rng.usize(..=3)], rng.u64(..1000));
    match rng.u8(..12) {
        0 => _ = editor.remove_consumer(consumer),
        1 => _ = editor.see(consumer, now),
        2 => editor.set_position(Position { last: id, read: rng.bool().then_some(now) }),
        3..5 => {
            let consumer = editor.activate(consumer, now);
            editor.assign(id, Pending { consumer, delivered: now, deliveries: rng.u64(..) });
        }
        5..8 => {
            let id = editor.group().pending.range(id..).next().map_or(id, |(&id, _)| id);
            assert_eq!(editor.group().pending.contains_key(&id), editor.acknowledge(id));
        }
        _ => _ = editor.deliver(rng.bool().then_some(consumer), now, |_| rng.u8(..12) > 0),
    }
}

#[test]
fn random_edits_match_a_model_and_keep_the_contract() {
    for seed in 0..3 {
        let mut model = Model::new();
        contract::check(seed, 250, |stream: &mut Stream, changes, rng| {
            let group = &b"ab"[..rng.usize(..=2)];
            match rng.u8(..40) {
                0..10 => (0..rng.u8(..30)).for_each(|_| add(stream, &mut model, changes, rng)),
                10..12 => trim(stream, &mut model, changes, rng),
                12..16 => {
                    let from = any_id(&model, rng);
                    let run = model.range(from..).map(|it| *it.0).take(rng.usize(..60));
                    for id in run.chain([from]).collect::<Vec<_>>() {
                        assert_eq!(stream.delete(id, changes), model.remove(&id).is_some());
                    }
                }
                16..19 => _ = stream.add_group(group, Position::default(), changes),
                19 => _ = stream.remove_group(group, changes),
                _ => {
                    let id = any_id(&model, rng);
                    stream.edit_group(group, changes, |editor| edit_group(editor, id, rng));
                }
            }
            compare(stream, &model, rng);
        });
    }
}

fn numbered(count: u64) -> Stream {
    let mut stream = Stream::default();
    for number in 0..count {
        let id = Id { ms: 1_800_000_000_000 + number / 4, seq: number % 4 };
        let fields = [&b"temperature"[..], &number.to_le_bytes()];
        stream.add(id, fields.into_iter(), &mut Changes::default());
    }
    stream
}

#[test]
fn an_entry_takes_little_more_than_its_values_and_gives_it_back() {
    let (mut stream, changes) = (numbered(10_000), &mut Changes::default());
    assert!(stream.footprint() < 10_000 * (8 + 10), "{}", stream.footprint());

    let full = stream.footprint();
    let ids: Vec<_> = stream.entries().range(Id::ZERO..=Id::MAX).map(|it| it.id).collect();
    for &id in ids.chunks(100).flat_map(|run| &run[1..]) {
        stream.delete(id, changes);
    }
    assert!(stream.footprint() < full / 4, "{} of {full}", stream.footprint());
    stream.trim(Trim { threshold: Threshold::MaxLen(0), roughly: None }, changes);
    assert_eq!(stream.footprint(), Stream::default().footprint());
}

#[test]
fn entries_that_are_restored_backwards_still_share_chunks() {
    let mut elements = Vec::new();
    numbered(1_000).each_element(&mut |name, value| elements.push((name.to_vec(), value.to_vec())));
    let mut stream = Stream::default();
    for (name, value) in elements.iter().rev() {
        stream.set_element(name, Some(value)).expect("its own element");
    }
    assert_eq!(stream.entries().chunks(), 10);
}

#[test]
fn a_write_reports_only_what_it_changed() {
    let mut stream = numbered(1_000);
    let mut reports = |edit: &dyn Fn(&mut Stream, &mut Changes<'_>)| {
        let mut changes = Changes { reported: Some(Vec::new()), ..Changes::default() };
        edit(&mut stream, &mut changes);
        changes.reported.map_or(0, |names| names.len())
    };
    let first = Id { ms: 1_800_000_000_000, seq: 0 };
    assert_eq!(reports(&|it, changes| _ = it.add_group(b"g", Position::default(), changes)), 1);
    let deliver = |editor: &mut GroupEditor<'_, '_>| editor.deliver(Some(b"c"), 1, |_| true);
    // Each pending entry, the consumer and the group.
    assert_eq!(reports(&|it, changes| _ = it.edit_group(b"g", changes, deliver)), 1_002);
    assert_eq!(
        reports(&|it, changes| _ = it.edit_group(b"g", changes, |g| g.acknowledge(first))),
        1
    );
    assert_eq!(reports(&|it, changes| _ = it.delete(first, changes)), 1);
    assert_eq!(reports(&|it, changes| it.add(Id::MAX, [&b"f"[..]; 2].into_iter(), changes)), 1);
}

#[test]
fn a_large_value_is_offered_for_sharing() {
    let (mut stream, large) = (numbered(1), vec![7; 100_000]);
    stream.add(Id::MAX, [&b"f"[..], &large].into_iter(), &mut Changes::default());
    let mut items = Vec::new();
    let entry = stream.entries().last().expect("it was added");
    entry.each_item(|item| items.push((item.len(), matches!(item, Value::Shared(_)))));
    assert_eq!(items, [(1, false), (100_000, true)]);
}
