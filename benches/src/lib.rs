//! The models and batches that the benchmarks share. They use only the public API.

mod dense;
mod images;
mod sequences;

use std::hint::black_box;

use quadrel::prelude::*;

pub use crate::dense::{MLP, ODD, TABULAR};
pub use crate::images::{CONVNET, MOBILENET_V2, RESNET20, RESNET50};
pub use crate::sequences::{ENCODER, LSTM_CLASSIFIER, TRANSFORMER};

/// The rows on which Quadrel is compared with its peers: a workload, its batch size, and whether it trains.
pub const CASES: [(Workload, usize, bool); 14] = [
    (TABULAR, 32, true),
    (MLP, 128, true),
    (CONVNET, 128, true),
    (RESNET20, 64, true),
    (LSTM_CLASSIFIER, 32, true),
    (TRANSFORMER, 8, true),
    (TABULAR, 1, false),
    (CONVNET, 1, false),
    (LSTM_CLASSIFIER, 1, false),
    (MOBILENET_V2, 1, false),
    (RESNET50, 1, false),
    (ENCODER, 1, false),
    (MLP, 256, false),
    (CONVNET, 256, false),
];

/// A model, as the peer harness defines it.
#[derive(Clone, Copy)]
pub struct Workload {
    /// What the harness calls it.
    pub name: &'static str,
    inputs: &'static [Input],
    /// The length of its output.
    classes: usize,
    /// The layers before the classifier, if it has one.
    body: for<'g> fn(Symbol<'g>) -> Symbol<'g>,
    is_classifier: bool,
}

/// One sample of one input.
#[derive(Clone, Copy)]
pub enum Input {
    /// Uniform between 0 and 1, of this shape.
    Floats(&'static [usize]),
    /// A sequence of this length, of indices below the second number.
    Indices(usize, usize),
}

impl Input {
    /// Declares it.
    pub fn declare(self, builder: &quadrel::Builder) -> Symbol<'_> {
        match self {
            Self::Floats(shape) => builder.input(shape),
            Self::Indices(length, _) => builder.input_of([length], DType::I32),
        }
    }

    /// Random samples.
    pub fn sample(self, rows: usize, rng: &Rng) -> Tensor {
        match self {
            Self::Floats(shape) => rng.uniform([&[rows], shape].concat()),
            Self::Indices(length, end) => rng.integers([rows, length], end as i32),
        }
    }
}

impl Workload {
    const fn classifier(
        name: &'static str,
        inputs: &'static [Input],
        classes: usize,
        body: for<'g> fn(Symbol<'g>) -> Symbol<'g>,
    ) -> Self {
        Self { name, inputs, classes, body, is_classifier: true }
    }

    /// The model, compiled with Adam and a cross-entropy.
    pub fn build(self, device: &Device) -> Result<Model> {
        let mut model = Model::functional(device, |builder| {
            builder.seed(0);
            let features = (self.body)(builder.group(self.inputs.iter().map(|input| input.declare(builder))));
            if self.is_classifier {
                features.apply(Dense::new(self.classes).activation(Softmax))
            } else {
                features
            }
        })?;
        model.compile(Adam::new(1e-3), SparseCategoricalCrossentropy::new())?;
        Ok(model)
    }

    /// Random samples for it.
    pub fn batch(self, rows: usize) -> Result<Batch> {
        let rng = Rng::new(1, &Device::new(Cpu::default()))?;
        let host = |input: &Input| {
            let x = input.sample(rows, &rng);
            let values =
                if x.dtype().is_float() { Values::Floats(x.to_vec()?) } else { Values::Indices(x.to_vec()?) };
            Ok((values, x.shape().clone()))
        };
        Ok(Batch {
            x: self.inputs.iter().map(host).collect::<Result<_>>()?,
            y: rng.integers([rows], self.classes as i32).to_vec()?,
        })
    }
}

/// Samples in host memory.
pub struct Batch {
    x: Vec<(Values, quadrel::Shape)>,
    y: Vec<i32>,
}

enum Values {
    Floats(Vec<f32>),
    Indices(Vec<i32>),
}

impl Batch {
    /// The inputs on the device.
    pub fn inputs(&self, device: &Device) -> Result<Outputs> {
        let mut inputs = Outputs::new();
        for (values, shape) in &self.x {
            inputs.push(match values {
                Values::Floats(values) => Tensor::from_slice(values, shape, device)?,
                Values::Indices(values) => Tensor::from_slice(values, shape, device)?,
            });
        }
        Ok(inputs)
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
        Ok(black_box(model.predict(&x)?.to_vec()?)[0])
    }
}

/// Such as `mlp, train 128`.
pub fn case_name((workload, rows, train): (Workload, usize, bool)) -> String {
    format!("{}, {} {rows}", workload.name, if train { "train" } else { "predict" })
}
