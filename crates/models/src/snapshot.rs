//! All that a run of `fit` needs in order to go on as if it had never stopped.

use std::collections::{BTreeMap, VecDeque};

use quadrel_core_tensor::{Device, Error, Result, Tensor, Variable};

/// A run's state as named tensors. It shares the weights until they are next written.
///
/// The same code fills it and restores from it: [`keep`](Self::keep) copies one way or the other.
pub struct Snapshot {
    tensors: BTreeMap<String, Tensor>,
    device: Device,
    /// The names that have been restored, or `None` while it is being filled.
    restored: Option<Vec<String>>,
}

impl Snapshot {
    pub(crate) fn new(device: &Device) -> Self {
        Self { tensors: BTreeMap::new(), device: device.clone(), restored: None }
    }

    pub(crate) fn restoring(tensors: BTreeMap<String, Tensor>, device: &Device) -> Self {
        Self { tensors, device: device.clone(), restored: Some(Vec::new()) }
    }

    pub(crate) fn into_tensors(self) -> BTreeMap<String, Tensor> {
        self.tensors
    }

    /// Whether [`keep`](Self::keep) overwrites its value.
    pub fn is_restoring(&self) -> bool {
        self.restored.is_some()
    }

    /// Stores `value`, or restores it. Values of one name are told apart by their order.
    pub fn keep<T: Keep>(&mut self, name: &str, value: &mut T) -> Result<()> {
        let is_used = |key: &String| match &self.restored {
            Some(restored) => restored.contains(key),
            None => self.tensors.contains_key(key),
        };
        let key =
            (0..).map(|count| format!("{name}.{count}")).find(|key| !is_used(key)).expect("names are finite");
        let parts = (0..).map(|index| format!("{key}/{index}"));
        let Some(restored) = &mut self.restored else {
            let mut record = Record::default();
            value.put(&mut record);
            self.tensors.extend(parts.zip(record.tensors));
            self.tensors.insert(key, Tensor::new(Vec::from(record.words), &self.device));
            return Ok(());
        };
        let misfit = || Error::other(format_args!("it has no `{name}` that fits this run"));
        let words = self.tensors.remove(&key).ok_or_else(misfit)?.to_vec()?.into();
        let mut record =
            Record { words, tensors: parts.map_while(|part| self.tensors.remove(&part)).collect() };
        *value = T::take(&mut record).filter(|_| record.words.is_empty()).ok_or_else(misfit)?;
        restored.push(key);
        Ok(())
    }

    /// Like [`keep`](Self::keep), for the values of variables. They are restored all or none.
    pub fn keep_variables(&mut self, name: &str, variables: &[Variable]) -> Result<()> {
        let mut values: Vec<_> = variables.iter().map(Variable::value).collect();
        self.keep(name, &mut values)?;
        if !self.is_restoring() {
            return Ok(());
        }
        expect_same(&format!("number of {name}"), values.len(), variables.len())?;
        let pairs = || variables.iter().zip(&values);
        pairs().try_for_each(|(variable, value)| expect_same(name, value.spec(), variable.spec()))?;
        pairs().try_for_each(|(variable, value)| variable.assign(value))
    }

    /// Stores a number that the resumed run must have too.
    pub(crate) fn expect(&mut self, name: &str, here: usize) -> Result<()> {
        let mut kept = here;
        self.keep(name, &mut kept)?;
        expect_same(name, kept, here)
    }
}

fn expect_same<T: PartialEq + std::fmt::Display>(name: &str, kept: T, here: T) -> Result<()> {
    if kept == here {
        Ok(())
    } else {
        Err(Error::other(format_args!("{name}: it has {kept}, but this run has {here}")))
    }
}

/// The bits and the tensors of one value.
#[derive(Default)]
pub struct Record {
    words: VecDeque<i32>,
    tensors: VecDeque<Tensor>,
}

/// What a [`Snapshot`] can hold, bit for bit: numbers, text, tensors, and options, pairs and vectors of them.
pub trait Keep: Sized {
    /// Appends its parts.
    fn put(&self, record: &mut Record);

    /// Takes the same parts off the front.
    fn take(record: &mut Record) -> Option<Self>;
}

impl Keep for i32 {
    fn put(&self, record: &mut Record) {
        record.words.push_back(*self);
    }

    fn take(record: &mut Record) -> Option<Self> {
        record.words.pop_front()
    }
}

impl Keep for Tensor {
    fn put(&self, record: &mut Record) {
        record.tensors.push_back(self.clone());
    }

    fn take(record: &mut Record) -> Option<Self> {
        record.tensors.pop_front()
    }
}

impl<A: Keep, B: Keep> Keep for (A, B) {
    fn put(&self, record: &mut Record) {
        self.0.put(record);
        self.1.put(record);
    }

    fn take(record: &mut Record) -> Option<Self> {
        Some((A::take(record)?, B::take(record)?))
    }
}

impl<T: Keep> Keep for Option<T> {
    fn put(&self, record: &mut Record) {
        self.is_some().put(record);
        self.iter().for_each(|value| value.put(record));
    }

    fn take(record: &mut Record) -> Option<Self> {
        if bool::take(record)? { T::take(record).map(Some) } else { Some(None) }
    }
}

impl<T: Keep> Keep for Vec<T> {
    fn put(&self, record: &mut Record) {
        self.len().put(record);
        self.iter().for_each(|item| item.put(record));
    }

    fn take(record: &mut Record) -> Option<Self> {
        (0..usize::take(record)?).map(|_| T::take(record)).collect()
    }
}

/// `Type as Other: to, from;` keeps one type as another.
macro_rules! kept_as {
    ($($type:ty as $other:ty: $to:expr, $from:expr;)*) => {$(
        impl Keep for $type {
            fn put(&self, record: &mut Record) {
                let to: fn(&Self) -> $other = $to;
                to(self).put(record);
            }

            fn take(record: &mut Record) -> Option<Self> {
                <$other>::take(record).and_then($from)
            }
        }
    )*};
}

kept_as! {
    bool as i32: |&it| it.into(), |it| Some(it != 0);
    f32 as i32: |it| it.to_bits() as i32, |it| Some(f32::from_bits(it as u32));
    u64 as (i32, i32): |&it| ((it >> 32) as i32, it as i32), |(high, low)| Some((high as u64) << 32 | u64::from(low as u32));
    usize as u64: |&it| it as u64, |it| it.try_into().ok();
    f64 as u64: |it| it.to_bits(), |it| Some(f64::from_bits(it));
    String as Vec<i32>: |it| it.chars().map(|it| it as i32).collect(), |it| it.into_iter().map(|it| char::from_u32(it as u32)).collect();
    crate::Logs as (f32, Vec<(String, f32)>): |it| (it.loss, it.others.clone()), |(loss, others)| Some(Self { loss, others });
}
