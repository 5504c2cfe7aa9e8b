//! Keeps gradients within the range of `f16`, as Keras's `LossScaleOptimizer` does.

use quadrel_core_tensor::{Device, Result, Tensor, Variable};

use crate::options::in_range;

/// A scale that left this range could reach zero or infinity, and would never come back.
const SCALES: [f32; 2] = [1.0 / (1u64 << 24) as f32, (1u128 << 64) as f32];

/// Gradients are taken of the loss times a scale, and divided by it. A step with one that is not finite changes nothing
/// but halves the scale, which doubles again after `dynamic_growth_steps` good ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LossScaling {
    /// By default 2 to the 15th.
    pub initial_scale: f32,
    /// By default 2,000.
    pub dynamic_growth_steps: usize,
}

impl Default for LossScaling {
    fn default() -> Self {
        Self { initial_scale: 32_768.0, dynamic_growth_steps: 2000 }
    }
}

/// What loss scaling keeps from step to step.
pub struct Scaler {
    /// Those since the scale last changed.
    pub good_steps: Variable,
    /// What the loss is multiplied by.
    pub scale: Variable,
}

impl LossScaling {
    pub(super) fn validate(self) -> Result<()> {
        in_range("initial_scale", self.initial_scale, SCALES[0]..=SCALES[1])?;
        in_range("dynamic_growth_steps", self.dynamic_growth_steps, 1..=i32::MAX as usize)
    }

    pub(super) fn start(self, device: &Device) -> Result<Scaler> {
        let scale = Variable::new(&Tensor::new(self.initial_scale, device))?;
        Ok(Scaler { good_steps: Variable::new(&Tensor::new(0, device))?, scale })
    }

    /// Makes the `next` values of a step depend on its gradients being finite, and adds its own.
    pub(super) fn guard<'a>(
        self,
        scaler: &'a Scaler,
        gradients: &[Tensor],
        next: &mut Vec<(&'a Variable, Tensor)>,
    ) {
        let Some(is_good) = gradients.iter().map(|it| it.is_finite().all(..)).reduce(|all, one| all & one)
        else {
            return;
        };
        next.iter_mut().for_each(|(variable, value)| *value = is_good.select(&*value, variable.value()));

        let count = is_good.select(scaler.good_steps.value() + 1, 0);
        let grows = count.greater_equal(self.dynamic_growth_steps as i32);
        let scale = scaler.scale.value() * is_good.select(grows.select(2.0, 1.0), 0.5);
        next.extend([
            (&scaler.good_steps, grows.select(0, count)),
            (&scaler.scale, scale.clip(SCALES[0], SCALES[1])),
        ]);
    }
}
