//! What a file format needs to know of optimizers, schedules, losses and metrics.

use quadrel_core_tensor::Result;

pub use crate::optimizers::loss_scaling::Scaler;
pub use crate::optimizers::settings::Settings;
pub use crate::optimizers::state::{Kept, Scalars};

/// Holds options of type `T` by name.
pub trait Store<T> {
    /// The option's value. Without a `default` it must be there.
    fn get(&mut self, option: &str, default: Option<T>) -> Result<T>;

    /// Adds an option.
    fn put(&mut self, option: &str, value: &T) -> Result<()>;
}

/// A built-in class. It suits every store that holds all the types of its options, so no option can be left out.
pub trait Stored<S>: Sized {
    /// The name of the type.
    const CLASS: &str;

    /// From its options.
    fn read(store: &mut S) -> Result<Self>;

    /// Adds all its options.
    fn write(&self, store: &mut S) -> Result<()>;
}
