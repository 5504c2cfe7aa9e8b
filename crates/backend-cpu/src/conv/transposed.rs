//! A transposed convolution as plain ones, none of which multiplies by the zeros that a stride leaves.
//!
//! Along an axis of stride `s`, the padded input `q * s + phase` is reached only by the taps `phase`, `phase + s` and so
//! on. Those taps, reversed, are a kernel that moves by 1. Phases with equally many taps are filters of one convolution,
//! and a view of the results puts the phases back in order.

use std::ops::Range;

use quadrel_graph::{Conv, DType, Dims, Graph, NodeId, Op, Result, Role, Shape, Span, Sweep, Sweeps};

pub fn as_convolutions(
    graph: &mut Graph,
    conv: &Conv,
    [kernel, gradient]: [NodeId; 2],
    convolve: impl Fn(&mut Graph, Conv, [NodeId; 2]) -> Result<NodeId>,
) -> Result<NodeId> {
    let (kernel, sweeps) = without_strided_dilation(graph, kernel, &conv.sweeps.0)?;
    let (axes, shape) = (sweeps.len(), &graph[kernel].spec.shape);
    let (batch, group) = (graph[gradient].spec.shape[0], [shape[axes], shape[axes + 1] / conv.groups]);
    let transposed = Transposed {
        sweeps,
        groups: conv.groups,
        factors: conv.factors,
        group,
        batch,
        kernel,
        gradient,
        convolve,
    };
    let interleaved = transposed.join(graph, &[])?;

    let around = |spatial: Shape| Shape::from([&[batch][..], &spatial, &[conv.groups * group[0]]].concat());
    let padded = around(transposed.sweeps.iter().map(|sweep| places(sweep).len() * sweep.stride).collect());
    let mut spans: Vec<_> = padded.iter().map(|&len| Span::from(0..len)).collect();
    for (span, sweep) in spans[1..].iter_mut().zip(&transposed.sweeps) {
        *span = Span { start: sweep.before % sweep.stride, len: sweep.input, step: 1 };
    }
    graph.pipe(interleaved, [Op::Reshape(padded), Op::Slice(spans)])
}

/// The values of `q` that reach the input.
fn places(sweep: &Sweep) -> Range<usize> {
    sweep.before / sweep.stride..(sweep.before + sweep.input).div_ceil(sweep.stride)
}

/// Where an axis has both, zeros in the kernel stand for the dilation.
fn without_strided_dilation(
    graph: &mut Graph,
    kernel: NodeId,
    sweeps: &[Sweep],
) -> Result<(NodeId, Vec<Sweep>)> {
    let (mut shape, mut plain) = (graph[kernel].spec.shape.clone(), sweeps.to_vec());
    let mut spans: Vec<_> = shape.iter().map(|&len| Span::from(0..len)).collect();
    for (axis, sweep) in plain.iter_mut().enumerate().filter(|(_, sweep)| sweep.stride > 1) {
        (shape[axis], spans[axis].step) = (Sweep { output: 1, ..*sweep }.reach(), sweep.dilation as isize);
        (sweep.size, sweep.dilation) = (shape[axis], 1);
    }
    if plain == sweeps {
        return Ok((kernel, plain));
    }
    let zeros = graph.add(Op::Fill(0.0.into(), shape), &[])?;
    Ok((graph.add(Op::Paste(spans), &[zeros, kernel])?, plain))
}

struct Transposed<F> {
    sweeps: Vec<Sweep>,
    groups: usize,
    /// The channels and the filters of one group.
    group: [usize; 2],
    batch: usize,
    kernel: NodeId,
    gradient: NodeId,
    factors: DType,
    convolve: F,
}

impl<F: Fn(&mut Graph, Conv, [NodeId; 2]) -> Result<NodeId>> Transposed<F> {
    /// `[batch, (places, phases) for each axis, groups, channels]`, with just these phases of the first axes.
    fn join(&self, graph: &mut Graph, chosen: &[Range<usize>]) -> Result<NodeId> {
        let Some(&Sweep { size, stride, .. }) = self.sweeps.get(chosen.len()) else {
            return self.part(graph, chosen);
        };
        let kinds = [0..size % stride, size % stride..stride].into_iter().filter(|phases| !phases.is_empty());
        let parts = kinds
            .map(|phases| self.join(graph, &[chosen, &[phases]].concat()))
            .collect::<Result<Vec<_>>>()?;
        if let [only] = parts[..] { Ok(only) } else { graph.add(Op::Concat(2 * chosen.len() + 2), &parts) }
    }

    fn part(&self, graph: &mut Graph, phases: &[Range<usize>]) -> Result<NodeId> {
        let (Self { groups, group: [channels, filters], batch, .. }, axes) = (self, phases.len());
        let each = || self.sweeps.iter().zip(phases);
        let taps: Shape = each()
            .map(|(sweep, phases)| sweep.size.saturating_sub(phases.start).div_ceil(sweep.stride))
            .collect();
        let (lengths, counts): (Vec<_>, Vec<_>) =
            each().map(|(sweep, phases)| (places(sweep).len(), phases.len())).unzip();

        // Place `q` reads the gradient from `q - (taps - 1) * dilation` on.
        let mut spans = vec![Span::from(0..*batch)];
        let mut sweeps = Vec::new();
        for ((sweep, &size), &output) in self.sweeps.iter().zip(&taps).zip(&lengths) {
            let (first, behind) = (places(sweep).start, size.saturating_sub(1) * sweep.dilation);
            spans.push(Span::from(first.saturating_sub(behind)..sweep.output));
            let (input, before) = (spans[spans.len() - 1].len, behind.saturating_sub(first));
            sweeps.push(Sweep { input, output, size, stride: 1, dilation: sweep.dilation, before });
        }
        spans.push(Span::from(0..groups * filters));

        let shape: Shape = [&[*batch][..], &lengths, &[*groups], &counts, &[*channels]].concat().into();
        let results = if sweeps.iter().any(|sweep| sweep.size == 0 || sweep.input == 0) {
            graph.add(Op::Fill(0.0.into(), shape), &[])?
        } else {
            let inputs =
                [graph.add(Op::Slice(spans), &[self.gradient])?, self.reversed_taps(graph, phases, &taps)?];
            let conv = Conv {
                sweeps: Sweeps(sweeps.into()),
                groups: *groups,
                gives: Role::Output,
                factors: self.factors,
            };
            let results = (self.convolve)(graph, conv, inputs)?;
            graph.add(Op::Reshape(shape), &[results])?
        };
        let paired = (1..=axes).flat_map(|axis| [axis, axes + 1 + axis]);
        graph.add(
            Op::Transpose([0].into_iter().chain(paired).chain([axes + 1, 2 * axes + 2]).collect()),
            &[results],
        )
    }

    /// The kernel of some phases: `[...taps, filters, groups * phases * channels]`.
    fn reversed_taps(&self, graph: &mut Graph, phases: &[Range<usize>], taps: &Shape) -> Result<NodeId> {
        let (Self { groups, group: [channels, filters], .. }, axes) = (self, phases.len());
        let whole = |len: usize| Span::from(0..len);
        let (mut padded, mut split, mut picked) = (Vec::new(), Vec::new(), Vec::new());
        for ((sweep, phases), &taps) in self.sweeps.iter().zip(phases).zip(taps) {
            let rounds = sweep.size.div_ceil(sweep.stride);
            let stride = sweep.stride.min(sweep.size);
            padded.push(rounds * stride - sweep.size);
            split.extend([rounds, stride]);
            picked.extend([Span { start: taps - 1, len: taps, step: -1 }, phases.clone().into()]);
        }
        split.extend([*channels, *groups, *filters]);
        picked.extend([*channels, *groups, *filters].map(whole));

        let [channel, group, filter] = [0, 1, 2].map(|offset| 2 * axes + offset);
        let order: Dims = (0..axes)
            .map(|axis| 2 * axis)
            .chain([filter, group])
            .chain((0..axes).map(|axis| 2 * axis + 1))
            .chain([channel])
            .collect();
        let outputs = groups * phases.iter().map(Range::len).product::<usize>() * channels;
        let kernel = graph.extend_with_zeros(self.kernel, &padded)?;
        let shape = Shape::from([&taps[..], &[*filters, outputs]].concat());
        graph.pipe(
            kernel,
            [Op::Reshape(split.into()), Op::Slice(picked), Op::Transpose(order), Op::Reshape(shape)],
        )
    }
}
