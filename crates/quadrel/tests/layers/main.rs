//! The layers. Each has cases that go through the one check in [`harness`].

#[macro_use]
mod harness;

mod activations;
mod basic;
mod composites;
mod errors;
mod images;
mod masks;
mod normalization;
mod random_configs;
mod randomness;
mod sequences;
#[path = "../support/mod.rs"]
mod support;
mod weights;
mod windows;
