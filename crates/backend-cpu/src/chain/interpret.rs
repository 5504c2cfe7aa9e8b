//! The accumulator machine. One dispatch moves a whole tile of registers, so it costs little for each element.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use crate::simd::{Isa, MAX_VECTORS, MAX_WIDTH, math};

/// The rows of the accumulator.
pub const ROWS: usize = 4;

/// Transforms `len` elements in place, given as many of a second operand. Both extend to whole vectors.
pub type Function = unsafe fn(values: *mut f32, others: *const f32, len: usize);

pub type Interpreter = unsafe fn(code: &[Instruction], streams: *const Stream, extent: Extent);

/// Each replaces the accumulator `a`. The numbers name slots, the first of which is `b`.
#[derive(Clone, Copy)]
pub enum Instruction {
    Load(u8),
    Store(u8),
    Add(u8),
    Sub(u8),
    /// `b - a`
    SubFrom(u8),
    Mul(u8),
    /// `a * b + c`, rounded twice like the two operations that it stands for, but run side by side.
    MulThenAdd(u8, u8),
    /// `c - a * b`, likewise.
    MulThenSubFrom(u8, u8),
    Div(u8),
    /// `b / a`
    DivInto(u8),
    Maximum(u8),
    Minimum(u8),
    Equal(u8),
    NotEqual(u8),
    Greater(u8),
    GreaterEqual(u8),
    /// `if a { b } else { c }`
    Select(u8, u8),
    /// These two work on the bits.
    And(u8),
    Hash(u8),
    Square,
    Neg,
    Abs,
    Relu,
    Sqrt,
    Flush,
    /// Anything long or rare, which would crowd the rest out of the registers and the instruction cache.
    Call(Function, Option<u8>),
}

/// A slot's rows.
#[derive(Clone, Copy)]
pub struct Stream {
    start: *mut f32,
    /// From one row of a tile to the next.
    stride: usize,
    /// How far each row that has been done moves the tile.
    advance: usize,
}

impl Stream {
    #[inline(always)]
    pub fn rows(start: *mut f32, stride: usize) -> Self {
        Self { start, stride, advance: stride }
    }

    /// The same memory for every tile.
    #[inline(always)]
    pub fn tile(start: *mut f32, stride: usize) -> Self {
        Self { start, stride, advance: 0 }
    }
}

/// `rows` rows of `columns` elements, then one of `rest`. No row is wider than a tile.
#[derive(Clone, Copy)]
pub struct Extent {
    pub rows: usize,
    pub columns: usize,
    pub rest: usize,
}

/// # Safety
/// The processor must have `S`, and each slot that `code` names must have a stream that covers `extent`.
pub unsafe fn interpret<S: Isa>(code: &[Instruction], streams: *const Stream, extent: Extent) {
    let Extent { rows, columns, rest } = extent;
    // SAFETY: the caller's promise; the tiles cover the extent exactly.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let tiled = rows - rows % ROWS;
                for row in (0..tiled).step_by(ROWS) {
                    match columns == S::WIDTH {
                        true => Tile::<S, ROWS, false> { simd, streams, row, columns }.run(code),
                        false => Tile::<S, ROWS, true> { simd, streams, row, columns }.run(code),
                    }
                }
                for row in tiled..rows + usize::from(rest > 0) {
                    let columns = if row < rows { columns } else { rest };
                    Tile::<S, 1, true> { simd, streams, row, columns }.run(code);
                }
            },
        );
    }
}

/// Room for the accumulator, in which no vector straddles two cache lines.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Spill<const R: usize>([[f32; MAX_WIDTH]; R]);

/// `R` rows from `row` on, which may be `NARROW`er than the registers.
#[derive(Clone, Copy)]
struct Tile<S, const R: usize, const NARROW: bool> {
    simd: S,
    streams: *const Stream,
    row: usize,
    columns: usize,
}

impl<S: Isa, const R: usize, const NARROW: bool> Tile<S, R, NARROW> {
    #[inline(always)]
    unsafe fn run(self, code: &[Instruction]) {
        let simd = self.simd;
        let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
        let mut tile = [[zero; MAX_VECTORS]; R];
        let mut spilled = [MaybeUninit::<Spill<R>>::uninit(); 2];
        // Narrow rows are spilled closer together, each over the unused end of the one before.
        let spilled_row = if NARROW { self.columns.next_multiple_of(S::LANES) } else { S::WIDTH };
        let spill = spilled.each_mut().map(|area| Stream::tile(area.as_mut_ptr().cast(), spilled_row));

        macro_rules! each {
            (|$row:ident, $vector:ident| $body:expr) => {
                for $row in 0..R {
                    for $vector in 0..S::VECTORS {
                        $body;
                    }
                }
            };
        }
        macro_rules! set {
            (|$a:pat_param $(, $b:ident in $stream:ident)*| $value:expr) => {
                each!(|row, vector| {
                    let $a = tile[row][vector];
                    $(let $b = self.load($stream, row, vector);)*
                    tile[row][vector] = $value
                })
            };
            (|$a:pat_param, $b:ident = $slot:ident $(, $c:ident = $other:ident)?| $value:expr) => {{
                $(let $other = self.stream($other);)?
                match self.stream($slot) {
                    // Knowing that the rows are one and the same, the compiler loads them once.
                    repeated @ Stream { stride: 0, .. } if !NARROW => set!(|$a, $b in repeated $(, $c in $other)?| $value),
                    stream => set!(|$a, $b in stream $(, $c in $other)?| $value),
                }
            }};
        }

        for &instruction in code {
            // SAFETY: the streams cover this tile, and a spill area holds one.
            unsafe {
                match instruction {
                    Instruction::Load(slot) => set!(|_, b = slot| b),
                    Instruction::Store(slot) => {
                        let to = self.stream(slot);
                        each!(|row, vector| self.store(to, row, vector, tile[row][vector]));
                    }
                    Instruction::Add(slot) => set!(|a, b = slot| a + b),
                    Instruction::Sub(slot) => set!(|a, b = slot| a - b),
                    Instruction::SubFrom(slot) => set!(|a, b = slot| b - a),
                    Instruction::Mul(slot) => set!(|a, b = slot| a * b),
                    Instruction::MulThenAdd(slot, term) => set!(|a, b = slot, c = term| a * b + c),
                    Instruction::MulThenSubFrom(slot, term) => set!(|a, b = slot, c = term| c - a * b),
                    Instruction::Div(slot) => set!(|a, b = slot| a / b),
                    Instruction::DivInto(slot) => set!(|a, b = slot| b / a),
                    Instruction::Maximum(slot) => set!(|a, b = slot| simd.maximum(a, b)),
                    Instruction::Minimum(slot) => set!(|a, b = slot| simd.minimum(a, b)),
                    Instruction::Equal(slot) => set!(|a, b = slot| a.simd_eq(b).select(one, zero)),
                    Instruction::NotEqual(slot) => set!(|a, b = slot| a.simd_eq(b).select(zero, one)),
                    Instruction::Greater(slot) => set!(|a, b = slot| a.simd_gt(b).select(one, zero)),
                    Instruction::GreaterEqual(slot) => set!(|a, b = slot| a.simd_ge(b).select(one, zero)),
                    Instruction::Select(yes, no) => set!(|a, c = no, b = yes| a.simd_eq(zero).select(c, b)),
                    Instruction::And(slot) => set!(|a, b = slot| (a.to_bits() & b.to_bits()).bitcast()),
                    Instruction::Hash(slot) => {
                        set!(|a, b = slot| math::hash::<S>(a.to_bits() ^ b.to_bits()).bitcast())
                    }
                    Instruction::Square => set!(|a| a * a),
                    Instruction::Neg => set!(|a| -a),
                    Instruction::Abs => set!(|a| a.abs()),
                    Instruction::Relu => set!(|a| math::relu(simd, a)),
                    Instruction::Sqrt => set!(|a| a.sqrt()),
                    Instruction::Flush => set!(|a| math::flush(simd, a)),
                    Instruction::Call(function, other) => {
                        let [values, others] = spill;
                        each!(|row, vector| simd.store(Self::at(values, row, vector), tile[row][vector]));
                        if let Some(slot) = other {
                            let from = self.stream(slot);
                            each!(|row, vector| simd
                                .store(Self::at(others, row, vector), self.load(from, row, vector)));
                        }
                        function(
                            values.start,
                            if other.is_some() { others.start } else { values.start },
                            (R - 1) * spilled_row + self.columns,
                        );
                        each!(|row, vector| tile[row][vector] = simd.load(Self::at(values, row, vector)));
                    }
                }
            }
        }
    }

    /// A slot's stream, moved to this tile.
    #[inline(always)]
    unsafe fn stream(self, slot: u8) -> Stream {
        // SAFETY: the slot has a stream.
        let stream = unsafe { *self.streams.add(slot.into()) };
        Stream { start: stream.start.wrapping_add(self.row * stream.advance), ..stream }
    }

    #[inline(always)]
    fn at(stream: Stream, row: usize, vector: usize) -> *mut f32 {
        stream.start.wrapping_add(row * stream.stride + vector * S::LANES)
    }

    #[inline(always)]
    fn lanes(self, vector: usize) -> usize {
        self.columns.saturating_sub(vector * S::LANES).min(S::LANES)
    }

    #[inline(always)]
    unsafe fn load(self, from: Stream, row: usize, vector: usize) -> S::f32s {
        let from = Self::at(from, row, vector);
        // SAFETY: only the tile's own columns are read.
        unsafe { if !NARROW { self.simd.load(from) } else { self.simd.load_first(self.lanes(vector), from) } }
    }

    #[inline(always)]
    unsafe fn store(self, to: Stream, row: usize, vector: usize, value: S::f32s) {
        let to = Self::at(to, row, vector);
        // SAFETY: only the tile's own columns are written.
        unsafe {
            if !NARROW {
                self.simd.store(to, value)
            } else {
                self.simd.store_first(self.lanes(vector), to, value)
            }
        }
    }
}
