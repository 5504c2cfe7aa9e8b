//! An [`UpdateRule`] is the formula, and an [`Optimizer`] holds its state and the [options](IntoOptimizer) that
//! all rules share.

mod adadelta;
mod adafactor;
mod adagrad;
mod adam;
mod adamax;
mod ftrl;
mod lamb;
mod lion;
pub(crate) mod loss_scaling;
mod muon;
mod nadam;
mod optimizer;
mod rmsprop;
pub(crate) mod rule;
pub(crate) mod settings;
mod sgd;
pub(crate) mod state;
mod update;

pub use self::adadelta::Adadelta;
pub use self::adafactor::Adafactor;
pub use self::adagrad::Adagrad;
pub use self::adam::{Adam, AdamW};
pub use self::adamax::Adamax;
pub use self::ftrl::Ftrl;
pub use self::lamb::Lamb;
pub use self::lion::Lion;
pub use self::loss_scaling::LossScaling;
pub use self::muon::Muon;
pub use self::nadam::Nadam;
pub use self::optimizer::Optimizer;
pub use self::rmsprop::RMSprop;
pub use self::rule::{Parameter, Step, UpdateRule};
pub use self::settings::IntoOptimizer;
pub use self::sgd::SGD;
