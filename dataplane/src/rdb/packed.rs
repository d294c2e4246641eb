//! The containers that RDB keeps inside one string: listpacks, ziplists and intsets.

use heatsink_engine::parse_integer;

use super::input::{Input, Text, require, spell};
use super::{Error, Result};

const END: u8 = 0xff;
/// The count of a listpack or ziplist that has too many items to say.
const UNCOUNTED: u16 = u16::MAX;

#[derive(Clone, Copy)]
pub enum Layout {
    Listpack,
    Ziplist,
    Intset,
}

/// Reads a container's items one by one.
pub struct Items<'a> {
    input: Input<'a>,
    layout: Layout,
    /// An intset's bytes for each item.
    width: usize,
    /// How many are left, if the container says.
    count: Option<u32>,
}

/// A listpack item ends with its own length, in this many bytes.
fn trailer_len(len: usize) -> usize {
    len.ilog2() as usize / 7 + 1
}

impl<'a> Items<'a> {
    pub fn new(layout: Layout, bytes: &'a [u8]) -> Result<Self> {
        if let Layout::Intset = layout {
            let mut input = Input::plain(bytes);
            let width = u32::from_le_bytes(input.array()?) as usize;
            let count = Some(u32::from_le_bytes(input.array()?));
            return require([2, 4, 8].contains(&width)).map(|()| Self {
                input,
                layout,
                width,
                count,
            });
        }
        let mut input = Input::plain(bytes.strip_suffix(&[END]).ok_or(Error::Malformed)?);
        require(u32::from_le_bytes(input.array()?) as usize == bytes.len())?;
        if let Layout::Ziplist = layout {
            // The offset of its last item.
            input.take(4)?;
        }
        let count = u16::from_le_bytes(input.array()?);
        Ok(Self { input, layout, width: 0, count: (count != UNCOUNTED).then_some(count.into()) })
    }

    pub fn has_more(&self) -> Result<bool> {
        let more = self.input.left() > 0;
        require(self.count.is_none_or(|count| (count > 0) == more)).map(|()| more)
    }

    pub fn text(&mut self) -> Result<Text<'a>> {
        require(self.has_more()?)?;
        self.count = self.count.map(|count| count - 1);
        match self.layout {
            Layout::Listpack => self.listpack_item(),
            Layout::Ziplist => self.ziplist_item(),
            Layout::Intset => self.input.signed(self.width).map(spell),
        }
    }

    pub fn integer(&mut self) -> Result<i64> {
        parse_integer(&self.text()?).ok_or(Error::Malformed)
    }

    fn listpack_item(&mut self) -> Result<Text<'a>> {
        let (before, input) = (self.input.left(), &mut self.input);
        let item = match input.byte()? {
            small @ ..0x80 => spell(small.into()),
            head @ 0x80..0xc0 => input.take(usize::from(head & 0x3f))?.into(),
            high @ 0xc0..0xe0 => {
                spell((i16::from_be_bytes([high, input.byte()?]) << 3 >> 3).into())
            }
            high @ 0xe0..0xf0 => {
                let len = u16::from_be_bytes([high & 0x0f, input.byte()?]);
                input.take(len.into())?.into()
            }
            0xf0 => {
                input.array().and_then(|len| input.take(u32::from_le_bytes(len) as usize))?.into()
            }
            kind @ 0xf1..=0xf4 => spell(input.signed([2, 3, 4, 8][usize::from(kind - 0xf1)])?),
            _ => return Err(Error::Malformed),
        };
        let places = trailer_len(before - input.left());
        // For lengths such as 16,383, older servers put a zero in front.
        if input.take(places)?[0] == 0 {
            input.take(1)?;
        }
        Ok(item)
    }

    fn ziplist_item(&mut self) -> Result<Text<'a>> {
        let input = &mut self.input;
        // It starts with the length of the item before.
        if input.byte()? == 0xfe {
            input.take(4)?;
        }
        let len = match input.byte()? {
            short @ ..0x40 => short.into(),
            high @ 0x40..0x80 => u16::from_be_bytes([high & 0x3f, input.byte()?]).into(),
            0x80 => u32::from_be_bytes(input.array()?) as usize,
            small @ 0xf1..=0xfd => return Ok(spell((small - 0xf1).into())),
            kind => {
                let widths = [(0xfe, 1), (0xc0, 2), (0xf0, 3), (0xd0, 4), (0xe0, 8)];
                let found = widths.into_iter().find(|it| it.0 == kind).ok_or(Error::Malformed)?;
                return input.signed(found.1).map(spell);
            }
        };
        input.take(len).map(Into::into)
    }
}

/// Writes a listpack.
#[derive(Default)]
pub struct Listpack {
    items: Vec<u8>,
    count: usize,
}

impl Listpack {
    pub fn size(&self) -> usize {
        self.items.len()
    }

    fn push(&mut self, head: &[u8], rest: &[u8]) {
        let len = head.len() + rest.len();
        let places = trailer_len(len);
        self.items.extend_from_slice(head);
        self.items.extend_from_slice(rest);
        // It is read backwards, seven bits at a time, for as long as the high bit is set.
        let digit =
            |place: usize| (len >> (7 * place) & 0x7f) as u8 | u8::from(place + 1 < places) << 7;
        self.items.extend((0..places).rev().map(digit));
        self.count += 1;
    }

    pub fn integer(&mut self, number: i64) {
        match (number, i16::try_from(number)) {
            (0..0x80, _) => self.push(&[number as u8], &[]),
            (_, Ok(short)) => self.push(&[0xf1], &short.to_le_bytes()),
            _ => self.push(&[0xf4], &number.to_le_bytes()),
        }
    }

    pub fn text(&mut self, text: &[u8]) {
        match text.len() as u32 {
            len @ ..0x40 => self.push(&[0x80 | len as u8], text),
            len @ 0x40..0x1000 => self.push(&(0xe000 | len as u16).to_be_bytes(), text),
            len => self.push(&[&[0xf0][..], &len.to_le_bytes()].concat(), text),
        }
    }

    /// The listpack of its items and then those of `rest`.
    pub fn finish_with(&self, rest: &Self) -> Vec<u8> {
        let size = (self.size() + rest.size() + 7) as u32;
        let count = u16::try_from(self.count + rest.count).unwrap_or(UNCOUNTED);
        [&size.to_le_bytes()[..], &count.to_le_bytes(), &self.items, &rest.items, &[END]].concat()
    }
}
