//! Which keys each query sees.

use quadrel_core_tensor::{Attend, DType, Device, Result, Rng, Tensor};

use super::folding::Folding;

/// Its masks stay apart, so that none is larger than it has to be.
pub struct Visibility {
    lengths: [usize; 2],
    device: Device,
    causal: bool,
    /// The first query's position among the keys, if that is not 0.
    start: Option<Tensor>,
    /// Each broadcasts to `[batch, heads, queries, keys]`.
    masks: Vec<Tensor>,
}

impl Visibility {
    pub fn new(folding: &Folding, causal: bool, device: &Device) -> Result<Self> {
        if causal {
            folding.expect_one_axis("use_causal_mask")?;
        }
        Ok(Self {
            lengths: folding.lengths(),
            device: device.clone(),
            causal,
            start: None,
            masks: Vec::new(),
        })
    }

    /// The same, for queries that come after `start` keys. The kernels' own causal mask knows of no such offset.
    pub fn after(mut self, start: &Tensor) -> Self {
        self.start = Some(start.clone());
        self.masks.extend(self.earlier());
        Self { causal: false, ..self }
    }

    /// Where `[batch, queries]` is false, a query sees nothing.
    pub fn mask_queries(&mut self, mask: &Tensor) {
        self.masks.push(mask.reshape([mask.dim(0), 1, mask.dim(1), 1]));
    }

    /// Where `[batch, keys]` is false, a key is hidden.
    pub fn mask_keys(&mut self, mask: &Tensor) {
        self.masks.push(mask.reshape([mask.dim(0), 1, 1, mask.dim(1)]));
    }

    pub fn mask_pairs(&mut self, mask: Tensor) {
        self.masks.push(mask);
    }

    /// Hides the keys that are this far from a query, or further.
    pub fn mask_beyond(&mut self, distance: usize) {
        if self.lengths.iter().any(|&len| len > distance) {
            self.masks.push(self.distances().abs().less(distance as i32));
        }
    }

    /// With dropout if there is a generator.
    pub fn attend(&self, dropout: f32, rng: Option<&Rng>) -> Attend {
        let attend = rng.map_or_else(Attend::new, |rng| Attend::new().dropout(dropout, rng));
        self.masks.iter().fold(attend.causal(self.causal), Attend::mask)
    }

    /// The probabilities for `[batch, heads, queries, keys]` scores. A query that sees no key gets zeros.
    pub fn softmax(&self, scores: Tensor) -> Tensor {
        const HIDDEN: f32 = -1e9;

        let Some(visible) = all_of(self.masks.iter().cloned().chain(self.earlier())) else {
            return scores.softmax(-1);
        };
        visible.select(visible.select(scores, HIDDEN).softmax(-1), 0.0)
    }

    /// Whether each query sees a key, as a mask that broadcasts to `[batch, heads, queries, 1]`. `None` if all do.
    pub fn sighted(&self) -> Option<Tensor> {
        let (of_queries, of_keys): (Vec<_>, Vec<_>) =
            self.masks.iter().cloned().partition(|it| it.dim(3) == 1);
        let sees_a_key = all_of(of_keys).map(|visible| match self.causal {
            false => visible.any_keep_dims(-1),
            true if visible.dim(2) > 1 => {
                self.earlier().into_iter().fold(visible, |a, b| a & b).any_keep_dims(-1)
            }
            // The first key that is not padding decides, which takes no [queries, keys] work.
            true => {
                let leading =
                    visible.cast(DType::F32).cumsum(-1).equal(0.0).cast(DType::I32).sum_keep_dims(-1);
                leading.less_equal(self.positions(0).minimum(self.lengths[1] as i32 - 1))
            }
        });
        all_of(of_queries.into_iter().chain(sees_a_key))
    }

    fn earlier(&self) -> Option<Tensor> {
        self.causal.then(|| self.distances().greater_equal(0))
    }

    fn distances(&self) -> Tensor {
        self.start.iter().fold(self.positions(0), |queries, start| queries + start) - self.positions(1)
    }

    /// Of the queries for 0, and of the keys for 1.
    fn positions(&self, side: usize) -> Tensor {
        let mut shape = [1; 4];
        shape[2 + side] = self.lengths[side];
        Tensor::arange(self.lengths[side], &self.device).reshape(shape)
    }
}

fn all_of(masks: impl IntoIterator<Item = Tensor>) -> Option<Tensor> {
    masks.into_iter().reduce(|all, mask| all & mask)
}
