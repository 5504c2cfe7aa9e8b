//! What one batch does: the two usual steps, and what they and users' own are written with.

use std::sync::Arc;

use quadrel_core_tensor::{DType, Error, Outputs, Result, Tape, Tensor};
use quadrel_layers::{Pass, Policy, Tensors};
use quadrel_train::losses::Reduction;
use quadrel_train::metrics::{Metric, Mode};
use quadrel_train::optimizers::{LossScaling, Optimizer};
use quadrel_train::{Objective, Weighting};

use crate::batches::Layout;
use crate::distributed::Portion;
use crate::totals::Figure;
use crate::training::Findings;
use crate::{Model, Training};

/// One batch, as a step of your own sees it. See [`Training::train_step`].
pub struct BatchStep<'a> {
    /// The model.
    pub model: &'a Model,
    /// The optimizer that it was compiled with.
    pub optimizer: &'a Optimizer,
    /// The inputs.
    pub x: &'a [&'a Tensor],
    /// The targets, if any.
    pub y: &'a [&'a Tensor],
    /// None, one tensor for all targets, or one for each.
    pub sample_weight: &'a [&'a Tensor],
    pub(crate) portion: Portion,
    training: &'a Training,
    findings: Findings,
    measures: Outputs,
}

/// An output with its targets.
struct Supervised<'a> {
    /// What its figures' names start with.
    prefix: String,
    objective: &'a Objective,
    y_true: &'a Tensor,
    y_pred: &'a Tensor,
    weighting: Weighting<'a>,
}

/// Forward, backward and update.
pub fn train(step: &mut BatchStep<'_>) -> Result<Tensor> {
    let (loss, gradients) = gradients(step)?;
    step.optimizer.apply(&step.model.trainable_weights(), &gradients).map(|()| loss)
}

/// The loss, and its gradient for each trainable weight.
pub fn gradients(step: &mut BatchStep<'_>) -> Result<(Tensor, Vec<Tensor>)> {
    let tape = Tape::start();
    let loss = step.measure(&step.model.pass(step.x, true)?, step.y)?;
    let gradients = step.optimizer.gradients(tape, &loss, &step.model.trainable_weights())?;
    Ok((loss, gradients))
}

pub fn test(step: &mut BatchStep<'_>) -> Result<Tensor> {
    // It lets the loss find the logits, as it does in training.
    let _tape = Tape::start();
    step.measure(&step.model.pass(step.x, false)?, step.y)
}

impl<'a> BatchStep<'a> {
    /// Runs `function` on a batch, and gives the loss and then the other measures.
    pub(crate) fn run(
        model: &'a Model,
        batch: &'a [&'a Tensor],
        layout: Layout,
        function: impl FnOnce(&mut BatchStep<'_>) -> Result<Tensor>,
    ) -> Result<(Outputs, Findings)> {
        let (training, [x, y, sample_weight]) = (model.training("step")?, layout.split(batch));
        let (optimizer, findings, measures) = (&training.optimizer, Findings::default(), Outputs::new());
        if model.uses_policy(Policy::MixedFloat16) && optimizer.loss_scaling().is_none() {
            optimizer.set_loss_scaling(LossScaling::default())?;
        }
        let portion = Portion::Whole;
        let mut step = Self { model, optimizer, x, y, sample_weight, portion, training, findings, measures };
        let loss = function(&mut step)?;
        step.measures.insert(0, loss.cast(DType::F32).mean(..));
        Ok((step.measures, step.findings))
    }

    /// Reports the mean of `value` under this name, averaged over the epoch.
    pub fn log(&mut self, name: &str, value: &Tensor) {
        self.report(name, value.mean(..), None, name.ends_with("loss").then_some(Mode::Min));
    }

    /// The compiled losses of the outputs against `y`, plus those that the layers added. It also reports each
    /// output's loss and the compiled metrics.
    pub fn measure(&mut self, pass: &Pass, y: impl Tensors) -> Result<Tensor> {
        let names = self.model.output_names(pass.outputs.len());
        let objectives = self.training.objectives.for_outputs(&names)?;
        let y = y.list();
        let outputs = self.supervised(pass, &names, &objectives, &y)?;

        let several = objectives.iter().filter(|objective| objective.loss.is_some()).count() > 1;
        let mut terms = Vec::new();
        for Supervised { prefix, objective, y_true, y_pred, weighting } in &outputs {
            let targets = objective.loss.as_ref().map(|loss| loss.targets(Some(y_pred.shape())));
            self.findings.targets.push(targets.unwrap_or_default());
            let Some(loss) = &objective.loss else { continue };

            let losses = loss.per_sample(y_true, y_pred)?;
            let (counted, reduction) = (loss.counted(y_true, &losses), loss.reduces_by());
            let is_masked = counted.is_some() || weighting.mask.is_some();
            self.findings.depends_on_batches |=
                is_masked || losses.rank() == 0 || reduction != Reduction::default();
            let value = self.portion.reduce(terms.len(), reduction, losses, *weighting, counted.as_ref())?;
            if several {
                self.log(&format!("{prefix}loss"), &value);
            }
            terms.push(objective.loss_weight.map_or_else(|| value.clone(), |weight| &value * weight));
        }
        for weighted in [false, true] {
            outputs.iter().try_for_each(|output| self.report_metrics(output, weighted))?;
        }
        let added = pass.losses.iter().map(|loss| self.portion.added(loss));
        let total = terms.into_iter().chain(added).reduce(|total, term| total + term);
        total
            .ok_or_else(|| Error::argument("loss", "one from `compile`, or one that a layer adds", "neither"))
    }

    /// As in Keras, there are targets for every output, or only for those that need them.
    fn supervised<'b>(
        &self,
        pass: &'b Pass,
        names: &[String],
        objectives: &'b [Objective],
        y: &[&'b Tensor],
    ) -> Result<Vec<Supervised<'b>>>
    where
        'a: 'b,
    {
        let needy: Vec<_> = (0..names.len()).filter(|&output| objectives[output].needs_targets()).collect();
        let outputs =
            if y.len() == names.len() && !needy.is_empty() { (0..names.len()).collect() } else { needy };
        if y.len() != outputs.len() {
            let wanted =
                format_args!("one tensor for each of {} outputs with a loss or a metric", outputs.len());
            return Err(Error::argument("y", wanted, y.len()));
        }
        if self.sample_weight.len() > y.len().min(1) && self.sample_weight.len() != y.len() {
            let wanted = format_args!("one tensor for all of {} targets, or one for each", y.len());
            return Err(Error::argument("sample_weight", wanted, self.sample_weight.len()));
        }
        let supervised = |(target, output): (usize, usize)| Supervised {
            prefix: if names.len() > 1 { format!("{}_", names[output]) } else { String::new() },
            objective: &objectives[output],
            y_true: y[target],
            y_pred: &pass.outputs[output],
            weighting: Weighting {
                sample_weight: self.sample_weight.get(target).or(self.sample_weight.first()).copied(),
                mask: pass.masks[output].as_ref(),
            },
        };
        Ok(outputs.into_iter().enumerate().map(supervised).collect())
    }

    fn report_metrics(&mut self, output: &Supervised<'_>, weighted: bool) -> Result<()> {
        let Supervised { prefix, objective, y_true, y_pred, weighting } = output;
        let weighting =
            Weighting { sample_weight: weighting.sample_weight.filter(|_| weighted), ..*weighting };
        for metric in if weighted { &objective.weighted_metrics } else { &objective.metrics } {
            let mut name = format!("{prefix}{}", metric.name());
            if weighted && self.is_taken(&name) {
                name = format!("{prefix}weighted_{}", metric.name());
            }
            let statistics = metric.statistics(y_true, y_pred, weighting)?.cast(DType::F32).flatten();
            self.report(&name, statistics, Some(Arc::clone(metric)), metric.mode());
        }
        Ok(())
    }

    fn report(&mut self, name: &str, measure: Tensor, metric: Option<Arc<dyn Metric>>, mode: Option<Mode>) {
        let mut candidates =
            [name.to_owned()].into_iter().chain((1..).map(|number| format!("{name}_{number}")));
        let name = candidates.find(|name| !self.is_taken(name)).expect("names are finite");
        self.findings.figures.push(Figure { name, metric, mode });
        self.measures.push(measure);
    }

    fn is_taken(&self, name: &str) -> bool {
        name == "loss" || self.findings.figures.iter().any(|figure| figure.name == name)
    }
}

impl Model {
    /// The names of the layers that give its `count` outputs, or `output_0` and so on where those do not tell
    /// them apart.
    pub fn output_names(&self, count: usize) -> Vec<String> {
        let mut names = Vec::new();
        if let Some(topology) = self.container().map(|container| container.topology()) {
            for node in topology.outputs.iter().filter_map(|port| port.node) {
                let name = topology.members[topology.nodes[node].member].name.to_string();
                if !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        if names.len() == count { names } else { (0..count).map(|index| format!("output_{index}")).collect() }
    }
}
