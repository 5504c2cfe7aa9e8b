//! Reverse-mode gradients.
//!
//! While a [`Tape`] lives, every operation on its thread is recorded. Gradients are ordinary tensor code, so
//! they can be traced and fused, and an outer tape records them for higher orders.

mod backward;
mod fused;
mod logits;
mod rules;

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::rc::Rc;

use quadrel_graph::{Op, Result, Spec, Unary};
use smallvec::SmallVec;

pub(crate) use self::rules::sum_to;
use crate::{Device, Tensor, Variable, VariableId, checked};

thread_local! {
    static OPEN_TAPES: Cell<usize> = const { Cell::new(0) };
    /// Shared by all open tapes, and emptied when the last one closes.
    static RECORDS: RefCell<Vec<Rc<Record>>> = const { RefCell::new(Vec::new()) };
}

struct Record {
    rule: Rule,
    inputs: SmallVec<[Tensor; 2]>,
    output: Tensor,
    /// Whether some later code went around the output, to the input.
    bypassed: Cell<bool>,
}

enum Rule {
    Op(Op),
    Read(VariableId),
    Custom(CustomRule),
}

type CustomRule = Box<dyn Fn(&Tensor) -> Vec<Tensor>>;

#[inline]
pub(crate) fn is_active() -> bool {
    OPEN_TAPES.get() > 0
}

pub(crate) fn is_nested() -> bool {
    OPEN_TAPES.get() > 1
}

#[inline]
pub(crate) fn note(op: Op, inputs: &[&Tensor], output: &Tensor) {
    if is_active() && !inputs.is_empty() {
        record(Rule::Op(op), inputs, output);
    }
}

pub(crate) fn note_read(variable: VariableId, value: &Tensor) {
    if is_active() {
        record(Rule::Read(variable), &[], value);
    }
}

fn record(rule: Rule, inputs: &[&Tensor], output: &Tensor) {
    let record = Record {
        rule,
        inputs: inputs.iter().copied().cloned().collect(),
        output: output.clone(),
        bypassed: Cell::new(false),
    };
    RECORDS.with_borrow_mut(|records| records.push(Rc::new(record)));
}

/// Hides the open tapes until it is dropped.
pub(crate) struct Paused(usize, Vec<Rc<Record>>);

impl Paused {
    pub fn new() -> Self {
        Self(OPEN_TAPES.replace(0), RECORDS.take())
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        OPEN_TAPES.set(self.0);
        drop(RECORDS.replace(std::mem::take(&mut self.1)));
    }
}

/// Records the operations on this thread from its start, and keeps their values, until it is used or dropped.
///
/// Tapes nest: one that is open while another computes gradients can differentiate those.
#[must_use]
pub struct Tape {
    first_record: usize,
    this_thread_only: PhantomData<*const ()>,
}

impl Tape {
    /// Starts recording.
    pub fn start() -> Self {
        OPEN_TAPES.set(OPEN_TAPES.get() + 1);
        Self { first_record: RECORDS.with_borrow(Vec::len), this_thread_only: PhantomData }
    }

    /// The gradient of `loss`, a single float, with respect to each tensor or variable in `sources`.
    ///
    /// A source that `loss` was not computed from gets zeros. One that reaches it only through an operation
    /// with no gradient, such as `argmax`, `round` or a comparison, is an error.
    pub fn gradients(
        self,
        loss: &Tensor,
        sources: impl IntoIterator<Item: Differentiable>,
    ) -> Result<Vec<Tensor>> {
        let records =
            RECORDS.with_borrow(|records| records.get(self.first_record..).unwrap_or_default().to_vec());
        drop(self);
        let sources: Vec<_> = sources.into_iter().map(|source| source.source()).collect();
        checked(|| backward::gradients(records, loss, &sources))
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        OPEN_TAPES.set(OPEN_TAPES.get().saturating_sub(1));
        if !is_active() {
            drop(RECORDS.take());
        }
    }
}

/// What a gradient can be taken with respect to: a [`Tensor`] or a [`Variable`].
pub trait Differentiable {
    #[doc(hidden)]
    fn source(&self) -> GradientSource;
}

pub struct GradientSource {
    id: u64,
    spec: Spec,
    device: Device,
}

impl Differentiable for Tensor {
    fn source(&self) -> GradientSource {
        GradientSource { id: self.id, spec: self.spec.clone(), device: self.device.clone() }
    }
}

impl Differentiable for Variable {
    fn source(&self) -> GradientSource {
        GradientSource { id: self.id().0, spec: self.spec().clone(), device: self.device().clone() }
    }
}

impl<T: Differentiable + ?Sized> Differentiable for &T {
    fn source(&self) -> GradientSource {
        T::source(self)
    }
}

/// The gradient of `function` at `x`. Nest calls for higher orders.
pub fn grad(x: &Tensor, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    Ok(value_and_grad(x, function)?.1)
}

/// The value and the gradient of `function` at `x`.
pub fn value_and_grad(
    x: &Tensor,
    function: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<(Tensor, Tensor)> {
    // Only the argument varies: if `function` also captures `x`, that use is a constant.
    let argument = x.alias();
    note(Op::Unary(Unary::Copy), &[x], &argument);
    let tape = Tape::start();
    let value = function(&argument)?;
    let gradient = tape.gradients(&value, [&argument])?.remove(0);
    Ok((value, gradient))
}

/// Gradients.
impl Tensor {
    /// The same values, which gradients treat as a constant.
    pub fn stop_gradient(&self) -> Self {
        self.alias()
    }

    /// The same values, with `backward` in place of however they were computed. It maps the gradient of this
    /// tensor to that of each of `inputs`.
    ///
    /// `x.round().custom_gradient([&x], |dy| [dy.clone()])` is the straight-through estimator.
    pub fn custom_gradient<const N: usize>(
        &self,
        inputs: [&Self; N],
        backward: impl Fn(&Self) -> [Self; N] + 'static,
    ) -> Self {
        let output = self.alias();
        if is_active() {
            record(Rule::Custom(Box::new(move |dy| backward(dy).into())), &inputs, &output);
        }
        output
    }
}
