//! Recurrent cells, with one dispatch for each step. A step writes its part of the whole sequence's results in place,
//! and hands the next step a small carry, since no program can read the tensor that it writes.

use std::array;

use quadrel_graph::RecurrentPart::{Gates, InitialGradient, InputGradient, ProductGradient, States};
use quadrel_graph::passes;
use quadrel_graph::{CellKind, DType, NodeId, Op, Recurrent, Squash};

use super::Lowering;
use super::product::{MAX_DEPTH, is_large};
use super::tile::Tile;
use crate::Tuning;
use crate::program::{Binding, Kernel, Program};

/// The most units whose product one dispatch can loop through.
pub const MAX_UNITS: usize = 2 * MAX_DEPTH;

/// A cell's run over a batch of sequences.
#[derive(Clone, Copy)]
struct Run {
    op: Recurrent,
    steps: usize,
    batch: usize,
    units: usize,
}

impl Lowering<'_> {
    pub(super) fn recurrent(&mut self, id: NodeId, op: Recurrent, kernel: &passes::Kernel) {
        let back = op.part.is_gradient();
        let [weights, mask] =
            if back { [2, 3] } else { [1, 4] }.map(|index| &self.input_spec(id, index).shape);
        let run @ Run { steps, batch, units, .. } =
            Run { op, steps: mask[0], batch: mask[1], units: weights[0] };
        let mut program = self.cell(run);
        let mut carry = self.bind_sequence(&mut program, id, run);

        let [states, gates, kept] = [op.cell.states(), op.cell.gates(), op.cell.kept()];
        let form = |rows: usize| program.form(DType::F32, rows * batch * units, units);
        let mut result =
            |part, rows| self.result(kernel, &Op::Recurrent(Recurrent { part, ..op }), form(rows));
        let initial = result(InitialGradient, states);
        let [first, second] = match back {
            false => [("states", States, states * (steps + 1)), ("gates", Gates, steps * kept)],
            true => {
                [("of_input", InputGradient, steps * gates), ("of_product", ProductGradient, steps * gates)]
            }
        }
        .map(|(name, part, rows)| (name, result(part, rows)));

        let carried = form(if back { states + gates } else { states });
        let mut carries: Vec<_> =
            (0..steps).map(|_| Binding { value: self.fresh(), form: carried }).collect();
        carries.extend(initial);
        for (step, next) in carries.into_iter().enumerate() {
            let mut program = program.clone();
            program.input("carry", carry.value, carry.form).set([("step", step), ("time", steps - step)]);
            self.emit_all(&program, &[("next", Some(next)), first, second]);
            carry = next;
        }
    }

    /// Binds what every step reads, and gives the first step's carry.
    fn bind_sequence(&mut self, program: &mut Program, id: NodeId, run: Run) -> Binding {
        let [a, b, c, d, e] = array::from_fn(|index| {
            let Binding { value, form } = self.binding(program, id, index);
            let by_gate = program.form(form.dtype, form.count, run.units);
            Binding { value, form: if form.dtype == DType::Bool { form } else { by_gate } }
        });
        let (inputs, carry) = match run.op.part.is_gradient() {
            false => (&[("x", a), ("kernel", b), ("bias", c), ("mask", e)][..], d),
            // The first step back ignores its carry, so the gradient stands in for it.
            true => (&[("states", a), ("gates", b), ("kernel", c), ("mask", d), ("gradient", e)][..], e),
        };
        self.bind_all(program, inputs.iter().map(|&(name, input)| (name.into(), Some(input))).collect());
        carry
    }

    /// The program of every step, without its tensors.
    fn cell(&self, Run { op, steps, batch, units }: Run) -> Program {
        let (cell, back) = (op.cell, op.part.is_gradient());
        let kernel = if back { Kernel::RecurrentGradient } else { Kernel::Recurrent };
        let mut program = Program::new(kernel, self.target.preferred_layout());
        let large = is_large(&[steps, batch, units, units, cell.gates()]);
        program.flag([
            ("LSTM", cell == CellKind::Lstm),
            ("GRU", cell == CellKind::Gru),
            ("RAGGED_DEPTH", !large || units % 4 != 0),
        ]);
        program.count([("STATES", cell.states()), ("GATES", cell.gates()), ("KEPT", cell.kept())]);
        program.squashing("activation", op.activation).squashing("gate", op.gate);

        // A step is so little work that a GPU needs all the invocations it can get.
        let side = |len: usize| {
            if large && self.target.tuning == Tuning::Software { len.div_ceil(4).min(2) } else { 1 }
        };
        let covered = Tile::new(side(batch), if back { side(units) } else { 1 });
        program.tiled(if back { covered } else { Tile { across: cell.gates(), ..covered } });
        program.set([("steps", steps), ("batch", batch), ("units", units)]);
        program.jobs = covered.count([batch, units]);
        program
    }
}

impl Program {
    /// Defines an activation, and its slope as a function of its result.
    fn squashing(&mut self, name: &str, squash: Squash) -> &mut Self {
        let elementwise = |function| format!("floats({function}_f32(rounded(x)))");
        let (value, slope) = match squash {
            Squash::Linear => ("x".into(), "vec4f(1.0)".into()),
            Squash::Relu => (elementwise("relu"), "vec4f(y > vec4f())".into()),
            Squash::Tanh => (elementwise("tanh"), "1.0 - y * y".into()),
            Squash::Sigmoid => (elementwise("sigmoid"), "y * exact(1.0 - y)".into()),
            Squash::HardSigmoid(slope) => {
                let slope = self.number(slope.bits() as usize);
                (format!("hard_sigmoid(x, {slope})"), format!("hard_sigmoid_slope(y, {slope})"))
            }
        };
        self.define(format_args!("fn {name}(x: vec4f) -> vec4f {{ return exact({value}); }}"))
            .define(format_args!("fn {name}_slope(y: vec4f) -> vec4f {{ return exact({slope}); }}"))
    }
}
