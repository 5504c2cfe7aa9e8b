use std::ops::Range;

/// `range` in pieces of at most `len`.
#[inline(always)]
pub fn pieces(mut range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let piece = range.start..range.end.min(range.start + len);
        range.start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}
