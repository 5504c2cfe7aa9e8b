//! Recurrent cells, with one dispatch for each step. A step writes its part of the whole sequence's results in place,
//! and hands the next step a small carry, since no program can read the tensor that it writes.

use quadrel_graph::passes;
use quadrel_graph::{CellKind, DType, NodeId, Op, Recurrent, RecurrentPart, Squash};

use super::Lowering;
use super::product::{MAX_DEPTH, Tile, is_large};
use crate::layout::Form;
use crate::program::{Binding, Kernel, Program};

/// The most units whose product one dispatch can loop through.
pub const MAX_UNITS: usize = 2 * MAX_DEPTH;

impl Lowering<'_> {
    pub(super) fn recurrent(&mut self, id: NodeId, op: Recurrent, kernel: &passes::Kernel) {
        let back = op.part.is_gradient();
        let names = match back {
            false => ["x", "kernel", "bias", "initial", "mask"],
            true => ["states", "gates", "kernel", "mask", "gradient"],
        };
        let shape_of =
            |name| &self.input_spec(id, names.iter().position(|&it| it == name).expect("it is listed")).shape;
        let ([steps, batch], units) = ([0, 1].map(|axis| shape_of("mask")[axis]), shape_of("kernel")[0]);
        let mut program = self.cell(op, [steps, batch, units]);
        let layout = program.layout;
        let rows = |count: usize| Form::new(DType::F32, count * batch * units, units, layout);

        let mut inputs: Vec<_> = (0..)
            .zip(names)
            .map(|(index, name)| {
                let Binding { value, form } = self.binding(&program, id, index);
                let form = if name == "mask" { form } else { Form { count: form.count, ..rows(0) } };
                (name.to_string(), Some(Binding { value, form }))
            })
            .collect();
        // The first step back ignores its carry, so the gradient stands in for it.
        let first = if back { inputs[4].1 } else { inputs.remove(3).1 };
        let mut carry = first.expect("every input is bound");
        self.bind_all(&mut program, inputs);

        let [states, gates, kept] = [op.cell.states(), op.cell.gates(), op.cell.kept()];
        let mut result =
            |part, count| self.result(kernel, &Op::Recurrent(Recurrent { part, ..op }), rows(count));
        let (wholes, initial) = match back {
            false => (
                [
                    ("states", result(RecurrentPart::States, states * (steps + 1))),
                    ("gates", result(RecurrentPart::Gates, steps * kept)),
                ],
                None,
            ),
            true => (
                [
                    ("of_input", result(RecurrentPart::InputGradient, steps * gates)),
                    ("of_product", result(RecurrentPart::ProductGradient, steps * gates)),
                ],
                result(RecurrentPart::InitialGradient, states),
            ),
        };
        for step in 0..steps + usize::from(initial.is_some()) {
            let form = rows(if back { states + gates } else { states });
            let next =
                initial.filter(|_| step == steps).unwrap_or_else(|| Binding { value: self.fresh(), form });
            let mut program = program.clone();
            program.input("carry", carry.value, carry.form).set([("step", step), ("time", steps - step)]);
            self.emit_all(&program, &[("next", Some(next)), wholes[0], wholes[1]]);
            carry = next;
        }
    }

    /// The program of every step, without its tensors.
    fn cell(&self, op: Recurrent, [steps, batch, units]: [usize; 3]) -> Program {
        let (cell, back) = (op.cell, op.part.is_gradient());
        let kernel = if back { Kernel::RecurrentGradient } else { Kernel::Recurrent };
        let mut program = Program::new(kernel, self.target.preferred_layout());
        let large = is_large(&[steps, batch, units, units, cell.gates()]);
        program.flag([
            ("LSTM", cell == CellKind::Lstm),
            ("GRU", cell == CellKind::Gru),
            ("RAGGED_DEPTH", !large || units % 4 != 0),
        ]);
        for (name, count) in [("STATES", cell.states()), ("GATES", cell.gates()), ("KEPT", cell.kept())] {
            program.define(format_args!("const {name} = {count}u;"));
        }
        program.squashing("activation", op.activation).squashing("gate", op.gate);

        // A step is so little work that a GPU needs all the invocations it can get.
        let down = if large && self.target.software { batch.div_ceil(4).min(2) } else { 1 };
        program.tiled(Tile { down, across: if back { 1 } else { cell.gates() } });
        program.set([("steps", steps), ("batch", batch), ("units", units)]);
        program.invocations = Tile { down, across: 1 }.count([batch, units]);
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
