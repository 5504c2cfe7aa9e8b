//! Brings every convolution into a form that has a kernel. Doing it twice changes nothing.

use quadrel_graph::{
    Conv, DType, Graph, MatMul, Node, NodeId, Op, Reduction, Result, Role, Shape, Span, Sweep, Sweeps,
};

use super::{Sizes, Tiling, transposed};
use crate::SimdLevel;
use crate::gemm::{Words, panels};
use crate::native::{Packed, Special};

pub fn rewrite(graph: &Graph, level: SimdLevel) -> Result<Graph> {
    let rewritten = graph.rewrite(|new, id, node| match &node.op {
        Op::Conv(conv) => {
            let inputs = [node.inputs[0], node.inputs[1]];
            if inputs.iter().any(|&input| new[input].spec.bytes() == 0) {
                return new.add(Op::Fill(0.0.into(), node.spec.shape), &[]);
            }
            add(new, conv.clone(), inputs, Sizes::of(graph, conv, id), level)
        }
        _ => new.keep(node),
    })?;
    Ok(rewritten.without_unused())
}

fn add(
    graph: &mut Graph,
    mut conv: Conv,
    mut inputs: [NodeId; 2],
    sizes: Sizes,
    level: SimdLevel,
) -> Result<NodeId> {
    if sizes.is_depthwise(&conv) {
        if let (Role::Input, Some(sweeps), [kernel, gradient]) = (conv.gives, backward(&conv.sweeps), inputs)
        {
            inputs = [gradient, mirrored(graph, kernel)?];
            conv = Conv { sweeps, gives: Role::Output, ..conv };
        }
        return graph.add(Op::Conv(conv), &inputs);
    }
    if sizes.channels == conv.groups && conv.groups > 1 && sizes.filters / conv.groups < level.lanes() / 2 {
        return with_repeated_channels(graph, conv, inputs, sizes, level);
    }
    match conv.gives {
        Role::Kernel => {
            match backward(&conv.sweeps).filter(|_| fills_more_lanes_swapped(&conv, sizes, level)) {
                Some(sweeps) => swapped_kernel_gradient(graph, Conv { sweeps, ..conv }, inputs),
                None => graph.add(Op::Conv(conv), &inputs),
            }
        }
        Role::Output => packed(graph, conv, inputs, level),
        Role::Input => {
            let unreached = drop_unpooled_edges(graph, &mut conv.sweeps, &mut inputs[1])?;
            let image = transposed::as_convolutions(graph, &conv, inputs, |graph, conv, x| {
                packed(graph, conv, x, level)
            })?;
            graph.extend_with_zeros(image, &[&[0], &unreached[..]].concat())
        }
    }
}

/// Leaves out the last outputs of each axis if the pool that follows does, so that their gradient is zero. Returns how many
/// inputs only they reach.
fn drop_unpooled_edges(graph: &mut Graph, sweeps: &mut Sweeps, gradient: &mut NodeId) -> Result<Vec<usize>> {
    let Node { op: Op::Unpool(pools), spec, .. } = &graph[*gradient] else { return Ok(Vec::new()) };
    let (mut spans, mut unreached): (Vec<Span>, _) =
        (spec.shape.iter().map(|&len| (0..len).into()).collect(), Vec::new());
    for ((sweep, pool), span) in sweeps.0.iter_mut().zip(&pools.0).zip(&mut spans[1..]) {
        let covered = |sweep: &Sweep| sweep.reach().saturating_sub(sweep.before).clamp(1, sweep.input);
        let all = sweep.input;
        // Padding that would only move inward saves nothing.
        if covered(&Sweep { output: covered(pool), ..*sweep }) < covered(sweep) {
            (sweep.output, span.len) = (covered(pool), covered(pool));
            sweep.input = covered(sweep);
        }
        unreached.push(all - sweep.input);
    }
    *gradient = graph.add(Op::Slice(spans), &[*gradient])?;
    Ok(unreached)
}

/// A depthwise convolution with a few filters for each channel is a plain one over as many copies of the channel.
fn with_repeated_channels(
    graph: &mut Graph,
    conv: Conv,
    [first, second]: [NodeId; 2],
    sizes: Sizes,
    level: SimdLevel,
) -> Result<NodeId> {
    let image = [&[sizes.batch][..], &conv.sweeps.lengths(|sweep| sweep.input)].concat();
    let ending = |last: &[usize]| Shape::from([&image, last].concat());
    let (apart, gives) = (ending(&[sizes.channels, sizes.filters / sizes.channels]), conv.gives);
    let (plain, plain_sizes) =
        (Conv { groups: sizes.filters, ..conv }, Sizes { channels: sizes.filters, ..sizes });
    if gives == Role::Input {
        let copies = add(graph, plain, [first, second], plain_sizes, level)?;
        let last = apart.rank() - 1;
        return graph.pipe(copies, [Op::Reshape(apart), Op::Reduce(Reduction::Sum, last..last + 1)]);
    }
    let repeat = [
        Op::Reshape(ending(&[sizes.channels, 1])),
        Op::Broadcast(apart),
        Op::Reshape(ending(&[sizes.filters])),
    ];
    let copies = graph.pipe(first, repeat)?;
    add(graph, plain, [copies, second], plain_sizes, level)
}

/// The sweeps that take the output back to the image, with the kernel [`mirrored`], if there are any.
fn backward(sweeps: &Sweeps) -> Option<Sweeps> {
    let back = |&sweep: &Sweep| {
        let before = ((sweep.size - 1) * sweep.dilation).checked_sub(sweep.before)?;
        (sweep.stride == 1).then_some(Sweep { input: sweep.output, output: sweep.input, before, ..sweep })
    };
    sweeps.0.iter().map(back).collect::<Option<_>>().map(Sweeps)
}

fn mirrored(graph: &mut Graph, kernel: NodeId) -> Result<NodeId> {
    let (shape, axes) = (&graph[kernel].spec.shape, graph[kernel].spec.shape.rank() - 2);
    let span =
        |(axis, &len)| if axis < axes { Span { start: len - 1, len, step: -1 } } else { Span::from(0..len) };
    graph.add(Op::Slice(shape.iter().enumerate().map(span).collect()), &[kernel])
}

fn fills_more_lanes_swapped(conv: &Conv, Sizes { channels, filters, .. }: Sizes, level: SimdLevel) -> bool {
    let vectors = |rows: usize, columns: usize| rows * columns.div_ceil(level.lanes());
    conv.groups == 1 && 2 * vectors(filters, channels) <= vectors(channels, filters)
}

/// By way of the kernel of the convolution that goes [`backward`].
fn swapped_kernel_gradient(graph: &mut Graph, back: Conv, [image, gradient]: [NodeId; 2]) -> Result<NodeId> {
    let axes = back.sweeps.0.len();
    let swapped = graph.add(Op::Conv(back), &[gradient, image])?;
    let swapped = mirrored(graph, swapped)?;
    graph.add(Op::Transpose((0..axes).chain([axes + 1, axes]).collect()), &[swapped])
}

fn is_pointwise(sweep: &Sweep) -> bool {
    (sweep.size, sweep.stride, sweep.before, sweep.output) == (1, 1, 0, sweep.input)
}

fn packed(graph: &mut Graph, mut conv: Conv, mut inputs: [NodeId; 2], level: SimdLevel) -> Result<NodeId> {
    let [images, shape] = inputs.map(|id| graph[id].spec.shape.clone());
    let (channels, filters) = (images[images.rank() - 1], shape[shape.rank() - 1]);
    if conv.groups == 1 && conv.sweeps.0.iter().all(is_pointwise) {
        let kernel = graph.add(Op::Reshape([channels, filters].into()), &inputs[1..])?;
        return graph.add(Op::MatMul(MatMul::default()).with_factors(conv.factors), &[inputs[0], kernel]);
    }
    let sizes = Sizes { batch: images[0], channels, filters };
    let tiling = Tiling::choose(&conv, sizes, level);
    if tiling.is_none() && sizes.takes_words(&conv, level) {
        for (input, axis) in inputs.iter_mut().zip([images.rank() - 1, shape.rank() - 2]) {
            *input = Words { dtype: conv.factors, axis, offset: 0 }.of(graph, *input)?;
        }
    } else {
        conv.factors = DType::F32;
    }
    let ([image, kernel], shape) = (inputs, graph[inputs[1]].spec.shape.clone());
    let depth = shape.around(shape.rank() - 1..shape.rank())[0];
    let grouped = Op::Reshape([depth, conv.groups, filters / conv.groups].into());
    let grouped =
        graph.add(tiling.map_or(grouped, |tiling| Special::WinogradKernel(tiling).into()), &[kernel])?;
    let packed = panels(graph, grouped, level)?;
    let panels = graph[packed].spec.shape.clone();
    graph.add(Special::Conv(Packed { conv, kernel: shape, panels, tiling, pool: 1 }).into(), &[image, packed])
}
