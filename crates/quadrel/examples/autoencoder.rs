//! Squeezes handwritten digits through eight numbers with convolutions, and draws them again.

#[path = "digits/data.rs"]
mod data;

use quadrel::prelude::*;

use crate::data::{Fallible, SIDE};

const CODE: usize = 8;

fn main() -> Fallible {
    let [x, x_test] = data::load()?.map(|(images, _)| images.expand_dims(-1));

    let encoder = sequential()
        .named("encoder")
        .add(Conv2D::new(16, 3).padding(Padding::Same).activation(Relu))
        .add(Conv2D::new(32, 3).strides(2).padding(Padding::Same).activation(Relu))
        .add(Flatten::new())
        .add(Dense::new(CODE));
    let decoder = sequential()
        .named("decoder")
        .add(Dense::new(4 * 4 * 32).activation(Relu))
        .add(Reshape::new([4, 4, 32]))
        .add(Conv2DTranspose::new(16, 3).strides(2).padding(Padding::Same).activation(Relu))
        .add(Conv2D::new(1, 3).padding(Padding::Same).activation(Sigmoid));
    let mut model = sequential().seeded(1).input([SIDE, SIDE, 1]).add(&encoder).add(&decoder);
    model.compile(Adam::new(3e-3), MeanSquaredError::new())?;
    model.fit(&x, &x).epochs(30).run()?;

    let redrawn = decoder.predict(encoder.predict(&x_test)?)?;
    for (title, images) in [("held-out digits", &x_test), ("redrawn from their codes", &redrawn)] {
        println!("\n{title}:\n{}", data::picture(&images.slice(..5).squeeze(-1))?);
    }
    let error = |guess: Tensor| (guess - &x_test).square().mean(..).to_scalar::<f32>();
    let (error, baseline) = (error(redrawn)?, error(x.mean(0))?);
    println!("held-out squared error: {error:.4}, against {baseline:.4} from the mean image");
    println!("margin: {:.1} times smaller, and at least 4 is required", baseline / error);
    assert!(baseline / error >= 4.0);
    Ok(())
}
