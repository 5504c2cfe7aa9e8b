//! Convolutions, as matrix products whose left factor is read straight from the image.
//!
//! An element of that factor lies at the sum of two offsets, one for its pixel and one for its tap and channel. The
//! register tile takes one as rows and the other as depth, so it serves the convolution and its kernel's gradient.

mod forward;
mod kernel_gradient;
mod pooling;
mod rewrite;
mod slabs;
mod transposed;
mod winograd;

use quadrel_graph::passes::Kernel;
use quadrel_graph::{Conv, Graph, NodeId, Role};

pub use self::pooling::pool_in_convolutions;
pub use self::rewrite::rewrite;
pub use self::winograd::{Tiling, lower_kernel};
use crate::SimdLevel;
use crate::gemm::Words;
use crate::lower::Lowering;
use crate::native::Packed;
use crate::window;

/// Lowers what [`rewrite`] leaves as it is. Returns the nodes of the kernel's chain that it leaves undone.
pub fn lower<'a>(lowering: &mut Lowering<'_>, id: NodeId, conv: &Conv, kernel: &'a Kernel) -> &'a [NodeId] {
    let sizes = Sizes::of(lowering.graph, conv, id);
    match (conv.gives, Tiling::choose(conv, sizes, lowering.level())) {
        (Role::Input | Role::Output, _) => return window::depthwise(lowering, id, conv, kernel),
        (Role::Kernel, _) if sizes.is_depthwise(conv) => window::depthwise_gradient(lowering, id, conv),
        (Role::Kernel, Some(tiling)) => winograd::lower_kernel_gradient(lowering, id, (conv, tiling), sizes),
        (Role::Kernel, None) => kernel_gradient::lower(lowering, id, conv, sizes),
    }
    &kernel.chain
}

/// Likewise, for a convolution whose kernel it has packed.
pub fn lower_packed<'a>(
    lowering: &mut Lowering<'_>,
    id: NodeId,
    packed: &Packed,
    kernel: &'a Kernel,
) -> &'a [NodeId] {
    let sizes = Sizes::of(lowering.graph, &packed.conv, id);
    match packed.tiling {
        Some(tiling) => winograd::lower(lowering, id, (packed, tiling), sizes, kernel),
        None => forward::lower(lowering, id, packed, sizes, kernel),
    }
}

/// The lengths of a convolution's axes that are not spatial.
#[derive(Clone, Copy)]
pub struct Sizes {
    batch: usize,
    channels: usize,
    filters: usize,
}

impl Sizes {
    fn of(graph: &Graph, conv: &Conv, id: NodeId) -> Self {
        let [input, output] = [Role::Input, Role::Output].map(|role| {
            let index = conv.gives.others().iter().position(|&other| other == role);
            &graph[index.map_or(id, |index| graph[id].inputs[index])].spec.shape
        });
        Self { batch: input[0], channels: input[input.rank() - 1], filters: output[output.rank() - 1] }
    }

    /// Whether it is faster on pairs of `bf16` than directly on floats.
    fn takes_words(self, conv: &Conv, level: SimdLevel) -> bool {
        let has_kernel = conv.gives == Role::Output && conv.groups == 1 && conv.factors.is_float();
        has_kernel && Words::pay(conv.factors, [self.channels, self.filters], level)
    }

    fn is_depthwise(self, conv: &Conv) -> bool {
        self.channels == conv.groups && self.filters == conv.groups
    }
}
