//! Layers that make one tensor of several.

use quadrel_core_tensor::{Error, Outputs, Result, Shape, Tensor};

use crate::masks::covering;
use crate::regularizers::unit_length;
use crate::{Call, Forward, Module, Options, expect};

macro_rules! elementwise {
    ($($(#[$doc:meta])* $name:ident: |$call:ident| $inputs:expr, $merge:expr;)*) => {$(
        $(#[$doc])*
        ///
        /// Inputs broadcast. One of lower rank first gains axes after its batch axis, so `[batch, features]`
        /// applies to every step of `[batch, steps, features]`. A step is masked if it is in every input.
        #[derive(Module, Options)]
        pub struct $name {
            /// Whether a step is masked if it is in any input, and is merged like any other, as in Keras 2.
            #[option(own)]
            legacy_masks: bool,
        }

        impl Forward for $name {
            fn forward(&self, $call: &mut Call<'_>) -> Result<Outputs> {
                merge($call, $inputs, self.legacy_masks, $merge)
            }
        }
    )*};
}

elementwise! {
    /// The sum of its inputs.
    Add: |call| call.all_inputs(), |parts| fold(parts, |a, b| a + b);
    /// The first of two inputs minus the second.
    Subtract: |call| &call.inputs::<2>()?, |parts| fold(parts, |a, b| a - b);
    /// The product of its inputs, without those that are masked. Where all are, it is 0.
    Multiply: |call| call.all_inputs(), |parts| {
        let product = fold_unmasked(parts, |a, b| a * b);
        product.mask.iter().fold(product.values, |y, mask| mask.select(y, 0))
    };
    /// The first of two inputs divided by the second.
    Divide: |call| &call.inputs::<2>()?, |parts| fold(parts, |a, b| a / b);
    /// The mean of its inputs.
    Average: |call| call.all_inputs(), |parts| fold(parts, |a, b| a + b) / parts.len() as f32;
    /// The largest of its inputs, without those that are masked.
    Maximum: |call| call.all_inputs(), |parts| fold_unmasked(parts, |a, b| a.maximum(b)).values;
    /// The smallest of its inputs, without those that are masked.
    Minimum: |call| call.all_inputs(), |parts| fold_unmasked(parts, |a, b| a.minimum(b)).values;
}

/// An input and its mask, both with the rank of the result.
#[derive(Clone)]
struct Part {
    values: Tensor,
    mask: Option<Tensor>,
}

type Combine = fn(&Tensor, &Tensor) -> Tensor;

fn merge(
    call: &Call<'_>,
    inputs: &[&Tensor],
    legacy_masks: bool,
    combine: fn(&[Part]) -> Tensor,
) -> Result<Outputs> {
    expect_one_batch(inputs)?;
    let rank = inputs.iter().map(|x| x.rank()).max().unwrap_or(0);
    let widen = |x: &Tensor, own_rank| match rank - own_rank {
        0 => x.clone(),
        missing => x.reshape(&x.shape().splice(1..1, &vec![1; missing])),
    };
    let masks: Vec<_> = inputs.iter().map(|x| call.mask(x).map(|mask| widen(&mask, x.rank()))).collect();
    let part = |(x, mask): (&&Tensor, &Option<Tensor>)| Part {
        values: widen(x, x.rank()),
        mask: mask.as_ref().filter(|_| !legacy_masks).map(|mask| covering(mask, rank)),
    };
    let y = combine(&inputs.iter().zip(&masks).map(part).collect::<Vec<_>>());
    y.check()?;

    if legacy_masks || masks.iter().all(Option::is_some) {
        call.set_mask(&y, joined(masks.into_iter().flatten().collect(), &y, legacy_masks))?;
    }
    Ok(y.into())
}

/// The mask of `y` that keeps what any of `masks` keeps, or else what they `all` do.
fn joined(mut masks: Vec<Tensor>, y: &Tensor, all: bool) -> Option<Tensor> {
    let leading = &y.shape()[..masks.iter().map(Tensor::rank).max()?];
    masks.dedup_by_key(|mask| mask.id());
    masks.iter().map(|mask| spread(mask, leading)).reduce(|a, b| if all { a & b } else { a | b })
}

fn fold(parts: &[Part], combine: Combine) -> Tensor {
    parts[1..].iter().fold(parts[0].values.clone(), |merged, part| combine(&merged, &part.values))
}

/// Where a part is masked the others are merged without it, and where all are the first stands.
fn fold_unmasked(parts: &[Part], combine: Combine) -> Part {
    parts[1..].iter().fold(parts[0].clone(), |a, b| {
        let with_b =
            a.mask.iter().fold(combine(&a.values, &b.values), |both, mask| mask.select(both, &b.values));
        Part {
            values: b.mask.iter().fold(with_b, |with_b, mask| mask.select(with_b, &a.values)),
            mask: a.mask.zip(b.mask.as_ref()).map(|(a, b)| a | b),
        }
    })
}

/// A mask over all of these leading axes. One that is already stays the same tensor, by which files recognize it.
fn spread(mask: &Tensor, leading: &[usize]) -> Tensor {
    if **mask.shape() == *leading {
        mask.clone()
    } else {
        covering(mask, leading.len()).broadcast_to(leading)
    }
}

fn expect_one_batch(inputs: &[&Tensor]) -> Result<()> {
    let holds = inputs.iter().all(|x| x.rank() > 0 && x.shape().first() == inputs[0].shape().first());
    let shapes: Vec<_> = inputs.iter().map(|x| x.shape()).collect();
    expect::that(holds, "inputs", "batch axes of one length", shapes)
}

/// Joins its inputs along an axis. They must match on the others.
///
/// Joining steps joins their masks. Joining features masks a step that is masked in every input.
#[derive(Module, Options)]
pub struct Concatenate {
    /// The axis, which cannot be the batch axis.
    #[option(default = -1)]
    axis: isize,
    /// Whether joining features masks a step that is masked in any input, as in Keras 2.
    #[option(own)]
    legacy_masks: bool,
}

impl Forward for Concatenate {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let inputs = call.all_inputs();
        let axis = expect::feature_axis(inputs[0], "axis", self.axis)?;
        let y = Tensor::concat(inputs.iter().copied(), axis)?;

        if let Some(rank) = inputs.iter().filter_map(|x| Some(call.mask(x)?.rank())).max() {
            let unmasked = || Tensor::full([], true, call.device());
            let masks =
                inputs.iter().map(|x| spread(&call.mask(x).unwrap_or_else(unmasked), &x.shape()[..rank]));
            let mask = if axis < rank {
                Some(Tensor::concat(masks, axis)?)
            } else {
                joined(masks.collect(), &y, self.legacy_masks)
            };
            call.set_mask(&y, mask)?;
        }
        Ok(y.into())
    }
}

/// The dot product of two inputs, sample by sample, along one axis of each.
///
/// Returns the batch axis, then the other axes of each input; for two `[batch, features]`, that is `[batch, 1]`.
#[derive(Module, Options)]
pub struct Dot {
    #[argument]
    axes: [isize; 2],
    /// Whether to scale both to unit length first, which gives the cosine of their angle.
    #[option]
    normalize: bool,
}

impl Dot {
    /// An input as `[batch, rest, axis]`, and the axes that make up the rest.
    fn as_rows(&self, x: &Tensor, axis: isize) -> Result<(Tensor, Shape)> {
        let axis = expect::feature_axis(x, "axes", axis)?;
        let order: Vec<_> = (0..x.rank()).filter(|&other| other != axis).chain([axis]).collect();
        let rest: Shape = order[1..order.len() - 1].iter().map(|&other| x.dim(other)).collect();
        let rows = x.transpose(&order[..]).reshape([x.dim(0), rest.count(), x.dim(axis)]);
        Ok((if self.normalize { unit_length(&rows, &[2], 1e-7) } else { rows }, rest))
    }
}

impl Forward for Dot {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [a, b] = call.inputs()?;
        expect_one_batch(&[a, b])?;
        let ((rows_a, rest_a), (rows_b, rest_b)) =
            (self.as_rows(a, self.axes[0])?, self.as_rows(b, self.axes[1])?);
        if rows_a.dim(-1) != rows_b.dim(-1) {
            let got = format_args!("{:?} of {} and {}", self.axes, a.shape(), b.shape());
            return Err(Error::argument("axes", "two of equal length", got));
        }
        let rest = [&rest_a[..], &rest_b].concat();
        let shape = [&[a.dim(0)][..], if rest.is_empty() { &[1] } else { &rest[..] }].concat();
        Ok(rows_a.matmul_transposed(&rows_b, false, true).reshape(shape).into())
    }
}
