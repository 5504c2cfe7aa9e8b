//! The one path that every operation takes, and what happens when it is misused.

use std::cell::{Cell, RefCell};

use quadrel_graph::{DType, Error, Op, Result, Spec};

use crate::{Device, Tensor, autodiff, eager, trace};

thread_local! {
    static CHECKING: Cell<bool> = const { Cell::new(false) };
    static FIRST_MISUSE: RefCell<Option<Error>> = const { RefCell::new(None) };
}

#[track_caller]
#[inline]
pub(crate) fn apply(device: &Device, op: Op, inputs: &[&Tensor]) -> Tensor {
    let result = if trace::is_active() {
        trace::apply(device, &op, inputs)
    } else {
        eager::apply(device, &op, inputs)
    };
    match result {
        Ok(output) => {
            autodiff::note(op, inputs, &output);
            output
        }
        Err(error) => match inputs.first() {
            Some(input) => input.misused(error),
            None => misuse(device, Spec::new([], DType::F32), error),
        },
    }
}

/// Whether a composite runs as one kernel. Its gradient then does too, and has none of its own for an outer tape to take.
pub(crate) fn has_kernel(op: &Op, inputs: &[&Tensor]) -> bool {
    let specs: Vec<_> = inputs.iter().map(|input| &input.spec).collect();
    !autodiff::is_nested() && inputs[0].device.backend().has_kernel(op, &specs)
}

/// Runs tensor code, and returns as an error what would have been a panic for a wrong shape or type. This is
/// the fallible form of every operation: `checked(|| Ok(a.matmul(&b)))`.
///
/// The code runs on to its end, with results that carry the fault. Layers and traced functions run this way.
pub fn checked<T>(code: impl FnOnce() -> Result<T>) -> Result<T> {
    struct Outer(bool, Option<Error>);
    impl Drop for Outer {
        fn drop(&mut self) {
            CHECKING.set(self.0);
            FIRST_MISUSE.set(self.1.take());
        }
    }

    let _outer = Outer(CHECKING.replace(true), FIRST_MISUSE.take());
    let result = code();
    FIRST_MISUSE.take().map_or(result, Err)
}

/// The error that the enclosing [`checked`] will return, if there has been a misuse in it. Ask before doing
/// something that lasts.
pub fn first_misuse() -> Result<()> {
    FIRST_MISUSE.with_borrow(Clone::clone).map_or(Ok(()), Err)
}

/// Panics, unless the code is [`checked`].
#[track_caller]
#[cold]
pub(crate) fn report(error: &Error) {
    assert!(CHECKING.get(), "{error}");
    FIRST_MISUSE.with_borrow_mut(|first| _ = first.get_or_insert_with(|| error.clone()));
}

/// The stand-in result of an operation that could not be applied.
#[track_caller]
#[cold]
pub(crate) fn misuse(device: &Device, spec: Spec, error: Error) -> Tensor {
    if matches!(error, Error::InvalidOp { .. } | Error::InvalidArgument { .. } | Error::DeviceMismatch) {
        report(&error);
    }
    Tensor::faulty(device, spec, error)
}

impl Tensor {
    #[track_caller]
    #[inline]
    pub(crate) fn apply(&self, op: Op) -> Self {
        apply(&self.device, op, &[self])
    }

    #[track_caller]
    #[cold]
    pub(crate) fn misused(&self, error: Error) -> Self {
        match self.check() {
            // Its shape may be only a stand-in, and the first fault is the one to tell.
            Err(_) => self.clone(),
            Ok(()) => misuse(&self.device, self.spec.clone(), error),
        }
    }
}

/// Unwraps a result, or returns from an operation on `$tensor` as misused.
macro_rules! or_misused {
    ($tensor:expr, $result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => return $tensor.misused(error),
        }
    };
}
pub(crate) use or_misused;
