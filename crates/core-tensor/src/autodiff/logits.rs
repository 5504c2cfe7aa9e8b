//! Finds what probabilities were computed from, since a cross-entropy is more accurate from there.

use std::rc::Rc;

use quadrel_graph::{Op, Unary};

use super::{RECORDS, Record, Rule};
use crate::Tensor;

/// Logits.
impl Tensor {
    /// The input of the `softmax` that gave this tensor, if an open tape recorded one and its axis is this
    /// tensor's last. Reshapes and transposes since then are applied to it. This tensor itself then has no
    /// gradient on that tape.
    pub fn softmax_logits(&self) -> Option<Self> {
        let path = self.path_from(&Op::Softmax { log: false })?;
        (self.shape().last() == path[0].output.shape().last() && stays_last(&path)?).then(|| bypass(&path))
    }

    /// Likewise, the input of the `sigmoid` that gave this tensor.
    pub fn sigmoid_logits(&self) -> Option<Self> {
        self.path_from(&Op::Unary(Unary::Sigmoid)).map(|path| bypass(&path))
    }

    /// The record of `wanted`, and then those of the views that lead from it to this tensor.
    fn path_from(&self, wanted: &Op) -> Option<Vec<Rc<Record>>> {
        RECORDS.with_borrow(|records| {
            let (mut earlier, mut id, mut path) = (records.iter(), self.id, Vec::new());
            loop {
                let record = earlier.rfind(|record| record.output.id == id)?;
                path.insert(0, Rc::clone(record));
                match &record.rule {
                    Rule::Op(op) if op == wanted => return Some(path),
                    Rule::Op(Op::Reshape(_) | Op::Transpose(_)) => id = record.inputs[0].id,
                    _ => return None,
                }
            }
        })
    }
}

/// Whether the first record's last axis has adjacent elements again after the views. `None` if one cannot tell.
fn stays_last(path: &[Rc<Record>]) -> Option<bool> {
    let stride = |tensor: &Tensor, axis: usize| tensor.shape()[axis + 1..].iter().product::<usize>();
    let (len, mut apart) = (*path[0].output.shape().last()?, 1);
    for record in path {
        if let Rule::Op(Op::Transpose(order)) = &record.rule {
            let input = &record.inputs[0];
            let axis =
                order.iter().position(|&axis| input.shape()[axis] == len && stride(input, axis) == apart)?;
            apart = stride(&record.output, axis);
        }
    }
    Some(apart == 1)
}

fn bypass(path: &[Rc<Record>]) -> Tensor {
    path.iter().for_each(|record| record.bypassed.set(true));
    path[1..].iter().fold(path[0].inputs[0].clone(), |logits, view| match &view.rule {
        Rule::Op(op) => logits.apply(op.clone()),
        _ => unreachable!("a path holds only operations"),
    })
}
