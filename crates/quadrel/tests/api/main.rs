//! What the public API promises, one test for each promise.

mod autodiff;
mod bad_input;
mod functional;
mod keras;
mod modules;
mod plots;
mod replay;
#[path = "../support/mod.rs"]
mod support;
mod tensors;
mod training;
