//! A short sequence of byte strings in one buffer: the compact form of most collections.
//!
//! Each item has its length on both sides, so the sequence can be walked from either end. A
//! length below 255 is one byte. Any other is the byte 255 on the outside and a little-endian
//! `u32` on the inside.

use super::Malformed;

/// The most items, or pairs of items, that a compact collection should hold.
pub const MAX_ITEMS: usize = 128;
/// The most bytes that a compact collection should hold.
pub const MAX_BYTES: usize = 8 << 10;

const LONG: u8 = u8::MAX;
const LONG_LENGTH_BYTES: usize = 5;

/// Where an item starts, or the sequence ends. An edit moves the places after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(usize);

impl Place {
    /// The start of any sequence.
    pub const START: Self = Self(0);
}

/// The sequence. Edits and searches take time in proportion to its size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Packed {
    bytes: Vec<u8>,
    len: usize,
}

/// How many bytes the length of an item takes, on each side.
#[inline]
fn margin(length: usize) -> usize {
    if length < usize::from(LONG) { 1 } else { LONG_LENGTH_BYTES }
}

/// Fills `room`, which has the size that [`Packed::size_of`] gives.
#[inline]
fn encode(item: &[u8], room: &mut [u8]) {
    let (margin, last) = (margin(item.len()), room.len() - 1);
    room[margin..margin + item.len()].copy_from_slice(item);
    if margin == 1 {
        (room[0], room[last]) = (item.len() as u8, item.len() as u8);
    } else {
        let length = u32::try_from(item.len()).expect("no value reaches 4 GB").to_le_bytes();
        (room[0], room[last]) = (LONG, LONG);
        room[1..margin].copy_from_slice(&length);
        room[last - length.len()..last].copy_from_slice(&length);
    }
}

/// The first item of `bytes`, and what follows it.
#[inline]
fn split_first(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, margin) = match *bytes.first()? {
        LONG => (u32::from_le_bytes(*bytes[1..].first_chunk()?) as usize, LONG_LENGTH_BYTES),
        short => (usize::from(short), 1),
    };
    let (whole, rest) = bytes.split_at_checked(length + 2 * margin)?;
    Some((&whole[margin..margin + length], rest))
}

/// The last item of `bytes`, and what precedes it.
#[inline]
fn split_last(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, margin) = match bytes.split_last()? {
        (&LONG, inner) => (u32::from_le_bytes(*inner.last_chunk()?) as usize, LONG_LENGTH_BYTES),
        (&short, _) => (usize::from(short), 1),
    };
    let (rest, whole) = bytes.split_at(bytes.len().checked_sub(length + 2 * margin)?);
    Some((&whole[margin..margin + length], rest))
}

impl Packed {
    pub(super) fn prefetch(&self, ahead: super::Prefetch) {
        ahead.buffer(&self.bytes);
    }

    /// Takes on what [`Packed::as_bytes`] gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        let (mut rest, mut len) = (bytes, 0);
        while !rest.is_empty() {
            let (item, after) = split_first(rest).ok_or(Malformed)?;
            let whole = &rest[..rest.len() - after.len()];
            let mirrored = split_last(whole).is_some_and(|(it, _)| std::ptr::eq(it, item));
            if !mirrored || whole.len() != Self::size_of(item) {
                return Err(Malformed);
            }
            (rest, len) = (after, len + 1);
        }
        Ok(Self { bytes: bytes.to_vec(), len })
    }

    /// The stored form.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// How many bytes `item` adds to the stored form.
    #[inline]
    pub fn size_of(item: &[u8]) -> usize {
        item.len() + 2 * margin(item.len())
    }

    /// How many bytes are allocated.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.bytes.capacity()
    }

    /// How many items there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The place after the last item.
    #[inline]
    pub fn end(&self) -> Place {
        Place(self.bytes.len())
    }

    /// The items, from either end.
    #[inline]
    pub fn iter(&self) -> Items<'_> {
        self.iter_from(Place::START)
    }

    /// The items from `place` on.
    #[inline]
    pub fn iter_from(&self, place: Place) -> Items<'_> {
        self.between(place, self.end())
    }

    /// The items from `start` up to, and without, the one at `end`.
    #[inline]
    pub fn between(&self, start: Place, end: Place) -> Items<'_> {
        Items { rest: &self.bytes[start.0..end.0], at: start.0 }
    }

    /// The items two at a time, each pair with the place of its first.
    #[inline]
    pub fn pairs(&self) -> impl Iterator<Item = (Place, &[u8], &[u8])> + Clone {
        let mut items = self.iter();
        std::iter::from_fn(move || Some((items.place(), items.next()?, items.next()?)))
    }

    /// The item at `place`, which must not be the end.
    #[inline]
    pub fn get(&self, place: Place) -> &[u8] {
        self.iter_from(place).next().expect("an item starts at this place")
    }

    /// The place `count` items after `place`, or else the end.
    #[inline]
    pub fn after(&self, place: Place, count: usize) -> Place {
        let mut items = self.iter_from(place);
        items.by_ref().take(count).for_each(drop);
        items.place()
    }

    /// The place of the item with this index, or else the end. It walks from the nearer end.
    #[inline]
    pub fn place(&self, index: usize) -> Place {
        if index <= self.len / 2 {
            return self.after(Place::START, index);
        }
        let mut items = self.iter();
        items.by_ref().rev().take(self.len.saturating_sub(index)).for_each(drop);
        items.end()
    }

    /// The place of the first item that equals `wanted`.
    #[inline]
    pub fn find(&self, wanted: &[u8]) -> Option<Place> {
        let mut items = self.iter();
        loop {
            let place = items.place();
            if items.next()? == wanted {
                return Some(place);
            }
        }
    }

    /// The place of the first pair that starts with `wanted`, and the second item of that pair.
    #[inline]
    pub fn find_pair(&self, wanted: &[u8]) -> Option<(Place, &[u8])> {
        self.pairs().find(|(_, first, _)| *first == wanted).map(|(at, _, second)| (at, second))
    }

    /// Appends an item.
    #[inline]
    pub fn push(&mut self, item: &[u8]) {
        self.insert(self.end(), item);
    }

    /// Puts an item before the one at `place`, and returns the place after the new item.
    #[inline]
    pub fn insert(&mut self, place: Place, item: &[u8]) -> Place {
        let size = Self::size_of(item);
        encode(item, self.resize(place, place, size));
        self.len += 1;
        Place(place.0 + size)
    }

    /// Changes the item at `place`, which must not be the end.
    #[inline]
    pub fn replace(&mut self, place: Place, item: &[u8]) {
        let end = Place(place.0 + Self::size_of(self.get(place)));
        encode(item, self.resize(place, end, Self::size_of(item)));
    }

    /// Removes `count` items from `place` on, or as many as there are.
    #[inline]
    pub fn remove(&mut self, place: Place, count: usize) {
        let mut items = self.iter_from(place);
        let (removed, end) = (items.by_ref().take(count).count(), items.place());
        self.len -= removed;
        self.resize(place, end, 0);
    }

    /// Removes the items from `place` on, and returns them.
    pub fn split_off(&mut self, place: Place) -> Self {
        let len = self.iter_from(place).count();
        let tail = Self { bytes: self.bytes[place.0..].to_vec(), len };
        self.len -= len;
        self.resize(place, self.end(), 0);
        tail
    }

    /// Appends the items of another.
    pub fn append(&mut self, other: &Self) {
        self.resize(self.end(), self.end(), other.bytes.len()).copy_from_slice(&other.bytes);
        self.len += other.len;
    }

    /// Gives back the memory that was kept for growth.
    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
    }

    /// Makes the bytes between two places `size` long, and returns them to be filled.
    #[inline]
    fn resize(&mut self, Place(start): Place, Place(end): Place, size: usize) -> &mut [u8] {
        let old = self.bytes.len();
        let new = old - (end - start) + size;
        // Growing by half wastes less than a vector's doubling, and one huge item gets no slack.
        let roomy = new + (new / 2).clamp(16, MAX_BYTES);
        if new > self.bytes.capacity() {
            self.bytes.reserve_exact(roomy - old);
        }
        if new > old {
            self.bytes.resize(new, 0);
        }
        if new != old && end != old {
            self.bytes.copy_within(end..old, start + size);
        }
        if new < old {
            self.bytes.truncate(new);
            if self.bytes.capacity() > 4 * roomy.max(64) {
                self.bytes.shrink_to(roomy);
            }
        }
        &mut self.bytes[start..start + size]
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Packed {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut packed = Self::default();
        items.into_iter().for_each(|item| packed.push(item.as_ref()));
        packed
    }
}

/// Walks a [`Packed`].
#[derive(Clone, Debug, Default)]
pub struct Items<'a> {
    rest: &'a [u8],
    at: usize,
}

impl Items<'_> {
    /// The place of the item that `next` would give.
    #[inline]
    pub fn place(&self) -> Place {
        Place(self.at)
    }

    /// The place after the items that are left: that of the item that `next_back` last gave.
    #[inline]
    pub fn end(&self) -> Place {
        Place(self.at + self.rest.len())
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (item, rest) = split_first(self.rest)?;
        self.at += self.rest.len() - rest.len();
        self.rest = rest;
        Some(item)
    }
}

impl DoubleEndedIterator for Items<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let (item, rest) = split_last(self.rest)?;
        self.rest = rest;
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn item(rng: &mut fastrand::Rng) -> Vec<u8> {
        let length = [0, 1, 3, 254, 255, 256, 700][rng.usize(..7)];
        vec![[0, 1, 255][rng.usize(..3)]; length]
    }

    #[test]
    fn edits_agree_with_a_vector() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut packed, mut model) = (Packed::default(), Vec::<Vec<u8>>::new());
        for _ in 0..3000 {
            let (index, item) = (rng.usize(..=model.len()), item(&mut rng));
            let place = packed.place(index);
            let first = model.iter().position(|it| *it == item);
            assert_eq!(packed.find(&item), first.map(|index| packed.place(index)));
            match rng.u8(..6) {
                0 if index < model.len() => {
                    packed.replace(place, &item);
                    model[index] = item;
                }
                1 => {
                    let count = rng.usize(..9);
                    packed.remove(place, count);
                    model.drain(index..model.len().min(index + count));
                }
                2 => {
                    let tail = packed.split_off(place);
                    assert!(tail.iter().eq(&model[index..]));
                    packed.append(&tail);
                }
                _ => {
                    assert_eq!(packed.insert(place, &item), packed.place(index + 1));
                    model.insert(index, item);
                }
            }
            assert_eq!(packed.len(), model.len());
            assert!(packed.iter().eq(&model) && packed.iter().rev().eq(model.iter().rev()));
            assert_eq!(Packed::from_bytes(packed.as_bytes()).as_ref(), Ok(&packed));
        }
    }

    #[test]
    fn only_what_it_would_write_is_loaded() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let bytes: Vec<u8> =
                (0..rng.usize(..14)).map(|_| [0, 0, 1, 2, 255][rng.usize(..5)]).collect();
            if let Ok(packed) = Packed::from_bytes(&bytes) {
                assert_eq!(packed.iter().collect::<Packed>(), packed);
            }
        }
    }
}
