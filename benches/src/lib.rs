//! The models and batches that the benchmarks share. They use only the public API.

use quadrel::prelude::*;

/// A classifier made of dense layers, as the peer harness defines it.
#[derive(Clone, Copy, Debug)]
pub struct Perceptron {
    /// The name of its workload.
    pub name: &'static str,
    /// The widths of its input, its hidden layers and its output.
    pub widths: &'static [usize],
}

/// A small model of tabular data.
pub const TABULAR: Perceptron = Perceptron { name: "tabular", widths: &[20, 64, 64, 3] };
/// The usual model of MNIST.
pub const MLP: Perceptron = Perceptron { name: "mlp", widths: &[784, 512, 256, 10] };

/// Samples in host memory.
pub struct Batch {
    /// Uniform between 0 and 1, row by row.
    pub x: Vec<f32>,
    /// One class for each row.
    pub y: Vec<i32>,
}

impl Perceptron {
    /// The model, compiled with Adam and a cross-entropy.
    pub fn build(self, device: &Device) -> Result<Sequential> {
        let mut model = Sequential::on(device).seeded(0).input([self.widths[0]]);
        for (index, &units) in self.widths.iter().enumerate().skip(1) {
            model.push(Dense::new(units).activation(if index + 1 < self.widths.len() {
                Relu
            } else {
                Softmax
            }))?;
        }
        model.compile(Adam::new(1e-3), SparseCategoricalCrossentropy::new())?;
        Ok(model)
    }

    /// Random samples for it.
    pub fn batch(self, rows: usize) -> Result<Batch> {
        let (rng, classes) = (Rng::new(1, &Device::new(Cpu::default()))?, self.widths[self.widths.len() - 1]);
        Ok(Batch {
            x: rng.uniform([rows, self.widths[0]]).to_vec()?,
            y: rng.integers([rows], classes as i32).to_vec()?,
        })
    }

    /// The floating-point operations of one step's matrix products.
    pub fn flops(self, rows: usize, train: bool) -> usize {
        let layers = self.widths.windows(2).map(|pair| 2 * rows * pair[0] * pair[1]).enumerate();
        // Training adds the gradients of the weights, and of every input but the first.
        layers.map(|(index, forward)| forward * if train { 2 + usize::from(index > 0) } else { 1 }).sum()
    }
}

impl Batch {
    /// The inputs on the device.
    pub fn inputs(&self, device: &Device) -> Result<Tensor> {
        Tensor::from_slice(&self.x, [self.y.len(), self.x.len() / self.y.len()], device)
    }

    /// The labels on the device.
    pub fn labels(&self, device: &Device) -> Result<Tensor> {
        Tensor::from_slice(&self.y, [self.y.len()], device)
    }

    /// One step from host memory to host memory: the loss if it trains, else the first output.
    pub fn step(&self, model: &mut Model, train: bool) -> Result<f32> {
        let x = self.inputs(model.device())?;
        if train {
            let y = self.labels(model.device())?;
            return Ok(model.train_on_batch(&x, &y)?.loss);
        }
        Ok(std::hint::black_box(model.predict(&x)?.to_vec()?)[0])
    }
}
