//! The update rules in which other libraries differ from Keras 3, so that their models train on as they would there.

use quadrel_core_tensor::{Result, Tensor};
use quadrel_train::optimizers::{Adadelta, Adagrad, Adam, Nadam, Parameter, RMSprop, Step, UpdateRule};
use quadrel_train::options;
use quadrel_train::schedules::LearningRate;
use quadrel_train::track;

/// The methods of a rule that has the slots and the limits of `$like`.
macro_rules! like {
    ($like:ident { $($option:ident),* } $($more:tt)*) => {
        fn learning_rate(&self) -> LearningRate {
            self.learning_rate.clone()
        }

        fn slots(&self, weight: &dyn Parameter) -> Vec<Tensor> {
            $like::default()$(.$option(self.$option))* $($more)*.slots(weight)
        }

        fn validate(&self) -> Result<()> {
            $like::default()$(.$option(self.$option))*.validate()
        }
    };
}

options! {
    /// Adds `epsilon` after the bias correction.
    TfjsAdam(learning_rate: LearningRate) {
        beta_1: f32 = 0.9,
        beta_2: f32 = 0.999,
        epsilon: f32 = 1e-7,
    }
}

impl UpdateRule for TfjsAdam {
    like!(Adam { beta_1, beta_2, epsilon });

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [mean, square] = slots else { unreachable!("Adam has two slots") };
        track(mean, gradient, self.beta_1);
        track(square, &gradient.square(), self.beta_2);
        let scale = (&*square / step.bias_correction(self.beta_2)).sqrt() + self.epsilon;
        weight - &*mean / scale * (&step.learning_rate / step.bias_correction(self.beta_1))
    }
}

options! {
    /// Divides by the mean square from before this step.
    TfjsAdadelta(learning_rate: LearningRate) {
        rho: f32 = 0.95,
        epsilon: f32 = 1e-7,
    }
}

impl UpdateRule for TfjsAdadelta {
    like!(Adadelta { rho, epsilon });

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [gradients, moves] = slots else { unreachable!("Adadelta has two slots") };
        let descent = ((&*moves + self.epsilon) / (&*gradients + self.epsilon)).sqrt() * gradient;
        track(gradients, &gradient.square(), self.rho);
        track(moves, &descent.square(), self.rho);
        weight - descent * &step.learning_rate
    }
}

options! {
    /// Subtracts `epsilon` from the variance, and has a velocity even without momentum.
    TfjsCenteredRMSprop(learning_rate: LearningRate) {
        rho: f32 = 0.9,
        momentum: f32 = 0.0,
        epsilon: f32 = 1e-7,
    }
}

impl UpdateRule for TfjsCenteredRMSprop {
    like!(RMSprop { rho, momentum, epsilon }.momentum(1.0).centered(true));

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [square, velocity, mean] = slots else { unreachable!("it has three slots") };
        track(square, &gradient.square(), self.rho);
        track(mean, gradient, self.rho);
        let spread = (&*square - (mean.square() + self.epsilon)).sqrt();
        *velocity = (&*velocity * self.momentum + gradient * &step.learning_rate / spread).flush_subnormals();
        weight - &*velocity
    }
}

options! {
    /// Before Keras 2.11 and without momentum, `epsilon` is outside the root.
    LegacyRMSprop(learning_rate: LearningRate) {
        rho: f32 = 0.9,
        epsilon: f32 = 1e-7,
        centered: bool = false,
    }
}

impl UpdateRule for LegacyRMSprop {
    like!(RMSprop { rho, epsilon, centered });

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        track(&mut slots[0], &gradient.square(), self.rho);
        let mut spread = slots[0].clone();
        if let [_, mean] = slots {
            track(mean, gradient, self.rho);
            spread = (spread - mean.square()).relu();
        }
        weight - gradient * &step.learning_rate / (spread.sqrt() + self.epsilon)
    }
}

options! {
    /// Before Keras 2.11, `epsilon` is outside the root. Keras without TensorFlow has no initial value.
    LegacyAdagrad(learning_rate: LearningRate) {
        initial_accumulator_value: f32 = 0.0,
        epsilon: f32 = 1e-7,
    }
}

impl UpdateRule for LegacyAdagrad {
    like!(Adagrad { initial_accumulator_value, epsilon });

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        slots[0] += gradient.square();
        weight - gradient * &step.learning_rate / (slots[0].sqrt() + self.epsilon)
    }
}

options! {
    /// Before Keras 2.11, the momentum warms up more slowly, by `schedule_decay`.
    LegacyNadam(learning_rate: LearningRate) {
        beta_1: f32 = 0.9,
        beta_2: f32 = 0.999,
        epsilon: f32 = 1e-7,
        schedule_decay: f32 = 0.004,
    }
}

impl UpdateRule for LegacyNadam {
    like!(Nadam { beta_1, beta_2, epsilon });

    fn update(&self, step: &Step, weight: &Tensor, gradient: &Tensor, slots: &mut [Tensor]) -> Tensor {
        let [mean, square] = slots else { unreachable!("Nadam has two slots") };
        track(mean, gradient, self.beta_1);
        track(square, &gradient.square(), self.beta_2);
        let (now, next) = (self.momentum(&step.number), self.momentum(&(&step.number + 1.0)));
        let product = &step.shared[0];
        let ahead = &*mean * (&next / (1.0 - product * &next)) + gradient * ((1.0 - now) / (1.0 - product));
        let scale = (&*square / step.bias_correction(self.beta_2)).sqrt() + self.epsilon;
        weight - ahead * &step.learning_rate / scale
    }

    fn shared(&self) -> Vec<f32> {
        vec![1.0]
    }

    fn advance(&self, step: &mut Step) {
        step.shared[0] *= self.momentum(&step.number);
    }
}

impl LegacyNadam {
    fn momentum(&self, number: &Tensor) -> Tensor {
        (1.0 - (number * (self.schedule_decay * 0.96_f32.ln())).exp() * 0.5) * self.beta_1
    }
}
