//! Generates the WGSL function `chain`, which computes one texel of some fused elementwise nodes.

use quadrel_graph::passes::Operand;
use quadrel_graph::{Binary, DType, NodeId, Op, Spec, Stride, Unary};
use rustc_hash::FxHashMap;

use super::{Home, Lowering};
use crate::layout::{Form, Layout, columns_of};
use crate::program::{Kernel, Program, ValueId};

/// The name in `elementwise.wgsl` of an operation on a type.
pub fn function(op: &Op, dtype: DType) -> String {
    format!("{op}_{}", if dtype == DType::Bool { DType::I32 } else { dtype })
}

/// How the lanes of a texel come from an operand.
#[derive(Clone, Copy)]
enum Read {
    /// They are its texel of the same number.
    Aligned,
    /// They are another of its texels.
    Shifted,
    /// They are all one element.
    Repeated,
}

pub struct Chain<'a, 'b> {
    lowering: &'a Lowering<'b>,
    pub program: Program,
    /// How the chain's own values are laid out, whatever their type.
    form: Form,
    body: String,
    nodes: FxHashMap<NodeId, String>,
    operands: FxHashMap<Operand, String>,
    /// The nodes that the program stores, with their values.
    stored: Vec<(NodeId, Home)>,
}

impl<'a, 'b> Chain<'a, 'b> {
    /// For values of `spec`'s shape.
    pub fn new(lowering: &'a Lowering<'b>, program: Program, spec: &Spec) -> Self {
        let (body, nodes, operands, stored) = Default::default();
        Self { lowering, form: program.form_of(spec), program, body, nodes, operands, stored }
    }

    /// A program that copies any operand.
    pub fn copy(lowering: &'a Lowering<'b>, operand: &Operand, spec: &Spec, to: ValueId) -> Program {
        let attempt = |layout| {
            let mut chain = Self::new(lowering, Program::new(Kernel::Chain, layout), spec);
            let value = chain.operand(operand)?;
            chain.body += &format!("    store_result(texel, {value});\n");
            chain.program.output("result", to, chain.form).jobs = chain.form.texels();
            Some(chain.finish(&value)?.0)
        };
        attempt(lowering.target.preferred_layout())
            .or_else(|| attempt(Layout::Unpacked))
            .expect("unpacked reads anything")
    }

    /// Makes `id` stand for what the kernel passes in.
    pub fn link(&mut self, id: NodeId) {
        self.nodes.insert(id, "linked".into());
    }

    /// Computes `nodes`. It fails if the program is packed and an operand cannot be read a texel at a time.
    pub fn compute(&mut self, nodes: &[NodeId]) -> Option<()> {
        for &id in nodes {
            let operands = self.lowering.views.operands(id);
            let arguments =
                operands.iter().map(|operand| self.operand(operand)).collect::<Option<Vec<_>>>()?.join(", ");
            let dtype = self.lowering.graph[operands[0].node].spec.dtype;
            let function = match (&self.lowering.graph[id].op, dtype) {
                (Op::Select, _) => "choose".into(),
                (Op::Cast(DType::I32), DType::Bool) | (Op::Unary(Unary::Copy), _) => String::new(),
                (&Op::Cast(to), _) if to == dtype || to == dtype.widened() => String::new(),
                (op @ Op::Cast(to), _) => format!("{}_to_{to}", function(op, dtype)),
                (op, _) if op.is_view() => String::new(),
                (op, _) => function(op, dtype),
            };
            let name = self.declare(&format!("{function}({arguments})"));
            self.nodes.insert(id, name);
        }
        Some(())
    }

    pub fn store(&mut self, id: NodeId) {
        let (name, spec) = (format!("output{}", self.stored.len()), &self.lowering.graph[id].spec);
        let value = self.lowering.recipe.values + self.stored.len();
        self.program.output(&*name, value, Form { dtype: spec.dtype, ..self.form });
        self.body += &format!("    store_{name}(texel, {});\n", self.nodes[&id]);
        let packed = self.program.uses_packed_textures();
        let columns = if packed { self.form.columns } else { columns_of(&spec.shape) };
        self.stored.push((id, Home { value, columns }));
    }

    /// The program with `chain` returning `result`, and the homes that [`Lowering::emit_chain`] must give out.
    /// It fails if the device cannot bind so many tensors at once.
    pub fn finish(mut self, result: &str) -> Option<(Program, Vec<(NodeId, Home)>)> {
        // Division is slow, and only padding calls for it.
        let position = match self.form.is_dense() {
            true => format!("texel * {}u", self.form.layout.lanes()),
            false => format!("position_of(texel, {})", self.program.number(self.form.columns)),
        };
        let head = format!("fn chain(texel: u32, linked: Quad) -> Quad {{\n    let position = {position};");
        self.program.define(format_args!("{head}\n{}    return {result};\n}}", self.body));
        self.lowering
            .target
            .can_bind(&self.program.inputs, &self.program.outputs)
            .then_some((self.program, self.stored))
    }

    /// The name of an operand's texel.
    pub fn operand(&mut self, operand: &Operand) -> Option<String> {
        if let Some(name) = self.nodes.get(&operand.node).or(self.operands.get(operand)) {
            return Some(name.clone());
        }
        let expression = match self.lowering.graph[operand.node].op {
            Op::Fill(value, _) => format!("Quad({})", self.program.number(value.widened().bits() as usize)),
            Op::Iota(_) => {
                let step = self.lane_step(operand)?.cast_unsigned();
                format!(
                    "{} + LANE_NUMBERS * {}",
                    self.program.position(&operand.layout, "position"),
                    self.program.number(step)
                )
            }
            _ => self.load(operand)?,
        };
        let name = self.declare(&expression);
        self.operands.insert(operand.clone(), name.clone());
        Some(name)
    }

    fn load(&mut self, operand: &Operand) -> Option<String> {
        let (home, spec) = (self.lowering.home(operand.node), &self.lowering.graph[operand.node].spec);
        let own = self.program.form(spec.dtype, spec.shape.count(), home.columns);
        let (read, form) = match self.read(operand, own)? {
            Read::Aligned => (Read::Aligned, Form { dtype: spec.dtype, ..self.form }),
            read => (read, own),
        };
        let bound =
            self.program.inputs.iter().position(|input| input.value == home.value && input.form == form);
        let name = bound.map(|index| self.program.source.tensors[index].clone()).unwrap_or_else(|| {
            let name = format!("input{}", self.program.inputs.len());
            self.program.input(&*name, home.value, form);
            name
        });
        if let Read::Aligned = read {
            return Some(format!("load_{name}(texel)"));
        }
        let position = self.program.position(&operand.layout, "position");
        Some(match read {
            Read::Shifted if form.is_dense() => format!("load_{name}(({position}) / 4u)"),
            Read::Shifted => format!("load_{name}(texel_of({position}, params.{name}_columns))"),
            _ if form.count == 1 => format!("load_{name}(0u).xxxx"),
            _ => format!("Quad(element_{name}({position}))"),
        })
    }

    /// `own` is the form that the operand's node has when it is in this program's layout.
    fn read(&self, operand: &Operand, own: Form) -> Option<Read> {
        let whole = self.lowering.views.is_whole(operand);
        // A single column can be picked out of any texels, which spares a conversion.
        if whole && (own.matches(self.form) || self.form.columns > 1) {
            return Some(Read::Aligned);
        }
        let step = self.lane_step(operand)?;
        let view = operand.layout.collapsed();
        let starts_texel = |grain: usize| {
            let outer = &view.axes[..view.axes.len() - 1];
            view.offset.is_multiple_of(grain)
                && outer.iter().all(|axis| axis.step.unsigned_abs().is_multiple_of(grain))
        };
        let one_row_each =
            |axis: &Stride| axis.len == self.form.columns || self.form.columns.is_multiple_of(4);
        match step {
            0 => Some(Read::Repeated),
            1 if own.is_dense() && view.axes.last().is_some_and(one_row_each) && starts_texel(4) => {
                Some(Read::Shifted)
            }
            1 if own.columns == self.form.columns && starts_texel(own.columns) => Some(Read::Shifted),
            _ => None,
        }
    }

    /// How far apart the elements behind a texel's lanes lie, unless a texel straddles two runs of the operand.
    fn lane_step(&self, operand: &Operand) -> Option<isize> {
        let columns = self.form.columns;
        let Some(&Stride { len, step }) = operand.layout.collapsed().axes.last().filter(|_| columns > 1)
        else {
            return Some(0);
        };
        (len.is_multiple_of(columns) || (len.is_multiple_of(4) && columns.is_multiple_of(4))).then_some(step)
    }

    fn declare(&mut self, expression: &str) -> String {
        let name = format!("v{}", self.nodes.len() + self.operands.len());
        self.body += &format!("    let {name} = {expression};\n");
        name
    }
}

impl Lowering<'_> {
    /// Lowers a chain on its own, in as few programs as the device's bindings allow.
    pub(super) fn chain(&mut self, mut nodes: &[NodeId], stored: &[NodeId]) {
        while !nodes.is_empty() {
            let attempt = |len: usize, layout| {
                let spec = &self.graph[nodes[len - 1]].spec;
                let mut chain = Chain::new(self, Program::new(Kernel::Chain, layout), spec);
                chain.compute(&nodes[..len])?;
                self.needed(&nodes[..len], &nodes[len..], stored).into_iter().for_each(|id| chain.store(id));
                chain.program.jobs = chain.form.texels();
                Some((chain.finish("Quad()")?, len))
            };
            let longest =
                |len| attempt(len, self.target.preferred_layout()).or_else(|| attempt(len, Layout::Unpacked));
            let (lowered, len) = (1..=nodes.len()).rev().find_map(longest).expect("one node always fits");
            self.emit_chain(lowered);
            nodes = &nodes[len..];
        }
    }

    pub(super) fn emit_chain(&mut self, (program, stored): (Program, Vec<(NodeId, Home)>)) {
        self.recipe.values += stored.len();
        stored.into_iter().for_each(|(id, home)| self.homes[id] = Some(home));
        self.emit(program);
    }

    /// Those of `nodes` that are in `stored` or that one of `later` reads.
    pub(super) fn needed(&self, nodes: &[NodeId], later: &[NodeId], stored: &[NodeId]) -> Vec<NodeId> {
        let read: Vec<_> =
            later.iter().flat_map(|&id| self.views.operands(id)).map(|operand| operand.node).collect();
        nodes.iter().copied().filter(|id| stored.contains(id) || read.contains(id)).collect()
    }

    /// Software drivers cut an invocation's loops short after 65,535 rounds in all, so a node that loops must not
    /// be fused into a kernel that does.
    pub(super) fn loops(&self, nodes: &[NodeId]) -> bool {
        nodes
            .iter()
            .any(|&id| self.graph[id].op == Op::Binary(Binary::Rem) && self.graph[id].spec.dtype.is_float())
    }
}
