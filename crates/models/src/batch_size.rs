//! Chooses how many rows inference takes at once: enough to hide the cost of a call, and few enough to bound
//! its memory.

use parking_lot::Mutex;
use quadrel_core_tensor::{Spec, Tensor, infer_largest_value};

use crate::Model;
use crate::batches::Samples;

/// Keras's default, for `fit` and for inference.
pub const DEFAULT_ROWS: usize = 32;
const MAX_ROWS: usize = 1024;
const INPUT_BYTES: usize = 2 << 20;
/// For the largest value that the model computes. Only a few that large live at once.
const VALUE_BYTES: usize = 64 << 20;

/// Remembers its last answer, since it takes a trace to find.
#[derive(Default)]
pub struct BatchSizer(Mutex<Option<Choice>>);

struct Choice {
    inputs: Vec<Spec>,
    nodes: usize,
    rows: usize,
}

impl Model {
    pub(crate) fn inference_rows(&self, samples: &Samples<&Tensor>) -> usize {
        let nodes = self.container().map_or(0, |container| container.topology().nodes.len());
        let alike = |(spec, input): (&Spec, &&Tensor)| spec.shape[1..] == input.shape()[1..];
        if let Some(known) = &*self.batch_sizer.0.lock()
            && (known.nodes, known.inputs.len()) == (nodes, samples.layout.inputs)
            && known.inputs.iter().zip(samples.inputs()).all(alike)
        {
            return known.rows;
        }
        // Each row has states of its own, which smaller batches would pass on to other rows.
        if self.is_stateful() {
            return samples.rows;
        }

        let inputs = |rows: usize| samples.specs(rows)[..samples.layout.inputs].to_vec();
        // A mistake is left for the real call to report.
        let Ok(value_bytes) =
            infer_largest_value(&inputs(DEFAULT_ROWS), self.device(), |x| self.call(x, false))
        else {
            return DEFAULT_ROWS;
        };
        let input_bytes: usize = inputs(1).iter().map(Spec::bytes).sum();
        let rows = (INPUT_BYTES / input_bytes.max(1)).clamp(DEFAULT_ROWS, MAX_ROWS);
        let rows = rows.min(VALUE_BYTES / (value_bytes / DEFAULT_ROWS).max(1)).max(1);
        *self.batch_sizer.0.lock() = Some(Choice { inputs: inputs(1), nodes, rows });
        rows
    }
}
