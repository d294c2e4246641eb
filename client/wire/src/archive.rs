//! rkyv plumbing: flat lists archived onto the end of a buffer, with no scratch space.

use rkyv::api::low::LowValidator;
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::{Failure, Fallible, Infallible, ResultExt, Strategy};
use rkyv::ser::{Positional, Writer, WriterExt};
use rkyv::vec::{ArchivedVec, VecResolver};
use rkyv::with::{ArchiveWith, SerializeWith};
use rkyv::{Archive, Place, Portable, Serialize, SerializeUnsized};

use crate::WireError;

/// Archives a slice as a `Vec` in one pass, which works for elements that hold no pointers.
pub(crate) struct Flat;

impl<T: Archive> ArchiveWith<&[T]> for Flat {
    type Archived = ArchivedVec<T::Archived>;
    type Resolver = VecResolver;

    fn resolve_with(list: &&[T], resolver: VecResolver, out: Place<Self::Archived>) {
        ArchivedVec::resolve_from_len(list.len(), resolver, out);
    }
}

impl<T: Serialize<S>, S: Fallible + Writer + ?Sized> SerializeWith<&[T], S> for Flat {
    #[inline]
    fn serialize_with(list: &&[T], serializer: &mut S) -> Result<VecResolver, S::Error> {
        let start = serializer.align_for::<T::Archived>()?;
        for element in *list {
            element.serialize_unsized(serializer)?;
        }
        Ok(VecResolver::from_pos(start))
    }
}

/// Counts positions from where the archive starts, since the buffer before it may be longer than
/// rkyv's offsets can express.
pub(crate) struct Appender<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl Positional for Appender<'_> {
    #[inline]
    fn pos(&self) -> usize {
        self.out.len() - self.start
    }
}

impl<E> Writer<E> for Appender<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), E> {
        self.out.extend_from_slice(bytes);
        Ok(())
    }
}

/// Appends the archive of `index` and returns its length.
#[inline]
pub(crate) fn append<'a>(
    index: &impl Serialize<Strategy<Appender<'a>, Infallible>>,
    out: &'a mut Vec<u8>,
) -> u32 {
    let mut appender = Appender { start: out.len(), out };
    rkyv::api::serialize_using(index, &mut appender).always_ok();
    appender.pos() as u32
}

/// Validates `index` and reads it in place.
#[inline]
pub(crate) fn access<T>(index: &[u8]) -> Result<&T, WireError>
where
    T: Portable + for<'a> CheckBytes<LowValidator<'a, Failure>>,
{
    rkyv::api::low::access::<T, Failure>(index)
        .map_err(|_| WireError::Malformed("its index is not a valid archive"))
}
