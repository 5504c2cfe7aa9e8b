//! Convolutions in their three roles, as products that find their left factor in the images.

use quadrel_graph::passes;
use quadrel_graph::{Conv, NodeId, Role, Sweep};

use super::Lowering;
use super::product::{Depth, is_large};
use super::tile::Tile;
use super::window::Window;
use crate::layout::columns_of;
use crate::program::{Kernel, Program};

/// How the channels of a convolution are grouped.
#[derive(Clone, Copy)]
struct Groups {
    /// The channels of one, in the images that are read.
    k: usize,
    /// The columns of one, in the result.
    n: usize,
    /// Whether a texel can span several, so that each lane must find its own.
    depthwise: bool,
    /// The result's columns, as runs that no tile crosses.
    bands: usize,
    band: usize,
}

impl Lowering<'_> {
    pub(super) fn conv(&mut self, id: NodeId, conv: &Conv, kernel: &passes::Kernel) {
        let window = Window { sweeps: &conv.sweeps, backward: conv.gives == Role::Input };
        let inputs = if window.backward { [1, 0] } else { [0, 1] };
        let (images, columns) = (&self.input_spec(id, inputs[0]).shape, self.graph[id].spec.shape.last());
        let columns = *columns.expect("a convolution has channels");
        let [k, n] = [images[images.rank() - 1], columns].map(|all| all / conv.groups);
        let depthwise = conv.groups > 1 && !(k.is_multiple_of(4) && n.is_multiple_of(4));
        let bands = if depthwise { 1 } else { conv.groups };
        let groups = Groups { k, n, depthwise, bands, band: columns / bands };

        let of_kernel = conv.gives == Role::Kernel;
        let mut program =
            self.product_of_inputs(if of_kernel { Kernel::ConvGradient } else { Kernel::Conv }, id, inputs);
        program.sliding(window).set([("k", k), ("n", n), ("bands", bands), ("band", groups.band)]).flag([
            ("LHS_TRANSPOSED", of_kernel),
            ("RHS_TRANSPOSED", window.backward),
            ("PADDED", true),
            ("DEPTHWISE", depthwise),
            ("ONE_TO_ONE", !depthwise || [k, n] == [1, 1]),
        ]);
        let role = if of_kernel { Self::kernel_gradient } else { Self::slide };
        let depth = role(self, id, &mut program, window, groups);
        self.product(id, program, depth, kernel);
    }

    /// Completes the program of an output or an input, and gives its depth.
    fn slide(&self, id: NodeId, program: &mut Program, window: Window<'_>, groups: Groups) -> Depth {
        let (Groups { k, n, depthwise, bands, band }, sweeps) = (groups, window.sweeps);
        let phases = |sweep: &Sweep| if window.backward { sweep.stride.min(sweep.input) } else { 1 };
        let images = self.graph[id].spec.shape[0];
        let m = images * sweeps.lengths(|sweep| window.near(sweep).div_ceil(phases(sweep))).count();
        let large = is_large(&[self.graph[id].spec.shape.count(), window.taps(), k]);
        let tile = self.conv_tile([m, n], groups, large);
        let steps = match k {
            _ if depthwise || k.is_multiple_of(4) => "4u".into(),
            ..4 if large => format!("{k}u"),
            _ => "params.k - depth".into(),
        };
        program.define(format_args!("fn steps_from(depth: u32) -> u32 {{ return {steps}; }}"));
        program.tiled(tile).along(sweeps, "phases", phases).set([("images", images), ("m", m)]);
        program.jobs = sweeps.lengths(phases).count() * bands * tile.count([m, band]);
        Depth { len: window.taps() * if depthwise { k } else { k.div_ceil(4) }, step: 1, large }
    }

    /// Likewise for a kernel.
    fn kernel_gradient(
        &self,
        id: NodeId,
        program: &mut Program,
        window: Window<'_>,
        groups: Groups,
    ) -> Depth {
        let (Groups { k, n, depthwise, bands, band }, gradient) = (groups, &self.input_spec(id, 1).shape);
        let pixels = gradient.count() / columns_of(gradient);
        let large = is_large(&[self.graph[id].spec.shape.count(), pixels]);
        let tile = self.conv_tile([if depthwise { 1 } else { k }, n], groups, large);
        program.tiled(tile).flag([("RAGGED_DEPTH", !large || !pixels.is_multiple_of(4 * tile.stage()))]);
        program.jobs =
            window.taps() * bands * if depthwise { k * band.div_ceil(4) } else { tile.count([k, n]) };
        Depth { len: pixels, step: 4, large }
    }

    /// Small convolutions all have one tile, so that they share shaders.
    fn conv_tile(&self, extent: [usize; 2], groups: Groups, large: bool) -> Tile {
        match (large, groups.depthwise) {
            (false, _) => Tile::new(1, 1),
            (true, true) => Tile::new(extent[0].div_ceil(4).min(2), 1),
            (true, false) => Tile::choose(extent, large, self.target.tuning),
        }
    }
}
