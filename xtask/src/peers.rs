//! Times Quadrel beside other libraries, with the harness in `benches/peers`.

use std::process::Command;

use crate::{Backend, Result, cargo, succeed, workspace};

/// Installs the peers where they are missing, builds the `quadrel` command, and hands `arguments` to the harness.
pub fn run(filter: Option<&str>, backend: Backend, arguments: &[String]) -> Result {
    let (harness, target) = (workspace().join("benches/peers"), workspace().join("target"));
    let (parts, options): (&[_], &[_]) = match backend {
        Backend::Cpu => (&["python", "candle", "burn-cpu"], &[]),
        Backend::Wgpu => (&["python", "burn-wgpu"], &["--backend", "wgpu", "--peers", "burn-wgpu"]),
    };
    succeed(Command::new(harness.join("setup.sh")).args(parts))?;

    let mut build = cargo();
    build.args(["build", "--release", "--package", "quadrel-cli", "--target-dir"]).arg(&target);
    succeed(build.args((backend == Backend::Cpu).then_some("--no-default-features")))?;

    let mut run = Command::new(harness.join("run.py"));
    run.arg("--quadrel").arg(target.join("release/quadrel")).args(options);
    succeed(run.args(filter.into_iter().flat_map(|filter| ["--workloads", filter])).args(arguments))
}
