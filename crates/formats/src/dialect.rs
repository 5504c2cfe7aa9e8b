use quadrel_core_tensor::{Error, Result};

/// The major, minor and patch numbers of a release.
pub type Version = [u32; 3];

/// The library that wrote a file. Its spelling, defaults and numerics are the file's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Keras 3.
    Keras3(Version),
    /// Keras 2, `tf.keras` and `tf-keras`.
    Keras2(Version),
    /// TensorFlow.js.
    TfJs(Version),
}

impl Dialect {
    /// What `.keras` files are written in.
    pub(crate) const NATIVE: Self = Self::Keras3([3, 16, 0]);

    /// From a file's `keras_version`, such as `3.16.0`, `2.2.4-tf` or `tfjs-layers 4.22.0`.
    pub(crate) fn parse(keras_version: &str) -> Result<Self> {
        let mut numbers =
            keras_version.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok());
        match [(); 3].map(|()| numbers.next().unwrap_or(0)) {
            version if keras_version.starts_with("tfjs") => Ok(Self::TfJs(version)),
            version @ [2, ..] => Ok(Self::Keras2(version)),
            version @ [3, ..] => Ok(Self::Keras3(version)),
            _ => Err(Error::argument("keras_version", "2 or 3", format_args!("{keras_version:?}"))),
        }
    }
}
