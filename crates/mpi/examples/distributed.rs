//! Learns handwritten digits on as many processes as `mpirun` starts.

#[path = "../../quadrel/examples/digits/data.rs"]
mod data;

use quadrel::prelude::*;
use quadrel_mpi::World;

use crate::data::{Fallible, SIDE};

fn main() -> Fallible {
    let world = World::join()?;
    let [(x_train, y_train), (x_test, y_test)] = data::load()?;

    let mut model = sequential()
        .seeded(1)
        .input([SIDE, SIDE])
        .add(Flatten::new())
        .add(Dense::new(256).activation(Relu))
        .add(Dropout::new(0.2))
        .add(Dense::new(10).activation(Softmax));
    model.compile(Adam::new(3e-3), SparseCategoricalCrossentropy::new())?.metric(Accuracy);
    model
        .fit(&x_train, &y_train)
        .distribute(&world)
        .epochs(20)
        .batch_size(64)
        .validation_split(0.1)
        .callback(EarlyStopping::new().patience(3).restore_best_weights(true))
        .run()?;

    if world.rank() == 0 {
        println!("after training on {} ranks: {}", world.ranks(), model.evaluate(&x_test, &y_test)?);
    }
    Ok(())
}
