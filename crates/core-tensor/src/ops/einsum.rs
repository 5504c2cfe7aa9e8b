//! Sums of products in Einstein's notation, as matrix products.

use std::borrow::Borrow;

use quadrel_graph::{Dims, Error, Result, Shape};
use rustc_hash::FxHashMap;

use crate::{Slice, Tensor, checked};

/// The label of the last axis that `...` stands for. Those before it count down, and letters are their own codes.
const ELIDED: usize = usize::MAX;

/// Sums of products.
impl Tensor {
    /// NumPy's `einsum`: `Tensor::einsum("bij,bjk->bik", [&a, &b])`. Operands are multiplied from left to right,
    /// each pair by one matrix product, and are transposed only where that needs it.
    pub fn einsum<T: Borrow<Self>>(equation: &str, operands: impl IntoIterator<Item = T>) -> Result<Self> {
        let operands: Vec<Self> = operands.into_iter().map(|operand| operand.borrow().clone()).collect();
        operands.iter().try_for_each(Self::check)?;
        let (terms, output) = parse(equation, &operands).map_err(|problem| {
            let specs: Vec<_> = operands.iter().map(|operand| operand.spec.to_string()).collect();
            Error::op(format_args!("einsum({equation:?}, {})", specs.join(", ")), problem)
        })?;
        let needed_after = |index: usize| -> Dims {
            terms[index + 1..].iter().flat_map(|term| &term.labels).chain(&output).copied().collect()
        };
        checked(|| {
            let mut product = terms[0].diagonal();
            for (index, term) in terms.iter().enumerate().skip(1) {
                product = product.times(term.diagonal(), &needed_after(index), &output);
            }
            Ok(product.summed_to(&output).arranged(&output))
        })
    }
}

/// A tensor with a label on each axis.
#[derive(Clone)]
struct Term {
    tensor: Tensor,
    labels: Dims,
}

/// The operands without the axes that broadcast, and the labels of the output.
fn parse(equation: &str, operands: &[Tensor]) -> Result<(Vec<Term>, Dims), String> {
    let equation = equation.replace(' ', "");
    let (inputs, output) = equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    let inputs: Vec<_> = inputs.split(',').collect();
    if inputs.len() != operands.len() {
        return Err(format!("the equation has {} operands", inputs.len()));
    }

    let (mut terms, mut lengths) = (Vec::new(), FxHashMap::default());
    for (subscripts, tensor) in inputs.iter().zip(operands) {
        let labels = labels(subscripts, |letters| tensor.rank().saturating_sub(letters))?;
        if labels.len() != tensor.rank() {
            return Err(format!("{subscripts:?} does not name the axes of {}", tensor.shape()));
        }
        for (&label, &len) in labels.iter().zip(tensor.shape()) {
            match (lengths.entry(label).or_insert(1), len) {
                (known @ 1, _) => *known = len,
                (known, _) if len == 1 || len == *known => {}
                (known, _) => return Err(format!("axes of lengths {known} and {len} have the same label")),
            }
        }
        terms.push(Term { tensor: tensor.clone(), labels });
    }

    let elided = lengths.keys().filter(|&&label| label > u8::MAX.into()).count();
    let implicit = || {
        let once = |letter: &char| letter.is_ascii_alphabetic() && equation.matches(*letter).count() == 1;
        "...".chars().chain(('A'..='z').filter(once)).collect()
    };
    let output = labels(&output.map_or_else(implicit, str::to_owned), |_| elided)?;
    if (0..output.len()).any(|at| !lengths.contains_key(&output[at]) || output[..at].contains(&output[at])) {
        return Err("the output must have distinct letters that the operands have".into());
    }
    for Term { tensor, labels } in &mut terms {
        let axes = labels.iter().zip(tensor.shape()).filter(|&(label, len)| lengths[label] == *len);
        let (kept, shape): (Dims, Dims) = axes.map(|(&label, &len)| (label, len)).unzip();
        (*tensor, *labels) = (tensor.reshaped(shape[..].into()), kept);
    }
    Ok((terms, output))
}

/// `elided` gives the number of axes that `...` stands for, from the number of letters.
fn labels(subscripts: &str, elided: impl Fn(usize) -> usize) -> Result<Dims, String> {
    let (before, after, elided) = match subscripts.split_once("...") {
        Some((before, after)) => (before, after, elided(before.len() + after.len())),
        None => (subscripts, "", 0),
    };
    if !before.bytes().chain(after.bytes()).all(|letter| letter.is_ascii_alphabetic()) {
        return Err(format!("{subscripts:?} may have only letters and one `...`"));
    }
    let middle = (0..elided).rev().map(|back| ELIDED - back);
    Ok(before.bytes().map(usize::from).chain(middle).chain(after.bytes().map(usize::from)).collect())
}

impl Term {
    /// With each label once.
    fn diagonal(&self) -> Self {
        let labels = &self.labels;
        let repeated = |axis: usize| Some((labels[..axis].iter().position(|it| *it == labels[axis])?, axis));
        let Some((first, second)) = (0..labels.len()).find_map(repeated) else { return self.clone() };
        let others = (0..labels.len()).filter(|&axis| axis != first && axis != second);
        let order: Dims = [first, second].into_iter().chain(others).collect();
        let (moved, len) = (self.tensor.transpose(&order[..]), self.tensor.shape()[first]);
        let joined = moved.reshaped(moved.shape().splice(0..2, &[len.saturating_mul(len)]));
        let tensor = joined.slice(Slice::from(..).step((len as isize).saturating_add(1)));
        Self { tensor, labels: order[1..].iter().map(|&axis| labels[axis]).collect() }.diagonal()
    }

    fn summed_to(self, needed: &[usize]) -> Self {
        let summed: Dims =
            (0..self.labels.len()).filter(|&axis| !needed.contains(&self.labels[axis])).collect();
        Self { tensor: self.tensor.sum(&summed[..]), labels: self.those(|label| needed.contains(label)) }
    }

    fn those(&self, wanted: impl Fn(&usize) -> bool) -> Dims {
        self.labels.iter().copied().filter(wanted).collect()
    }

    fn axes(&self, labels: &[usize]) -> Dims {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn lengths(&self, labels: &[usize]) -> Shape {
        self.axes(labels).iter().map(|&axis| self.tensor.shape()[axis]).collect()
    }

    fn arranged(&self, labels: &[usize]) -> Tensor {
        self.tensor.transpose(&self.axes(labels)[..])
    }

    /// As `[...batch, rows, columns]`, or with true as `[...batch, columns, rows]` if it is already.
    fn matrices(&self, batch: &[usize], rows: &[usize], columns: &[usize]) -> (Tensor, bool) {
        let in_order = |first, second| self.labels[..] == [batch, first, second].concat();
        let transposed = !in_order(rows, columns) && in_order(columns, rows);
        let sides = if transposed { [columns, rows] } else { [rows, columns] };
        let shape = [&self.lengths(batch)[..], &sides.map(|side| self.lengths(side).count())].concat();
        (self.arranged(&[batch, sides[0], sides[1]].concat()).reshaped(shape.into()), transposed)
    }

    /// The product, summed over the labels that are not `needed`, in as much of the order of `output` as is free.
    fn times(self, other: Self, needed: &[usize], output: &[usize]) -> Self {
        let mut a = self.summed_to(&[needed, &other.labels].concat());
        let mut b = other.summed_to(&[needed, &a.labels].concat());
        let first_own = output.iter().find(|label| a.labels.contains(label) != b.labels.contains(label));
        if first_own.is_some_and(|label| b.labels.contains(label)) {
            std::mem::swap(&mut a, &mut b);
        }

        let larger = if a.tensor.count() >= b.tensor.count() { &a } else { &b };
        let shared = |label: &usize| a.labels.contains(label) && b.labels.contains(label);
        let batch = larger.those(|label| shared(label) && needed.contains(label));
        let summed = larger.those(|label| shared(label) && !needed.contains(label));
        let (rows, columns) = (a.those(|label| !shared(label)), b.those(|label| !shared(label)));

        let (left, left_transposed) = a.matrices(&batch, &rows, &summed);
        let (right, right_transposed) = b.matrices(&batch, &summed, &columns);
        let product = match summed.is_empty() {
            true => left * right,
            false => left.matmul_transposed(&right, left_transposed, right_transposed),
        };
        let shape = [&a.lengths(&batch)[..], &a.lengths(&rows), &b.lengths(&columns)].concat();
        Self { tensor: product.reshaped(shape.into()), labels: [&batch[..], &rows, &columns].concat().into() }
    }
}
