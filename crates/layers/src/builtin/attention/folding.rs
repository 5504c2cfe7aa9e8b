//! Attention over any axes, as attention over one.

use quadrel_core_tensor::{Error, Result, Shape, Tensor};

use crate::expect;
use crate::masks::covering;

/// Merges the axes that are attended over into one, and the others before the features into the batch.
pub struct Folding {
    /// The axes that join the batch, and then those attended over.
    order: Vec<usize>,
    batch: Shape,
    queries: Shape,
    keys: Shape,
}

impl Folding {
    /// By default all axes between the batch and the features are attended over.
    pub fn new([query, value, key]: [&Tensor; 3], axes: Option<&[isize]>) -> Result<Self> {
        [query, value, key].iter().try_for_each(|x| expect::floats(x, 3.., "batch, ..., steps, features"))?;
        let last = query.rank() - 1;
        let attended = match axes {
            Some(axes) => {
                axes.iter().map(|&axis| expect::feature_axis(query, "attention_axes", axis)).collect()
            }
            None => Ok((1..last).collect::<Vec<_>>()),
        }?;
        let mut order: Vec<_> = (0..last).filter(|axis| !attended.contains(axis)).collect();
        let wanted = format_args!("distinct axes of {} between the batch and the features", query.shape());
        let valid = !attended.is_empty() && order.len() + attended.len() == last;
        expect::that(valid, "attention_axes", wanted, axes.unwrap_or_default())?;

        let lengths =
            |x: &Tensor, axes: &[usize]| axes.iter().map(|&axis| x.shape()[axis]).collect::<Shape>();
        let batch = lengths(query, &order);
        if value.rank() != query.rank() || lengths(value, &order) != batch || value.shape()[1..].contains(&0)
        {
            let wanted =
                format_args!("some steps, with the rank and the batch of the query {}", query.shape());
            return Err(Error::argument("value", wanted, value.shape()));
        }
        if key.shape()[..key.rank() - 1] != value.shape()[..last] {
            let wanted = format_args!("one for each step of the value {}", value.shape());
            return Err(Error::argument("key", wanted, key.shape()));
        }
        order.extend(&attended);
        Ok(Self { order, batch, queries: lengths(query, &attended), keys: lengths(value, &attended) })
    }

    /// The same, for keys that lie in a cache of this capacity.
    pub fn cached(self, capacity: usize) -> Result<Self> {
        expect::lengths("cache_capacity", &[capacity])?;
        self.expect_one_axis("cache_capacity")?;
        Ok(Self { keys: [capacity].into(), ..self })
    }

    /// The numbers of queries and of keys.
    pub fn lengths(&self) -> [usize; 2] {
        [self.queries.count(), self.keys.count()]
    }

    /// Fails unless positions have an order, as `option` needs.
    pub fn expect_one_axis(&self, option: &str) -> Result<()> {
        expect::that(self.queries.rank() == 1, option, "attention over 1 axis", self.queries.rank())
    }

    /// `[batch, steps, ...]`, from a tensor with an input's leading axes.
    pub fn fold(&self, x: &Tensor) -> Tensor {
        let x = permuted(x, &self.order);
        let steps = x.shape()[self.batch.rank()..self.order.len()].iter().product();
        x.reshape(&x.shape().splice(0..self.order.len(), &[self.batch.count(), steps]))
    }

    /// Undoes [`fold`](Self::fold) for a tensor with a step for each query.
    pub fn unfold(&self, y: &Tensor) -> Tensor {
        let mut inverse: Vec<_> = (0..self.order.len()).collect();
        inverse.sort_by_key(|&axis| self.order[axis]);
        permuted(&y.reshape([&self.batch, &self.queries, &y.shape()[2..]].concat()), &inverse)
    }

    /// The padding mask of an input, as `[batch, steps]`.
    pub fn padding(&self, x: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let positions = &x.shape()[..self.order.len()];
        let wanted = format_args!("one for the steps of {}, not its features", x.shape());
        expect::that(mask.rank() <= positions.len(), "mask", wanted, format_args!("{}", mask.shape()))?;
        Ok(self.fold(&covering(mask, positions.len()).broadcast_to(positions)))
    }

    /// The shape that Keras gives to scores, with `heads` between the batch and the queries.
    pub fn scores(&self, heads: &[usize]) -> Shape {
        [&self.batch, heads, &self.queries, &self.keys].concat().into()
    }

    /// A mask of the scores, as one that broadcasts to `[batch, heads, queries, keys]`. The axes that it lacks are
    /// those just before the queries'.
    pub fn pairs(&self, mask: &Tensor, heads: usize) -> Result<Tensor> {
        let scores = self.scores(&[heads]);
        let padded = || {
            let at = mask.rank().checked_sub(2 * self.queries.rank())?;
            let padded = mask.shape().splice(at..at, &vec![1; scores.rank().checked_sub(mask.rank())?]);
            (padded.broadcast(&scores)? == scores).then_some(padded)
        };
        let wanted = format_args!("[batch, queries, keys], or one that broadcasts to {scores}");
        let padded = padded().ok_or_else(|| Error::argument("attention_mask", wanted, mask.shape()))?;

        let (mut rest, mut spread, mut folded) = (&padded[..], Vec::new(), Vec::new());
        for group in [&self.batch, &[heads][..], &self.queries, &self.keys] {
            let own = rest.split_off(..group.len()).unwrap_or_default();
            let lengths = if own.iter().all(|&len| len == 1) { own } else { group };
            spread.extend(lengths);
            folded.push(lengths.iter().product::<usize>());
        }
        Ok(mask.reshape(&padded).broadcast_to(spread).reshape(folded))
    }
}

/// Reorders the leading axes.
fn permuted(x: &Tensor, order: &[usize]) -> Tensor {
    if order.is_sorted() {
        return x.clone();
    }
    x.transpose(&order.iter().copied().chain(order.len()..x.rank()).collect::<Vec<_>>()[..])
}
