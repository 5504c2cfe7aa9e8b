//! An operation's arguments, as tensors and as plain values.

use quadrel_core_tensor::{DType, Error, Outputs, Result, Shape, Tensor};
use serde_json::Map;

use super::Operation;
use crate::arguments::leaves;
use crate::builtin::Activation;
use crate::config::{Setting, Value, unexpected};
use crate::{Config, expect};

pub struct Operands<'a> {
    arguments: Map<String, Value>,
    /// Those of Keras's `call`.
    parameters: Vec<&'static str>,
    inputs: &'a [&'a Tensor],
}

impl<'a> Operands<'a> {
    pub fn new(operation: &Operation, inputs: &'a [&'a Tensor]) -> Result<Self> {
        let [parameters, ..] = operation.parameters();
        let mut operands = Self { arguments: Map::new(), parameters, inputs };
        for (name, value) in &operation.arguments {
            operands.arguments.insert(name.clone(), operands.folded(value)?);
        }
        Ok(operands)
    }

    pub fn raw(&self, name: &str) -> &Value {
        self.arguments.get(name).unwrap_or(&Value::Null)
    }

    pub fn get<T: Setting>(&self, name: &str) -> Result<Option<T>> {
        let mut config = Config::default();
        config.put(name, self.raw(name))?;
        config.take(name)
    }

    pub fn or<T: Setting>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    pub fn require<T: Setting>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| Error::argument(name, "a value", "none"))
    }

    /// `dtype`, as the nearest type that tensors have.
    pub fn dtype(&self, default: DType) -> Result<DType> {
        self.or("dtype", default)
    }

    /// The argument at this position.
    pub fn tensor(&self, position: usize) -> Result<Tensor> {
        self.tensor_of(self.raw(self.parameters[position]))
    }

    pub fn optional(&self, name: &str) -> Result<Option<Tensor>> {
        self.arguments.get(name).map(|value| self.tensor_of(value)).transpose()
    }

    /// The first argument, which is a list of tensors, in one type.
    pub fn list(&self) -> Result<Vec<Tensor>> {
        let items = Vec::<Value>::read(self.raw(self.parameters[0]), &Config::default())?;
        Ok(promoted(&items.iter().map(|item| self.tensor_of(item)).collect::<Result<Vec<_>>>()?, DType::Bool))
    }

    /// The first `N` arguments, in one type that is at least `least`.
    pub fn alike<const N: usize>(&self, least: DType) -> Result<[Tensor; N]> {
        let tensors = (0..N).map(|position| self.tensor(position)).collect::<Result<Vec<_>>>()?;
        Ok(promoted(&tensors, least).try_into().expect("there are N"))
    }

    pub fn map(&self, least: DType, function: impl FnOnce(&Tensor) -> Tensor) -> Result<Outputs> {
        self.alike(least).map(|[x]| function(&x).into())
    }

    pub fn zip(&self, least: DType, function: impl FnOnce(&Tensor, &Tensor) -> Tensor) -> Result<Outputs> {
        self.alike(least).map(|[a, b]| function(&a, &b).into())
    }

    /// An activation along `axis`, if it has one.
    pub fn activate(&self, activation: Activation) -> Result<Outputs> {
        let ([x], axis) = (self.alike(DType::F32)?, self.or("axis", -1isize)?);
        Ok(match axis {
            -1 => activation.try_apply(&x)?,
            _ => activation.try_apply(&x.swap_axes(axis, -1))?.swap_axes(axis, -1),
        }
        .into())
    }

    /// `reduce` keeps the axes, which are `axis` or else all.
    pub fn reduce(&self, reduce: impl FnOnce(&Tensor, &[usize]) -> Tensor) -> Result<Outputs> {
        let x = self.tensor(0)?;
        let axes = self.axes(&x)?;
        let (y, keepdims) = (reduce(&x, &axes), self.or("keepdims", false)?);
        let others = (0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.dim(axis));
        Ok(if keepdims { y } else { y.reshape(others) }.into())
    }

    /// `axis`, or all.
    pub fn axes(&self, x: &Tensor) -> Result<Vec<usize>> {
        let axes = self.get::<Vec<isize>>("axis")?;
        axes.map_or_else(|| Ok((0..x.rank()).collect()), |axes| expect::axes(x.shape(), "axis", &axes))
    }

    /// The first argument and `axis`. Without an axis the argument is flattened, as in NumPy.
    pub fn along(&self) -> Result<(Tensor, usize)> {
        let x = self.tensor(0)?;
        match self.get::<isize>("axis")? {
            Some(axis) => expect::axes(x.shape(), "axis", &[axis]).map(|axes| (x, axes[0])),
            None => Ok((x.flatten(), 0)),
        }
    }

    pub fn tensor_of(&self, value: &Value) -> Result<Tensor> {
        let device = self.inputs[0].device();
        let wrong = || unexpected("argument", "a tensor, a number or nested lists of equal lengths", value);
        if let Some(index) = value["input"].as_u64() {
            return self.inputs.get(index as usize).copied().cloned().ok_or_else(wrong);
        }
        let firsts = std::iter::successors(value.as_array(), |items| items.first()?.as_array());
        let (shape, items): (Shape, _) = (firsts.map(Vec::len).collect(), leaves(value));
        if let Some(rows) = value.as_array().filter(|_| items.iter().any(Value::is_object)) {
            let rows = rows.iter().map(|row| self.tensor_of(row)).collect::<Result<Vec<_>>>()?;
            return Tensor::stack(promoted(&rows, DType::Bool), 0);
        }
        let (list, config) = (Value::from(&items[..]), Config::default());
        macro_rules! constant {
            ($type:ty) => {
                match Vec::<$type>::read(&list, &config)?[..] {
                    [one] => Ok(Tensor::full(shape, one, device)),
                    ref all => Tensor::from_slice(all, shape, device).map_err(|_| wrong()),
                }
            };
        }
        match &items[..] {
            items if items.iter().all(Value::is_boolean) => constant!(bool),
            items if items.iter().all(|it| it.as_i64().is_some_and(|it| i32::try_from(it).is_ok())) => {
                constant!(i32)
            }
            _ => constant!(f32),
        }
    }

    /// Works out each `{"fold": function, "of": [..]}`. Those compute with the inputs' shapes, which a trace knows.
    fn folded(&self, value: &Value) -> Result<Value> {
        let all = |items: &[Value]| items.iter().map(|item| self.folded(item)).collect::<Result<Vec<_>>>();
        match (value, value["fold"].as_str(), value["of"].as_array()) {
            (Value::Array(items), ..) => all(items).map(Value::from),
            (Value::Object(entries), None, _) => {
                entries.iter().map(|(key, entry)| Ok((key.clone(), self.folded(entry)?))).collect()
            }
            (_, Some("Shape"), Some(of)) if of.len() == 1 => Ok(self.tensor_of(&of[0])?.shape()[..].into()),
            (_, Some(function), Some(of)) => fold(function, &all(of)?)
                .ok_or_else(|| unexpected("argument", "arithmetic on lengths", value)),
            _ => Ok(value.clone()),
        }
    }
}

fn fold(function: &str, arguments: &[Value]) -> Option<Value> {
    let arithmetic = |combine: fn(i64, i64) -> Option<i64>| {
        let (a, b) = (leaves(arguments.first()?), leaves(arguments.get(1)?));
        let pairs = a.iter().cycle().zip(b.iter().cycle()).take(a.len().max(b.len()));
        let results = pairs.map(|(a, b)| combine(a.as_i64()?, b.as_i64()?)).collect::<Option<Vec<_>>>()?;
        Some(if arguments.iter().any(Value::is_array) { results.into() } else { (*results.first()?).into() })
    };
    match (function, arguments) {
        ("Add", _) => arithmetic(i64::checked_add),
        ("Subtract", _) => arithmetic(i64::checked_sub),
        ("Multiply", _) => arithmetic(i64::checked_mul),
        ("FloorDivide", _) => arithmetic(i64::checked_div_euclid),
        ("Stack", [lengths]) => Some(lengths.clone()),
        ("Concatenate", [lengths]) => Some(leaves(lengths).into()),
        ("Prod", [lengths]) => {
            leaves(lengths).iter().try_fold(1i64, |a, b| a.checked_mul(b.as_i64()?)).map(Into::into)
        }
        ("GetItem", [Value::Array(lengths), key]) => {
            let key = key.get("config").unwrap_or(key);
            let place =
                |index: i64| if index < 0 { index.saturating_add(lengths.len() as i64) } else { index };
            let end = |name, default| {
                key[name].as_i64().map_or(default, |it| place(it).clamp(0, lengths.len() as i64) as usize)
            };
            match key.as_i64() {
                Some(index) => lengths.get(usize::try_from(place(index)).ok()?).cloned(),
                None if key.is_object() && key["step"].is_null() => {
                    Some(lengths.get(end("start", 0)..end("stop", lengths.len()))?.into())
                }
                None => None,
            }
        }
        _ => None,
    }
}

fn promoted(tensors: &[Tensor], least: DType) -> Vec<Tensor> {
    let present = |dtype: &DType| least == *dtype || tensors.iter().any(|tensor| tensor.dtype() == *dtype);
    let dtype = [DType::F32, DType::I32].into_iter().find(present).unwrap_or(least);
    tensors.iter().map(|tensor| tensor.cast(dtype)).collect()
}
