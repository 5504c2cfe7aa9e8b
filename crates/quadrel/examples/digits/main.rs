//! Trains a small network on 1,797 handwritten digits, then gives every byte back.

mod data;

use quadrel::prelude::*;

use crate::data::{Fallible, SIDE};

fn main() -> Fallible {
    let [(x_train, y_train), (x_test, y_test)] = data::load()?;
    default_device().trim();
    let before = memory();

    let mut model = sequential()
        .named("digits")
        .seeded(1)
        .input([SIDE, SIDE])
        .add(Flatten::new())
        .add(Dense::new(256).activation(Relu))
        .add(Dropout::new(0.2))
        .add(Dense::new(128).activation(Relu))
        .add(Dense::new(10).activation(Softmax));
    println!("{}\n\nTraining on {}", model.summary(), model.device());

    model.compile(Adam::new(1e-3), SparseCategoricalCrossentropy::new())?.metric(Accuracy);
    model.fit(&x_train, &y_train).epochs(25).run()?;

    show(&x_test.slice(..4), &model)?;
    let accuracy = model.evaluate(&x_test, &y_test)?.get("accuracy").ok_or("accuracy was not logged")?;
    println!("test accuracy: {accuracy:.3}\n");

    println!("before the model: {before}");
    println!("after training:   {}", memory());
    let disposed = model.dispose()?;
    default_device().trim();
    println!("after dispose:    {}", memory());
    println!("disposed {} weights and freed {} bytes", disposed.num_disposed_variables, disposed.bytes_freed);
    assert_eq!((memory().tensors, memory().live_bytes), (before.tensors, before.live_bytes));
    Ok(())
}

/// Draws images side by side, each above what the model makes of it.
fn show(images: &Tensor, model: &Model) -> Fallible {
    print!("\n{}", data::picture(images)?);
    let probabilities = model.predict(images)?;
    let guesses =
        probabilities.argmax(-1).to_vec::<i32>()?.into_iter().zip(probabilities.max(-1).to_vec::<f32>()?);
    let captions = guesses
        .map(|(digit, probability)| format!("{:^16}  ", format!("{digit} ({:.0}%)", 100.0 * probability)));
    println!("{}\n", captions.collect::<String>());
    Ok(())
}
