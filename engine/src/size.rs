//! What an allocation really takes.

/// Past this size the allocator gives a block pages of its own, in whole slices.
pub(crate) const LARGEST_CLASS: usize = 80 << 10;
const SLICE: usize = 64 << 10;

/// The memory that the server's allocator spends on a request for `bytes`. Its size classes are 8,
/// the multiples of 16 up to 128, and then four to each doubling.
#[inline]
pub fn allocated(bytes: usize) -> usize {
    let step = match bytes {
        0..=8 => 8,
        9..=128 => 16,
        129..=LARGEST_CLASS => 1 << ((bytes - 1).ilog2() - 2),
        _ => SLICE,
    };
    (bytes + step - 1) & !(step - 1)
}
