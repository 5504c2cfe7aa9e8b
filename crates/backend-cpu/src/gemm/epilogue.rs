//! Decides where the chain that follows a product runs: in the tile's registers, on its hot rows, or after.

use quadrel_graph::passes::Kernel;
use quadrel_graph::{Binary, NodeId, Op, Unary};

use crate::chain::{Chain, Compiler, Mode, is_row};
use crate::lower::Lowering;
use crate::plan::Place;

/// What a kernel finishes at once.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Some rows of one panel, for [`Chain::run_panel`].
    Panels,
    /// Whole rows, for [`Chain::run_linked`].
    Rows,
}

pub struct Epilogue<'a> {
    pub bias: Option<Place>,
    pub relu: bool,
    /// The node whose value the tile stores.
    pub product: NodeId,
    pub chain: Option<Chain>,
    /// Nodes that must run as a chain of their own.
    pub unfused: &'a [NodeId],
}

impl<'a> Epilogue<'a> {
    pub fn new(
        lowering: &mut Lowering<'_>,
        id: NodeId,
        kernel: &'a Kernel,
        columns: usize,
        reach: Reach,
    ) -> Self {
        let mut epilogue = Self { bias: None, relu: false, product: id, chain: None, unfused: &kernel.chain };
        if let Some(add) = epilogue.sole_reader(lowering, kernel, &Op::Binary(Binary::Add))
            && let Some(bias) = lowering.views.operands(add).into_iter().find(|operand| operand.node != id)
            && is_row(&bias, columns)
            && !matches!(lowering.graph[bias.node].op, Op::Fill(..))
            && !overwrites(lowering, kernel, bias.node)
        {
            let offset = bias.layout.offset * size_of::<f32>();
            epilogue.bias = Some(Place { offset, ..lowering.home(bias.node) });
            epilogue.absorb();
        }
        if epilogue.sole_reader(lowering, kernel, &Op::Unary(Unary::Relu)).is_some() {
            epilogue.relu = true;
            epilogue.absorb();
        }

        // Narrow rows would leave most of the interpreter's lanes empty.
        let wide = 2 * columns >= lowering.level().width();
        let (nodes, product) = (epilogue.unfused, epilogue.product);
        let mode = match reach {
            _ if nodes.is_empty() => return epilogue,
            Reach::Rows => Mode::After(product),
            Reach::Panels if wide && Compiler::fits_panels(lowering, nodes, &kernel.stored, columns) => {
                Mode::Epilogue { product, columns }
            }
            Reach::Panels => return epilogue,
        };
        (epilogue.chain, epilogue.unfused) =
            (Some(Compiler::new(lowering, mode).chain(nodes, &kernel.stored)), &[]);
        epilogue
    }

    /// The next node, if it is an `op` and the only thing that needs the product.
    fn sole_reader(&self, lowering: &Lowering<'_>, kernel: &Kernel, op: &Op) -> Option<NodeId> {
        let reads =
            |id: &NodeId| lowering.views.operands(*id).iter().any(|operand| operand.node == self.product);
        let (next, later) = self.unfused.split_first()?;
        let sole = reads(next) && !later.iter().any(reads) && !kernel.stored.contains(&self.product);
        (sole && lowering.graph[*next].op == *op).then_some(*next)
    }

    fn absorb(&mut self) {
        (self.product, self.unfused) = (self.unfused[0], &self.unfused[1..]);
    }
}

/// Partial sums go to the product's home, which may be this input's if the kernel updates it.
fn overwrites(lowering: &Lowering<'_>, kernel: &Kernel, input: NodeId) -> bool {
    lowering
        .graph
        .updates()
        .iter()
        .any(|update| update.input == input && kernel.stored.contains(&update.value))
}
