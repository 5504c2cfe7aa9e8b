//! A small transformer learns to sort numbers. Each place of its answer depends on the whole input.

use quadrel::prelude::*;

const LENGTH: usize = 12;
const NUMBERS: usize = 20;
const WIDTH: usize = 48;

/// Adds a learned vector for each position.
#[derive(Default, Module)]
struct Positions(Weight);

impl Forward for Positions {
    fn forward(&self, call: &mut Call) -> Result<Outputs> {
        let [x] = call.inputs()?;
        let init = Init::RandomNormal { mean: 0.0, stddev: 0.05 };
        Ok((x + call.weight(&self.0, &x.shape()[1..], init)?).into())
    }
}

fn block(x: Symbol) -> Symbol {
    let x = x + x.apply(LayerNormalization::new()).apply(MultiHeadAttention::new(3, WIDTH / 3));
    let hidden = x.apply(LayerNormalization::new()).apply(Dense::new(2 * WIDTH).activation(Gelu));
    x + hidden.apply(Dense::new(WIDTH))
}

fn main() -> Result<()> {
    let rng = rng(0)?;
    let [(x, y), (x_test, y_test)] = [20_000, 2000].map(|rows| {
        let x = rng.integers([rows, LENGTH], NUMBERS as i32);
        (x.clone(), x.take_along_axis(&x.argsort(1), 1))
    });

    let mut model = functional(|g| {
        g.seed(1);
        let x = g
            .input_of([LENGTH], DType::I32)
            .apply(Embedding::new(NUMBERS, WIDTH))
            .apply(Positions::default());
        block(block(x)).apply(LayerNormalization::new()).apply(Dense::new(NUMBERS).activation(Softmax))
    })?;
    // At a constant rate the loss spikes now and then, and training could end on a spike.
    let (epochs, batch_size) = (4, 64);
    let rate = CosineDecay::new(2e-3, epochs * x.dim(0).div_ceil(batch_size));
    model.compile(Adam::new(rate), SparseCategoricalCrossentropy::new())?.metric(Accuracy);
    model.fit(&x, &y).epochs(epochs).batch_size(batch_size).run()?;

    let answers = model.predict(&x_test)?.argmax(-1);
    println!();
    for row in 0..3 {
        println!("{:2?} -> {:2?}", x_test.slice(row).to_vec::<i32>()?, answers.slice(row).to_vec::<i32>()?);
    }
    let accuracy = |answers: Tensor| answers.equal(&y_test).mean(..).to_scalar::<f32>();
    let (accuracy, baseline) = (accuracy(answers)?, accuracy(y.one_hot(NUMBERS).sum(0).argmax(-1))?);
    println!("\nheld-out accuracy: {accuracy:.3}, against {baseline:.3} from each place's commonest number");
    println!("margin: {:.3}, and at least 0.7 is required", accuracy - baseline);
    assert!(accuracy - baseline >= 0.7);
    Ok(())
}
