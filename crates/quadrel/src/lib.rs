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
//! Backends are cargo features. `cpu` is the default, and `wgpu` adds Vulkan, Metal and DX12.
//!
//! # A layer of your own
//!
//! Write its formula and derive the rest. Weights are created on first use, and shapes come from tracing.
//!
//! ```
//! use quadrel::prelude::*;
//!
//! #[derive(Module)]
//! struct RmsNorm {
//!     epsilon: f32,
//!     gain: Weight,
//! }
//!
//! impl Forward for RmsNorm {
//!     fn forward(&self, call: &mut Call) -> Result<Outputs> {
//!         let [x] = call.inputs()?;
//!         let gain = call.weight(&self.gain, [x.dim(-1)], Init::Ones)?;
//!         let power = x.square().mean_keep_dims(-1);
//!         Ok((x * (power + self.epsilon).rsqrt() * gain).into())
//!     }
//! }
//!
//! let model = sequential().input([8]).add(RmsNorm { epsilon: 1e-6, gain: Weight::default() });
//! assert_eq!(model.count_params(), 8);
//! ```
//!
//! A field in which the derive could miss a weight does not compile:
//!
//! ```compile_fail,E0277
//! # use quadrel::prelude::*;
//! #[derive(Module)]
//! struct Hidden(std::sync::Arc<Dense>);
//! # impl Forward for Hidden {
//! #     fn forward(&self, call: &mut Call) -> Result<Outputs> { call.apply_all(&*self.0, call.all_inputs()) }
//! # }
//! ```
//!
//! Nor does a hand-written [`Module`] that cannot be cloned:
//!
//! ```compile_fail,E0046
//! # use quadrel::prelude::*;
//! # struct Unique;
//! # impl Forward for Unique {
//! #     fn forward(&self, _: &mut Call) -> Result<Outputs> { Ok(Outputs::new()) }
//! # }
//! impl Module for Unique {
//!     fn class_name(&self) -> &'static str { "Unique" }
//!     fn visit(&self, _: &mut quadrel::Visitor) {}
//! }
//! ```

mod default_device;
mod defaults;
#[cfg(feature = "wgpu")]
pub mod gpu;

#[cfg(feature = "cpu")]
pub use quadrel_backend_cpu::{Cpu, SimdLevel};
pub use quadrel_core_tensor::*;
#[cfg(feature = "keras")]
pub use quadrel_formats as formats;
pub use quadrel_layers::{builtin as layers, *};
pub use quadrel_models::*;
pub use quadrel_train::{
    Objective, Objectives, Targets, Weighting, data, losses, metrics, optimizers, schedules,
};

pub use crate::default_device::default_device;
pub use crate::defaults::*;

/// What most programs need: `use quadrel::prelude::*;`.
pub mod prelude {
    #[cfg(feature = "cpu")]
    pub use crate::Cpu;
    pub use crate::callbacks::*;
    pub use crate::constraints::*;
    #[cfg(feature = "csv")]
    pub use crate::data::Csv;
    pub use crate::data::{Array, Dataset};
    #[cfg(feature = "image")]
    pub use crate::data::{ImageFolder, ImageFormat};
    #[cfg(feature = "keras")]
    pub use crate::formats::{Files, Loader, Registry, callbacks::*};
    #[cfg(feature = "wgpu")]
    pub use crate::gpu::Wgpu;
    pub use crate::layers::Activation::*;
    // `Softmax` is the layer as a type, and the activation as a value.
    pub use crate::layers::{Softmax, *};
    pub use crate::losses::*;
    pub use crate::metrics::*;
    pub use crate::optimizers::*;
    pub use crate::regularizers::*;
    pub use crate::schedules::*;
    pub use crate::{
        Arguments, Call, Cloner, Config, Configurable, DType, Device, Error, Forward, Init, Input, IntoLayer,
        Layer, Model, Module, NO_TARGETS, Objective, Options, Outputs, Policy, Randomness, Result, Rng,
        Sequential, Slice, Symbol, Tape, Tensor, Variable, Weight, checked, grad, traced, value_and_grad,
    };
    pub use crate::{default_device, defaults::*};
}

/// Runs the listings of the manual as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/from-keras.md")]
    struct FromKeras;
    #[doc = include_str!("../../../docs/tensors.md")]
    struct Tensors;
    #[doc = include_str!("../../../docs/models.md")]
    struct Models;
    #[doc = include_str!("../../../docs/layers.md")]
    struct Layers;
    #[doc = include_str!("../../../docs/training.md")]
    struct Training;
    #[doc = include_str!("../../../docs/data.md")]
    struct Data;
    #[doc = include_str!("../../../docs/precision.md")]
    struct Precision;
    #[doc = include_str!("../../../docs/memory.md")]
    struct Memory;
    #[doc = include_str!("../../../docs/sequences.md")]
    struct Sequences;
    #[cfg(feature = "keras")]
    #[doc = include_str!("../../../docs/files.md")]
    struct Files;
    #[cfg(all(feature = "cpu", feature = "wgpu"))]
    #[doc = include_str!("../../../docs/gpu.md")]
    struct Gpu;
}
