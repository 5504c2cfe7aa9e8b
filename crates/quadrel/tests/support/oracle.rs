//! A backend that evaluates a graph naively in `f64`, one element at a time. It shares no pass and no kernel
//! with the real backends, so it can judge them.

use std::fmt;
use std::sync::Arc;

use quadrel::{bf16, f16};
use quadrel_graph::{
    Backend, Binary, Buffer, Compare, Conv, DType, Error, Graph, Indexing, Op, Plan, Reduction, Result, Rhs,
    Role, Span, Spec, Sweeps, Unary,
};

pub struct Oracle;

#[derive(Clone)]
struct Array {
    spec: Spec,
    values: Vec<f64>,
}

impl fmt::Display for Oracle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("oracle")
    }
}

impl Backend for Oracle {
    fn upload(&self, spec: &Spec, bytes: &[u8]) -> Result<Buffer> {
        let words = bytes.as_chunks().0.iter().copied();
        let values = match spec.dtype {
            DType::F32 => words.map(|word| f32::from_ne_bytes(word).into()).collect(),
            DType::I32 => words.map(|word| i32::from_ne_bytes(word).into()).collect(),
            DType::F16 => bytes.as_chunks().0.iter().map(|&half| f16::from_ne_bytes(half).into()).collect(),
            DType::BF16 => bytes.as_chunks().0.iter().map(|&half| bf16::from_ne_bytes(half).into()).collect(),
            DType::I8 => bytes.iter().map(|&byte| byte.cast_signed().into()).collect(),
            DType::Bool => bytes.iter().map(|&byte| byte.into()).collect(),
        };
        Ok(Buffer::new(Array { spec: spec.clone(), values }))
    }

    fn download(&self, buffer: &Buffer, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        let Array { spec, values } = buffer.storage().ok_or(Error::DeviceMismatch)?;
        match spec.dtype {
            DType::F32 => read(bytemuck::cast_slice(&values.iter().map(|&it| it as f32).collect::<Vec<_>>())),
            DType::I32 => read(bytemuck::cast_slice(&values.iter().map(|&it| it as i32).collect::<Vec<_>>())),
            DType::F16 => {
                read(bytemuck::cast_slice(&values.iter().map(|&it| f16::from_f64(it)).collect::<Vec<_>>()))
            }
            DType::BF16 => {
                read(bytemuck::cast_slice(&values.iter().map(|&it| bf16::from_f64(it)).collect::<Vec<_>>()))
            }
            DType::I8 => read(bytemuck::cast_slice(&values.iter().map(|&it| it as i8).collect::<Vec<_>>())),
            DType::Bool => read(&values.iter().map(|&it| it as u8).collect::<Vec<_>>()),
        }
        Ok(())
    }

    fn compile(&self, graph: &Graph) -> Result<Arc<dyn Plan>> {
        Ok(Arc::new(Naive(graph.clone())))
    }
}

struct Naive(Graph);

impl fmt::Display for Naive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.nodes().iter().try_for_each(|node| writeln!(f, "{} = {}", node.spec, node.op))
    }
}

impl Plan for Naive {
    fn arena_bytes(&self) -> usize {
        0
    }

    fn run(&self, inputs: &mut [Buffer], _: Option<&mut Buffer>, outputs: &mut Vec<Buffer>) -> Result<()> {
        let (mut arrays, mut supplied) = (Vec::<Array>::new(), inputs.iter());
        for node in self.0.nodes() {
            let values = match node.op {
                Op::Input(_) => {
                    supplied.next().and_then(Buffer::storage::<Array>).expect("an input").values.clone()
                }
                _ => evaluate(
                    &node.op,
                    &node.inputs.iter().map(|&id| &arrays[id]).collect::<Vec<_>>(),
                    &node.spec,
                )?,
            };
            let stored = |value: f64| match node.spec.dtype {
                DType::F16 => f16::from_f32(value as f32).into(),
                DType::BF16 => bf16::from_f32(value as f32).into(),
                DType::I8 => (value as i8).into(),
                DType::F32 | DType::I32 | DType::Bool => value,
            };
            arrays.push(Array { spec: node.spec.clone(), values: values.into_iter().map(stored).collect() });
        }
        outputs.extend(self.0.outputs.iter().map(|&id| Buffer::new(arrays[id].clone())));
        for update in self.0.updates() {
            let position = self.0.inputs().position(|(id, _)| id == update.input).expect("an input");
            inputs[position] = Buffer::new(arrays[update.value].clone());
        }
        Ok(())
    }
}

impl Array {
    /// The position of an index, which may have more axes or longer ones, as in broadcasting.
    fn position(&self, index: &[usize]) -> usize {
        let own = &index[index.len() - self.spec.shape.rank()..];
        own.iter()
            .zip(&self.spec.shape)
            .fold(0, |position, (&at, &len)| position * len + if len == 1 { 0 } else { at })
    }

    fn at(&self, index: &[usize]) -> f64 {
        self.values[self.position(index)]
    }

    /// The elements along `axis` through `index`.
    fn line(&self, index: &[usize], axis: usize) -> Vec<f64> {
        (0..self.spec.shape[axis])
            .map(|at| self.at(&[&index[..axis], &[at], &index[axis + 1..]].concat()))
            .collect()
    }
}

/// Every index of a shape, in row-major order.
fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(move |position: usize| {
        (0..shape.len())
            .map(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis])
            .collect()
    })
}

fn evaluate(op: &Op, inputs: &[&Array], spec: &Spec) -> Result<Vec<f64>> {
    match *op {
        Op::Paste(ref spans) => {
            let mut values = inputs[0].values.clone();
            for index in indices(&inputs[1].spec.shape) {
                values[inputs[0].position(&through(spans, &index))] = inputs[1].at(&index);
            }
            Ok(values)
        }
        Op::Gather(indexing) => {
            indices(&spec.shape).map(|index| Ok(inputs[0].values[entry(inputs, indexing, &index)?])).collect()
        }
        Op::Scatter { indexing, add } => {
            let mut values = inputs[0].values.clone();
            for index in indices(&inputs[2].spec.shape) {
                let value = &mut values[entry(inputs, indexing, &index)?];
                *value = inputs[2].at(&index) + if add { *value } else { 0.0 };
            }
            Ok(values)
        }
        Op::Reshape(_) => Ok(inputs[0].values.clone()),
        Op::Conv(ref conv) => Ok(convolve(conv, inputs, spec)),
        Op::Unpool(_) => {
            let ([_, pixels, channels], mut values) =
                (spec.shape.around(1..spec.shape.rank() - 1), vec![0.0; spec.shape.count()]);
            for index in indices(&inputs[0].spec.shape) {
                let pixel = index[0] * pixels + inputs[0].at(&index) as usize;
                values[pixel * channels + index[index.len() - 1]] += inputs[1].at(&index);
            }
            Ok(values)
        }
        _ => Ok(indices(&spec.shape).map(|index| element(op, inputs, &index)).collect()),
    }
}

/// Each tap of a window that lies on the input, with the pixel under it, both counted in row-major order.
fn taps(sweeps: &Sweeps, place: &[usize]) -> Vec<[usize; 2]> {
    sweeps.0.iter().zip(place).fold(vec![[0, 0]], |outer, (sweep, &place)| {
        let under = |tap: usize| (place * sweep.stride + tap * sweep.dilation).wrapping_sub(sweep.before);
        let extended = |[taps, pixels]: [usize; 2]| {
            let inside = (0..sweep.size).filter(move |&tap| under(tap) < sweep.input);
            inside.map(move |tap| [taps * sweep.size + tap, pixels * sweep.input + under(tap)])
        };
        outer.into_iter().flat_map(extended).collect()
    })
}

/// Visits every product of an input, a weight and an output, and adds two of its factors to the third.
fn convolve(Conv { sweeps, groups, gives, .. }: &Conv, inputs: &[&Array], spec: &Spec) -> Vec<f64> {
    let [first, second] = gives.others().map(|role| role as usize);
    let mut shapes = [&spec.shape; 3];
    (shapes[first], shapes[second]) = (&inputs[0].spec.shape, &inputs[1].spec.shape);
    let [[_, pixels, channels], [_, places, filters]] =
        [Role::Input, Role::Output].map(|role| shapes[role as usize].around(1..spec.shape.rank() - 1));
    let (depth, mut values) = (channels / groups, vec![0.0; spec.shape.count()]);
    for (output, index) in indices(&shapes[2][..spec.shape.rank() - 1]).enumerate() {
        for [tap, pixel] in taps(sweeps, &index[1..]) {
            for (filter, channel) in (0..filters).flat_map(|filter| (0..depth).map(move |it| (filter, it))) {
                let at = [
                    (output / places * pixels + pixel) * channels
                        + filter / (filters / groups) * depth
                        + channel,
                    (tap * depth + channel) * filters + filter,
                    output * filters + filter,
                ];
                values[at[*gives as usize]] += inputs[0].values[at[first]] * inputs[1].values[at[second]];
            }
        }
    }
    values
}

fn through(spans: &[Span], index: &[usize]) -> Vec<usize> {
    spans
        .iter()
        .zip(index)
        .map(|(span, &at)| span.start.wrapping_add_signed(at as isize * span.step))
        .collect()
}

/// The position in the table that an index into a gather's result refers to.
fn entry(inputs: &[&Array], Indexing { axis, batch_axes }: Indexing, index: &[usize]) -> Result<usize> {
    let (table, picks) = (inputs[0], inputs[1]);
    let end = axis + picks.spec.shape.rank() - batch_axes;
    let (picked, len) =
        (picks.at(&[&index[..batch_axes], &index[axis..end]].concat()), table.spec.shape[axis]);
    if picked < 0.0 || picked >= len as f64 {
        return Err(Error::IndexOutOfRange { index: picked as i32, len });
    }
    Ok(table.position(&[&index[..axis], &[picked as usize], &index[end..]].concat()))
}

fn element(op: &Op, inputs: &[&Array], index: &[usize]) -> f64 {
    let at = |input: usize| inputs[input].at(index);
    let integers = inputs.first().is_some_and(|input| input.spec.dtype != DType::F32);
    match *op {
        Op::Input(_) | Op::Reshape(_) | Op::Paste(_) | Op::Gather(_) | Op::Scatter { .. } => unreachable!(),
        Op::Conv(_) | Op::Unpool(_) | Op::Native(_) => unreachable!(),
        Op::Attention(_) | Op::Recurrent(_) => unreachable!("it has no kernel, so it gets the formula"),
        Op::MaxPool { ref sweeps, winners } => {
            let [_, pixels, channels] = inputs[0].spec.shape.around(1..index.len() - 1);
            let value =
                |pixel| inputs[0].values[(index[0] * pixels + pixel) * channels + index[index.len() - 1]];
            let beats = |new: f64, old: f64| !old.is_nan() && (new > old || new.is_nan());
            let under = taps(sweeps, &index[1..]).into_iter().map(|[_, pixel]| pixel);
            let winner =
                under.reduce(|old, new| if beats(value(new), value(old)) { new } else { old }).unwrap();
            if winners { winner as f64 } else { value(winner) }
        }
        Op::Fill(value, _) => value.to_f64(),
        Op::Iota(_) => index[0] as f64,
        Op::Unary(op) if integers => (unary(op, at(0)) as i64 as i32).into(),
        Op::Unary(op) => unary(op, at(0)),
        Op::Binary(op) => binary(op, at(0), at(1), integers),
        Op::Compare(Compare::Equal) => (at(0) == at(1)).into(),
        Op::Compare(Compare::NotEqual) => (at(0) != at(1)).into(),
        Op::Compare(Compare::Greater) => (at(0) > at(1)).into(),
        Op::Compare(Compare::GreaterEqual) => (at(0) >= at(1)).into(),
        Op::Select => at(if at(0) != 0.0 { 1 } else { 2 }),
        Op::Cast(DType::F32 | DType::F16 | DType::BF16 | DType::I8) | Op::Broadcast(_) => at(0),
        Op::Cast(DType::I32) => (at(0) as i32).into(),
        Op::Cast(DType::Bool) => (at(0) != 0.0).into(),
        Op::Slice(ref spans) => inputs[0].at(&through(spans, index)),
        Op::Transpose(ref order) => {
            let mut source = index.to_vec();
            order.iter().zip(index).for_each(|(&axis, &at)| source[axis] = at);
            inputs[0].at(&source)
        }
        Op::Concat(axis) => {
            let (mut index, mut parts) = (index.to_vec(), inputs);
            while index[axis] >= parts[0].spec.shape[axis] {
                index[axis] -= parts[0].spec.shape[axis];
                parts = &parts[1..];
            }
            parts[0].at(&index)
        }
        Op::Reduce(op, ref axes) => {
            let (op, identity) = match op {
                Reduction::Sum => (Binary::Add, 0.0),
                Reduction::Prod => (Binary::Mul, 1.0),
                Reduction::Max => (Binary::Maximum, f64::NEG_INFINITY),
                Reduction::Min => (Binary::Minimum, f64::INFINITY),
            };
            let (before, after) = index.split_at(axes.start);
            let values = indices(&inputs[0].spec.shape[axes.clone()])
                .map(|within| inputs[0].at(&[before, &within, after].concat()));
            values.reduce(|a, b| binary(op, a, b, integers)).unwrap_or(identity)
        }
        Op::Cumsum { axis, reverse } => {
            let line = inputs[0].line(index, axis);
            if reverse { &line[index[axis]..] } else { &line[..=index[axis]] }.iter().sum()
        }
        Op::TopK { axis, largest, .. } => {
            let line = inputs[0].line(index, axis);
            let key = |at: usize| {
                if line[at].is_nan() { (0, 0.0) } else { (1, if largest { -line[at] } else { line[at] }) }
            };
            let mut order: Vec<_> = (0..line.len()).collect();
            order.sort_by(|&a, &b| key(a).partial_cmp(&key(b)).expect("no key is NaN"));
            order[index[axis]] as f64
        }
        Op::Softmax { log } => {
            let line = inputs[0].line(index, index.len() - 1);
            let max = line.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let log_p = at(0) - max - line.iter().map(|value| (value - max).exp()).sum::<f64>().ln();
            if log { log_p } else { log_p.exp() }
        }
        Op::MatMul(layout) => {
            let [batch @ .., row, column] = index else { unreachable!() };
            let factor = |input: usize, [i, j]: [usize; 2], transposed| {
                inputs[input].at(&[batch, &if transposed { [j, i] } else { [i, j] }].concat())
            };
            let term = |k| {
                factor(0, [*row, k], layout.lhs_transposed)
                    * factor(1, [k, *column], layout.rhs == Rhs::Transposed)
            };
            (0..layout.lhs_dims(&inputs[0].spec.shape).1[1]).map(term).sum()
        }
    }
}

fn unary(op: Unary, x: f64) -> f64 {
    match op {
        Unary::Copy => x,
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sign if x == 0.0 => 0.0,
        Unary::Sign => x.signum(),
        Unary::Relu if x < 0.0 => 0.0,
        Unary::Flush if x.abs() < f32::MIN_POSITIVE.into() => 0.0,
        Unary::Relu | Unary::Flush => x,
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => x.exp(),
        Unary::Expm1 => x.exp_m1(),
        Unary::Log => x.ln(),
        Unary::Log1p => x.ln_1p(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tanh => x.tanh(),
        Unary::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Unary::Erf => libm::erf(x),
        Unary::ErfInv if x.abs() < 1.0 => {
            let newton =
                |y: f64, _| y - (libm::erf(y) - x) * (y * y).exp() / std::f64::consts::FRAC_2_SQRT_PI;
            (0..40).fold(0.0, newton)
        }
        Unary::ErfInv if x.abs() == 1.0 => x * f64::INFINITY,
        Unary::ErfInv => f64::NAN,
    }
}

fn binary(op: Binary, a: f64, b: f64, integers: bool) -> f64 {
    let (i, j) = (a as i64, b as i64);
    let wrapped = |value: i64| f64::from(value as i32);
    match op {
        Binary::Add if integers => wrapped(i + j),
        Binary::Sub if integers => wrapped(i - j),
        Binary::Mul if integers => wrapped(i * j),
        Binary::Div if integers => wrapped(i.checked_div(j).unwrap_or(0)),
        Binary::Rem if integers => wrapped(i.checked_rem(j).unwrap_or(0)),
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Rem => a % b,
        Binary::Pow => a.powf(b),
        Binary::Maximum | Binary::Minimum if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Maximum => a.max(b),
        Binary::Minimum => a.min(b),
        Binary::And => wrapped(i & j),
        Binary::Or => wrapped(i | j),
        Binary::Xor => wrapped(i ^ j),
        Binary::Hash => {
            let rounds = [(16, 0x85eb_ca6b), (13, 0xc2b2_ae35), (16, 1)];
            wrapped(
                rounds
                    .iter()
                    .fold((i ^ j) as u32, |h, &(shift, factor)| (h ^ (h >> shift)).wrapping_mul(factor))
                    .into(),
            )
        }
    }
}
