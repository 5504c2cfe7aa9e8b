//! The shape and type rules of every operation.

use crate::{Binary, DType, Error, Indexing, MatMul, Op, Reduction, Result, Shape, Span, Spec, Unary};

/// A spec, or what is wrong with the inputs.
type Inferred<T = Spec> = std::result::Result<T, String>;

macro_rules! ensure {
    ($condition:expr, $($problem:tt)+) => {
        if !$condition {
            return Err(format!($($problem)+));
        }
    };
}

mod sequence;
mod window;

const FLOAT: &[DType] = &[DType::F32, DType::F16, DType::BF16];
const NUMBER: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::I32, DType::I8];
const BITS: &[DType] = &[DType::I32, DType::Bool];
const ANY: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::I32, DType::I8, DType::Bool];

impl Op {
    /// The spec of this operation's result. Backends rely on it: whatever passes here is safe to run.
    pub fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let spec = self.rule(inputs).map_err(|problem| {
            let inputs: Vec<String> = inputs.iter().map(ToString::to_string).collect();
            Error::op(format_args!("{self}({})", inputs.join(", ")), problem)
        })?;
        // Empty tensors too: their strides must not overflow.
        let extent: Shape = spec.shape.iter().map(|&dim| dim.max(1)).collect();
        match Spec::new(extent, spec.dtype).bytes() {
            requested if requested > isize::MAX as usize => Err(Error::OutOfMemory { requested }),
            _ => Ok(spec),
        }
    }

    fn rule(&self, inputs: &[&Spec]) -> Inferred {
        match (self, inputs) {
            (Self::Fill(value, shape), []) => Ok(Spec::new(shape, value.dtype())),
            (&Self::Iota(len), []) => Ok(Spec::new([indexable(len)?], DType::I32)),

            (Self::Unary(op), [_]) => elementwise(inputs, op.types()),
            (Self::Binary(op), [_, _]) => elementwise(inputs, op.types()),
            (Self::Compare(_), [_, _]) => Ok(Spec { dtype: DType::Bool, ..elementwise(inputs, ANY)? }),
            (Self::Select, [condition, branches @ ..]) if branches.len() == 2 => {
                ensure!(condition.dtype == DType::Bool, "the condition must be bool");
                Ok(Spec::new(broadcast(inputs)?, common_type(branches, ANY)?))
            }
            (&Self::Cast(dtype), [x]) => Ok(Spec::new(&x.shape, dtype)),

            (Self::Reshape(shape), [x]) => {
                ensure!(shape.count() == x.shape.count(), "{shape} has another number of elements");
                Ok(Spec::new(shape, x.dtype))
            }
            (Self::Broadcast(shape), [x]) => {
                ensure!(x.shape.broadcast(shape).as_ref() == Some(shape), "cannot broadcast to {shape}");
                Ok(Spec::new(shape, x.dtype))
            }
            (Self::Transpose(order), [x]) => {
                let rank = x.shape.rank();
                let complete = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
                ensure!(complete, "{order:?} does not name each axis once");
                Ok(Spec::new(order.iter().map(|&axis| x.shape[axis]).collect::<Shape>(), x.dtype))
            }
            (Self::Slice(spans), [x]) => Ok(Spec::new(sliced(&x.shape, spans)?, x.dtype)),
            (Self::Paste(spans), [base, patch]) => {
                let region = sliced(&base.shape, spans)?;
                ensure!(patch.shape == region, "the update must have the slice's shape, {region}");
                Ok(Spec::new(&base.shape, common_type(inputs, ANY)?))
            }
            (&Self::Concat(axis), [_, ..]) => concat(inputs, axis),
            (&Self::Gather(indexing), [table, indices]) => gather(table, indices, indexing),
            (&Self::Scatter { indexing, add }, &[base, indices, updates]) => {
                let wanted = gather(base, indices, indexing)?.shape;
                ensure!(updates.shape == wanted, "the updates must have shape {wanted}");
                Ok(Spec::new(&base.shape, common_type(&[base, updates], if add { NUMBER } else { ANY })?))
            }

            (Self::Reduce(op, axes), [x]) => {
                ensure!(axes.start <= axes.end && axes.end <= x.shape.rank(), "there are no axes {axes:?}");
                let has_identity = matches!(op, Reduction::Sum | Reduction::Prod);
                ensure!(has_identity || !x.shape[axes.clone()].contains(&0), "an axis is empty");
                Ok(Spec::new(x.shape.splice(axes.clone(), &[]), common_type(inputs, NUMBER)?))
            }
            (&Self::Cumsum { axis, .. }, [x]) => {
                dim(&x.shape, axis)?;
                elementwise(inputs, NUMBER)
            }
            (&Self::TopK { axis, k, .. }, [x]) => {
                common_type(inputs, NUMBER)?;
                let len = indexable(dim(&x.shape, axis)?)?;
                ensure!(k <= len, "cannot take {k} from an axis of length {len}");
                Ok(Spec::new(x.shape.splice(axis..axis + 1, &[k]), DType::I32))
            }
            (Self::Softmax { .. }, [x]) => {
                dim(&x.shape, 0)?;
                elementwise(inputs, FLOAT)
            }
            (&Self::MatMul(layout), [lhs, rhs]) => {
                Ok(Spec::new(product(&lhs.shape, &rhs.shape, layout)?, product_type(inputs, layout.factors)?))
            }

            (Self::Conv(conv), &[first, second]) => window::conv(conv, [first, second]),
            (Self::MaxPool { sweeps, winners }, [x]) => window::max_pool(sweeps, *winners, x),
            (Self::Unpool(sweeps), [winners, values]) => window::unpool(sweeps, winners, values),
            (&Self::Attention(attention), _) => sequence::attention(attention, inputs),
            (&Self::Recurrent(recurrent), [_, _, _, _, _]) => sequence::recurrent(recurrent, inputs),
            (Self::Native(native), _) => {
                native.0.infer(inputs).ok_or_else(|| "the inputs do not suit it".into())
            }
            _ => Err(format!("cannot take {} inputs", inputs.len())),
        }
    }
}

impl Unary {
    fn types(self) -> &'static [DType] {
        match self {
            Self::Copy => ANY,
            Self::Neg | Self::Abs | Self::Sign => NUMBER,
            _ => FLOAT,
        }
    }
}

impl Binary {
    fn types(self) -> &'static [DType] {
        match self {
            Self::Add | Self::Sub | Self::Mul | Self::Div | Self::Rem => NUMBER,
            Self::Maximum | Self::Minimum => NUMBER,
            Self::Pow => FLOAT,
            Self::And | Self::Or | Self::Xor => BITS,
            Self::Hash => &[DType::I32],
        }
    }
}

fn common_type(inputs: &[&Spec], allowed: &[DType]) -> Inferred<DType> {
    let dtype = inputs[0].dtype;
    ensure!(inputs.iter().all(|x| x.dtype == dtype), "the types differ; convert one with `cast`");
    ensure!(allowed.contains(&dtype), "not defined for {dtype}; convert it with `cast({:?})`", allowed[0]);
    Ok(dtype)
}

/// A backend's own passes may have converted the factors already, or put several terms in each integer.
fn product_type(inputs: &[&Spec], factors: DType) -> Inferred<DType> {
    match factors {
        DType::F32 => common_type(inputs, FLOAT),
        narrow => common_type(inputs, &[DType::F32, narrow, DType::I32]).map(|_| DType::F32),
    }
}

fn broadcast(inputs: &[&Spec]) -> Inferred<Shape> {
    let shape = inputs.iter().try_fold(Shape::default(), |shape, x| shape.broadcast(&x.shape));
    shape.ok_or_else(|| "the shapes do not broadcast".into())
}

fn elementwise(inputs: &[&Spec], allowed: &[DType]) -> Inferred {
    Ok(Spec::new(broadcast(inputs)?, common_type(inputs, allowed)?))
}

fn dim(shape: &Shape, axis: usize) -> Inferred<usize> {
    shape.get(axis).copied().ok_or_else(|| format!("there is no axis {axis}"))
}

fn indexable(len: usize) -> Inferred<usize> {
    ensure!(i32::try_from(len).is_ok(), "{len} is past the limit of i32 indices");
    Ok(len)
}

fn sliced(shape: &Shape, spans: &[Span]) -> Inferred<Shape> {
    ensure!(spans.len() == shape.rank(), "wanted one span for each axis, got {}", spans.len());
    for (&Span { start, len, step }, &dim) in spans.iter().zip(shape.iter()) {
        let last = start as i128 + (len as i128 - 1) * step as i128;
        let inside = len == 0 || (step != 0 && start < dim && (0..dim as i128).contains(&last));
        ensure!(inside, "{len} elements from {start} in steps of {step} leave an axis of length {dim}");
    }
    Ok(spans.iter().map(|span| span.len).collect())
}

fn concat(inputs: &[&Spec], axis: usize) -> Inferred {
    let others = |x: &Spec| dim(&x.shape, axis).map(|_| x.shape.splice(axis..axis + 1, &[]));
    let mut len = 0usize;
    for x in inputs {
        ensure!(others(x)? == others(inputs[0])?, "the shapes may differ only along axis {axis}");
        len = len.saturating_add(x.shape[axis]);
    }
    Ok(Spec::new(inputs[0].shape.splice(axis..axis + 1, &[len]), common_type(inputs, ANY)?))
}

fn gather(table: &Spec, indices: &Spec, Indexing { axis, batch_axes }: Indexing) -> Inferred {
    ensure!(indices.dtype == DType::I32, "the indices must be i32");
    dim(&table.shape, axis)?;
    let shared = batch_axes <= axis && indices.shape.starts_with(&table.shape[..batch_axes]);
    ensure!(shared, "the indices must match the table on every other axis");
    Ok(Spec::new(table.shape.splice(axis..axis + 1, &indices.shape[batch_axes..]), table.dtype))
}

fn product(lhs: &Shape, rhs: &Shape, layout: MatMul) -> Inferred<Shape> {
    ensure!(lhs.rank() >= 2 && rhs.rank() >= 2, "both factors must be matrices");
    let ((lhs_batch, [m, k]), (rhs_batch, [rows, n])) = (layout.lhs_dims(lhs), layout.rhs_dims(rhs));
    ensure!(k == rows, "the left has {k} columns, but the right has {rows} rows");
    let batch = lhs_batch.broadcast(&rhs_batch).ok_or("the leading axes do not broadcast")?;
    Ok(batch.iter().copied().chain([m, n]).collect())
}
