use std::any::Any;

use quadrel_core_tensor::{Outputs, Result};

use crate::{Call, Cloner, Layer, Randomness, State, Weight};

/// What a module computes. This is the part that is written by hand.
pub trait Forward {
    /// Computes the outputs from `call`'s inputs. It is traced, so it need not run on every call.
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs>;
}

/// A computation with weights, usually through `#[derive(Module)]`.
///
/// It needs no `build` or `output_shape`: [`Call::weight`] creates weights on first use, and shapes come from
/// tracing [`Forward::forward`].
pub trait Module: Forward + Any + Send + Sync {
    /// The name of the type, as summaries show it.
    fn class_name(&self) -> &'static str;

    /// Shows `visitor` every weight and sublayer that this module holds directly, always in the same order.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// A copy whose weights and sublayers come from `cloner`. It has no default, so no module can opt out.
    fn clone_with(&self, cloner: &mut Cloner) -> Box<dyn Module>;

    /// An independent copy. No weight is copied until one side writes it, and whatever was shared or tied
    /// inside the original is shared or tied inside the copy.
    fn clone_boxed(&self) -> Box<dyn Module> {
        self.clone_with(&mut Cloner::default())
    }

    /// The layer that this module merely stands for, as a model does. Nesting it then shares that layer.
    fn as_layer(&self) -> Option<&Layer> {
        None
    }
}

/// Something that a module holds.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Part<'a> {
    /// A weight.
    Weight(&'a Weight),
    /// A source of random numbers.
    Randomness(&'a Randomness),
    /// What it carries from one call to the next.
    State(&'a State),
    /// A sublayer.
    Layer(&'a Layer),
}

/// Receives each [`Part`] of a module with its name.
pub type Visitor<'a> = dyn FnMut(&str, Part<'_>) + 'a;
