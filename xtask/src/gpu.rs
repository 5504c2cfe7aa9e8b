//! Everything that a machine with a GPU can tell: the tests, the benchmarks and the comparisons.

use std::process::Command;

use crate::{Backend, Result, bench, peers, succeed, test, workspace};

/// One part's failure does not keep the others from running.
pub fn run() -> Result {
    let mut results =
        vec![test::run(false), bench::run(None, Backend::Wgpu), peers::run(None, Backend::Wgpu, &[])];
    if Command::new("nvidia-smi").output().is_ok_and(|output| output.status.success()) {
        results.push(peers::run(None, Backend::Wgpu, &["--device=gpu", "--peers=torch"].map(String::from)));
        results.push(succeed(&mut Command::new(workspace().join("benches/peers/cuda_limits.py"))));
    } else {
        eprintln!("There is no CUDA device, so PyTorch and cuBLAS are left out.");
    }
    results.into_iter().collect()
}
