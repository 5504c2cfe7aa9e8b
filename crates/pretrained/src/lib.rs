//! Three published architectures, written with Quadrel's public API alone. Each loads a folder that is laid out as on the
//! Hugging Face Hub. The feature `hub` adds the downloads and tokenizers that the examples need.

pub mod bert;
pub mod folder;
pub mod gpt2;
#[cfg(feature = "hub")]
pub mod hub;
pub mod resnet;
#[cfg(feature = "hub")]
pub mod text;

use std::process::ExitCode;

/// Ends a program, telling an error as a sentence. Returning it from `main` would print its fields.
pub fn exit(result: quadrel::Result<()>) -> ExitCode {
    result.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
