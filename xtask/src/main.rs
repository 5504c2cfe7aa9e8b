//! The project's automation: `cargo xtask --help`.

mod bench;

use std::error::Error;
use std::path::Path;
use std::process::{Command, ExitCode};

use clap::Parser;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Runs the benchmarks and prints one table. Use a quiet machine.
    Bench {
        /// A regular expression that picks benchmarks by `group/name`, such as `matmul` or `step/mlp`.
        filter: Option<String>,
    },
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Bench { filter } => bench::run(filter.as_deref()),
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
