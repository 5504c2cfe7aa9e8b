//! What `compile` was given, and the optimizer's state.

use quadrel_core_tensor::{Result, Tensor};
use quadrel_models::Model;
use serde_json::Value;

use crate::architecture::Outline;
use crate::{Dialect, Registry};

/// The optimizers, schedules, losses and metrics that files may name.
#[derive(Clone, Default)]
pub struct Classes {}

/// The training part of a file.
pub struct Compiled {
    /// `compile_config` of a `.keras` file, or `training_config` of an `.h5` file.
    pub config: Value,
    /// The optimizer's arrays in the file's order. Integers are `i32`. In a `.keras` file they are `optimizer/vars`,
    /// named `0`, `1` and so on; in an `.h5` file they have their `weight_names`.
    pub state: Vec<(String, Tensor)>,
}

/// Compiles a model whose weights have been filled, and restores its optimizer's state.
pub fn read(
    compiled: Compiled,
    model: &mut Model,
    outline: &Outline,
    dialect: Dialect,
    registry: &Registry,
) -> Result<()> {
    Ok(())
}

/// Restores the state of the optimizer that a model was compiled with, from a `.weights.h5` file.
pub fn read_state(
    state: Vec<(String, Tensor)>,
    model: &Model,
    outline: &Outline,
    dialect: Dialect,
) -> Result<()> {
    Ok(())
}

/// `None` if the model is not compiled.
pub fn write(
    model: &Model,
    outline: &Outline,
    dialect: Dialect,
    registry: &Registry,
) -> Result<Option<Compiled>> {
    Ok(None)
}
