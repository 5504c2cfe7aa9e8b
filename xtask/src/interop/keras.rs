//! Writes cases for real Keras to check, and checks those that it writes.

use std::fs;
use std::path::Path;

use quadrel::formats::npy;
use quadrel::prelude::*;

use super::models::{self, Built};
use super::scratch;
use crate::conformance::{self, Case, Fit, Tolerance, arrays};
use crate::{Backend, Result, python, succeed, workspace};

pub fn corpus(corpus: &Path) -> Result {
    let (root, device) = (scratch("keras")?, Device::new(Cpu::default()));
    for folder in conformance::cases(&corpus.join("keras3"))? {
        let case = Case::read(&folder)?;
        if case.refuse.is_none() {
            let model = Model::load(folder.join(&case.model), &device)?;
            let data = [arrays(&folder, "x", &device)?, arrays(&folder, "t", &device)?];
            export(&root.join(folder.file_name().unwrap_or_default()), model, data, case)?;
        }
    }
    script("check", &root)
}

pub fn built() -> Result {
    let (root, device) = (scratch("built")?, Device::new(Cpu::default()));
    for Built { name, mut model, x, trains, refuse } in models::all(&device)? {
        let rng = Rng::new(1, &device)?;
        let targets: Vec<_> = model.predict_all(&x)?.iter().map(|y| rng.normal(y.shape())).collect();
        // Keras must resume from the optimizer's state. On TensorFlow, its Adam squares each use of an embedding's row
        // apart, unlike on its other backends.
        let embeds = x[0].dtype() == DType::I32;
        let optimizer =
            if embeds { Optimizer::new(SGD::new(0.1).momentum(0.9)) } else { Adam::new(0.01).into() };
        model.compile(optimizer, MeanSquaredError::new())?;
        model.train_on_batch(&x, &targets)?;
        // Under a mixed policy Keras rounds every result, and Quadrel only factors.
        let atol = if model.uses_policy(Policy::MixedFloat16) { 5e-3 } else { 1e-4 };
        let (tolerance, fit) =
            (Some(Tolerance { atol, rtol: 1e-3 }), trains.then_some(Fit { epochs: 2, batch_size: 4 }));
        export(
            &root.join(name),
            model,
            [x, targets],
            Case { model: String::new(), tolerance, fit, refuse: refuse.map(String::from) },
        )?;
    }
    script("check", &root)
}

/// Checks the cases that this command of the script writes.
pub fn written(command: &str) -> Result {
    let root = scratch(command)?;
    script(command, &root)?;
    conformance::run(&root, Backend::Cpu, None)
}

/// Writes a case whose answers are ours.
fn export(folder: &Path, mut model: Model, [x, targets]: [Vec<Tensor>; 2], case: Case) -> Result {
    let write = |prefix: &str, tensors: &[Tensor]| {
        let mut numbered = tensors.iter().enumerate();
        numbered.try_for_each(|(index, it)| {
            npy::save(folder.join(format!("{prefix}{index}.npy")), &Array::from_tensor(it)?)
        })
    };
    let case = Case { model: "model.keras".into(), ..case };
    fs::create_dir(folder)?;
    fs::write(folder.join("case.json"), serde_json::to_vec(&case)?)?;
    model.save(folder.join(&case.model))?;
    write("x", &x)?;
    write("y", &model.predict_all(&x)?)?;
    if let Some(fit) = case.fit {
        fit.run(&mut model, &x, &targets)?;
        write("t", &targets)?;
        write("after", &model.predict_all(&x)?)?;
    }
    Ok(())
}

fn script(command: &str, folder: &Path) -> Result {
    let mut python = python::with_requirements_of("keras")?;
    python.envs([
        ("KERAS_BACKEND", "tensorflow"),
        ("TF_CPP_MIN_LOG_LEVEL", "3"),
        ("PYTHONWARNINGS", "ignore"),
    ]);
    succeed(python.arg(workspace().join("xtask/keras/interop.py")).arg(command).arg(folder))
}
