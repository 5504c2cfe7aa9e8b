//! Keras-style layers and models that train fast and account for every byte.
//!
//! ```
//! use quadrel::prelude::*;
//!
//! # fn main() -> Result<()> {
//! # let x = rng(0)?.normal([100, 20]);
//! # let y = x.slice((.., ..3)).argmax(-1);
//! let mut model = sequential()
//!     .input([20])
//!     .add(Dense::new(10).activation(Relu))
//!     .add(Dense::new(3).activation(Softmax));
//! println!("{}", model.summary());
//!
//! model.compile(Adam::new(1e-3), SparseCategoricalCrossentropy::new())?;
//! let history = model.fit(&x, &y).epochs(10).validation_split(0.1).run()?;
//! let probabilities = model.predict(&x)?;
//!
//! let snapshot = model.clone(); // copies no weight until one side writes
//! assert_eq!(model.dispose()?.num_disposed_variables, 4); // the snapshot lives on
//! # assert_eq!(history.epochs.len(), 10);
//! # assert_eq!(snapshot.predict(&x)?.to_vec::<f32>()?, probabilities.to_vec::<f32>()?);
//! # Ok(())
//! # }
//! ```
//!
//! Functions such as [`sequential`] and [`tensor`] use the [`default_device`]. Each has a form that takes a
//! [`Device`], such as [`Sequential::on`] and [`Tensor::new`].
//!
//! Backends are cargo features. `cpu` is the default.

#[cfg(feature = "cpu")]
mod defaults;

#[cfg(feature = "cpu")]
pub use quadrel_backend_cpu::{Cpu, SimdLevel};
pub use quadrel_core_tensor::*;
pub use quadrel_layers::{builtin as layers, *};
pub use quadrel_models::*;
pub use quadrel_train::{losses, metrics, optimizers};

#[cfg(feature = "cpu")]
pub use crate::defaults::*;

/// What most programs need: `use quadrel::prelude::*;`.
pub mod prelude {
    pub use crate::layers::Activation::*;
    pub use crate::layers::*;
    pub use crate::losses::*;
    pub use crate::metrics::*;
    pub use crate::optimizers::{Adam, Optimizer, Sgd};
    pub use crate::{
        Call, Cloner, DType, Device, Error, Forward, Init, IntoLayer, Layer, Model, Module, Outputs,
        Randomness, Result, Rng, Sequential, Slice, Tape, Tensor, Variable, Weight, checked, grad, traced,
        value_and_grad,
    };
    #[cfg(feature = "cpu")]
    pub use crate::{Cpu, defaults::*};
}
