//! Proves indices to be in range without looking at them.
//!
//! A GPU cannot fail in mid-step, and a flag that the next readback reports would come after the weights had
//! moved. So the host tracks an interval for every integer tensor. Labels, token ids and the results of `argmax`
//! are proved this way for free; other indices are read back and checked before a step's results are kept.

use quadrel_graph::{Binary, DType, Graph, NodeId, Op, Reduction, Unary};
use smallvec::SmallVec;

/// The least and the greatest that any element can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds(i32, i32);

impl Bounds {
    pub const ANY: Self = Self(i32::MIN, i32::MAX);
    const NONE: Self = Self(i32::MAX, i32::MIN);

    pub fn of(values: &[i32]) -> Self {
        values.iter().fold(Self::NONE, |bounds, &value| bounds.or(Self(value, value)))
    }

    pub fn index(self, len: usize) -> bool {
        self.0 >= 0 && i64::from(self.1) < len as i64
    }

    fn or(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    fn below(len: usize) -> Self {
        Self(0, len as i32 - 1)
    }

    fn combined(self, op: Binary, other: Self) -> Option<Self> {
        let (Self(a, b), Self(c, d)) = (self, other);
        Some(match op {
            Binary::Add => Self(a.checked_add(c)?, b.checked_add(d)?),
            Binary::Sub => Self(a.checked_sub(d)?, b.checked_sub(c)?),
            Binary::Maximum => Self(a.max(c), b.max(d)),
            Binary::Minimum => Self(a.min(c), b.min(d)),
            Binary::And if c >= 0 => Self(0, d),
            Binary::Rem if a >= 0 && c > 0 => Self(0, d - 1),
            _ => return None,
        })
    }
}

enum Rule {
    /// The plan's input at this position.
    Input(usize),
    Fixed(Bounds),
    /// Each element is one of theirs.
    Among(SmallVec<[usize; 2]>),
    Binary(Binary, [usize; 2]),
}

/// How the bounds of a graph's integer nodes follow from those of its inputs.
pub struct Analysis {
    /// The first stands for every node of which nothing is known.
    rules: Vec<Rule>,
    rule_of: Vec<usize>,
}

impl Analysis {
    pub fn new(graph: &Graph) -> Self {
        let mut analysis =
            Self { rules: vec![Rule::Fixed(Bounds::ANY)], rule_of: vec![0; graph.nodes().len()] };
        let mut inputs = 0;
        for (id, node) in graph.nodes().iter().enumerate() {
            inputs += usize::from(matches!(node.op, Op::Input(_)));
            let among = |inputs: &[NodeId]| {
                Rule::Among(inputs.iter().map(|&input| analysis.rule_of[input]).collect())
            };
            let rule = match node.op {
                _ if node.spec.dtype != DType::I32 => continue,
                Op::Input(_) => Rule::Input(inputs - 1),
                Op::Fill(value, _) => Rule::Fixed(Bounds::of(&[value.bits().cast_signed()])),
                Op::Iota(len) => Rule::Fixed(Bounds::below(len)),
                Op::TopK { axis, .. } => Rule::Fixed(Bounds::below(graph[node.inputs[0]].spec.shape[axis])),
                Op::MaxPool { ref sweeps, .. } => {
                    Rule::Fixed(Bounds::below(sweeps.lengths(|it| it.input).count()))
                }
                Op::Binary(op) => Rule::Binary(op, [0, 1].map(|side| analysis.rule_of[node.inputs[side]])),
                Op::Select => among(&node.inputs[1..]),
                Op::Concat(_) | Op::Paste(_) => among(&node.inputs),
                Op::Gather(_) | Op::Unary(Unary::Copy) | Op::Reduce(Reduction::Max | Reduction::Min, _) => {
                    among(&node.inputs[..1])
                }
                ref op if op.is_view() => among(&node.inputs),
                _ => continue,
            };
            analysis.rule_of[id] = analysis.rules.len();
            analysis.rules.push(rule);
        }
        analysis
    }

    /// The bounds of any node, given those of each input.
    pub fn evaluate(&self, input: impl Fn(usize) -> Bounds) -> impl Fn(NodeId) -> Bounds {
        let mut found: Vec<Bounds> = Vec::with_capacity(self.rules.len());
        for rule in &self.rules {
            found.push(match *rule {
                Rule::Input(position) => input(position),
                Rule::Fixed(bounds) => bounds,
                Rule::Among(ref rules) => {
                    rules.iter().fold(Bounds::NONE, |bounds, &rule| bounds.or(found[rule]))
                }
                Rule::Binary(op, [a, b]) => found[a].combined(op, found[b]).unwrap_or(Bounds::ANY),
            });
        }
        move |id| found[self.rule_of[id]]
    }
}
