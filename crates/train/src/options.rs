//! Options as plain data under Keras's names: how they are declared, and how they are checked.

use std::fmt::Display;
use std::ops::{Bound, Range, RangeBounds};

use quadrel_core_tensor::{Error, Result};

pub const NOT_NEGATIVE: Range<f32> = 0.0..f32::INFINITY;
pub const POSITIVE: (Bound<f32>, Bound<f32>) = (Bound::Excluded(0.0), Bound::Excluded(f32::INFINITY));

/// Declares a struct, a `new` that takes the fields in parentheses, and a builder method for each field in braces.
/// Files read and write the same fields.
///
/// `field: Stored as Given` takes a `Given` and converts it. `keeps State` adds a field `state` that is no option.
#[doc(hidden)]
#[macro_export]
macro_rules! options {
    (@given $given:ty $(, $stored:ty)?) => { $given };
    (@default $name:ident) => {
        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }
    };
    (@default $name:ident $($required:ident)+) => {};
    (
        $(#[$meta:meta])*
        $name:ident($($required:ident: $required_type:ty $(as $required_given:ty)?),*) {
            $($(#[$doc:meta])* $option:ident: $type:ty $(as $given:ty)? = $default:expr,)*
        }
        $(keeps $state:ty)?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct $name {
            $($required: $required_type,)*
            $($option: $type,)*
            $(state: $state,)?
        }

        impl $name {
            /// Every other option has Keras's default.
            pub fn new($($required: $crate::options!(@given $($required_given,)? $required_type)),*) -> Self {
                Self { $($required: $required.into(),)* $($option: $default,)* $(state: <$state>::default(),)? }
            }

            $(
                $(#[$doc])*
                #[doc = concat!("\n\nBy default `", stringify!($default), "`.")]
                pub fn $option(mut self, $option: $crate::options!(@given $($given,)? $type)) -> Self {
                    self.$option = $option.into();
                    self
                }
            )*
        }

        $crate::options!(@default $name $($required)*);

        #[allow(unused_variables, reason = "some have no options")]
        impl<S> $crate::saving::Stored<S> for $name
        where
            $(S: $crate::saving::Store<$required_type>,)*
            $(S: $crate::saving::Store<$type>,)*
        {
            const CLASS: &str = stringify!($name);

            fn read(store: &mut S) -> ::quadrel_core_tensor::Result<Self> {
                Ok(Self {
                    $($required: store.get(stringify!($required), None)?,)*
                    $($option: store.get(stringify!($option), Some($default))?,)*
                    $(state: <$state>::default(),)?
                })
            }

            fn write(&self, store: &mut S) -> ::quadrel_core_tensor::Result<()> {
                $(store.put(stringify!($required), &self.$required)?;)*
                $(store.put(stringify!($option), &self.$option)?;)*
                Ok(())
            }
        }
    };
}

/// Fails with a message that names the option, unless its value is in `range`.
pub fn in_range<T: PartialOrd + Display>(option: &str, value: T, range: impl RangeBounds<T>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let limit = |bound: Bound<&T>, closed: &str, open: &str| match bound {
        Bound::Included(limit) => Some(format!("{closed} {limit}")),
        Bound::Excluded(limit) => Some(format!("{open} {limit}")),
        Bound::Unbounded => None,
    };
    let limits = [
        limit(range.start_bound(), "at least", "more than"),
        limit(range.end_bound(), "at most", "less than"),
    ];
    Err(Error::argument(option, limits.into_iter().flatten().collect::<Vec<_>>().join(" and "), value))
}
