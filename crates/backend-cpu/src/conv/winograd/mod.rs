//! 3x3 convolutions by Winograd's minimal filtering (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks").
//!
//! A tile of outputs is a product of polynomials, which is taken at a few points. Across channels, each point is then a
//! matrix product of its own, and together they have a quarter of the multiplications.

mod forward;
mod kernel;
mod kernel_gradient;
mod pixels;
mod transforms;

use quadrel_graph::{Conv, Role, Sweep, Sweeps};

pub use self::forward::lower;
pub use self::kernel::lower_kernel;
pub use self::kernel_gradient::lower_kernel_gradient;
use super::Sizes;
use crate::SimdLevel;

/// The bytes of weights that arrive in a cycle, from memory or from their transform.
const WEIGHT_BYTES_PER_CYCLE: usize = 6;

/// The side of a tile of outputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tiling {
    Two = 2,
    Four = 4,
}

impl Tiling {
    /// The fastest, unless the plain convolution is. It depends on the shapes alone, so that results do too.
    pub(super) fn choose(conv: &Conv, sizes: Sizes, level: SimdLevel) -> Option<Self> {
        let is_plain = |sweep: &Sweep| (sweep.size, sweep.stride, sweep.dilation) == (3, 1, 1);
        if conv.groups != 1 || conv.sweeps.0.len() != 2 || !conv.sweeps.0.iter().all(is_plain) {
            return None;
        }
        // Each step of training transforms the kernel anew, and that is as large as several tiles.
        let sums = if conv.gives == Role::Kernel { 4 } else { 1 };
        let weights = |points: usize| {
            sums * points * sizes.channels * sizes.filters * size_of::<f32>() / WEIGHT_BYTES_PER_CYCLE
        };
        let pixels = sizes.batch * conv.sweeps.lengths(|sweep| sweep.output).count();
        let plain = pixels.saturating_mul(9 * sizes.channels * sizes.filters.div_ceil(level.lanes())) / 2;
        let cost = |tiling: Self| {
            tiling.cycles(&conv.sweeps, sizes, level).saturating_add(weights(tiling.points()) / 2)
        };
        let best = [Self::Two, Self::Four].into_iter().min_by_key(|&tiling| cost(tiling))?;
        let terms = if sizes.takes_words(conv, level) { 2 } else { 1 };
        (cost(best) < plain.saturating_add(weights(9) / 2) / terms / 8 * 7).then_some(best)
    }

    pub fn points(self) -> usize {
        (self as usize + 2).pow(2)
    }

    fn cycles(self, sweeps: &Sweeps, Sizes { batch, channels, filters }: Sizes, level: SimdLevel) -> usize {
        let [inputs, outputs] = [channels, filters].map(|len| len.div_ceil(level.lanes()));
        let tiles = batch * self.tiles(sweeps).lengths(|sweep| sweep.output).count();
        (tiles + 2).saturating_mul(self.points() * (channels * outputs / 2 + 3 * (inputs + outputs)))
    }

    /// How the tiles' inputs lie on the image.
    fn tiles(self, sweeps: &Sweeps) -> Sweeps {
        let side = self as usize;
        let tile = |&sweep: &Sweep| Sweep {
            output: sweep.output.div_ceil(side),
            size: side + 2,
            stride: side,
            ..sweep
        };
        Sweeps(sweeps.0.iter().map(tile).collect())
    }
}

/// Evaluates an expression with a constant bound to the side of a tiling.
macro_rules! with_side {
    ($tiling:expr, $side:ident => $body:expr) => {
        match $tiling {
            $crate::conv::Tiling::Two => {
                const $side: usize = 2;
                $body
            }
            $crate::conv::Tiling::Four => {
                const $side: usize = 4;
                $body
            }
        }
    };
}
use with_side;
