use quadrel_core_tensor::Result;

use super::{Config, Setting, Value, json, named, unexpected};
use crate::{Distribution, Fan, Init};

named!(Fan { In: "fan_in", Out: "fan_out", Average: "fan_avg" });
named!(Distribution {
    Uniform: "uniform",
    Normal: "untruncated_normal",
    TruncatedNormal: "truncated_normal"
});

macro_rules! initializers {
    ($($class:ident { $($field:tt as $local:ident: $key:literal),* })*) => {
        /// One that Keras has no class for is written as null, since saved weights need none.
        impl Setting for Init {
            fn read(value: &Value, _: &Config<'_>) -> Result<Self> {
                let (class, mut config) = Config::of_class(value)?;
                Ok(match class {
                    $(stringify!($class) => Self::$class { $($field: config.require($key)?),* },)*
                    _ => return Err(unexpected("", "one of Keras's initializers", value)),
                })
            }

            fn write(&self, _: &Config<'_>) -> Result<Value> {
                let mut config = Config::default();
                let class = match self {
                    $(Self::$class { $($field: $local),* } => {
                        $(config.put($key, $local)?;)*
                        stringify!($class)
                    })*
                    Self::Tensor(_) | Self::Custom(_) => return Ok(Value::Null),
                };
                Ok(json!({ "module": "keras.initializers", "class_name": class, "config": Value::from(config) }))
            }
        }
    };
}

initializers! {
    Zeros {}
    Ones {}
    Constant { 0 as value: "value" }
    Identity { gain as factor: "gain" }
    Orthogonal { gain as factor: "gain" }
    RandomUniform { min as low: "minval", max as high: "maxval" }
    RandomNormal { mean as center: "mean", stddev as spread: "stddev" }
    TruncatedNormal { mean as center: "mean", stddev as spread: "stddev" }
    VarianceScaling { scale as factor: "scale", fan as mode: "mode", distribution as kind: "distribution" }
    GlorotUniform {}
    GlorotNormal {}
    HeUniform {}
    HeNormal {}
    LecunUniform {}
    LecunNormal {}
}
