//! A large string that is edited in place, such as a bitmap. To the log it is a collection of
//! pages, so that `SETBIT` or `APPEND` logs only those that it touches.

use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::{Changes, Collection, Kind, Malformed};

/// One block of the log.
const PAGE_BYTES: usize = 4 << 10;
/// More than any string has.
const MAX_BYTES: usize = 1 << 30;

/// A page that is not stored is all zeros.
#[derive(Clone, Default)]
pub(crate) struct Pages(pub Bytes);

impl Pages {
    /// A shorter string is cheaper to log whole.
    pub const WORTHWHILE_BYTES: usize = 4 * PAGE_BYTES;

    pub fn splice(&mut self, offset: usize, bytes: &[u8], changes: &mut Changes<'_>) {
        let end = offset + bytes.len();
        changes.header();
        for page in offset / PAGE_BYTES..end.div_ceil(PAGE_BYTES) {
            let name = (page as u32).to_be_bytes();
            changes.element(&name, |out| self.element(&name, out));
        }
        self.edit(|value| {
            value.resize(value.len().max(end), 0);
            value[offset..end].copy_from_slice(bytes);
        });
    }

    /// Copies the string only while a reply or another key shares it.
    fn edit(&mut self, edit: impl FnOnce(&mut BytesMut)) {
        let mut value = BytesMut::from(std::mem::take(&mut self.0));
        edit(&mut value);
        self.0 = value.freeze();
    }

    /// As much of the page as lies within the string.
    fn range(&self, name: &[u8]) -> Result<Range<usize>, Malformed> {
        let page = u32::from_be_bytes(name.try_into().map_err(|_| Malformed)?) as usize;
        let bound = |page: usize| self.0.len().min(page * PAGE_BYTES);
        Ok(bound(page)..bound(page + 1))
    }
}

fn is_blank(page: &[u8]) -> bool {
    page.iter().fold(0, |any, byte| any | byte) == 0
}

impl Collection for Pages {
    fn kind(&self) -> Kind {
        Kind::String
    }

    fn encoding(&self) -> &'static str {
        "raw"
    }

    fn is_void(&self) -> bool {
        false
    }

    fn footprint(&self) -> usize {
        self.0.len()
    }

    fn is_compact(&self) -> bool {
        false
    }

    fn header(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.0.len() as u32).to_le_bytes());
    }

    fn set_header(&mut self, header: &[u8]) -> Result<(), Malformed> {
        let len = u32::from_le_bytes(header.try_into().map_err(|_| Malformed)?) as usize;
        (len <= MAX_BYTES).then(|| self.edit(|value| value.resize(len, 0))).ok_or(Malformed)
    }

    fn element(&self, name: &[u8], out: &mut Vec<u8>) -> bool {
        let page = self.range(name).map(|range| &self.0[range]).ok();
        page.filter(|page| !is_blank(page)).inspect(|page| out.extend_from_slice(page)).is_some()
    }

    /// The last page may have been stored when the string was shorter, or longer.
    fn set_element(&mut self, name: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        let (range, stored) = (self.range(name)?, value.unwrap_or_default());
        let stored = &stored[..stored.len().min(range.len())];
        self.edit(|value| {
            let (known, rest) = value[range].split_at_mut(stored.len());
            known.copy_from_slice(stored);
            rest.fill(0);
        });
        Ok(())
    }

    fn each_element(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        let pages = (0u32..).zip(self.0.chunks(PAGE_BYTES)).filter(|(_, page)| !is_blank(page));
        pages.for_each(|(number, page)| visit(&number.to_be_bytes(), page));
    }

    fn duplicate(&self) -> Box<dyn Collection> {
        Box::new(self.clone())
    }

    fn shed(&mut self) -> usize {
        0
    }
}
