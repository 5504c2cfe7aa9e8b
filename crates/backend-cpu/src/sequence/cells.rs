//! What a recurrent cell does to one sample between its products, forward and back.

use fearless_simd::prelude::*;
use quadrel_graph::{CellKind, Recurrent, Squash, pieces};

use crate::simd::{Isa, math};

/// The length of a block, and how much of each is computed.
#[derive(Clone, Copy)]
pub struct Units {
    pub all: usize,
    pub own: usize,
}

/// One sample at one step. Each pointer leads to blocks of [`Units`].
pub struct Forward {
    pub x: *const f32,
    pub product: *const f32,
    pub old: [*const f32; 2],
    pub new: [*mut f32; 2],
    pub gates: *mut f32,
}

/// Likewise.
pub struct Backward {
    pub old: [*const f32; 2],
    pub new: [*const f32; 2],
    pub gates: *const f32,
    /// What reaches the new states from outside the recurrence.
    pub d_new: [*const f32; 2],
    /// What reaches them from later steps. It becomes what reaches the old states, other than through the product.
    pub carried: [*mut f32; 2],
    pub d_x: *mut f32,
    /// Written only by a GRU.
    pub d_product: *mut f32,
}

/// Gives `$body` macros that load and store one vector of a block.
macro_rules! vectors {
    ($isa:ty, $units:expr, |$simd:ident, $get:ident, $put:ident| $body:expr) => {
        <$isa>::enter(
            #[inline(always)]
            move |$simd| {
                for vector in pieces(0..$units.own, <$isa>::LANES) {
                    macro_rules! $get {
                        ($from:expr, $block:expr) => {
                            $simd.load_first(vector.len(), $from.add($block * $units.all + vector.start))
                        };
                    }
                    macro_rules! $put {
                        ($to:expr, $block:expr, $value:expr) => {
                            $simd.store_first(
                                vector.len(),
                                $to.add($block * $units.all + vector.start),
                                $value,
                            )
                        };
                    }
                    $body
                }
            },
        )
    };
}

/// # Safety
/// The processor has `S`, and the pointers lead to as many blocks as the cell has of each.
pub unsafe fn forward<S: Isa>(recurrent: &Recurrent, units: Units, sample: &Forward) {
    let (&Recurrent { cell, activation, gate, .. }, &Forward { x, product, old, new, gates }) =
        (recurrent, sample);
    // SAFETY: the caller's promise.
    unsafe {
        // The gates go first, in a pass of their own: its short chains of work overlap better than one long one.
        let squashed: &[_] = match cell {
            CellKind::Simple => &[activation],
            CellKind::Lstm => &[gate, gate, activation, gate],
            CellKind::Gru => &[gate, gate],
        };
        for (block, &function) in squashed.iter().enumerate() {
            vectors!(S, units, |simd, get, put| put!(
                gates,
                block,
                squash(simd, function, get!(x, block) + get!(product, block))
            ));
        }
        match cell {
            CellKind::Simple => new[0].copy_from_nonoverlapping(gates, units.own),
            CellKind::Lstm => vectors!(S, units, |simd, get, put| {
                let carry = get!(gates, 1) * get!(old[1], 0) + get!(gates, 0) * get!(gates, 2);
                put!(new[1], 0, carry);
                put!(new[0], 0, get!(gates, 3) * squash(simd, activation, carry));
            }),
            CellKind::Gru => vectors!(S, units, |simd, get, put| {
                let (update, recalled) = (get!(gates, 0), get!(product, 2));
                let candidate = squash(simd, activation, get!(x, 2) + get!(gates, 1) * recalled);
                put!(gates, 2, candidate);
                put!(gates, 3, recalled);
                put!(new[0], 0, update * get!(old[0], 0) + (-update + 1.0) * candidate);
            }),
        }
    }
}

/// # Safety
/// As for [`forward`].
pub unsafe fn backward<S: Isa>(recurrent: &Recurrent, units: Units, sample: &Backward) {
    let &Recurrent { cell, activation, gate, .. } = recurrent;
    let &Backward { old, new, gates, d_new, carried, d_x, d_product } = sample;
    // SAFETY: the caller's promise.
    unsafe {
        vectors!(S, units, |simd, get, put| {
            // A gradient that fades over many steps would end up subnormal, which processors are slow on.
            let dh = math::flush_faint(simd, get!(d_new[0], 0) + get!(carried[0], 0));
            let mut direct = simd.splat(0.0);
            match cell {
                CellKind::Simple => put!(d_x, 0, through(simd, activation, get!(gates, 0), dh)),
                CellKind::Lstm => {
                    let (input, forget, candidate, output) =
                        (get!(gates, 0), get!(gates, 1), get!(gates, 2), get!(gates, 3));
                    let shown = squash(simd, activation, get!(new[1], 0));
                    let dc = get!(d_new[1], 0)
                        + get!(carried[1], 0)
                        + through(simd, activation, shown, dh * output);
                    let dc = math::flush_faint(simd, dc);
                    put!(d_x, 0, through(simd, gate, input, dc * candidate));
                    put!(d_x, 1, through(simd, gate, forget, dc * get!(old[1], 0)));
                    put!(d_x, 2, through(simd, activation, candidate, dc * input));
                    put!(d_x, 3, through(simd, gate, output, dh * shown));
                    put!(carried[1], 0, dc * forget);
                }
                CellKind::Gru => {
                    let (update, reset, candidate) = (get!(gates, 0), get!(gates, 1), get!(gates, 2));
                    let d_candidate = through(simd, activation, candidate, dh * (-update + 1.0));
                    let d_update = through(simd, gate, update, dh * (get!(old[0], 0) - candidate));
                    let d_reset = through(simd, gate, reset, d_candidate * get!(gates, 3));
                    for (to, last) in [(d_x, d_candidate), (d_product, d_candidate * reset)] {
                        put!(to, 0, d_update);
                        put!(to, 1, d_reset);
                        put!(to, 2, last);
                    }
                    direct = dh * update;
                }
            }
            put!(carried[0], 0, direct);
        });
    }
}

#[inline(always)]
fn squash<S: Isa>(simd: S, function: Squash, x: S::f32s) -> S::f32s {
    match function {
        Squash::Linear => x,
        Squash::Relu => math::relu(simd, x),
        Squash::Tanh => math::tanh(simd, x),
        Squash::Sigmoid => math::sigmoid(simd, x),
        Squash::HardSigmoid(slope) => {
            simd.minimum(math::relu(simd, x * f32::from_bits(slope.bits()) + 0.5), simd.splat(1.0))
        }
    }
}

/// The gradient of `x`, where `y = squash(x)` has the gradient `dy`.
#[inline(always)]
fn through<S: Isa>(simd: S, function: Squash, y: S::f32s, dy: S::f32s) -> S::f32s {
    match function {
        Squash::Linear => dy,
        Squash::Relu => y.simd_gt(0.0).select(dy, simd.splat(0.0)),
        Squash::Tanh => dy * (-(y * y) + 1.0),
        Squash::Sigmoid => dy * ((-y + 1.0) * y),
        Squash::HardSigmoid(slope) => {
            (y.simd_gt(0.0) & y.simd_lt(1.0)).select(dy * f32::from_bits(slope.bits()), simd.splat(0.0))
        }
    }
}
