//! Sliding windows, and the pools.

use quadrel_graph::passes;
use quadrel_graph::{DType, NodeId, Op, Sweep, Sweeps};

use super::Lowering;
use super::product::{MAX_DEPTH, rounds};
use crate::layout::{Form, columns_of};
use crate::program::{Binding, Kernel, Program};

/// Which way a program goes through a window, as in `window.wgsl`.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub sweeps: &'a Sweeps,
    /// Whether it writes the window's input.
    pub backward: bool,
}

impl Window<'_> {
    /// The length that is written.
    pub fn near(self, sweep: &Sweep) -> usize {
        if self.backward { sweep.input } else { sweep.output }
    }

    fn far(self, sweep: &Sweep) -> usize {
        if self.backward { sweep.output } else { sweep.input }
    }

    /// The most taps that reach one pixel that is written.
    pub fn taps(self) -> usize {
        self.sweeps.lengths(|sweep| sweep.size.div_ceil(self.period(sweep))).count()
    }

    /// The same without those on padding, which a pool skips.
    fn taps_inside(self) -> usize {
        self.sweeps.lengths(|sweep| sweep.size.div_ceil(self.period(sweep)).min(self.far(sweep))).count()
    }

    fn period(self, sweep: &Sweep) -> usize {
        if self.backward { sweep.stride / gcd(sweep.stride, sweep.dilation) } else { 1 }
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Program {
    pub(super) fn sliding(&mut self, window: Window<'_>) -> &mut Self {
        let Window { sweeps, backward } = window;
        let both = backward && sweeps.0.iter().any(|sweep| sweep.stride > 1 && sweep.dilation > 1);
        let moves = |sweep: &Sweep| match backward {
            true => (sweep.dilation / gcd(sweep.stride, sweep.dilation)).wrapping_neg(),
            false => sweep.dilation,
        };
        self.flag([("BACKWARD", backward), ("STRIDED_AND_DILATED", both)])
            .along(sweeps, "near", |sweep| window.near(sweep))
            .along(sweeps, "far", |sweep| window.far(sweep))
            .along(sweeps, "sizes", |sweep| sweep.size)
            .along(sweeps, "strides", |sweep| sweep.stride)
            .along(sweeps, "dilations", |sweep| sweep.dilation)
            .along(sweeps, "before", |sweep| sweep.before)
            .along(sweeps, "periods", |sweep| window.period(sweep))
            .along(sweeps, "moves", moves)
    }

    /// Defines a function that gives a length for each axis. Images and sequences share shaders, in which the
    /// third axis is a constant that costs nothing.
    pub(super) fn along(
        &mut self,
        sweeps: &Sweeps,
        name: &str,
        length: impl Fn(&Sweep) -> usize,
    ) -> &mut Self {
        let [z, y, x] = sweeps.volume().map(|sweep| length(&sweep));
        let z = if sweeps.0.len() < 3 { format!("{}u", z as u32) } else { self.number(z) };
        let [y, x] = [y, x].map(|length| self.number(length));
        self.define(format_args!("fn {name}() -> vec3u {{ return vec3({x}, {y}, {z}); }}"))
    }
}

impl Lowering<'_> {
    pub(super) fn max_pool(&mut self, id: NodeId, sweeps: &Sweeps, kernel: &passes::Kernel) {
        let window = Window { sweeps, backward: false };
        let (mut pool, form) = self.pool(Kernel::MaxPool, id, window);
        self.bind(&mut pool, "source", id, 0);

        let parts = [("values", DType::F32, false), ("winners", DType::I32, true)];
        let mut earlier = Vec::new();
        for taps in rounds(window.taps_inside(), MAX_DEPTH) {
            let mut program = pool.clone();
            let leaders = match earlier.is_empty() {
                true => "first",
                false => "Leaders(load_earlier_values(texel), load_earlier_winners(texel))",
            };
            program.define(format_args!(
                "fn leaders(texel: u32, first: Leaders) -> Leaders {{ return {leaders}; }}"
            ));
            for (name, Binding { value, form }) in earlier.drain(..) {
                program.input(format!("earlier_{name}"), value, form);
            }
            let outputs = parts.map(|(name, dtype, winners)| {
                let form = Form { dtype, ..form };
                if taps.end == window.taps_inside() {
                    return (
                        name,
                        self.result(kernel, &Op::MaxPool { sweeps: sweeps.clone(), winners }, form),
                    );
                }
                let binding = Binding { value: self.fresh(), form };
                earlier.push((name, binding));
                (name, Some(binding))
            });
            self.emit_all(program.over(taps), &outputs);
        }
    }

    pub(super) fn unpool(&mut self, id: NodeId, sweeps: &Sweeps) {
        let window = Window { sweeps, backward: true };
        let (mut program, _) = self.pool(Kernel::Unpool, id, window);
        self.bind(&mut program, "winners", id, 0);
        self.bind(&mut program, "values", id, 1);
        self.sum(id, &program, rounds(window.taps_inside(), MAX_DEPTH), (&[], &[id]));
    }

    /// A program that runs once for each texel of a node, and the form of that.
    fn pool(&self, kernel: Kernel, id: NodeId, window: Window<'_>) -> (Program, Form) {
        let (spec, mut program) =
            (&self.graph[id].spec, Program::new(kernel, self.target.preferred_layout()));
        let form = program.form_of(spec);
        program.sliding(window).set([("channels", columns_of(&spec.shape))]).jobs = form.texels();
        (program, form)
    }
}
