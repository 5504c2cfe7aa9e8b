//! Two models share a trunk, and one of them is nested in a third. Each `dispose` frees what nothing else owns.

use quadrel::prelude::*;

fn main() -> Result<()> {
    let x = ones([1, 32]);
    let _check = default_device().leak_check();
    show("the input");

    let trunk = Dense::new(64).activation(Relu).named("trunk");
    let mut actor = sequential().named("actor").input([32]).add(&trunk).add(Dense::new(4));
    let mut critic = sequential().named("critic").input([32]).add(trunk).add(Dense::new(1));
    show("an actor and a critic on one trunk");

    let mut policy = sequential().named("policy").input([32]).add(&actor).add(Softmax);
    show("the actor nested in a policy");
    let mut snapshot = policy.clone().named("snapshot");
    show("a clone of the policy");

    critic.compile(Adam::default(), MeanSquaredError::new())?;
    critic.train_on_batch(&x, ones([1, 1]))?;
    show("a step of the critic, which copies the trunk");
    println!("\nThe critic's memory:\n{}\n", critic.memory_report());

    let before = policy.predict(&x)?.to_vec::<f32>()?;
    dispose(&mut critic)?;
    dispose(&mut actor)?;
    assert_eq!(policy.predict(&x)?.to_vec::<f32>()?, before, "the policy still owns all that it needs");
    dispose(&mut policy)?;
    dispose(&mut snapshot)?;

    if let Err(error) = actor.predict(&x) {
        println!("\nUsing the actor now: {error}");
    }
    Ok(())
}

fn dispose(model: &mut Model) -> Result<()> {
    let disposal = model.dispose()?;
    let (weights, owners) = (disposal.num_disposed_variables, disposal.ref_count_after_dispose);
    show(&format!("{} disposed: {weights} weights gone, owners left: {owners}", model.name()));
    Ok(())
}

fn show(event: &str) {
    let memory = memory();
    println!("{:>2} tensors {:>6} bytes   {event}", memory.tensors, memory.live_bytes);
}
