//! Compiles a chain's nodes to accumulator code.

use quadrel_graph::passes::Operand;
use quadrel_graph::{Binary, DType, NodeId, Op, Stride, Strided};
use rustc_hash::FxHashMap;

use super::interpret::{Instruction, ROWS, interpret};
use super::stage::{Origin, SLACK, Staged};
use super::{BLOCK, Chain, MAX_SLOTS, Repeated, Slot, functions, narrow};
use crate::kernels;
use crate::lower::Lowering;
use crate::plan::Place;
use crate::simd::{MAX_WIDTH, with_isa};

/// How the chain will be run.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Over consecutive elements.
    Flat,
    /// Likewise, with the last value going to a reduction.
    Reduced,
    /// Likewise, with this node's elements coming from the kernel that has just computed them.
    After(NodeId),
    /// Over panels of the matrix `product`, which has this many columns.
    Epilogue { product: NodeId, columns: usize },
}

pub struct Compiler<'a, 'b> {
    lowering: &'a mut Lowering<'b>,
    mode: Mode,
    code: Vec<Instruction>,
    slots: Vec<Slot>,
    scratch_bytes: usize,
    operands: FxHashMap<Operand, u8>,
    /// The chain's own values that have been put in a slot.
    saved: FxHashMap<NodeId, u8>,
    /// The node in the accumulator, and whether anything after the next node reads it.
    held: Option<(NodeId, bool)>,
}

impl<'a, 'b> Compiler<'a, 'b> {
    pub fn new(lowering: &'a mut Lowering<'b>, mode: Mode) -> Self {
        let (operands, saved) = Default::default();
        Self {
            lowering,
            mode,
            code: Vec::new(),
            slots: Vec::new(),
            scratch_bytes: 0,
            operands,
            saved,
            held: None,
        }
    }

    /// Whether `nodes` can run over panels of a matrix with this many columns, where nothing can be staged.
    pub fn fits_panels(lowering: &Lowering<'_>, nodes: &[NodeId], stored: &[NodeId], columns: usize) -> bool {
        let readable = |operand: Operand| match lowering.graph[operand.node].op {
            Op::Fill(..) => true,
            Op::Iota(_) => false,
            _ if nodes.contains(&operand.node) => true,
            _ => {
                let regular =
                    operand.layout.is_contiguous() || is_scalar(&operand) || is_row(&operand, columns);
                regular && is_word(lowering.dtype(operand.node))
            }
        };
        let writable = stored.iter().all(|&id| is_word(lowering.dtype(id)));
        writable && nodes.iter().flat_map(|&id| lowering.views.operands(id)).all(readable)
    }

    pub fn copy(mut self, operand: &Operand, to: Place) -> Chain {
        self.load(operand);
        self.store(to, self.lowering.dtype(operand.node));
        self.finish()
    }

    pub fn chain(mut self, nodes: &[NodeId], stored: &[NodeId]) -> Chain {
        if let Mode::After(product) | Mode::Epilogue { product, .. } = self.mode {
            let slot = self.add(Slot::Linked);
            self.saved.insert(product, slot);
        }
        let operands: Vec<_> = nodes.iter().map(|&id| self.lowering.views.operands(id)).collect();
        for (index, &id) in nodes.iter().enumerate() {
            self.compute(id, &operands[index]);
            if stored.contains(&id) {
                let home = self.lowering.home(id);
                let slot = self.store(home, self.lowering.dtype(id));
                self.saved.insert(id, slot);
            }
            let read_later = operands.iter().skip(index + 2).flatten().any(|operand| operand.node == id);
            self.held = Some((id, read_later));
        }
        if self.mode == Mode::Reduced {
            let slot = self.add(Slot::Linked);
            self.code.push(Instruction::Store(slot));
        }
        self.finish()
    }

    /// Leaves node `id` in the accumulator.
    fn compute(&mut self, id: NodeId, operands: &[Operand]) {
        if let Some((held, true)) = self.held {
            self.save(held);
        }
        let (level, dtype) = (self.lowering.level(), self.lowering.dtype(operands[0].node));
        let (first, instruction) = match (&self.lowering.graph[id].op, operands) {
            (&Op::Unary(op), [a]) => (a, with_isa!(level, S => functions::unary::<S>(op, dtype))),
            (&Op::Cast(to), [a]) => (a, with_isa!(level, S => functions::cast::<S>(dtype, to))),
            (Op::Binary(Binary::Mul), [a, b]) if a == b && dtype == DType::F32 => {
                (a, Some(Instruction::Square))
            }
            (&Op::Binary(op), [a, b]) => match functions::swapped(op, dtype) {
                Some(swapped) if self.holds(b) => (b, Some(swapped(self.slot(a)))),
                _ => (a, Some(with_isa!(level, S => functions::binary::<S>(op, dtype, self.slot(b))))),
            },
            (&Op::Compare(op), [a, b]) => {
                (a, Some(with_isa!(level, S => functions::compare::<S>(op, dtype, self.slot(b)))))
            }
            (Op::Select, [a, b, c]) => (a, Some(Instruction::Select(self.slot(b), self.slot(c)))),
            (op, [a]) if op.is_view() => (a, None),
            (op, _) => unreachable!("{op} is not elementwise"),
        };
        self.load(first);
        match (self.code.last_mut(), instruction) {
            (Some(last @ &mut Instruction::Mul(b)), Some(Instruction::Add(c))) => {
                *last = Instruction::MulThenAdd(b, c)
            }
            (Some(last @ &mut Instruction::Mul(b)), Some(Instruction::SubFrom(c))) => {
                *last = Instruction::MulThenSubFrom(b, c)
            }
            _ => self.code.extend(instruction),
        }
    }

    fn holds(&self, operand: &Operand) -> bool {
        self.held.is_some_and(|(held, _)| held == operand.node)
    }

    fn load(&mut self, operand: &Operand) {
        if !self.holds(operand) {
            let slot = self.slot(operand);
            self.code.push(Instruction::Load(slot));
        }
    }

    fn store(&mut self, to: Place, dtype: DType) -> u8 {
        let slot =
            if is_word(dtype) { Slot::Dense(to) } else { Slot::Narrow(to, dtype, self.scratch(BLOCK)) };
        let slot = self.add(slot);
        self.code.push(Instruction::Store(slot));
        slot
    }

    /// Puts the accumulator, which holds `id`, in a slot unless it is in one.
    fn save(&mut self, id: NodeId) {
        if !self.saved.contains_key(&id) {
            let temporary = Slot::Temporary(self.scratch(ROWS * MAX_WIDTH));
            let slot = self.add(temporary);
            self.code.push(Instruction::Store(slot));
            self.saved.insert(id, slot);
        }
    }

    /// The slot from which an operand can be read.
    fn slot(&mut self, operand: &Operand) -> u8 {
        if self.holds(operand) {
            self.save(operand.node);
        }
        if let Some(&slot) = self.saved.get(&operand.node).or(self.operands.get(operand)) {
            return slot;
        }
        let slot = self.outside(operand);
        let slot = self.add(slot);
        self.operands.insert(operand.clone(), slot);
        slot
    }

    fn outside(&mut self, operand: &Operand) -> Slot {
        let origin = match (&self.lowering.graph[operand.node].op, self.lowering.dtype(operand.node)) {
            (&Op::Fill(value, _), _) => {
                return Slot::Constant(Box::new(Repeated([narrow::word(value); MAX_WIDTH])));
            }
            (Op::Iota(_), _) => Origin::Iota,
            (_, dtype) if !is_word(dtype) => Origin::Narrow(self.lowering.home(operand.node), dtype),
            _ if operand.layout.is_contiguous() || kernels::transposes(self.lowering, operand) => {
                return Slot::Dense(self.lowering.dense(operand));
            }
            _ => {
                let home = self.lowering.home(operand.node);
                let first = Place { offset: operand.layout.offset * size_of::<f32>(), ..home };
                match self.mode {
                    _ if is_scalar(operand) => return Slot::Scalar(first, self.scratch(MAX_WIDTH)),
                    Mode::Epilogue { columns, .. } if is_row(operand, columns) => return Slot::Row(first),
                    _ => match self.periodic(operand) {
                        Some(slot) => return slot,
                        None => match self.with_longer_runs(operand) {
                            Some((place, layout)) => return self.staged(Origin::Words(place), &layout),
                            None => Origin::Words(home),
                        },
                    },
                }
            }
        };
        self.staged(origin, &operand.layout)
    }

    fn staged(&mut self, origin: Origin, layout: &Strided) -> Slot {
        Slot::Staged(Staged::new(origin, layout, self.lowering.level()), self.scratch(BLOCK + SLACK))
    }

    /// A short pattern that is repeated many times, such as the means of an image's groups of channels, is laid out once
    /// as a run that is worth copying.
    fn with_longer_runs(&mut self, operand: &Operand) -> Option<(Place, Strided)> {
        let mut small = operand.layout.collapsed();
        let inner = small.axes.last().filter(|inner| inner.len < MAX_WIDTH)?.len;
        let axis = small.axes.iter().rposition(|axis| axis.step == 0 && axis.len >= MAX_WIDTH)?;
        let (repeats, pattern) =
            (small.axes[axis].len, small.axes[axis + 1..].iter().map(|axis| axis.len).product::<usize>());
        let copies = (1..=(4 * MAX_WIDTH).div_ceil(pattern).min(repeats / 8))
            .rfind(|copies| repeats.is_multiple_of(*copies))?;
        small.axes[axis].len = copies;
        let (run, outer) = (copies * pattern, small.count() / copies / pattern);
        let layout = Strided::contiguous(&[outer, 1, run]).broadcast(&[outer, repeats / copies, run]);
        (run > inner).then(|| (self.lowering.dense(&Operand { node: operand.node, layout: small }), layout))
    }

    /// One row that is repeated many times, such as a scale for each channel, is laid out once instead of for each block.
    fn periodic(&mut self, operand: &Operand) -> Option<Slot> {
        let [Stride { len: rows, step: 0 }, row @ Stride { len: period, step: 1 }] =
            operand.layout.collapsed().axes[..]
        else {
            return None;
        };
        let width = self.lowering.level().width();
        let reach = if width.is_multiple_of(period) { width } else { BLOCK };
        let copies = Stride { len: 1 + reach.div_ceil(period), step: 0 };
        (rows >= 4 * copies.len).then(|| {
            let layout = Strided { offset: operand.layout.offset, axes: [copies, row][..].into() };
            let place = self.lowering.dense(&Operand { node: operand.node, layout });
            Slot::Periodic { place, period, stride: if reach == width { 0 } else { width } }
        })
    }

    fn add(&mut self, slot: Slot) -> u8 {
        assert!(self.slots.len() < MAX_SLOTS, "fusion keeps chains within the limit");
        self.slots.push(slot);
        (self.slots.len() - 1) as u8
    }

    fn scratch(&mut self, elements: usize) -> usize {
        let start = self.scratch_bytes;
        self.scratch_bytes += elements * size_of::<f32>();
        start
    }

    fn finish(self) -> Chain {
        let Self { lowering, code, slots, scratch_bytes, .. } = self;
        let level = lowering.level();
        let arithmetic = code.iter().map(|instruction| match instruction {
            Instruction::Call(..) => 12,
            Instruction::Div(_) | Instruction::DivInto(_) | Instruction::Sqrt | Instruction::Hash(_) => 4,
            _ => 1,
        });
        let traffic = slots.iter().map(|slot| match slot {
            Slot::Dense(_) => 2,
            Slot::Staged(..) | Slot::Narrow(..) => 6,
            _ => 0,
        });
        Chain {
            cost: arithmetic.sum::<usize>() * 16 / level.lanes() + traffic.sum::<usize>(),
            staged: slots.iter().any(|slot| {
                matches!(slot, Slot::Staged(..) | Slot::Narrow(..) | Slot::Periodic { stride: 1.., .. })
            }),
            interpreter: with_isa!(level, S => interpret::<S>),
            width: level.width(),
            code,
            slots,
            scratch_bytes,
        }
    }
}

fn is_word(dtype: DType) -> bool {
    dtype.size() == size_of::<f32>()
}

fn is_scalar(operand: &Operand) -> bool {
    operand.layout.collapsed().axes.iter().all(|axis| axis.step == 0)
}

/// Whether an operand is one row of this many columns, repeated for every row of a matrix.
pub fn is_row(operand: &Operand, columns: usize) -> bool {
    let row = Stride { len: columns, step: 1 };
    match operand.layout.collapsed().axes[..] {
        [Stride { step: 0, .. }, inner] | [inner] if inner == row => true,
        _ => columns == 1 && is_scalar(operand),
    }
}
