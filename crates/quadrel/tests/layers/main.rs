//! The layers. Each has cases that go through the one check in [`harness`].

#[macro_use]
mod harness;

mod activations;
mod basic;
mod images;
mod normalization;
mod sequences;
#[path = "../support/mod.rs"]
mod support;
mod windows;
