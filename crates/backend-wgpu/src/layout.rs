//! How a tensor's elements are spread over texels.

use std::borrow::Cow;

use quadrel_graph::{DType, Scalar};

/// How many values a texel holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// One, in row-major order.
    Unpacked,
    /// Four, along the last axis. Each row starts a new texel.
    Packed,
}

/// Where texels live. It is independent of their layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Backing {
    /// In a 2D texture, row after row.
    #[default]
    Texture,
    /// In a storage buffer.
    Buffer,
}

impl Layout {
    pub(crate) fn lanes(self) -> usize {
        match self {
            Self::Unpacked => 1,
            Self::Packed => 4,
        }
    }

    /// The size of a texel in a buffer, where every type takes 32 bits.
    pub(crate) fn bytes(self) -> usize {
        self.lanes() * size_of::<u32>()
    }
}

/// A tensor as texels. A reshape keeps the texels, so this may differ from what the tensor's shape suggests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Form {
    pub dtype: DType,
    pub count: usize,
    pub layout: Layout,
    /// The length of a row. It is 1 when unpacked.
    pub columns: usize,
}

/// The length of a shape's rows. A scalar is one row of one.
pub(crate) fn columns_of(shape: &[usize]) -> usize {
    shape.last().map_or(1, |&columns| columns.max(1))
}

impl Form {
    pub fn new(dtype: DType, count: usize, columns: usize, layout: Layout) -> Self {
        Self { dtype, count, layout, columns: if layout == Layout::Packed { columns } else { 1 } }
    }

    pub fn unpacked(self) -> Self {
        Self::new(self.dtype, self.count, 1, Layout::Unpacked)
    }

    /// The texels that this many elements take, if they are whole rows.
    pub fn texels_for(self, elements: usize) -> usize {
        elements / self.columns * self.columns.div_ceil(4)
    }

    pub fn texels(self) -> usize {
        self.texels_for(self.count)
    }

    /// Whether there is no padding between the elements.
    pub fn is_dense(self) -> bool {
        self.columns.is_multiple_of(self.layout.lanes()) || self.columns == self.count
    }

    /// Whether both put each element in the same lane of the same texel.
    pub fn matches(self, other: Self) -> bool {
        self.layout == other.layout
            && (self.columns == other.columns || (self.is_dense() && other.is_dense()))
    }

    /// The texels of row-major elements.
    pub fn spread(self, elements: &[u32], padding: u32) -> Cow<'_, [u32]> {
        if self.columns.is_multiple_of(self.layout.lanes()) {
            return elements.into();
        }
        let padding = &[padding; 3][..self.columns.next_multiple_of(4) - self.columns];
        elements.chunks(self.columns).flat_map(|row| [row, padding]).flatten().copied().collect()
    }

    /// The row-major elements of texels, of which there may be too many.
    pub fn collect(self, mut texels: Vec<u32>) -> Vec<u32> {
        if !self.is_dense() {
            let stride = self.columns.next_multiple_of(4);
            for row in 1..self.count / self.columns {
                texels.copy_within(row * stride..row * stride + self.columns, row * self.columns);
            }
        }
        texels.truncate(self.count);
        texels
    }
}

/// Elements as shaders hold them, in 32 bits each.
pub(crate) fn as_words(bytes: &[u8], dtype: DType) -> Cow<'_, [u32]> {
    let word = |bits: u32| Scalar::from_bits(bits, dtype).widened().bits();
    match (dtype.size(), bytemuck::try_cast_slice(bytes)) {
        (1, _) => bytes.iter().map(|&byte| word(byte.into())).collect(),
        (2, _) => bytes.as_chunks().0.iter().map(|&half| word(u16::from_ne_bytes(half).into())).collect(),
        (_, Ok(aligned)) => Cow::Borrowed(aligned),
        (_, Err(_)) => bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect(),
    }
}

/// The reverse of [`as_words`].
pub(crate) fn as_bytes(words: &[u32], dtype: DType) -> Cow<'_, [u8]> {
    let bits = |&word: &u32| Scalar::new(Scalar::from_bits(word, dtype.widened()).to_f64(), dtype).bits();
    match dtype.size() {
        1 => words.iter().map(|word| bits(word) as u8).collect(),
        2 => words.iter().flat_map(|word| (bits(word) as u16).to_ne_bytes()).collect(),
        _ => Cow::Borrowed(bytemuck::cast_slice(words)),
    }
}
