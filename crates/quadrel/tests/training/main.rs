//! Optimizers, losses, metrics, `fit`, callbacks and datasets. Figures said to be Keras's are those of Keras
//! 3.16 on its TensorFlow backend.

mod callbacks;
#[cfg(feature = "csv")]
mod csv;
mod datasets;
mod fit;
#[cfg(feature = "image")]
mod images;
mod inference;
mod loaders;
mod log_files;
mod losses;
mod metrics;
mod optimizers;
mod own_steps;
mod samples;
#[path = "../support/mod.rs"]
mod support;
