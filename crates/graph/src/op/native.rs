use std::any::Any;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::Spec;

/// An operation that a backend's own passes put in a graph, and that only it can run.
pub trait NativeOp: Any + Debug + Send + Sync {
    /// What plans call it.
    fn name(&self) -> &'static str;

    /// The spec of its result, if the inputs suit it.
    fn infer(&self, inputs: &[&Spec]) -> Option<Spec>;

    /// Whether its kernel runs the chain that reads it, as a matrix product's does.
    fn takes_epilogue(&self) -> bool;

    /// Whether `other` is the same operation.
    fn equals(&self, other: &dyn Any) -> bool;
}

/// Any [`NativeOp`].
#[derive(Clone, Debug)]
pub struct Native(pub Arc<dyn NativeOp>);

impl Native {
    /// The operation, if it is a `T`.
    pub fn get<T: NativeOp>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }
}

impl PartialEq for Native {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(&*other.0)
    }
}

impl Eq for Native {}

impl Hash for Native {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name().hash(state);
    }
}
