//! Convolutions, as matrix products whose left factor is read straight from the image.
//!
//! An element of that factor lies at the sum of two offsets, one for its pixel and one for its tap and channel. The
//! register tile takes one as rows and the other as depth, so it serves the convolution and its kernel's gradient.

mod forward;
mod kernel_gradient;
mod rewrite;
mod slabs;
mod transposed;

use quadrel_graph::passes::Kernel;
use quadrel_graph::{Conv, Graph, NodeId, Role};

pub use self::rewrite::rewrite;
use crate::lower::Lowering;
use crate::{chain, window};

pub fn lower(lowering: &mut Lowering<'_>, id: NodeId, conv: &Conv, kernel: &Kernel) {
    let sizes = Sizes::of(lowering.graph, conv, id);
    let unfused = match (conv.gives, sizes.is_depthwise(conv)) {
        (Role::Input | Role::Output, true) => window::depthwise(lowering, id, conv, kernel),
        (Role::Output, false) => forward::lower(lowering, id, conv, sizes, kernel),
        (Role::Input, false) => unreachable!("rewritten as convolutions"),
        (Role::Kernel, true) => {
            window::depthwise_gradient(lowering, id, conv);
            &kernel.chain
        }
        (Role::Kernel, false) => {
            kernel_gradient::lower(lowering, id, conv, sizes);
            &kernel.chain
        }
    };
    if !unfused.is_empty() {
        chain::lower(lowering, unfused, &kernel.stored);
    }
}

/// The lengths of a convolution's axes that are not spatial.
#[derive(Clone, Copy)]
struct Sizes {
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

    fn is_depthwise(self, conv: &Conv) -> bool {
        self.channels == conv.groups && self.filters == conv.groups && conv.panels.is_none()
    }
}
