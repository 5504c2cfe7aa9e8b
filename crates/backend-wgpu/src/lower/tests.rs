//! Validates every shader that lowering can produce, with no GPU.

use naga::valid::{Capabilities, ValidationFlags, Validator};
use quadrel_graph::{
    Attention, AttentionPart, Binary, CellKind, Compare, Conv, DType, Graph, Indexing, MatMul, NodeId, Op,
    Recurrent, RecurrentPart, Reduction, Role, Scalar, Source, Span, Spec, Squash, Sweep, Sweeps, Unary,
};
use rustc_hash::FxHashSet;

use super::lower;
use crate::layout::{Form, Layout};
use crate::options::Target;
use crate::pool::Key;
use crate::program::Program;
use crate::shader::{Access, Switches, assemble};
use crate::{Backing, Options, Packing, Tuning};

/// Each operation, on every type that it takes.
fn every_op() -> Graph {
    use {Binary::*, Compare::*, Unary::*};

    let mut graph = Graph::default();
    let mut input = |shape: &[usize], dtype| graph.input(Source::Argument(0), Spec::new(shape, dtype));
    let matrices =
        [DType::F32, DType::I32, DType::Bool].map(|dtype| [input(&[6, 6], dtype), input(&[6], dtype)]);
    let (long, [[floats, _], [_, indices], [flags, _]]) = (input(&[2, 20_000], DType::F32), matrices);

    let unary = [
        Copy, Neg, Abs, Sign, Relu, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tanh,
        Sigmoid, Erf, ErfInv, Flush,
    ];
    let binary = [Add, Sub, Mul, Div, Rem, Pow, Maximum, Minimum, And, Or, Xor, Hash];
    let mut cases: Vec<(Op, Vec<NodeId>)> =
        vec![(Op::Iota(9), vec![]), (Op::Fill(Scalar::from(true), [3].into()), vec![])];
    for [x, row] in matrices {
        let of_one = unary
            .map(Op::Unary)
            .into_iter()
            .chain([DType::F32, DType::F16, DType::BF16, DType::I32, DType::I8, DType::Bool].map(Op::Cast));
        let whole = [Op::Transpose([1, 0][..].into()), Op::Softmax { log: false }, Op::Softmax { log: true }];
        cases.extend(of_one.chain(whole).map(|op| (op, vec![x])));
        let of_two = binary
            .map(Op::Binary)
            .into_iter()
            .chain([Equal, NotEqual, Greater, GreaterEqual].map(Op::Compare));
        cases.extend(of_two.map(|op| (op, vec![x, row])));
        cases.extend([(Op::Select, vec![flags, x, row]), (Op::Paste(vec![Span::from(0..6); 2]), vec![x, x])]);
        for axis in [0, 1] {
            let indexing = Indexing { axis, batch_axes: 0 };
            let reductions = [Reduction::Sum, Reduction::Prod, Reduction::Max, Reduction::Min]
                .map(|op| Op::Reduce(op, axis..axis + 1));
            let scans = [
                Op::Cumsum { axis, reverse: false },
                Op::TopK { axis, k: 1, largest: true },
                Op::TopK { axis, k: 2, largest: true },
            ];
            cases.extend(reductions.into_iter().chain(scans).map(|op| (op, vec![x])));
            cases.extend([false, true].map(|add| (Op::Scatter { indexing, add }, vec![x, indices, x])));
            cases.extend([(Op::Gather(indexing), vec![x, indices]), (Op::Concat(axis), vec![x; 3])]);
        }
    }
    cases.extend(
        [false, true].map(|flipped| (Op::MatMul(MatMul::transposing(flipped, flipped)), vec![floats; 2])),
    );
    cases.extend([
        (Op::MatMul(MatMul::transposing(false, true)), vec![long; 2]),
        (Op::Reduce(Reduction::Sum, 0..2), vec![long]),
    ]);
    cases.push((
        Op::MatMul(MatMul::transposing(false, false)),
        vec![self::floats(&mut graph, &[200, 200]); 2],
    ));
    cases.extend(windows(&mut graph));
    cases.extend(attentions(&mut graph));
    cases.extend(recurrences(&mut graph));
    graph.outputs = cases.into_iter().filter_map(|(op, inputs)| graph.add(op, &inputs).ok()).collect();
    graph
}

fn floats(graph: &mut Graph, shape: &[usize]) -> NodeId {
    graph.input(Source::Argument(0), Spec::new(shape, DType::F32))
}

/// Pools and each role of a convolution: dense, depthwise and in ragged groups, small and in several rounds.
fn windows(graph: &mut Graph) -> Vec<(Op, Vec<NodeId>)> {
    let small = Sweep { input: 7, output: 2, size: 3, stride: 2, ..Sweep::UNIT };
    let long = Sweep { input: 40_000, output: 20_001, size: 20_000, ..Sweep::UNIT };
    let mut cases = Vec::new();
    for (sweeps, groups, [depth, filters]) in [
        (vec![small; 2], 1, [3, 5]),
        (vec![Sweep { dilation: 2, ..small }; 3], 2, [3, 6]),
        (vec![Sweep { input: 41, output: 20, ..small }; 2], 1, [40, 40]),
        (vec![long], 1, [3, 16]),
        (vec![long], 3, [1, 3]),
    ] {
        let sweeps = Sweeps(sweeps.into());
        let mut tensor = |ends: [&[usize]; 2], length: fn(&Sweep) -> usize| {
            floats(graph, &[ends[0], &sweeps.lengths(length), ends[1]].concat())
        };
        let input = tensor([&[2], &[depth * groups]], |it| it.input);
        let kernel = tensor([&[], &[depth, filters]], |it| it.size);
        let output = tensor([&[2], &[filters]], |it| it.output);
        let conv = |gives| Op::Conv(Conv::new(sweeps.clone(), groups, gives));
        cases.extend([
            (conv(Role::Output), vec![input, kernel]),
            (conv(Role::Input), vec![kernel, output]),
            (conv(Role::Kernel), vec![input, output]),
        ]);
        let pool = |winners| Op::MaxPool { sweeps: sweeps.clone(), winners };
        if let [Ok(winners), Ok(values)] = [true, false].map(|winners| graph.add(pool(winners), &[input])) {
            cases.push((Op::Unpool(sweeps), vec![winners, values]));
        }
    }
    cases
}

/// Every part: small, with more masks than bindings, and in several rounds.
fn attentions(graph: &mut Graph) -> Vec<(Op, Vec<NodeId>)> {
    use AttentionPart::*;

    let mut cases = Vec::new();
    for (length, masks, drop_below) in [(5, 0, 0), (5, 8, 9), (30_000, 1, 0)] {
        let x = floats(graph, &[1, length, 2, 8]);
        let [seed, mask] = [Spec::new([], DType::I32), Spec::new([1, 1, 1, length], DType::Bool)]
            .map(|spec| graph.input(Source::Argument(0), spec));
        cases.extend([Output, QueryGradient, KeyGradient, ValueGradient].map(|part| {
            let inputs =
                [vec![x, x, x, seed], vec![mask; masks], vec![x; if part == Output { 0 } else { 2 }]];
            (Op::Attention(Attention { causal: true, drop_below, part }), inputs.concat())
        }));
    }
    cases
}

/// Every part of each cell, with every activation between them.
fn recurrences(graph: &mut Graph) -> Vec<(Op, Vec<NodeId>)> {
    use {RecurrentPart::*, Squash::*};

    let mut cases = Vec::new();
    for (cell, activation, gate, units) in [
        (CellKind::Simple, Linear, Linear, 3),
        (CellKind::Lstm, Tanh, Sigmoid, 256),
        (CellKind::Gru, Relu, HardSigmoid(0.2.into()), 5),
    ] {
        let [count, width, kept] = [cell.states(), cell.gates() * units, cell.kept() * units];
        let [x, kernel, bias, initial, states, gates] = [
            &[2, 9, width][..],
            &[units, width],
            &[width],
            &[count, 9, units],
            &[count, 3, 9, units],
            &[2, 9, kept],
        ]
        .map(|shape| floats(graph, shape));
        let mask = graph.input(Source::Argument(0), Spec::new([2, 9], DType::Bool));
        cases.extend([States, Gates, InputGradient, ProductGradient, InitialGradient].map(|part| {
            let inputs = match part.is_gradient() {
                false => [x, kernel, bias, initial, mask],
                true => [states, gates, kernel, mask, states],
            };
            (Op::Recurrent(Recurrent { cell, activation, gate, part }), inputs.into())
        }));
    }
    cases
}

#[test]
fn every_shader_is_valid() {
    let (graph, mut validated, mut kernels) = (every_op(), FxHashSet::default(), FxHashSet::default());
    let variants = [
        (Backing::Texture, Packing::Lazy, Tuning::Software),
        (Backing::Buffer, Packing::Lazy, Tuning::Hardware),
        (Backing::Texture, Packing::Never, Tuning::Software),
    ];
    for (backing, packing, tuning) in variants {
        let target =
            Target::new(Options { backing, packing, ..Options::default() }, &wgpu::Limits::default(), tuning)
                .unwrap();
        let packed = Form::new(DType::F32, 36, 6, Layout::Packed);
        let conversions =
            [Program::conversion(packed, packed.unpacked()), Program::conversion(packed.unpacked(), packed)];
        let programs = lower(&graph, &target).unwrap().steps.into_iter().map(|step| step.program);
        for (program, uniforms) in programs.chain(conversions).zip([false, false, true].into_iter().cycle()) {
            let bindings = program
                .inputs
                .iter()
                .map(|it| (it.form, false))
                .chain(program.outputs.iter().map(|it| (it.form, true)));
            let access = |(form, writes): (Form, bool)| {
                Access::new(form.layout, Key::new(form, &target).ok().filter(|_| writes || !uniforms), writes)
            };
            let switches = Switches { poison_padding: uniforms, spoils_f16_specials: uniforms };
            let text = assemble(&program.source, &bindings.map(access).collect::<Vec<_>>(), switches);
            if validated.insert(text.clone()) {
                let module = naga::front::wgsl::parse_str(&text)
                    .unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
                let valid = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module);
                valid.unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
            }
            kernels.insert(program.source.kernel);
        }
    }
    assert_eq!(kernels.len(), 22, "all of `Kernel`");
}
