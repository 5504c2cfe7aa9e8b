//! Kernels that interleave matrix products with other work, a block of rows at a time.

mod attention;
mod cells;
mod lone_query;
mod probabilities;
mod recurrent;
mod turns;

pub use self::attention::attention;
pub use self::recurrent::recurrent;
