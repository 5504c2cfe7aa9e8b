//! Brings every convolution into a form that has a kernel. Doing it twice changes nothing.

use quadrel_graph::{
    Conv, Graph, Node, NodeId, Op, Reduction, Result, Role, Scalar, Shape, Span, Sweep, Sweeps,
};

use super::{Sizes, Tiling, transposed};
use crate::SimdLevel;
use crate::gemm::panels;
use crate::native::Special;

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
    if conv.gives != Role::Input {
        absorb_padding(graph, &mut conv.sweeps, &mut inputs[0]);
    }
    if sizes.is_depthwise(&conv) {
        return graph.add(Op::Conv(conv), &inputs);
    }
    if sizes.channels == conv.groups && conv.groups > 1 && sizes.filters / conv.groups < level.lanes() / 2 {
        return with_repeated_channels(graph, conv, inputs, sizes);
    }
    match conv.gives {
        Role::Kernel if fills_more_lanes_swapped(&conv, sizes, level) => {
            swapped_kernel_gradient(graph, conv, inputs)
        }
        Role::Kernel => graph.add(Op::Conv(conv), &inputs),
        Role::Output => packed(graph, conv, inputs, level),
        Role::Input => {
            transposed::as_convolutions(graph, &conv, inputs, |graph, conv, x| packed(graph, conv, x, level))
        }
    }
}

/// Reads an image in place of a copy that is padded with zeros.
fn absorb_padding(graph: &Graph, sweeps: &mut Sweeps, image: &mut NodeId) {
    let Node { op: Op::Paste(spans), inputs, spec } = &graph[*image] else { return };
    let is_whole = |axis: usize| spans[axis] == Span::from(0..spec.shape[axis]);
    let zeros = matches!(graph[inputs[0]].op, Op::Fill(value, _) if value == Scalar::from(0.0));
    if zeros
        && is_whole(0)
        && is_whole(spans.len() - 1)
        && spans.iter().all(|span| span.step == 1 && span.len > 0)
    {
        for (sweep, span) in sweeps.0.iter_mut().zip(&spans[1..]) {
            *sweep = Sweep { input: span.len, before: sweep.before + span.start, ..*sweep };
        }
        *image = inputs[1];
    }
}

/// A depthwise convolution with a few filters for each channel is a plain one over as many copies of the channel.
fn with_repeated_channels(
    graph: &mut Graph,
    conv: Conv,
    [first, second]: [NodeId; 2],
    sizes: Sizes,
) -> Result<NodeId> {
    let image = [&[sizes.batch][..], &conv.sweeps.lengths(|sweep| sweep.input)].concat();
    let ending = |last: &[usize]| Shape::from([&image, last].concat());
    let (apart, gives) = (ending(&[sizes.channels, sizes.filters / sizes.channels]), conv.gives);
    let plain = Op::Conv(Conv { groups: sizes.filters, ..conv });
    if gives == Role::Input {
        let copies = graph.add(plain, &[first, second])?;
        let last = apart.rank() - 1;
        return graph.pipe(copies, [Op::Reshape(apart), Op::Reduce(Reduction::Sum, last..last + 1)]);
    }
    let repeat = [
        Op::Reshape(ending(&[sizes.channels, 1])),
        Op::Broadcast(apart),
        Op::Reshape(ending(&[sizes.filters])),
    ];
    let copies = graph.pipe(first, repeat)?;
    graph.add(plain, &[copies, second])
}

fn fills_more_lanes_swapped(conv: &Conv, Sizes { channels, filters, .. }: Sizes, level: SimdLevel) -> bool {
    let can_swap = |sweep: &Sweep| sweep.stride == 1 && sweep.before <= (sweep.size - 1) * sweep.dilation;
    let vectors = |rows: usize, columns: usize| rows * columns.div_ceil(level.lanes());
    conv.groups == 1
        && conv.sweeps.0.iter().all(can_swap)
        && 2 * vectors(filters, channels) <= vectors(channels, filters)
}

/// The gradient of the kernel that would take the output back to the image, which is this one's, mirrored.
fn swapped_kernel_gradient(graph: &mut Graph, conv: Conv, [image, gradient]: [NodeId; 2]) -> Result<NodeId> {
    let back = |&sweep: &Sweep| {
        let before = (sweep.size - 1) * sweep.dilation - sweep.before;
        Sweep { input: sweep.output, output: sweep.input, before, ..sweep }
    };
    let sweeps = Sweeps(conv.sweeps.0.iter().map(back).collect());
    let mirrored = graph.add(Op::Conv(Conv { sweeps, ..conv }), &[gradient, image])?;
    let (shape, axes) = (&graph[mirrored].spec.shape, graph[mirrored].spec.shape.rank() - 2);
    let span =
        |(axis, &len)| if axis < axes { Span { start: len - 1, len, step: -1 } } else { Span::from(0..len) };
    let order = (0..axes).chain([axes + 1, axes]).collect();
    graph.pipe(mirrored, [Op::Slice(shape.iter().enumerate().map(span).collect()), Op::Transpose(order)])
}

fn packed(graph: &mut Graph, conv: Conv, [image, kernel]: [NodeId; 2], level: SimdLevel) -> Result<NodeId> {
    let (images, shape) = (&graph[image].spec.shape, graph[kernel].spec.shape.clone());
    let [depth, filters, _] = shape.around(shape.rank() - 1..shape.rank());
    let tiling = Tiling::choose(
        &conv,
        Sizes { batch: images[0], channels: images[images.rank() - 1], filters },
        level,
    );
    let grouped = Op::Reshape([depth, conv.groups, filters / conv.groups].into());
    let grouped =
        graph.add(tiling.map_or(grouped, |tiling| Special::WinogradKernel(tiling).into()), &[kernel])?;
    let packed = panels(graph, grouped, level)?;
    let panels = graph[packed].spec.shape.clone();
    graph.add(Special::Conv { conv, kernel: shape, panels, tiling }.into(), &[image, packed])
}
