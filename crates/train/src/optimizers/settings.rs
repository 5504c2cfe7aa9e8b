//! The options that every optimizer has.

use quadrel_core_tensor::{Error, Result, Tensor, Variable, VariableId};

use super::rule::norm;
use super::{Optimizer, Parameter};
use crate::options::{NOT_NEGATIVE, POSITIVE, in_range};

/// What [`IntoOptimizer`] has set.
#[derive(Clone, Default)]
#[expect(missing_docs, reason = "the methods that set them say what they are")]
pub struct Settings {
    pub weight_decay: Option<f32>,
    pub undecayed_names: Vec<String>,
    pub undecayed_variables: Vec<VariableId>,
    pub clipnorm: Option<f32>,
    pub clipvalue: Option<f32>,
    pub global_clipnorm: Option<f32>,
    pub use_ema: bool,
    pub ema_momentum: Option<f32>,
    pub ema_overwrite_frequency: Option<usize>,
    pub gradient_accumulation_steps: Option<usize>,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $option:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        fn $option(self, $option: $type) -> Optimizer {
            self.into().with(|settings| settings.$option = $option.into())
        }
    )*};
}

/// The options that every optimizer has. They come after the rule's own:
/// `Adam::new(1e-3).beta_2(0.95).clipnorm(1.0)`.
///
/// A step clips the gradients, decays the weights, applies the rule, updates the averages and applies the
/// constraints.
pub trait IntoOptimizer: Into<Optimizer> {
    setters! {
        /// Shrinks each weight by this share times the learning rate, in every step.
        weight_decay: f32,
        /// Limits the norm of each gradient.
        clipnorm: f32,
        /// Limits the magnitude of each element of each gradient.
        clipvalue: f32,
        /// Limits the norm of all gradients together.
        global_clipnorm: f32,
        /// Whether to keep a moving average of each weight. `fit` ends by copying the averages into the weights.
        use_ema: bool,
        /// The share of the average that stays in each step, by default 0.99.
        ema_momentum: f32,
        /// Also copies the averages into the weights after this many updates, again and again.
        ema_overwrite_frequency: usize,
        /// Updates once in this many steps, with the mean of their gradients.
        gradient_accumulation_steps: usize,
    }

    /// Spares the weights whose own name contains any of these, such as `bias`. A name with a `/` is looked for in
    /// the whole path.
    fn exclude_from_weight_decay(self, names: impl IntoIterator<Item: Into<String>>) -> Optimizer {
        self.into().with(|settings| settings.undecayed_names.extend(names.into_iter().map(Into::into)))
    }

    /// Spares these variables.
    fn exclude_variables_from_weight_decay(self, variables: &[Variable]) -> Optimizer {
        self.into().with(|settings| settings.undecayed_variables.extend(variables.iter().map(Variable::id)))
    }
}

impl<T: Into<Optimizer>> IntoOptimizer for T {}

impl Settings {
    pub(super) fn validate(&self) -> Result<()> {
        let clips = [
            ("clipnorm", self.clipnorm),
            ("clipvalue", self.clipvalue),
            ("global_clipnorm", self.global_clipnorm),
        ];
        let mut clips = clips.into_iter().filter_map(|(name, limit)| Some((name, limit?)));
        if let Some((name, limit)) = clips.next() {
            in_range(name, limit, POSITIVE)?;
            if let Some((other, limit)) = clips.next() {
                return Err(Error::argument(other, format_args!("none, since `{name}` is set"), limit));
            }
        }
        if !self.use_ema && (self.ema_momentum.is_some() || self.ema_overwrite_frequency.is_some()) {
            return Err(Error::argument("use_ema", "true, since an `ema_` option is set", false));
        }
        let steps = 1..=i32::MAX as usize;
        in_range("weight_decay", self.weight_decay.unwrap_or(0.0), NOT_NEGATIVE)?;
        in_range("ema_momentum", self.ema_momentum(), 0.0..=1.0)?;
        in_range("ema_overwrite_frequency", self.ema_overwrite_frequency.unwrap_or(1), steps.clone())?;
        in_range("gradient_accumulation_steps", self.gradient_accumulation_steps.unwrap_or(1), steps)
    }

    pub(super) fn ema_momentum(&self) -> f32 {
        self.ema_momentum.unwrap_or(0.99)
    }

    /// How many steps make one update, if several do.
    pub(super) fn accumulated_steps(&self) -> Option<i32> {
        self.gradient_accumulation_steps.filter(|&steps| steps > 1).map(|steps| steps as i32)
    }

    pub(super) fn spares(&self, weight: &impl Parameter) -> Result<bool> {
        let by_name = match weight.path() {
            Some(path) => {
                let own_name = path.rsplit_once('/').map_or(path, |(_, name)| name);
                self.undecayed_names
                    .iter()
                    .any(|name| if name.contains('/') { path } else { own_name }.contains(name))
            }
            None if self.undecayed_names.is_empty() => false,
            None => {
                let wanted =
                    "weights with paths, as from `trainable_weights`, since some are excluded by name";
                return Err(Error::argument("weights", wanted, "bare variables"));
            }
        };
        Ok(by_name || self.undecayed_variables.contains(&weight.variable().id()))
    }

    pub(super) fn clip(&self, gradients: &mut [Tensor]) {
        let shrink = |norm: Tensor, limit: f32| limit / norm.maximum(limit);
        if let Some(limit) = self.clipnorm {
            gradients.iter_mut().for_each(|gradient| *gradient *= shrink(norm(gradient), limit));
        } else if let Some(limit) = self.clipvalue {
            gradients.iter_mut().for_each(|gradient| *gradient = gradient.clip(-limit, limit));
        } else if let Some(limit) = self.global_clipnorm
            && let Some(squares) = gradients.iter().map(|it| it.square().sum(..)).reduce(|a, b| a + b)
        {
            let scale = shrink(squares.sqrt(), limit);
            gradients.iter_mut().for_each(|gradient| *gradient *= &scale);
        }
    }
}
