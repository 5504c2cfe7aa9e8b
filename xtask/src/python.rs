//! The Python that runs the scripts in `xtask`'s folders.

use std::env;
use std::process::Command;

use crate::{Result, succeed, workspace};

/// `QUADREL_PYTHON`, or else that of an environment into which this installs what the folder requires.
pub fn with_requirements_of(folder: &str) -> Result<Command> {
    if let Some(given) = env::var_os("QUADREL_PYTHON") {
        return Ok(Command::new(given));
    }
    let environment = workspace().join("target/venv").join(folder);
    let python = environment.join(if cfg!(windows) { "Scripts/python" } else { "bin/python" });
    if !environment.exists() {
        succeed(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    }
    let requirements = workspace().join("xtask").join(folder).join("requirements.txt");
    succeed(
        Command::new(&python).args(["-m", "pip", "install", "--quiet", "--requirement"]).arg(requirements),
    )?;
    Ok(Command::new(python))
}
