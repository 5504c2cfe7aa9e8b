//! A layer of one's own, trained by a loop of one's own, tells three spirals apart.

use std::f32::consts::TAU;

use quadrel::prelude::*;

const ARMS: usize = 3;

/// How near the input is to each of some learned centres, on a learned scale.
#[derive(Module)]
struct RadialBasis {
    units: usize,
    centres: Weight,
    log_sharpness: Weight,
}

impl Forward for RadialBasis {
    fn forward(&self, call: &mut Call) -> Result<Outputs> {
        let [x] = call.inputs()?;
        let spread = Init::RandomUniform { min: -1.0, max: 1.0 };
        let centres = call.weight(&self.centres, [self.units, x.dim(-1)], spread)?;
        let sharpness = call.weight(&self.log_sharpness, [self.units], Init::Constant(3.0))?.exp();
        let distances = (x.expand_dims(-2) - centres).square().sum(-1);
        Ok((-distances * sharpness).exp().into())
    }
}

fn spirals(count: usize, rng: &Rng) -> (Tensor, Tensor) {
    let (arms, radius) = (rng.integers([count], ARMS as i32), rng.uniform([count, 1]) * 0.9 + 0.1);
    let angle = (arms.cast(DType::F32).expand_dims(1) / ARMS as f32 + &radius * 1.5) * TAU;
    let quarter_turns = tensor([0.0, TAU / 4.0]);
    ((angle - quarter_turns).cos() * radius + rng.normal([count, 2]) * 0.02, arms)
}

fn main() -> Result<()> {
    let rng = rng(0)?;
    let [(x, y), (x_test, y_test)] = [4000, 1000].map(|count| spirals(count, &rng));
    let basis = RadialBasis { units: 96, centres: Weight::default(), log_sharpness: Weight::default() };
    let model = sequential().seeded(1).input([2]).add(basis).add(Dense::new(ARMS));
    let (optimizer, weights) = (Optimizer::from(Adam::new(0.02)), model.trainable_variables());

    // Drawing the batch, both passes and the update all become one program.
    let step = traced(|[x, y]: [&Tensor; 2]| {
        let rows = rng.integers([128], x.dim(0) as i32);
        let tape = Tape::start();
        let logits = model.call(x.gather(&rows, 0), true)?.remove(0);
        let loss = -(logits.log_softmax(-1) * y.gather(&rows, 0).one_hot(ARMS)).sum(-1).mean(..);
        optimizer.apply(&weights, &tape.gradients(&loss, &weights)?)?;
        Ok([loss])
    });
    for count in 0..=2000 {
        let [loss] = step.call([&x, &y])?;
        if count % 250 == 0 {
            println!("step {count:4}: loss {:.4}", loss.to_scalar::<f32>()?);
        }
    }

    let accuracy = |guesses: Tensor| guesses.equal(&y_test).mean(..).to_scalar::<f32>();
    let baseline = accuracy(y.one_hot(ARMS).sum(0).argmax(0))?;
    let accuracy = accuracy(model.predict(&x_test)?.argmax(-1))?;
    println!("\nheld-out accuracy: {accuracy:.3}, against {baseline:.3} from the commonest class");
    println!("margin: {:.3}, and at least 0.6 is required", accuracy - baseline);
    assert!(accuracy - baseline >= 0.6);
    Ok(())
}
