//! The recurrent and attention layers.

mod attention;
mod keras;
mod recurrent;

use quadrel::prelude::*;

use crate::support::on_gpu;

/// A cell of a user's own, whose output is not its state.
#[derive(Default, Module)]
struct Minimal {
    kernel: Weight,
}

impl Forward for Minimal {
    fn forward(&self, call: &mut Call) -> Result<Outputs> {
        let [x, state] = call.inputs()?;
        let kernel = call.weight(&self.kernel, [x.dim(-1) + 2, 5], Init::GlorotUniform)?;
        Ok(Tensor::concat([x, state], -1)?.matmul(&kernel).tanh().split([3, 2], -1).into())
    }
}

impl RNNCell for Minimal {
    fn state_size(&self) -> Vec<usize> {
        vec![2]
    }
}

fn stack() -> StackedRNNCells {
    StackedRNNCells::new([LSTMCell::new(4)]).add(GRUCell::new(3)).add(SimpleRNNCell::new(2))
}

fn on_zeros(layer: Layer, shapes: &[&[usize]], device: &Device) -> Result<Outputs> {
    layer.call(shapes.iter().map(|&shape| Tensor::zeros(shape, device)).collect::<Vec<_>>(), false)
}

/// A call fails if inferring its shapes does, and otherwise gives those shapes.
fn check_that_shapes_foretell(layer: &Layer, inputs: &[Tensor], training: bool) {
    let specs = |tensors: &[Tensor]| tensors.iter().map(|x| x.spec().clone()).collect::<Vec<_>>();
    let inferred = layer.build(&specs(inputs), inputs[0].device());
    // On a GPU, each case would compile shaders of its own.
    if !on_gpu() {
        assert_eq!(layer.call(inputs, training).map(|outputs| specs(&outputs)), inferred);
    }
}
