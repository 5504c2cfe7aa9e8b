use quadrel_graph::Result;

use super::Replayer;
use crate::Tensor;

/// Wraps a function of tensors so that it runs as one fused, preplanned program.
///
/// The first two calls with each combination of input shapes run `function` to record what it does. Later ones
/// replay the record without calling it, so its host-side effects stop. Variables are read and assigned on
/// every call, and the results are those of the plain function.
///
/// It stays eager if it reads a tensor's values, or if the two records differ. Host state that changes only
/// later is not noticed: pass it as a tensor, keep it in a variable, or use [`Traced::run_eagerly`].
pub fn traced<F, const INPUTS: usize, const OUTPUTS: usize>(function: F) -> Traced<F, INPUTS, OUTPUTS>
where
    F: Fn([&Tensor; INPUTS]) -> Result<[Tensor; OUTPUTS]>,
{
    Traced { function, replayer: Replayer::default() }
}

/// A function wrapped by [`traced`]. Its programs, arenas and packed weights go when it does.
pub struct Traced<F, const INPUTS: usize, const OUTPUTS: usize> {
    function: F,
    replayer: Replayer,
}

impl<F, const INPUTS: usize, const OUTPUTS: usize> Traced<F, INPUTS, OUTPUTS>
where
    F: Fn([&Tensor; INPUTS]) -> Result<[Tensor; OUTPUTS]>,
{
    /// Calls the function. Several threads may do so at once.
    pub fn call(&self, inputs: [&Tensor; INPUTS]) -> Result<[Tensor; OUTPUTS]> {
        let function = |inputs: &[&Tensor]| {
            Ok((self.function)(std::array::from_fn(|i| inputs[i]))?.into_iter().collect())
        };
        let mut outputs = self.replayer.call(&inputs, function)?.into_iter();
        Ok(std::array::from_fn(|_| outputs.next().expect("a replay returns as many outputs as the function")))
    }

    /// Turns tracing off, or on again.
    pub fn run_eagerly(&self, eagerly: bool) {
        self.replayer.run_eagerly(eagerly);
    }

    /// The kernels that run for each input signature seen, or why the function runs eagerly.
    pub fn explain(&self) -> String {
        self.replayer.explain()
    }
}
