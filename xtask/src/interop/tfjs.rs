//! Shows that real TensorFlow.js opens what we save.

use std::fs;
use std::path::Path;
use std::process::Command;

use quadrel::prelude::*;

use super::scratch;
use crate::conformance::{Case, cases};
use crate::{Result, succeed, workspace};

/// Exports the model of each TF.js case, and has TF.js predict and train with it.
pub fn corpus(corpus: &Path) -> Result {
    let (device, work) = (Device::new(Cpu::default()), scratch("tfjs")?);
    for name in ["package.json", "check.js"] {
        fs::copy(workspace().join("xtask/tfjs").join(name), work.join(name))?;
    }
    let install = ["install", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"];
    succeed(Command::new("npm").args(install).current_dir(&work))?;

    let mut check = Command::new("node");
    check.arg(work.join("check.js"));
    for (index, folder) in cases(corpus)?.into_iter().enumerate() {
        let case = Case::read(&folder)?;
        if case.model.ends_with(".json") && case.refuse.is_none() {
            let export = work.join(format!("exports/{index}"));
            fs::create_dir_all(&export)?;
            let saved = Model::load(folder.join(case.model), &device)
                .and_then(|it| it.save(export.join("model.json")));
            saved.map_err(|error| format!("{}: {error}", folder.display()))?;
            check.args([folder, export]);
        }
    }
    succeed(&mut check)
}
