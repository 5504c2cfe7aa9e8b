use std::sync::Arc;
use std::{fmt, mem};

use parking_lot::Mutex;
use quadrel_graph::{Error, Result, Shape, Spec};

use crate::slots::{LockedSlots, Slot, SlotKey};
use crate::store::Key;
use crate::tensor::unique_id;
use crate::{Device, Released, Tensor, autodiff, trace};

/// A tensor that can be replaced, such as a weight. Its shape and type never change.
///
/// It has no `Clone`, because that could mean either [`share`](Self::share) or [`copy`](Self::copy).
pub struct Variable(Arc<Owner>);

/// Identifies a variable and all its shares. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct VariableId(pub(crate) u64);

/// The memory that holds a variable's value at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Storage {
    entry: (usize, Key),
    /// How many variables and tensors share it.
    pub references: usize,
}

struct Owner {
    id: VariableId,
    device: Device,
    spec: Spec,
    slot: SlotKey,
    constraint: Mutex<Option<Arc<Constraint>>>,
}

type Constraint = dyn Fn(&Tensor) -> Tensor + Send + Sync;

impl Variable {
    /// A variable that starts as `value`, without copying it.
    pub fn new(value: &Tensor) -> Result<Self> {
        let value = trace::compute(value, None)?;
        value.key()?;
        Ok(Self::holding(value))
    }

    /// A variable that takes no memory until it is assigned. Reading it before that gives a faulty tensor.
    pub fn unfilled(spec: Spec, device: &Device) -> Self {
        Self::holding(Tensor::faulty(device, spec, Error::op("read", "the variable has no value yet")))
    }

    /// Another owner of the same variable: each sees what the other assigns.
    pub fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    /// An independent variable with the same value. They share memory until one of them is assigned.
    pub fn copy(&self) -> Self {
        // A trace may hold a newer value. If that is faulty, the traced call fails when it ends.
        if trace::is_active()
            && let Ok(copy) = Self::new(&self.value())
        {
            return copy.constrained_like(self);
        }
        Self::holding(self.stored_value()).constrained_like(self)
    }

    /// An independent variable with the same value, in memory of its own.
    pub fn deep_copy(&self) -> Result<Self> {
        Ok(Self::new(&self.value().deep_copy())?.constrained_like(self))
    }

    /// An independent variable with the same value, on another device.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        Ok(Self::new(&self.value().to_device(device))?.constrained_like(self))
    }

    /// Makes optimizers pass each new value through `constraint`. Copies inherit it. A function that has
    /// been traced already does not see the change.
    pub fn set_constraint(&self, constraint: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) {
        *self.0.constraint.lock() = Some(Arc::new(constraint));
    }

    /// Whether it has been given a constraint.
    pub fn has_constraint(&self) -> bool {
        self.constraint().is_some()
    }

    /// What an optimizer should assign in place of `value`. Without a constraint that is `value`.
    pub fn constrained(&self, value: Tensor) -> Tensor {
        self.constraint().map(|constraint| constraint(&value)).unwrap_or(value)
    }

    /// The current value. Later assignments do not change it.
    pub fn value(&self) -> Tensor {
        let value = if trace::is_active() { trace::read(self) } else { self.stored_value() };
        autodiff::note_read(self.id(), &value);
        value
    }

    /// Replaces the value by one of the same shape and type.
    ///
    /// In a traced function this takes effect when the function returns without an error, and writes in place
    /// if nothing else shares the old value.
    pub fn assign(&self, value: &Tensor) -> Result<()> {
        value.check()?;
        if value.device != self.0.device {
            return Err(Error::DeviceMismatch);
        }
        if value.spec != self.0.spec {
            return Err(Error::argument(
                "value",
                format_args!("the variable's {}", self.0.spec),
                &value.spec,
            ));
        }
        if trace::is_active() {
            return trace::assign(self, value);
        }
        value.key()?;
        let (value, mut slots) = (value.clone(), self.lock());
        let slot = &mut slots[self.0.slot];
        let _old = mem::replace(&mut slot.value, value);
        slot.mark_assigned();
        slots.publish();
        Ok(())
    }

    /// Assigns `change` of the current value.
    pub fn update(&self, change: impl FnOnce(Tensor) -> Tensor) -> Result<()> {
        self.assign(&change(self.value()))
    }

    /// Gives up this share, as dropping it would, and reports what that freed.
    pub fn dispose(self) -> Released {
        let others = self.ref_count() - 1;
        match Arc::into_inner(self.0) {
            Some(mut owner) => Released { ref_count_after_dispose: 0, bytes_freed: owner.free() },
            None => Released { ref_count_after_dispose: others, bytes_freed: 0 },
        }
    }

    /// How many shares of it there are, this one included.
    pub fn ref_count(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    /// Where its value is. Two variables give equal answers while one is an unwritten copy of the other.
    pub fn storage(&self) -> Storage {
        let value = &self.lock()[self.0.slot].value;
        let entry = value.entry().expect("a variable's value is stored");
        Storage { entry, references: value.device.shard().lock().references(entry.1) }
    }

    /// What tells it from other variables.
    #[inline]
    pub fn id(&self) -> VariableId {
        self.0.id
    }

    /// The shape and type of its values.
    pub fn spec(&self) -> &Spec {
        &self.0.spec
    }

    /// The shape of its values.
    pub fn shape(&self) -> &Shape {
        &self.0.spec.shape
    }

    /// Where its values are.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    pub(crate) fn slot(&self) -> SlotKey {
        self.0.slot
    }

    /// The value outside any trace.
    pub(crate) fn stored_value(&self) -> Tensor {
        self.lock()[self.0.slot].value.alias()
    }

    fn holding(value: Tensor) -> Self {
        let (id, device, spec) = (VariableId(unique_id()), value.device.clone(), value.spec.clone());
        Self(Arc::new(Owner {
            slot: device.slots().insert(value),
            id,
            device,
            spec,
            constraint: None.into(),
        }))
    }

    fn constraint(&self) -> Option<Arc<Constraint>> {
        self.0.constraint.lock().clone()
    }

    fn constrained_like(self, source: &Self) -> Self {
        *self.0.constraint.lock() = source.constraint();
        self
    }

    fn lock(&self) -> LockedSlots<'_> {
        self.0.device.slots().lock_for(&[self.0.slot]).expect("a slot lives as long as its owner")
    }
}

impl Owner {
    /// Removes the slot if it is still there, and returns the bytes that this freed.
    fn free(&mut self) -> usize {
        let Some(mut slots) = self.device.slots().lock_for(&[self.slot]) else { return 0 };
        let slot = slots.remove(self.slot);
        slots.publish();
        let Some(Slot { value, .. }) = slot else { return 0 };
        value.to_buffer().iter().for_each(|buffer| self.device.backend().forgo_reuse(buffer));
        value.dispose().bytes_freed
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.free();
    }
}

impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Variable({})", self.0.spec)
    }
}
