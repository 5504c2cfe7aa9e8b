//! Disposing, sharing and cloning, one scenario to a test. Each ends with nothing on its device.

mod clone;
mod dispose;
mod leaks;
mod nesting;
mod ownership;
mod recurrent;
#[path = "../support/mod.rs"]
mod support;
mod threads;

use quadrel::LeakCheck;
use quadrel::prelude::*;

use crate::support::{bits, normal};

/// The weights of [`dense`], in bytes.
const DENSE_BYTES: usize = 80;

/// A device that must be empty again when this is dropped.
struct Scene {
    device: Device,
    _check: LeakCheck,
}

/// Four units, on what is always four inputs.
fn dense() -> Dense {
    Dense::new(4)
}

/// The owners that remain and the weights that went.
#[track_caller]
fn counts(disposal: Result<quadrel::Disposal>) -> (usize, usize) {
    let disposal = disposal.unwrap();
    (disposal.ref_count_after_dispose, disposal.num_disposed_variables)
}

#[track_caller]
fn assert_disposed<T>(result: Result<T>, name: &str, call: &'static str) {
    assert_eq!(result.err(), Some(Error::Disposed { name: name.into(), call }));
}

impl Scene {
    fn new() -> Self {
        let device = support::device();
        Self { _check: device.leak_check(), device }
    }

    fn sequential(&self) -> Sequential {
        Sequential::on(&self.device).input([4])
    }

    fn functional(&self, build: impl FnOnce(Symbol<'_>) -> Symbol<'_>) -> Model {
        Model::functional(&self.device, |g| build(g.input([4]))).unwrap()
    }

    fn x(&self) -> Tensor {
        normal([6, 4], 1, &self.device)
    }

    /// What a model predicts, for comparing.
    #[track_caller]
    fn output(&self, model: &Model) -> Vec<u64> {
        bits(&model.predict(self.x()).unwrap()).1
    }

    /// Takes a step, after compiling with Adam if need be.
    #[track_caller]
    fn train(&self, model: &mut Model) {
        if model.optimizer().is_none() {
            model.compile(Adam::new(0.01), MeanSquaredError::new()).unwrap();
        }
        model.train_on_batch(self.x(), normal([6, 4], 2, &self.device)).unwrap();
    }

    fn tensors(&self) -> usize {
        self.device.memory().tensors
    }

    fn bytes(&self) -> usize {
        self.device.memory().live_bytes
    }
}

/// Keeps a running sum of its inputs between calls, as a stateful recurrent layer keeps its state.
#[derive(Module)]
struct Stateful {
    dense: Dense,
    state: Weight,
}

impl Stateful {
    fn new() -> Self {
        Self { dense: dense(), state: Weight::non_trainable() }
    }
}

impl Forward for Stateful {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        let state = call.variable(&self.state, [4], Init::Zeros)?;
        state.update(|state| state + x.sum(0))?;
        call.apply_all(&self.dense, x + state.value())
    }
}
