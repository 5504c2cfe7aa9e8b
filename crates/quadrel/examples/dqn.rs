//! Deep Q-learning on a cart-pole. The target network is a clone of the online one, which costs nothing to make.

use quadrel::prelude::*;

const MAX_STEPS: usize = 200;
const GOAL: f32 = 195.0;
const TEST_EPISODES: usize = 100;
const DISCOUNT: f32 = 0.98;
const BATCH: usize = 64;
const STEPS_PER_TARGET: usize = 200;
const ROUNDS: usize = 40;
const STEPS_PER_ROUND: usize = 2000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut online = sequential()
        .seeded(1)
        .input([4])
        .add(Dense::new(64).activation(Relu))
        .add(Dense::new(64).activation(Relu))
        .add(Dense::new(2));
    online.compile(Adam::new(1e-3), MeanSquaredError::new())?;
    let mut target = Model::new(online.copy(), default_device());

    let (rng, mut experience) = (rng(1)?, Vec::new());
    let mut cart = CartPole::new(&rng)?;
    for round in 1..=ROUNDS {
        let exploration = 0.6f32.powi(round as i32 - 1).max(0.05);
        for step in 1..=STEPS_PER_ROUND {
            let explores = rng.bernoulli([], exploration).to_scalar()?;
            let push_right =
                if explores { rng.bernoulli([], 0.5).to_scalar()? } else { best_action(&online, &cart)? };
            let before = cart.state;
            cart.step(push_right);
            experience.push(Transition { before, push_right, after: cart.state, fell: cart.has_fallen() });
            if cart.is_done() {
                cart = CartPole::new(&rng)?;
            }

            let picks = rng.integers([BATCH], experience.len() as i32).to_vec::<i32>()?;
            learn(
                &mut online,
                &target,
                &picks.iter().map(|&pick| &experience[pick as usize]).collect::<Vec<_>>(),
            )?;
            if step % STEPS_PER_TARGET == 0 {
                // The old target's weights are freed here. The new one's are copied by the next training step.
                target = Model::new(online.copy(), default_device());
            }
        }

        let held = average_steps(&online, &rng)?;
        println!(
            "after {:>5} steps it holds the pole for {held:>5.1}   ({} bytes live)",
            round * STEPS_PER_ROUND,
            memory().live_bytes
        );
        if held >= GOAL {
            println!("solved: {held:.1} steps on average over {TEST_EPISODES} episodes");
            return Ok(());
        }
    }
    Err(format!("it did not reach {GOAL} steps").into())
}

struct Transition {
    before: [f32; 4],
    push_right: bool,
    after: [f32; 4],
    fell: bool,
}

/// Moves the value of each action taken toward its reward plus the target's estimate of what followed.
fn learn(online: &mut Model, target: &Model, batch: &[&Transition]) -> Result<()> {
    let before = tensor(batch.iter().map(|it| it.before).collect::<Vec<_>>());
    let after = tensor(batch.iter().map(|it| it.after).collect::<Vec<_>>());
    let taken = tensor(batch.iter().map(|it| [!it.push_right, it.push_right]).collect::<Vec<_>>());
    let fell = tensor(batch.iter().map(|it| [it.fell]).collect::<Vec<_>>());

    let worth = fell.select(0.0, target.predict(&after)?.max_keep_dims(-1) * DISCOUNT + (1.0 - DISCOUNT));
    let wanted = taken.select(worth, online.predict(&before)?);
    online.train_on_batch(&before, &wanted).map(drop)
}

fn best_action(model: &Model, cart: &CartPole) -> Result<bool> {
    model.predict(tensor([cart.state]))?.read(|worth: &[f32]| worth[1] > worth[0])
}

fn average_steps(model: &Model, rng: &Rng) -> Result<f32> {
    let mut total = 0;
    for _ in 0..TEST_EPISODES {
        let mut cart = CartPole::new(rng)?;
        while !cart.is_done() {
            cart.step(best_action(model, &cart)?);
        }
        total += cart.steps;
    }
    Ok(total as f32 / TEST_EPISODES as f32)
}

/// The pole-balancing task of Barto, Sutton and Anderson (1983), without friction, in SI units.
struct CartPole {
    /// The cart's position and speed, and the pole's angle and its rate.
    state: [f32; 4],
    steps: usize,
}

impl CartPole {
    const GRAVITY: f32 = 9.8;
    const POLE_MASS: f32 = 0.1;
    const TOTAL_MASS: f32 = 1.1;
    const HALF_LENGTH: f32 = 0.5;
    const FORCE: f32 = 10.0;
    const TICK: f32 = 0.02;

    fn new(rng: &Rng) -> Result<Self> {
        let state = rng
            .uniform([4])
            .read(|noise: &[f32]| std::array::from_fn(|index| (noise[index] - 0.5) / 10.0))?;
        Ok(Self { state, steps: 0 })
    }

    fn step(&mut self, push_right: bool) {
        let [_, speed, angle, rate] = self.state;
        let ((sin, cos), moment) = (angle.sin_cos(), Self::POLE_MASS * Self::HALF_LENGTH);
        let force = if push_right { Self::FORCE } else { -Self::FORCE };
        let push = (force + moment * rate * rate * sin) / Self::TOTAL_MASS;
        let inertia = Self::HALF_LENGTH * (4.0 / 3.0 - Self::POLE_MASS * cos * cos / Self::TOTAL_MASS);
        let angular_acceleration = (Self::GRAVITY * sin - cos * push) / inertia;
        let acceleration = push - moment * angular_acceleration * cos / Self::TOTAL_MASS;

        for (value, slope) in self.state.iter_mut().zip([speed, acceleration, rate, angular_acceleration]) {
            *value += Self::TICK * slope;
        }
        self.steps += 1;
    }

    fn has_fallen(&self) -> bool {
        self.state[0].abs() > 2.4 || self.state[2].abs() > 12f32.to_radians()
    }

    fn is_done(&self) -> bool {
        self.has_fallen() || self.steps == MAX_STEPS
    }
}
