//! Has PyTorch run the pretrained models, and compares ours with its answers.

use std::fs;

use crate::{Backend, Result, cargo, python, succeed, workspace};

pub fn run(only: Option<Backend>) -> Result {
    let folder = workspace().join("target/pretrained");
    fs::create_dir_all(&folder)?;
    let script = workspace().join("xtask/pytorch/reference.py");
    succeed(python::with_requirements_of("pytorch")?.arg(script).arg(&folder))?;

    let compare = |(_, name)| {
        let mut command = cargo();
        command.args(["run", "--release", "--package", "quadrel-pretrained", "--example", "compare"]);
        command.args(["--features", if only == Some(Backend::Cpu) { "hub" } else { "hub,wgpu" }]);
        succeed(command.arg(&folder).env("QUADREL_BACKEND", name))
    };
    let backends = [(Backend::Cpu, "cpu"), (Backend::Wgpu, "wgpu")].into_iter();
    backends.filter(|&(backend, _)| only.is_none_or(|only| only == backend)).try_for_each(compare)
}
