//! The project's automation: `cargo xtask --help`.

mod bench;
mod conformance;
mod gpu;
mod interop;
mod mpi;
mod peers;
mod pretrained;
mod python;
mod test;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::{Parser, ValueEnum};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Runs the benchmarks and prints one table. Use a quiet machine.
    Bench {
        /// A regular expression that picks benchmarks by `group/name`, such as `matmul` or `step/mlp`.
        filter: Option<String>,
        /// What to measure.
        #[arg(long, value_enum, default_value_t = Backend::Cpu)]
        backend: Backend,
        /// Compare with other libraries instead, after installing them. The filter then names workloads.
        #[arg(long)]
        peers: bool,
        /// With `--peers`, options for `benches/peers/run.py`.
        #[arg(last = true, requires = "peers")]
        harness: Vec<String>,
    },
    /// Loads, runs, trains and saves each case of a corpus, and compares with the real tools' answers.
    Conformance {
        /// The folder that holds the cases.
        corpus: PathBuf,
        /// Picks the cases whose path contains it, such as `keras2/` or `lstm`.
        filter: Option<String>,
        /// Where to run them.
        #[arg(long, value_enum, default_value_t = Backend::Cpu)]
        backend: Backend,
    },
    /// Runs the GPU tests and benchmarks on the best adapter, beside Burn and, if there is CUDA, PyTorch and cuBLAS.
    Gpu,
    /// Exchanges models with the real tools, which it installs. `QUADREL_PYTHON` names a Python that has Keras already.
    Interop {
        /// The folder of `conformance`'s cases. Without it, the parts that save those again are left out.
        corpus: Option<PathBuf>,
        /// Runs just this part.
        #[arg(long, value_enum)]
        only: Option<interop::Part>,
    },
    /// Runs the `distributed` example and the tests of distributed training, on loopback. It needs Open MPI.
    Mpi {
        /// Time ResNet-20 on one rank and on two instead. Use a quiet machine.
        #[arg(long)]
        time: bool,
    },
    /// Compares the pretrained models with PyTorch, which it installs. `QUADREL_PYTHON` names a Python that has it already.
    Pretrained {
        /// Where to run them. The default is both.
        #[arg(long, value_enum)]
        backend: Option<Backend>,
    },
    /// Runs the tests on wgpu, on the best adapter, and on SwiftShader if Chromium is installed.
    Test {
        /// Try every combination of options instead of a sample.
        #[arg(long)]
        full: bool,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Backend {
    Cpu,
    Wgpu,
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Conformance { corpus, filter, backend } => {
            conformance::run(&corpus, backend, filter.as_deref())
        }
        Task::Gpu => gpu::run(),
        Task::Interop { corpus, only } => interop::run(corpus.as_deref(), only),
        Task::Bench { filter, backend, peers: true, harness } => {
            peers::run(filter.as_deref(), backend, &harness)
        }
        Task::Bench { filter, backend, .. } => bench::run(filter.as_deref(), backend),
        Task::Mpi { time: false } => mpi::test(),
        Task::Mpi { time: true } => mpi::time(),
        Task::Pretrained { backend } => pretrained::run(backend),
        Task::Test { full } => test::run(full),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(workspace());
    command
}

fn succeed(command: &mut Command) -> Result {
    let status = command.status()?;
    status.success().then_some(()).ok_or_else(|| format!("{command:?} failed: {status}").into())
}
