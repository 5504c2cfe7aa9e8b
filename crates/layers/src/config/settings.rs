use quadrel_core_tensor::Result;

use super::{Config, Value, unexpected};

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
    u32, u64, usize: "an integer of at least 0", |value| whole(value)?.try_into().ok();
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
