//! Trains a small network on 1,797 handwritten digits, then gives every byte back.
//!
//! The data is by E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository; see `README.md` here.

use quadrel::prelude::*;

type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;

const SIDE: usize = 8;

fn main() -> Fallible {
    let (images, labels) = load()?;
    let training_rows = images.dim(0) * 4 / 5;
    let (x_train, x_test) = (images.slice(..training_rows), images.slice(training_rows..));
    let (y_train, y_test) = (labels.slice(..training_rows), labels.slice(training_rows..));
    let before = memory();

    let mut model = sequential()
        .named("digits")
        .seeded(1)
        .input([SIDE, SIDE])
        .add(Flatten::new())
        .add(Dense::new(128).activation(Relu))
        .add(Dropout::new(0.2))
        .add(Dense::new(64).activation(Relu))
        .add(Dense::new(10).activation(Softmax));
    println!("{}\n\nTraining on {}", model.summary(), model.device());

    model.compile(Adam::new(2e-3), SparseCategoricalCrossentropy::new())?.metric(Accuracy);
    model.fit(&x_train, &y_train).epochs(20).run()?;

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

/// The images, scaled to between 0 and 1, and their labels, in a fixed random order.
fn load() -> Fallible<(Tensor, Tensor)> {
    let rows = include_str!("digits.csv").lines().map(|line| line.split(',').map(str::parse).collect());
    let table = tensor(rows.collect::<Result<Vec<Vec<f32>>, _>>()?);
    let table = table.gather(&rng(0)?.permutation(table.dim(0)), 0);
    let images = table.slice((.., ..-1)).reshape([table.dim(0), SIDE, SIDE]) / 16.0;
    Ok((images, table.slice((.., -1)).cast(DType::I32)))
}

/// Draws images side by side, each above what the model makes of it.
fn show(images: &Tensor, model: &Model) -> Fallible {
    const SHADES: [&str; 5] = ["  ", "░░", "▒▒", "▓▓", "██"];
    println!();
    for line in (images * 4.0).round().cast(DType::I32).unstack(1) {
        let shades = line.pad([(0, 0), (0, 1)], 0).to_vec::<i32>()?;
        println!("{}", shades.iter().map(|&shade| SHADES[shade as usize]).collect::<String>());
    }
    let probabilities = model.predict(images)?;
    let guesses =
        probabilities.argmax(-1).to_vec::<i32>()?.into_iter().zip(probabilities.max(-1).to_vec::<f32>()?);
    let captions = guesses
        .map(|(digit, probability)| format!("{:^16}  ", format!("{digit} ({:.0}%)", 100.0 * probability)));
    println!("{}\n", captions.collect::<String>());
    Ok(())
}
