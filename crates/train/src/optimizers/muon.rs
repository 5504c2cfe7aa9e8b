use quadrel_core_tensor::{Result, Tensor};

use super::rule::{norm, rule};
use super::{Adam, Parameter, Step, UpdateRule};
use crate::options::{NOT_NEGATIVE, POSITIVE, in_range};
use crate::schedules::LearningRate;

rule! {
    /// Momentum made orthogonal for matrices (Jordan and others, 2024), and AdamW for all other weights.
    ///
    /// Embeddings and excluded layers are told by their paths, so give a loop of your own `trainable_weights`.
    Muon(0.001) {
        /// The weight decay of matrices.
        weight_decay: f32 = 0.004,
        /// The decay of the momentum.
        momentum: f32 = 0.95,
        /// Whether to look ahead along the momentum.
        nesterov: bool = true,
        /// The rounds of the Newton-Schulz iteration.
        ns_steps: usize = 5,
        /// The linear coefficient of that iteration.
        muon_a: f32 = 3.4445,
        /// Its cubic coefficient.
        muon_b: f32 = -4.775,
        /// Its quintic coefficient.
        muon_c: f32 = 2.0315,
        /// The root mean square that an update is scaled to, if any.
        rms_rate: Option<f32> as impl Into<Option<f32>> = Some(0.2),
        /// Whether weights with `embedding` in their path go to AdamW.
        exclude_embeddings: bool = true,
        /// `beta_1` of AdamW.
        adam_beta_1: f32 = 0.9,
        /// `beta_2` of AdamW.
        adam_beta_2: f32 = 0.999,
        /// `epsilon` of AdamW.
        epsilon: f32 = 1e-7,
        /// The weight decay of AdamW.
        adam_weight_decay: f32 = 0.004,
        /// The learning rate of AdamW over that of the matrices.
        adam_lr_ratio: f32 = 1.0,
        /// Weights with any of these in their path go to AdamW: `vec!["head".into()]`.
        exclude_layers: Vec<String> = Vec::new(),
    }
}

impl UpdateRule for Muon {
    fn learning_rate(&self) -> LearningRate {
        self.learning_rate.clone()
    }

    fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
        weight.filled(if self.leaves_to_adam(weight) { 2 } else { 1 }, 0.0)
    }

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [velocity] = slots else {
            let adam =
                Adam::default().beta_1(self.adam_beta_1).beta_2(self.adam_beta_2).epsilon(self.epsilon);
            let learning_rate = &step.learning_rate * self.adam_lr_ratio;
            let step = Step { learning_rate, number: step.number.clone(), shared: Vec::new() };
            return adam.update(&step, weight, gradient, slots);
        };
        *velocity = (&*velocity * self.momentum + gradient).flush_subnormals();
        let direction = if self.nesterov { &*velocity * self.momentum + gradient } else { velocity.clone() };
        let (rows, columns) = (weight.dim(0), weight.dim(1));
        let descent =
            if rows > columns { self.orthogonal(&direction.t()).t() } else { self.orthogonal(&direction) };
        let scale = self.rms_rate.map_or(1.0, |rate| rate * (rows.max(columns) as f32).sqrt());
        weight - descent * (&step.learning_rate * scale)
    }

    fn validate(&self) -> Result<()> {
        in_range("momentum", self.momentum, 0.0..=1.0)?;
        in_range("ns_steps", self.ns_steps, ..=100)?;
        in_range("rms_rate", self.rms_rate.unwrap_or(1.0), POSITIVE)?;
        in_range("weight_decay", self.weight_decay, NOT_NEGATIVE)?;
        in_range("adam_weight_decay", self.adam_weight_decay, NOT_NEGATIVE)?;
        in_range("adam_lr_ratio", self.adam_lr_ratio, NOT_NEGATIVE)?;
        in_range("adam_beta_1", self.adam_beta_1, 0.0..1.0)?;
        in_range("adam_beta_2", self.adam_beta_2, 0.0..1.0)?;
        in_range("epsilon", self.epsilon, POSITIVE)
    }

    fn decay_of(&self, weight: &dyn Parameter, asked: Option<f32>) -> Option<f32> {
        Some(if self.leaves_to_adam(weight) {
            self.adam_weight_decay
        } else {
            asked.unwrap_or(self.weight_decay)
        })
    }
}

impl Muon {
    fn leaves_to_adam(&self, weight: &dyn Parameter) -> bool {
        let path = weight.path().unwrap_or_default();
        weight.variable().shape().rank() != 2
            || (self.exclude_embeddings && path.to_lowercase().contains("embedding"))
            || self.exclude_layers.iter().any(|layer| path.contains(layer))
    }

    /// Moves the singular values of a wide matrix close to 1.
    fn orthogonal(&self, matrix: &Tensor) -> Tensor {
        (0..self.ns_steps).fold(matrix / (norm(matrix) + 1e-7), |x, _| {
            let gram = x.matmul_transposed(&x, false, true);
            (gram.matmul(&gram) * self.muon_c + gram * self.muon_b).matmul(&x) + x * self.muon_a
        })
    }
}
