//! The operations that reduce, rearrange or multiply out.

use quadrel_core_tensor::DType::{Bool, F32, I32};
use quadrel_core_tensor::{Error, Interpolation, Outputs, Result, Shape, Slice, Tensor};

use super::Definition;
use super::indexing::{get_item, take, take_along_axis};
use super::operands::Operands;
use crate::builtin::Activation;
use crate::config::{Value, unexpected};
use crate::expect;

#[rustfmt::skip]
pub const NUMPY: &[Definition] = &[
    ("Sum", "x | axis keepdims", |a| a.reduce(|x, axes| x.sum_keep_dims(axes))),
    ("Prod", "x | axis keepdims", |a| a.reduce(|x, axes| x.prod_keep_dims(axes))),
    ("Mean", "x | axis keepdims", |a| a.reduce(|x, axes| x.mean_keep_dims(axes))),
    ("Average", "x | axis", |a| a.reduce(|x, axes| x.mean_keep_dims(axes))),
    ("Var", "x | axis keepdims", |a| a.reduce(|x, axes| x.variance_keep_dims(axes))),
    ("Std", "x | axis keepdims", |a| a.reduce(|x, axes| x.std_keep_dims(axes))),
    ("Max", "x | axis keepdims", |a| a.reduce(|x, axes| x.max_keep_dims(axes))),
    ("Amax", "x | axis keepdims", |a| a.reduce(|x, axes| x.max_keep_dims(axes))),
    ("Min", "x | axis keepdims", |a| a.reduce(|x, axes| x.min_keep_dims(axes))),
    ("Amin", "x | axis keepdims", |a| a.reduce(|x, axes| x.min_keep_dims(axes))),
    ("Any", "x | axis keepdims", |a| a.reduce(|x, axes| x.any_keep_dims(axes))),
    ("All", "x | axis keepdims", |a| a.reduce(|x, axes| x.all_keep_dims(axes))),
    ("CountNonzero", "x | axis", |a| a.reduce(|x, axes| x.cast(Bool).sum_keep_dims(axes))),
    ("Argmax", "x | axis keepdims", |a| position(a, |x, axis| x.argmax(axis))),
    ("Argmin", "x | axis keepdims", |a| position(a, |x, axis| x.argmin(axis))),
    ("Cumsum", "x | axis dtype", |a| a.along().and_then(|(x, axis)| Ok(x.cast(a.dtype(x.dtype())?).cumsum(axis).into()))),
    ("Argsort", "x | axis", |a| Ok(a.tensor(0)?.argsort(a.or("axis", -1)?).into())),
    ("Sort", "x | axis", |a| a.or("axis", -1).and_then(|axis| a.map(I32, |x| x.take_along_axis(&x.argsort(axis), axis)))),

    ("Reshape", "x | newshape", |a| Ok(a.tensor(0)?.reshape(open_lengths(a, "newshape")?).into())),
    ("Ravel", "x", |a| a.map(Bool, Tensor::flatten)),
    ("ExpandDims", "x | axis", expand_dims),
    ("Squeeze", "x | axis", |a| {
        let x = a.tensor(0)?;
        let axes = a.axes(&x)?.into_iter().filter(|&axis| !a.raw("axis").is_null() || x.dim(axis) == 1);
        Ok(axes.rev().fold(x.clone(), |x, axis| x.squeeze(axis)).into())
    }),
    ("Transpose", "x | axes", |a| {
        let x = a.tensor(0)?;
        Ok(x.transpose(&a.or::<Vec<isize>>("axes", (0..x.rank() as isize).rev().collect())?[..]).into())
    }),
    ("Swapaxes", "x | axis1 axis2", |a| Ok(a.tensor(0)?.swap_axes(a.require::<isize>("axis1")?, a.require::<isize>("axis2")?).into())),
    ("Moveaxis", "x | source destination", |a| Ok(moved(&a.tensor(0)?, a.require("source")?, a.require("destination")?)?.into())),
    ("Flip", "x | axis", |a| a.tensor(0).and_then(|x| Ok(x.flip(&a.axes(&x)?[..]).into()))),
    ("Roll", "x | shift axis", roll),
    ("BroadcastTo", "x | shape", broadcast_to),
    ("Tile", "x | repeats", tile),
    ("Repeat", "x | repeats axis", |a| a.along().and_then(|(x, axis)| Ok(x.repeat(a.require("repeats")?, axis).into()))),
    ("Pad", "x constant_values | pad_width mode", pad),
    ("Tril", "x | k", |a| triangle(a, |offsets, k| offsets.less_equal(k))),
    ("Triu", "x | k", |a| triangle(a, |offsets, k| offsets.greater_equal(k))),
    ("Concatenate", "xs | axis", |a| Ok(Tensor::concat(a.list()?, a.or("axis", 0)?)?.into())),
    ("Hstack", "xs", |a| Ok(Tensor::concat(a.list()?, 1)?.into())),
    ("Append", "x1 x2 | axis", |a| Ok(Tensor::concat(a.alike::<2>(Bool)?, a.require::<isize>("axis")?)?.into())),
    ("Stack", "x | axis", |a| Ok(Tensor::stack(a.list()?, a.or("axis", 0)?)?.into())),
    ("Split", "x | indices_or_sections axis", split),
    ("GetItem", "x key", get_item),
    ("Take", "x indices | axis", |a| a.along().and_then(|(x, axis)| Ok(take(&x, &a.tensor(1)?, axis).into()))),
    ("TakeAlongAxis", "x indices | axis", take_along_axis),

    ("ZerosLike", "x | dtype", |a| a.tensor(0).and_then(|x| Ok(x.zeros_like().cast(a.dtype(x.dtype())?).into()))),
    ("OnesLike", "x | dtype", |a| a.tensor(0).and_then(|x| Ok(x.ones_like().cast(a.dtype(x.dtype())?).into()))),
    ("FullLike", "x fill_value | dtype", |a| {
        a.tensor(0).and_then(|x| Ok(a.tensor(1)?.cast(a.dtype(x.dtype())?).broadcast_to(x.shape()).into()))
    }),
    ("Full", "fill_value | shape dtype", |a| {
        a.tensor(0).and_then(|x| Ok(x.cast(a.dtype(x.dtype())?).broadcast_to(a.require::<Shape>("shape")?).into()))
    }),
    ("Arange", "start stop step | dtype", arange),

    ("Matmul", "x1 x2 | | transpose_a transpose_b", matmul),
    ("Dot", "x1 x2", |a| a.alike(F32).and_then(|[x, y]| tensordot(&x, &y, [vec![-1], vec![-(y.rank().min(2) as isize)]]))),
    ("Tensordot", "x1 x2 | axes", |a| {
        let ([x, y], last) = (a.alike(F32)?, a.or::<Value>("axes", 2.into())?.as_u64());
        let last = last.map(|count| count.min(x.rank() as u64 + 1) as isize);
        tensordot(&x, &y, last.map_or_else(|| a.require("axes"), |count| Ok([(-count..0).collect(), (0..count).collect()]))?)
    }),
    ("Einsum", "operands | subscripts", |a| Ok(Tensor::einsum(&a.require::<String>("subscripts")?, a.list()?)?.into())),
];

#[rustfmt::skip]
pub const NN: &[Definition] = &[
    ("OneHot", "x | num_classes axis dtype", |a| {
        let hot = a.tensor(0)?.cast(I32).one_hot(a.require("num_classes")?);
        Ok(moved(&hot, -1, a.or("axis", -1)?)?.cast(a.dtype(F32)?).into())
    }),
    ("Normalize", "x | axis order epsilon", |a| {
        let ([x], axes) = (a.alike(F32)?, a.or::<Vec<isize>>("axis", vec![-1])?);
        let (order, epsilon) = (a.or("order", 2.0f32)?, a.or("epsilon", 1e-7f32)?);
        let inverse = match order {
            2.0 => x.square().sum_keep_dims(&axes[..]).maximum(epsilon * epsilon).rsqrt(),
            _ => 1.0 / x.abs().pow(order).sum_keep_dims(&axes[..]).pow(order.recip()).maximum(epsilon),
        };
        Ok((x * inverse).into())
    }),
    ("DepthToSpace", "x | block_size", |a| blocks(a, true)),
    ("SpaceToDepth", "x | block_size", |a| blocks(a, false)),
];

#[rustfmt::skip]
pub const MATH: &[Definition] = &[
    ("Rsqrt", "x", |a| a.map(F32, Tensor::rsqrt)),
    ("Erf", "x", |a| a.map(F32, Tensor::erf)),
    ("Erfinv", "x", |a| a.map(F32, Tensor::erf_inv)),
    ("Logsumexp", "x | axis keepdims", |a| a.reduce(|x, axes| x.logsumexp_keep_dims(axes))),
    ("TopK", "x | k sorted is_stable", |a| Ok(<[_; 2]>::from(a.tensor(0)?.top_k(a.require("k")?)).into_iter().collect())),
];

#[rustfmt::skip]
pub const CORE: &[Definition] = &[
    ("Cast", "x | dtype", |a| Ok(a.tensor(0)?.cast(a.require("dtype")?).into())),
    ("ConvertToTensor", "x | dtype", |a| a.tensor(0).and_then(|x| Ok(x.cast(a.dtype(x.dtype())?).into()))),
    ("StopGradient", "variable", |a| a.map(Bool, Tensor::stop_gradient)),
    ("Unstack", "x | num axis", |a| {
        let (x, axis) = (a.tensor(0)?, a.or("axis", 0)?);
        expect_few_parts(x.dim(axis)).map(|()| x.unstack(axis).into())
    }),
    ("Slice", "inputs start_indices | shape", |a| {
        let spans = a.require::<Vec<isize>>("start_indices")?.into_iter().zip(open_lengths(a, "shape")?);
        let span = |(start, len): (isize, isize)| if len < 0 { Slice::from(start..) } else { (start..start.saturating_add(len)).into() };
        Ok(a.tensor(0)?.slice(spans.map(span).collect::<Vec<_>>()).into())
    }),
];

/// TensorFlow's, which Keras 3 has no class for.
#[rustfmt::skip]
pub const OWN: &[Definition] = &[
    ("SquaredDifference", "x1 x2", |a| a.zip(I32, |x, y| (x - y).square())),
    ("AddN", "xs", |a| Ok(Tensor::stack(a.list()?, 0)?.sum(0).into())),
    ("EuclideanNorm", "x | axis keepdims", |a| a.reduce(|x, axes| x.square().sum_keep_dims(axes).sqrt())),
    ("Mish", "x", |a| a.activate(Activation::Mish)),
    ("Resize", "x | size method antialias", |a| {
        let (size, method) = (a.require::<[usize; 2]>("size")?, a.or("method", Interpolation::Bilinear)?);
        a.or("antialias", false).and_then(|antialias| a.map(F32, |x| x.resize(size, method, antialias)))
    }),
];

/// Null stands for -1.
fn open_lengths(a: &Operands<'_>, name: &str) -> Result<Vec<isize>> {
    Ok(a.require::<Vec<Option<isize>>>(name)?.into_iter().map(|len| len.unwrap_or(-1)).collect())
}

fn one_axis(rank: usize, axis: isize) -> Result<usize> {
    expect::axes(&vec![1; rank], "axis", &[axis]).map(|axes| axes[0])
}

fn expect_few_parts(count: usize) -> Result<()> {
    expect::that((1..=1 << 16).contains(&count), "parts", "from 1 to 65536", count)
}

fn position(a: &Operands<'_>, find: fn(&Tensor, usize) -> Tensor) -> Result<Outputs> {
    let (x, axis) = a.along()?;
    Ok(if a.or("keepdims", false)? { find(&x, axis).expand_dims(axis) } else { find(&x, axis) }.into())
}

fn expand_dims(a: &Operands<'_>) -> Result<Outputs> {
    let (x, axes) = (a.tensor(0)?, a.require::<Vec<isize>>("axis")?);
    let axes = expect::axes(&vec![1; x.rank() + axes.len()], "axis", &axes)?;
    Ok(axes.into_iter().fold(x, |x, axis| x.expand_dims(axis)).into())
}

fn moved(x: &Tensor, source: isize, destination: isize) -> Result<Tensor> {
    let mut order: Vec<_> = (0..x.rank()).collect();
    let axis = order.remove(one_axis(x.rank(), source)?);
    order.insert(one_axis(x.rank(), destination)?, axis);
    Ok(x.transpose(&order[..]))
}

fn roll(a: &Operands<'_>) -> Result<Outputs> {
    let (shifts, axes) = (a.require::<Vec<isize>>("shift")?, a.require::<Vec<isize>>("axis")?);
    let rolled =
        axes.into_iter().zip(shifts.into_iter().cycle()).try_fold(a.tensor(0)?, |x, (axis, shift)| {
            let wrapped = shift.checked_rem_euclid(x.dim(axis) as isize).unwrap_or(0).unsigned_abs();
            Tensor::concat(x.split([x.dim(axis) - wrapped, wrapped], axis).iter().rev(), axis)
        });
    rolled.map(Outputs::from)
}

/// A length of null is the input's.
fn broadcast_to(a: &Operands<'_>) -> Result<Outputs> {
    let (x, lengths) = (a.tensor(0)?, a.require::<Vec<Option<usize>>>("shape")?);
    let own = |axis: usize| (axis + x.rank()).checked_sub(lengths.len()).map_or(1, |axis| x.dim(axis));
    Ok(x.broadcast_to(
        lengths.iter().enumerate().map(|(axis, len)| len.unwrap_or_else(|| own(axis))).collect::<Shape>(),
    )
    .into())
}

fn tile(a: &Operands<'_>) -> Result<Outputs> {
    let (x, repeats) = (a.tensor(0)?, a.require::<Vec<usize>>("repeats")?);
    let x = x.reshape(&x.shape().splice(0..0, &vec![1; repeats.len().saturating_sub(x.rank())]));
    Ok((0..x.rank())
        .rev()
        .zip(repeats.into_iter().rev())
        .fold(x, |x, (axis, times)| x.tile(times, axis))
        .into())
}

fn pad(a: &Operands<'_>) -> Result<Outputs> {
    let (x, widths) = (a.tensor(0)?, a.require::<Vec<[usize; 2]>>("pad_width")?);
    let flat = a.get::<[usize; 2]>("pad_width").ok().flatten().map(|ends| vec![ends]);
    let widths: Vec<(usize, usize)> = flat.unwrap_or(widths).into_iter().map(Into::into).collect();
    let widths = if widths.len() == 1 { widths.repeat(x.rank()) } else { widths };
    let skipped = match &*a.or("mode", String::from("constant"))?.to_lowercase() {
        "constant" => {
            let value = a.optional("constant_values")?.unwrap_or_else(|| Tensor::full([], 0, x.device()));
            return Ok(x.pad(widths, value.cast(x.dtype())).into());
        }
        "symmetric" => 0,
        "reflect" => 1,
        _ => return Err(unexpected("mode", "constant, reflect or symmetric", a.raw("mode"))),
    };
    let mirrored = widths.into_iter().enumerate().try_fold(x, |x, (axis, (before, after))| {
        let (len, mirror) = (x.dim(axis), x.flip(axis));
        let fits = before.max(after) <= len.saturating_sub(skipped);
        expect::that(
            fits,
            "pad_width",
            format_args!("less than the {len} cells of axis {axis}"),
            (before, after),
        )?;
        let part = |start: usize, count: usize| {
            mirror.slice([vec![Slice::from(..); axis], vec![(start..start + count).into()]].concat())
        };
        Tensor::concat([part(len.saturating_sub(skipped) - before, before), x, part(skipped, after)], axis)
    });
    mirrored.map(Outputs::from)
}

/// `kept` takes each element's column minus its row.
fn triangle(a: &Operands<'_>, kept: fn(Tensor, i32) -> Tensor) -> Result<Outputs> {
    let x = a.tensor(0)?;
    let offsets =
        Tensor::arange(x.dim(-1), x.device()) - Tensor::arange(x.dim(-2), x.device()).expand_dims(1);
    Ok(kept(offsets, a.or("k", 0)?).select(&x, x.zeros_like()).into())
}

fn split(a: &Operands<'_>) -> Result<Outputs> {
    let x = a.tensor(0)?;
    let axis = one_axis(x.rank(), a.or("axis", 0)?)?;
    if a.raw("indices_or_sections").is_number() {
        let parts = a.require("indices_or_sections")?;
        return expect_few_parts(parts).map(|()| x.split(vec![x.dim(axis) / parts; parts], axis).into());
    }
    let cuts = [vec![0], a.require("indices_or_sections")?, vec![isize::MAX]].concat();
    let part =
        |ends: &[isize]| x.slice([vec![Slice::from(..); axis], vec![(ends[0]..ends[1]).into()]].concat());
    Ok(cuts.windows(2).map(part).collect())
}

fn arange(a: &Operands<'_>) -> Result<Outputs> {
    let (first, step) = (a.require::<f32>("start")?, a.or("step", 1.0f32)?);
    let (start, stop) = a.get("stop")?.map_or((0.0, first), |stop: f32| (first, stop));
    let given = a.tensor(0)?;
    let values =
        Tensor::arange(((stop - start) / step).ceil() as usize, given.device()).cast(F32) * step + start;
    Ok(values.cast(a.dtype(if step.fract() == 0.0 { given.dtype() } else { F32 })?).into())
}

fn matmul(a: &Operands<'_>) -> Result<Outputs> {
    let [x, y] = a.alike(F32)?;
    if y.rank() == 1 {
        return Ok((x * y).sum(-1).into());
    }
    Ok(x.matmul_transposed(&y, a.or("transpose_a", false)?, a.or("transpose_b", false)?).into())
}

fn tensordot(x: &Tensor, y: &Tensor, [of_x, of_y]: [Vec<isize>; 2]) -> Result<Outputs> {
    let as_matrix = |x: &Tensor, summed: &[isize]| {
        let summed = summed.iter().map(|&axis| one_axis(x.rank(), axis)).collect::<Result<Vec<_>>>()?;
        let kept: Vec<_> = (0..x.rank()).filter(|axis| !summed.contains(axis)).collect();
        let [rows, columns] =
            [&kept, &summed].map(|axes| axes.iter().map(|&axis| x.dim(axis)).collect::<Shape>());
        Ok::<_, Error>((
            x.transpose(&[kept, summed].concat()[..]).reshape([rows.count(), columns.count()]),
            rows,
        ))
    };
    let ((x, rows), (y, columns)) = (as_matrix(x, &of_x)?, as_matrix(y, &of_y)?);
    Ok(x.matmul_transposed(&y, false, true).reshape(rows.iter().chain(&columns)).into())
}

/// Moves channels out into square blocks of pixels, or back.
fn blocks(a: &Operands<'_>, to_space: bool) -> Result<Outputs> {
    let (x, size) = (a.tensor(0)?, usize::from(a.require::<u16>("block_size")?.max(1)));
    expect::rank(&x, 4..=4, "batch, height, width, channels")?;
    let [batch, height, width, channels] = [0, 1, 2, 3].map(|axis: usize| x.dim(axis));
    let (parts, joined) = match to_space {
        true => ([batch, height, width, size, size, channels / (size * size)], [height * size, width * size]),
        false => ([batch, height / size, size, width / size, size, channels], [height / size, width / size]),
    };
    let channels = if to_space { channels / (size * size) } else { channels * size * size };
    Ok(x.reshape(parts).swap_axes(2, 3).reshape([batch, joined[0], joined[1], channels]).into())
}
