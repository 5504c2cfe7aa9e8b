use quadrel_core_tensor::{DType, Error, Interpolation, Padding, Result, Shape};

use super::{Config, OWN_PREFIX, Value, json, unexpected};

/// The value of an option.
pub trait Setting: Sized {
    /// From what a file holds. `config` is where it was found.
    fn read(value: &Value, config: &Config<'_>) -> Result<Self>;

    /// As a file holds it.
    fn write(&self, config: &Config<'_>) -> Result<Value>;
}

macro_rules! scalars {
    ($($($type:ty),*: $wanted:literal, $read:expr;)*) => {$($(
        impl Setting for $type {
            fn read(value: &Value, _: &Config<'_>) -> Result<Self> {
                let read: fn(&Value) -> Option<Self> = $read;
                read(value).ok_or_else(|| unexpected("", $wanted, value))
            }

            fn write(&self, _: &Config<'_>) -> Result<Value> {
                Ok(self.clone().into())
            }
        }
    )*)*};
}

scalars! {
    Value: "anything", |value| Some(value.clone());
    String: "a string", |value| value.as_str().map(String::from);
    bool: "true or false", |value| value.as_bool().or_else(|| whole(value).map(|number| number != 0));
    i32, i64, isize: "an integer", |value| whole(value)?.try_into().ok();
    u16, u32, u64, usize: "an integer of at least 0", |value| whole(value)?.try_into().ok();
}

/// Python writes `2.0` where arithmetic on floats gave a size.
fn whole(value: &Value) -> Option<i128> {
    let number = value.as_number()?;
    number.as_i128().or_else(|| number.as_f64().filter(|it| it.fract() == 0.0).map(|it| it as i128))
}

/// JSON has no infinities and no NaN, so those are the strings `Infinity`, `-Infinity` and `NaN`.
impl Setting for f32 {
    fn read(value: &Value, _: &Config<'_>) -> Result<Self> {
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        number.map(|number| number as f32).ok_or_else(|| unexpected("", "a number", value))
    }

    fn write(&self, _: &Config<'_>) -> Result<Value> {
        // By way of its shortest digits, or 0.001 would become 0.0010000000474974513.
        let digits = self.to_string().replace("inf", "Infinity");
        Ok(digits.parse::<f64>().ok().filter(|it| it.is_finite()).map_or_else(|| digits.into(), Value::from))
    }
}

impl<T: Setting> Setting for Option<T> {
    fn read(value: &Value, config: &Config<'_>) -> Result<Self> {
        (!value.is_null()).then(|| T::read(value, config)).transpose()
    }

    fn write(&self, config: &Config<'_>) -> Result<Value> {
        self.as_ref().map_or(Ok(Value::Null), |value| value.write(config))
    }
}

/// A single item stands for a list of one.
impl<T: Setting> Setting for Vec<T> {
    fn read(value: &Value, config: &Config<'_>) -> Result<Self> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().map(|item| T::read(item, config)).collect()
    }

    fn write(&self, config: &Config<'_>) -> Result<Value> {
        self.iter().map(|item| item.write(config)).collect()
    }
}

/// A single item stands for all.
impl<T: Setting + Clone, const N: usize> Setting for [T; N] {
    fn read(value: &Value, config: &Config<'_>) -> Result<Self> {
        let items = Vec::<T>::read(value, config)?;
        let items = if let [item] = &items[..] { vec![item.clone(); N] } else { items };
        items.try_into().map_err(|_| unexpected("", &format!("one value or {N}"), value))
    }

    fn write(&self, config: &Config<'_>) -> Result<Value> {
        self.to_vec().write(config)
    }
}

impl Setting for Shape {
    fn read(value: &Value, config: &Config<'_>) -> Result<Self> {
        Vec::<usize>::read(value, config).map(Self::from)
    }

    fn write(&self, config: &Config<'_>) -> Result<Value> {
        self.to_vec().write(config)
    }
}

/// Makes an enum a [`Setting`] whose variants are these strings.
macro_rules! named {
    ($type:ty { $($variant:ident: $name:literal),* $(,)? }) => {
        impl $crate::config::Setting for $type {
            fn read(value: &$crate::config::Value, _: &$crate::Config<'_>) -> $crate::config::Result<Self> {
                match value.as_str() {
                    $(Some($name) => Ok(Self::$variant),)*
                    _ => Err($crate::config::unexpected("", &format!("one of {:?}", [$($name),*]), value)),
                }
            }

            fn write(&self, _: &$crate::Config<'_>) -> $crate::config::Result<$crate::config::Value> {
                let name = [$((Self::$variant, $name)),*].into_iter().find(|(variant, _)| variant == self);
                Ok(name.expect("every variant is listed").1.into())
            }
        }
    };
}
pub(crate) use named;

named!(Interpolation {
    Nearest: "nearest",
    Bilinear: "bilinear",
    Bicubic: "bicubic",
    Lanczos3: "lanczos3",
    Lanczos5: "lanczos5",
});

impl Setting for Padding {
    fn read(value: &Value, _: &Config<'_>) -> Result<Self> {
        let cells = |name: &str| name.strip_prefix(OWN_PREFIX)?.parse().ok().map(Self::Symmetric);
        let padding = value.as_str().and_then(|name| match &*name.to_lowercase() {
            "valid" => Some(Self::Valid),
            "same" => Some(Self::Same),
            "causal" => Some(Self::Causal),
            name => cells(name),
        });
        padding.ok_or_else(|| unexpected("", "valid, same or causal", value))
    }

    fn write(&self, _: &Config<'_>) -> Result<Value> {
        Ok(match self {
            Self::Valid | Self::Symmetric(0) => json!("valid"),
            Self::Same => json!("same"),
            Self::Causal => json!("causal"),
            Self::Symmetric(cells) => format!("{OWN_PREFIX}{cells}").into(),
            other => {
                return Err(Error::argument("", "one that files have a name for", format_args!("{other:?}")));
            }
        })
    }
}

/// Layers compute every width of float as `f32`, and every integer as `i32`.
impl Setting for DType {
    fn read(value: &Value, _: &Config<'_>) -> Result<Self> {
        let name = value.as_str().or(value["config"]["name"].as_str()).unwrap_or_default();
        match name.trim_start_matches("mixed_").trim_end_matches(|letter: char| letter.is_ascii_digit()) {
            "float" | "bfloat" | "_infer" => Ok(Self::F32),
            "int" | "uint" => Ok(Self::I32),
            "bool" => Ok(Self::Bool),
            _ => Err(unexpected("", "floats, integers or bools", value)),
        }
    }

    fn write(&self, _: &Config<'_>) -> Result<Value> {
        Ok(json!(match self {
            Self::F32 => "float32",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::I32 => "int32",
            Self::I8 => "int8",
            Self::Bool => "bool",
        }))
    }
}
