use super::{FLOAT, Inferred, common_type, indexable, product_type};
use crate::{Conv, DType, Role, Shape, Spec, Sweep, Sweeps};

pub fn conv(conv: &Conv, inputs: [&Spec; 2]) -> Inferred {
    let Conv { sweeps, groups, gives, factors } = conv;
    check(sweeps, &inputs)?;
    let shape_of = |role| inputs[usize::from(gives.others()[1] == role)].shape.clone();
    let last = |role| shape_of(role)[sweeps.0.len() + 1];
    let (batch, channels, filters) = match gives {
        Role::Input => {
            let channels = shape_of(Role::Kernel)[sweeps.0.len()].saturating_mul(*groups);
            (shape_of(Role::Output)[0], channels, last(Role::Output))
        }
        Role::Kernel => (shape_of(Role::Input)[0], last(Role::Input), last(Role::Output)),
        Role::Output => (shape_of(Role::Input)[0], last(Role::Input), last(Role::Kernel)),
    };
    ensure!(
        *groups > 0 && channels.is_multiple_of(*groups) && filters.is_multiple_of(*groups),
        "{channels} channels and {filters} filters do not make {groups} equal groups"
    );
    let wanted = |role| match role {
        Role::Input => images(batch, sweeps.lengths(|sweep| sweep.input), channels),
        Role::Kernel => sweeps.0.iter().map(|sweep| sweep.size).chain([channels / groups, filters]).collect(),
        Role::Output => images(batch, sweeps.lengths(|sweep| sweep.output), filters),
    };
    for role in gives.others() {
        ensure!(shape_of(role) == wanted(role), "{} must have shape {}", shape_of(role), wanted(role));
    }
    Ok(Spec::new(wanted(*gives), product_type(&inputs, *factors)?))
}

pub fn max_pool(sweeps: &Sweeps, winners: bool, x: &Spec) -> Inferred {
    let dtype = common_type(&[x], FLOAT)?;
    let shape = pooled(sweeps, x, |sweep| [sweep.input, sweep.output])?;
    Ok(Spec::new(shape, if winners { DType::I32 } else { dtype }))
}

pub fn unpool(sweeps: &Sweeps, winners: &Spec, values: &Spec) -> Inferred {
    ensure!(*winners == Spec::new(&values.shape, DType::I32), "the winners must be i32, one for each value");
    Ok(Spec::new(
        pooled(sweeps, values, |sweep| [sweep.output, sweep.input])?,
        common_type(&[values], FLOAT)?,
    ))
}

/// The shape of `x` with each spatial axis changed from one length to another.
fn pooled(sweeps: &Sweeps, x: &Spec, change: impl Fn(&Sweep) -> [usize; 2]) -> Inferred<Shape> {
    check(sweeps, &[x])?;
    let touches = |sweep: &Sweep| !sweep.taps(0).is_empty() && !sweep.taps(sweep.output - 1).is_empty();
    ensure!(sweeps.0.iter().all(|sweep| sweep.dilation == 1), "a pooling window cannot be dilated");
    ensure!(sweeps.0.iter().all(touches), "a window lies wholly on padding");
    indexable(sweeps.lengths(|sweep| sweep.input).count())?;
    let (spatial, from) = (1..x.shape.rank() - 1, sweeps.lengths(|sweep| change(sweep)[0]));
    ensure!(x.shape[spatial.clone()] == *from, "the spatial axes must be {from}");
    Ok(x.shape.splice(spatial, &sweeps.lengths(|sweep| change(sweep)[1])))
}

fn check(sweeps: &Sweeps, inputs: &[&Spec]) -> Inferred<()> {
    let axes = sweeps.0.len();
    ensure!((1..=3).contains(&axes), "there must be 1 to 3 spatial axes, not {axes}");
    ensure!(inputs.iter().all(|x| x.shape.rank() == axes + 2), "each input must have rank {}", axes + 2);
    indexable(sweeps.lengths(|sweep| sweep.size).count())?;
    for sweep @ &Sweep { input, output, size, stride, dilation, before } in &sweeps.0 {
        ensure!(![input, output, size, stride, dilation].contains(&0), "{sweep:?} has a length of 0");
        indexable(sweep.reach().max(before.saturating_add(input)).max(stride).max(dilation))?;
    }
    Ok(())
}

fn images(batch: usize, spatial: Shape, channels: usize) -> Shape {
    [&[batch][..], &spatial, &[channels]].concat().into()
}
