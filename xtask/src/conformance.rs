//! Runs a folder of cases that real Keras and TensorFlow.js saved and answered.

use std::fs;
use std::path::{Path, PathBuf};

use quadrel::formats::npy;
use quadrel::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{Backend, Result};

#[derive(Deserialize, Serialize)]
pub struct Case {
    pub model: String,
    pub tolerance: Option<Tolerance>,
    pub fit: Option<Fit>,
    /// What the error must contain, for a file that must be refused.
    pub refuse: Option<String>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Tolerance {
    pub atol: f32,
    pub rtol: f32,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Fit {
    pub epochs: usize,
    pub batch_size: usize,
}

pub fn run(corpus: &Path, backend: Backend, filter: Option<&str>) -> Result {
    let device = match backend {
        Backend::Cpu => Device::new(Cpu::default()),
        #[cfg(feature = "wgpu")]
        Backend::Wgpu => Device::new(Wgpu::open(Default::default())?),
        #[cfg(not(feature = "wgpu"))]
        Backend::Wgpu => {
            let again = ["run", "--quiet", "--package", "xtask", "--features", "wgpu", "--"];
            return crate::succeed(
                crate::cargo().current_dir(".").args(again).args(std::env::args_os().skip(1)),
            );
        }
    };
    let mut folders = cases(corpus)?;
    folders.retain(|folder| filter.is_none_or(|filter| name(corpus, folder).contains(filter)));
    let outcomes = folders.iter().map(|folder| {
        check(folder, &device).inspect_err(|error| println!("{}: {error}", name(corpus, folder)))
    });
    let passed = outcomes.filter(Result::is_ok).count();
    println!("{passed} of {} cases pass on {device}", folders.len());
    (passed > 0 && passed == folders.len()).then_some(()).ok_or_else(|| "not all cases pass".into())
}

fn name(corpus: &Path, folder: &Path) -> String {
    folder.strip_prefix(corpus).unwrap_or(folder).display().to_string()
}

/// The folders that hold a `case.json`, at any depth.
pub fn cases(folder: &Path) -> Result<Vec<PathBuf>> {
    if folder.join("case.json").is_file() {
        return Ok(vec![folder.into()]);
    }
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))? {
        let path = entry?.path();
        found.extend(if path.is_dir() { cases(&path)? } else { Vec::new() });
    }
    found.sort();
    Ok(found)
}

impl Fit {
    pub fn run(self, model: &mut Model, x: &[Tensor], targets: &[Tensor]) -> Result {
        model
            .fit(x, targets)
            .epochs(self.epochs)
            .batch_size(self.batch_size)
            .shuffle(false)
            .verbose(false)
            .run()?;
        Ok(())
    }
}

impl Case {
    pub fn read(folder: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(folder.join("case.json"))?)?)
    }
}

/// `x0.npy`, `x1.npy` and so on.
pub fn arrays(folder: &Path, prefix: &str, device: &Device) -> Result<Vec<Tensor>> {
    let paths =
        (0..).map(|index| folder.join(format!("{prefix}{index}.npy"))).take_while(|path| path.exists());
    paths.map(|path| Ok(npy::load(path)?.to_tensor(device)?)).collect()
}

/// Checks the answers, that a copy saved and loaded again gives the same bits, and that nothing leaks.
pub fn check(folder: &Path, device: &Device) -> Result {
    let before = device.memory().tensors;
    answer(folder, &Case::read(folder)?, device)?;
    match device.memory().tensors - before {
        0 => Ok(()),
        leaked => Err(format!("{leaked} tensors leaked").into()),
    }
}

fn answer(folder: &Path, case: &Case, device: &Device) -> Result {
    let loaded = Model::load(folder.join(&case.model), device);
    let mut model = match (&case.refuse, loaded) {
        (None, loaded) => loaded?,
        (Some(word), Err(error)) if error.to_string().contains(word) => return Ok(()),
        (Some(word), loaded) => return Err(format!("wanted an error about `{word}`, got {loaded:?}").into()),
    };
    let mut saved = Vec::new();
    model.save_to(&mut saved, &Registry::default())?;
    let mut copy =
        Loader::new(device).load_bytes(saved).map_err(|error| format!("loading it again: {error}"))?;

    let (x, tolerance) = (arrays(folder, "x", device)?, case.tolerance.ok_or("it has no tolerance")?);
    let compare = |prefix: &str, model: &Model, copy: &Model| {
        let outputs = model.predict_all(&x)?;
        expect_close(&outputs, &arrays(folder, prefix, device)?, tolerance)
            .map_err(|error| format!("{prefix}{error}"))?;
        let exactly = Tolerance { atol: 0.0, rtol: 0.0 };
        Result::Ok(
            expect_close(&copy.predict_all(&x)?, &outputs, exactly)
                .map_err(|error| format!("after saving, {prefix}{error}"))?,
        )
    };
    compare("y", &model, &copy)?;
    let Some(fit) = case.fit else { return Ok(()) };
    let targets = arrays(folder, "t", device)?;
    for model in [&mut model, &mut copy] {
        fit.run(model, &x, &targets)?;
    }
    compare("after", &model, &copy)
}

fn expect_close(got: &[Tensor], wanted: &[Tensor], Tolerance { atol, rtol }: Tolerance) -> Result {
    if got.len() != wanted.len() {
        return Err(format!(": {} outputs instead of {}", got.len(), wanted.len()).into());
    }
    for (index, (got, wanted)) in got.iter().zip(wanted).enumerate() {
        if got.shape() != wanted.shape() {
            return Err(format!("{index} is {} instead of {}", got.shape(), wanted.shape()).into());
        }
        let mut pairs = got
            .cast(DType::F32)
            .to_vec::<f32>()?
            .into_iter()
            .zip(wanted.cast(DType::F32).to_vec::<f32>()?)
            .enumerate();
        let is_close = |got: f32, wanted: f32| (got - wanted).abs() <= atol + rtol * wanted.abs();
        if let Some((at, (got, wanted))) = pairs.find(|&(_, (got, wanted))| !is_close(got, wanted)) {
            return Err(format!("{index}[{at}] is {got} instead of {wanted}").into());
        }
    }
    Ok(())
}
