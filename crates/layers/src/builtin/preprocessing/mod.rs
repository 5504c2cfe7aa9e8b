//! Layers that prepare data. They accept integers as well as floats.

mod augmentation;
mod resizing;
mod scaling;
mod warp;

pub use self::augmentation::{
    FlipMode, RandomCrop, RandomFlip, RandomRotation, RandomTranslation, RandomZoom,
};
pub use self::resizing::{CenterCrop, Resizing};
pub use self::scaling::{Normalization, Rescaling};
pub use self::warp::FillMode;
