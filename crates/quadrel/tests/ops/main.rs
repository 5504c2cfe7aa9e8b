//! Holds every operation to the oracle, and every gradient to finite differences.

mod functions;
mod gradients;
mod harness;
mod narrow;
mod optimizations;
mod programs;
mod results;
mod sequences;
#[path = "../support/mod.rs"]
mod support;
mod windows;
