//! Learns whether two handwritten digits are the same, with one tower applied to both.

#[path = "digits/data.rs"]
mod data;

use quadrel::prelude::*;

use crate::data::{Fallible, SIDE};

fn main() -> Fallible {
    let [(x_train, y_train), (x_test, y_test)] = data::load()?;
    let rng = rng(1)?;
    let _check = default_device().leak_check();

    let mut tower = sequential()
        .named("tower")
        .add(Flatten::new())
        .add(Dense::new(128).activation(Relu))
        .add(BatchNormalization::new())
        .add(Dense::new(16));
    let mut siamese = functional(|g| {
        g.seed(1);
        let [left, right] = [(); 2].map(|()| g.input([SIDE, SIDE]).apply(&tower));
        (left - right).map(Tensor::square).apply(Dense::new(1).activation(Sigmoid))
    })?;
    println!("{}\n", siamese.summary());

    let (training_pairs, same) = pairs(&x_train, &y_train, 20_000, &rng);
    siamese.compile(Adam::new(2e-3), BinaryCrossentropy::new())?.metric(Accuracy);
    siamese.fit(&training_pairs, &same).epochs(5).batch_size(64).run()?;
    let (test_pairs, same) = pairs(&x_test, &y_test, 4000, &rng);
    println!("\non pairs of unseen digits: {}", siamese.evaluate(&test_pairs, &same)?);

    // The tower was trained through the pair, and outlives it.
    println!("disposing the pair frees {} weights, its head's", siamese.dispose()?.num_disposed_variables);
    let (known, unseen) = (tower.predict(&x_train)?, tower.predict(&x_test)?);
    let nearest = (unseen.expand_dims(1) - known).square().sum(-1).argmin(-1);
    let accuracy: f32 = y_train.gather(&nearest, 0).equal(&y_test).mean(..).to_scalar()?;
    println!("the tower alone, by nearest neighbour: accuracy {accuracy:.3}");
    println!("disposing the tower frees {} weights", tower.dispose()?.num_disposed_variables);
    Ok(())
}

/// Random pairs of images, about half of them of one digit, and whether each is.
fn pairs(images: &Tensor, labels: &Tensor, count: usize, rng: &Rng) -> ([Tensor; 2], Tensor) {
    let (rows, by_digit) = (labels.dim(0) as i32, labels.argsort(0));
    // Near each other in this order, two images mostly show the same digit.
    let first = rng.integers([count], rows);
    let distance = rng.bernoulli([count], 0.5).select(rng.integers([count], 20), rng.integers([count], rows));
    let second = (&first + distance + 1) % rows;

    let [first, second] = [first, second].map(|place| by_digit.gather(&place, 0));
    let same = labels.gather(&first, 0).equal(labels.gather(&second, 0));
    ([images.gather(&first, 0), images.gather(&second, 0)], same)
}
