//! A model's weights under the names that files give them.

pub mod by_layer;
pub mod by_path;
mod fill;
mod names;
mod outline;

pub use self::fill::fill;
pub use self::names::match_names;
pub use self::outline::{KerasWeight, Listed, Listings, Outline};
