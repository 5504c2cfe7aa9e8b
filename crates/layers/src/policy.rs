//! The precision in which a layer multiplies, and how files say it.

use quadrel_core_tensor::{DType, Result};

use crate::config::{Setting, Value, json, unexpected};
use crate::{Config, Layer, Part};

/// How precisely a layer's matrix products and convolutions are computed, forward and back.
///
/// Under a mixed policy their factors are rounded to 16 bits wherever that is faster. Sums, weights, outputs and
/// all other arithmetic stay `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// Nothing is rounded.
    #[default]
    Float32,
    /// For GPUs. Its range is small, so training scales the loss.
    MixedFloat16,
    /// For GPUs, and for processors with `bf16` dot products.
    MixedBfloat16,
}

impl Policy {
    pub(crate) fn factors(self) -> DType {
        match self {
            Self::Float32 => DType::F32,
            Self::MixedFloat16 => DType::F16,
            Self::MixedBfloat16 => DType::BF16,
        }
    }

    /// Keras's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Float32 => "float32",
            Self::MixedFloat16 => "mixed_float16",
            Self::MixedBfloat16 => "mixed_bfloat16",
        }
    }
}

const MAP: &str = "DTypePolicyMap";

impl Layer {
    /// Its own policy.
    pub fn policy(&self) -> Policy {
        self.core.as_ref().map(|core| core.settings().policy).unwrap_or_default()
    }

    /// Sets the policy of this layer and of all inside it, in every model that shares them. It takes effect at once.
    pub fn set_policy(&self, policy: Policy) -> Result<()> {
        self.edit_all("set_policy", |settings| settings.policy = policy)
    }

    /// Whether it or any layer inside it has this policy.
    pub fn uses_policy(&self, policy: Policy) -> bool {
        let mut found = self.policy() == policy;
        self.walk(&mut |_, _, part| found |= matches!(part, Part::Layer(layer) if layer.policy() == policy));
        found
    }

    /// Applies what a file gives as its `dtype`, before it is built.
    pub fn read_dtype(&self, dtype: &Value) -> Result<()> {
        // A layer of several projections has a map from their paths.
        let policies = dtype["config"]["policy_map"].as_object().filter(|_| dtype["class_name"] == MAP);
        let mut names: Vec<_> =
            policies.map_or(vec![name_of(dtype)], |map| map.values().map(name_of).collect());
        names.dedup();
        let [name] = &names[..] else {
            return Err(unexpected("dtype", "one policy for the whole layer", dtype));
        };
        let (quantized, name) =
            name.strip_prefix("int8_from_").map_or((false, &**name), |source| (true, source));
        let policy = match name.trim_start_matches("mixed_") {
            "float16" => Policy::MixedFloat16,
            "bfloat16" => Policy::MixedBfloat16,
            _ if dtype.is_null() || DType::read(&name.into(), &Config::default()).is_ok() => Policy::Float32,
            _ => {
                return Err(unexpected(
                    "dtype",
                    "floats, integers, bools, or a layer that is quantized to int8",
                    dtype,
                ));
            }
        };
        self.core("load")
            .map(|core| core.edit(|settings| (settings.policy, settings.quantized) = (policy, quantized)))
    }

    /// What [`read_dtype`](Self::read_dtype) reads, unless it is plain `f32`.
    pub fn write_dtype(&self) -> Option<Value> {
        let (mut quantized, policy) = (Vec::new(), self.policy().name());
        self.visit_own(&mut |name, part| {
            quantized.extend(
                matches!(part, Part::Weight(weight) if weight.is_quantized()).then(|| name.to_owned()),
            );
        });
        let class = |name: &str, config| json!({"module": "keras.dtype_policies", "class_name": name, "config": config});
        let int8 = class("QuantizedDTypePolicy", json!({"mode": "int8", "source_name": policy}));
        match quantized.first() {
            None => (self.policy() != Policy::Float32).then(|| policy.into()),
            Some(name) if !name.contains('/') => Some(int8),
            Some(_) => {
                let projections = json!({".*/(query|key|value|gate|attention_output)": int8});
                Some(class(MAP, json!({"default_policy": policy, "policy_map": projections})))
            }
        }
    }
}

fn name_of(policy: &Value) -> String {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let quantized = text(&policy["config"]["mode"]).zip(text(&policy["config"]["source_name"]));
    let name = quantized.map(|(mode, source)| format!("{mode}_from_{source}"));
    name.or(text(policy)).or(text(&policy["config"]["name"])).unwrap_or_default()
}
