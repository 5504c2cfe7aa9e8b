//! Random samples that a model accepts.

use quadrel::data::Array;
use quadrel::{Cpu, DType, Device, Error, Input, Model, Part, Rng, Spec, Targets, Tensor};

use crate::{Result, models};

/// Larger than any vocabulary, and exact as a float.
const NO_INDEX: usize = 1 << 24;
/// The end of the integers that are no indices.
const SMALL: usize = 10;

/// Floats between 0 and 1, or for an input that is looked up in an embedding, indices from 1 up.
pub fn inputs(model: &Model, rows: usize, open_length: usize) -> Result<Vec<Array>> {
    let spec = |input: &Input| {
        let sample = input.shape.iter().map(|len| len.unwrap_or(open_length));
        Spec::new([rows].into_iter().chain(sample).collect::<Vec<_>>(), input.dtype)
    };
    let specs: Vec<_> = models::inputs(model)?.iter().map(spec).collect();
    let mut has_embedding = false;
    model.walk(&mut |_, _, part| {
        has_embedding |= matches!(part, Part::Layer(it) if it.class_name() == "Embedding")
    });

    let rng = host_rng()?;
    let sample = |(index, Spec { shape, dtype, .. }): (usize, &Spec)| {
        let end = if has_embedding { vocabulary(model, &specs, index)? } else { None };
        let values = match end.or((*dtype == DType::I32).then_some(SMALL)) {
            Some(end @ 2..) => rng.integers(shape, end as i32 - 1) + 1,
            Some(_) => rng.integers(shape, 1),
            None => rng.uniform(shape),
        };
        Ok(Array::from_tensor(&values.cast(*dtype))?)
    };
    specs.iter().enumerate().map(sample).collect()
}

/// The size of the smallest embedding that an input reaches. The model itself tells, when it refuses an index.
fn vocabulary(model: &Model, specs: &[Spec], input: usize) -> Result<Option<usize>> {
    let mut end = None;
    loop {
        let largest = end.map_or(NO_INDEX, |end| end - 1);
        let filled = |(index, spec): (usize, &Spec)| {
            Tensor::full(&spec.shape, if index == input { largest as i32 } else { 0 }, model.device())
                .cast(spec.dtype)
        };
        let outputs = model.predict_all(specs.iter().enumerate().map(filled).collect::<Vec<_>>());
        match outputs.and_then(|outputs| outputs.iter().try_for_each(|it| Array::from_tensor(it).map(drop))) {
            Ok(()) => return Ok(end),
            Err(error) => match error.cause() {
                Error::IndexOutOfRange { len, .. } if (1..=largest).contains(len) => end = Some(*len),
                _ => return Err(error.into()),
            },
        }
    }
}

/// For each output that needs them, values that its loss takes.
pub fn targets(model: &Model, x: &[Array]) -> Result<Vec<Array>> {
    let rng = host_rng()?;
    let sample = |models::Output { shape, targets }: models::Output| {
        let values = match (targets, shape.last()) {
            (Targets::Classes { count: Some(count), .. }, _) => {
                let axis = shape.iter().rposition(|&len| len == count).unwrap_or_default();
                rng.integers(shape.splice(axis..axis + 1, &[]), count as i32)
            }
            (Targets::Probabilities, Some(2..)) => rng.normal(shape).softmax(-1),
            _ => rng.uniform(shape),
        };
        Ok(Array::from_tensor(&values)?)
    };
    models::trained_outputs(model, x.iter().map(Array::spec))?.into_iter().map(sample).collect()
}

fn host_rng() -> Result<Rng> {
    Ok(Rng::new(1, &Device::new(Cpu::default().threads(1)?))?)
}
