//! What is asked of each of a model's outputs.

use std::sync::Arc;

use quadrel_core_tensor::{Error, Result};

use crate::losses::{Loss, Reduction};
use crate::metrics::Metric;
use crate::options::in_range;

/// The loss and the metrics of one output. The default has neither, for an output that training ignores.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Objective {
    /// The name of its output. Without one, it goes by its position.
    pub output: Option<String>,
    /// What is minimized.
    pub loss: Option<Arc<dyn Loss>>,
    /// What the loss is multiplied by in the total.
    pub loss_weight: Option<f32>,
    /// Those that ignore sample weights.
    pub metrics: Vec<Arc<dyn Metric>>,
    /// Those that do not.
    pub weighted_metrics: Vec<Arc<dyn Metric>>,
}

impl Objective {
    /// An output that is trained with this loss.
    pub fn new(loss: impl Loss) -> Self {
        Self { loss: Some(Arc::new(loss)), ..Self::default() }
    }

    /// Ties it to the output of the layer with this name.
    pub fn output(self, name: &str) -> Self {
        Self { output: Some(name.into()), ..self }
    }

    /// What its loss is multiplied by in the total, by default 1.
    pub fn loss_weight(self, loss_weight: f32) -> Self {
        Self { loss_weight: Some(loss_weight), ..self }
    }

    /// Reports this metric too.
    pub fn metric(mut self, metric: impl Metric) -> Self {
        self.metrics.push(Arc::new(metric));
        self
    }

    /// Reports this metric too, weighted by the sample or class weights.
    pub fn weighted_metric(mut self, metric: impl Metric) -> Self {
        self.weighted_metrics.push(Arc::new(metric));
        self
    }

    /// Whether its output needs targets.
    pub fn needs_targets(&self) -> bool {
        self.loss.is_some() || !self.metrics.is_empty() || !self.weighted_metrics.is_empty()
    }

    fn validate(&self) -> Result<()> {
        match (&self.loss, self.loss_weight) {
            (Some(loss), _) if loss.reduces_by() == Reduction::None => {
                Err(Error::argument("reduction", "one that gives a single number to minimize", "`None`"))
            }
            (None, Some(weight)) => Err(Error::argument("loss_weight", "none without a loss", weight)),
            (_, weight) => in_range("loss_weight", weight.unwrap_or(1.0), f32::MIN..=f32::MAX),
        }
    }
}

/// What `compile` takes: one loss for every output, an [`Objective`] for each, or `()` for a model that
/// minimizes only what its layers add.
#[derive(Clone, Default)]
pub struct Objectives {
    /// What applies to every output.
    pub common: Objective,
    each: Vec<Objective>,
}

impl Objectives {
    /// Checks the options.
    pub fn validate(&self) -> Result<()> {
        self.iter().try_for_each(Objective::validate)
    }

    /// What applies to every output, and then what applies to one.
    pub fn iter(&self) -> impl Iterator<Item = &Objective> {
        [&self.common].into_iter().chain(&self.each)
    }

    /// All that applies to each of the outputs with these names.
    pub fn for_outputs(&self, names: &[String]) -> Result<Vec<Objective>> {
        let by_position = self.each.iter().any(|objective| objective.output.is_none());
        if by_position && self.each.len() != names.len() {
            let wanted =
                format_args!("one objective for each of the outputs {names:?}, or names for them all");
            return Err(Error::argument("loss", wanted, self.each.len()));
        }
        let mut resolved = vec![None; names.len()];
        for (position, objective) in self.each.iter().enumerate() {
            let name = objective.output.as_ref().unwrap_or_else(|| &names[position]);
            let mistake = |wanted: &str| Error::argument("output", wanted, format_args!("{name:?}"));
            let index = names
                .iter()
                .position(|it| it == name)
                .ok_or_else(|| mistake(&format!("one of {names:?}")))?;
            if resolved[index].replace(objective).is_some() {
                return Err(mistake("one objective for each"));
            }
        }
        let with_common = |own: Option<&Objective>| {
            let mut all = own.cloned().unwrap_or_default();
            all.loss = all.loss.or_else(|| self.common.loss.clone());
            all.metrics.extend_from_slice(&self.common.metrics);
            all.weighted_metrics.extend_from_slice(&self.common.weighted_metrics);
            all
        };
        Ok(resolved.into_iter().map(with_common).collect())
    }
}

impl<L: Loss> From<L> for Objectives {
    fn from(loss: L) -> Self {
        Self { common: Objective::new(loss), each: Vec::new() }
    }
}

impl From<()> for Objectives {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl From<Vec<Objective>> for Objectives {
    fn from(each: Vec<Objective>) -> Self {
        Self { common: Objective::default(), each }
    }
}

impl<const N: usize> From<[Objective; N]> for Objectives {
    fn from(each: [Objective; N]) -> Self {
        Vec::from(each).into()
    }
}
