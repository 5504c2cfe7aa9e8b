//! Code that `fit` calls as it goes.

mod csv_logger;
mod early_stopping;
mod events;
mod learning_rate;
mod monitor;
mod run;
mod swap_ema_weights;
mod tensorboard;
mod terminate_on_nan;

use quadrel_core_tensor::Result;

pub use self::csv_logger::CSVLogger;
pub use self::early_stopping::EarlyStopping;
pub use self::learning_rate::{LearningRateScheduler, ReduceLROnPlateau};
pub use self::run::Run;
pub use self::swap_ema_weights::SwapEMAWeights;
pub use self::tensorboard::TensorBoard;
pub use self::terminate_on_nan::TerminateOnNaN;
use crate::Snapshot;

type Hook<'a> = Box<dyn FnMut(&mut Run<'_>) -> Result<()> + 'a>;

macro_rules! hooks {
    ($($(#[$doc:meta])* $hook:ident,)*) => {
        /// Code that `fit` calls as it goes. An error ends `fit` with that error, and leaves the model usable.
        ///
        /// A callback only borrows the model, so it cannot dispose it:
        ///
        /// ```compile_fail,E0596
        /// quadrel_models::callbacks::LambdaCallback::new().on_epoch_end(|run| run.model().dispose().map(drop));
        /// ```
        #[expect(unused_variables, reason = "the names are for implementers")]
        pub trait Callback {
            $(
                $(#[$doc])*
                fn $hook(&mut self, run: &mut Run<'_>) -> Result<()> {
                    Ok(())
                }
            )*

            /// Shows `snapshot` whatever it carries from one step or epoch to the next, so that a run can be resumed.
            /// Restoring comes after `on_train_begin`.
            fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
                Ok(())
            }

            /// Whether it is there to write files. A [distributed](crate::Fit::distribute) run then calls it on rank 0
            /// alone.
            fn writes_files(&self) -> bool {
                false
            }
        }

        impl<C: Callback + ?Sized> Callback for &mut C {
            $(fn $hook(&mut self, run: &mut Run<'_>) -> Result<()> {
                C::$hook(self, run)
            })*

            fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
                C::remember(self, snapshot)
            }

            fn writes_files(&self) -> bool {
                C::writes_files(self)
            }
        }

        /// A callback made of closures, which may borrow: `LambdaCallback::new().on_epoch_end(|run| ..)`.
        #[derive(Default)]
        pub struct LambdaCallback<'a> {
            $($hook: Vec<Hook<'a>>,)*
        }

        impl<'a> LambdaCallback<'a> {
            /// One that does nothing yet.
            pub fn new() -> Self {
                Self::default()
            }

            $(
                $(#[$doc])*
                pub fn $hook(mut self, hook: impl FnMut(&mut Run<'_>) -> Result<()> + 'a) -> Self {
                    self.$hook.push(Box::new(hook));
                    self
                }
            )*
        }

        impl Callback for LambdaCallback<'_> {
            $(fn $hook(&mut self, run: &mut Run<'_>) -> Result<()> {
                self.$hook.iter_mut().try_for_each(|hook| hook(run))
            })*
        }
    };
}

hooks! {
    /// Before the first epoch.
    on_train_begin,
    /// Before each epoch.
    on_epoch_begin,
    /// Before each step.
    on_train_batch_begin,
    /// After each step.
    on_train_batch_end,
    /// Before each validation.
    on_test_begin,
    /// After each validation.
    on_test_end,
    /// After each epoch and its validation.
    on_epoch_end,
    /// After the last epoch, unless there was an error.
    on_train_end,
}
