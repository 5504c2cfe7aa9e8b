//! A model's layers and wiring, as the `{"class_name": .., "config": ..}` of any dialect.

use quadrel_core_tensor::{Device, Error, Result};
use quadrel_models::Model;
use serde_json::Value;

use crate::weights::KerasWeight;
use crate::{Dialect, Registry};

/// How Keras sees a model: what it calls the weights and the outputs, and in which order it lists them.
pub struct Outline {
    /// Each once, in the order of `model.layers` and then of each layer's variables.
    pub weights: Vec<KerasWeight>,
    /// Keras's `output_names`: the layer behind each output.
    pub outputs: Vec<String>,
    /// The keys of the outputs, in their order, if the model returns a dictionary.
    pub output_keys: Option<Vec<String>>,
}

impl Outline {
    /// Keras's `trainable_variables`, whose order an optimizer's state follows.
    pub fn trainable(&self) -> impl Iterator<Item = &KerasWeight> {
        self.weights.iter().filter(|weight| weight.trainable)
    }
}

/// Builds the model. No initializer runs: each of the outline's weights has its shape, but holds nothing until it is
/// [filled](KerasWeight::fill). The syntax is told from `config` itself, and the numerics from `dialect`.
pub fn read(
    config: &Value,
    dialect: Dialect,
    registry: &Registry,
    device: &Device,
) -> Result<(Model, Outline)> {
    Err(Error::other("architectures cannot be read yet"))
}

/// Describes the model in Keras 3's dialect or in TF.js's. What TF.js cannot express is an error.
pub fn write(model: &Model, dialect: Dialect, registry: &Registry) -> Result<(Value, Outline)> {
    Err(Error::other("architectures cannot be written yet"))
}
