//! Runs distributed training under Open MPI, on loopback.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::{Result, cargo, succeed};

/// The whole workspace shares its build with a plain test run.
const BUILD: [&str; 5] =
    ["--workspace", "--profile", "test", "--features", "quadrel-mpi/mpi,quadrel-mpi/wgpu"];

pub fn test() -> Result {
    succeed(mpirun(2).arg(example("distributed")?))?;
    succeed(cargo().arg("test").args(BUILD).args(["--test", "ranks"]))
}

/// One rank and two take turns, so that a busy spell of the machine slows both.
pub fn time() -> Result {
    let scaling = example("scaling")?;
    let run = |ranks| succeed(mpirun(ranks).args(["--bind-to", "core:overload-allowed"]).arg(&scaling));
    [1, 2].repeat(5).into_iter().try_for_each(run)
}

fn mpirun(ranks: usize) -> Command {
    let mut command = Command::new("mpirun");
    command.args(include_str!("../../crates/mpi/loopback.args").split_whitespace());
    command.args(["-n", &ranks.to_string()]);
    command
}

/// Builds it, and gives its path.
fn example(name: &str) -> Result<PathBuf> {
    let help = "on Debian, install `libopenmpi-dev`, `openmpi-bin` and `libclang-dev`";
    Command::new("mpirun").arg("--version").output().map_err(|error| format!("`mpirun`: {error}; {help}"))?;

    let mut build = cargo();
    build.arg("build").args(BUILD).args(["--example", name, "--message-format", "json-render-diagnostics"]);
    let messages = build.stderr(Stdio::inherit()).output()?.stdout;
    let mut messages = serde_json::Deserializer::from_slice(&messages).into_iter::<Value>();
    let path = messages.find_map(|message| message.ok()?["executable"].as_str().map(PathBuf::from));
    path.ok_or_else(|| format!("the example `{name}` did not build; {help}").into())
}
