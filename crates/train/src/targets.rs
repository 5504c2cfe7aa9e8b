//! Lines targets up with predictions. Nothing broadcasts: `[n]` against `[n, 1]` would give `[n, n]`.

use quadrel_core_tensor::{DType, Error, Result, Shape, Tensor};

/// `targets` as floats of the predictions' shape. A last axis of length 1 may be missing on either side.
pub fn dense(targets: &Tensor, predictions: &Tensor) -> Result<Tensor> {
    if !differs_by_unit_axis(targets.shape(), predictions.shape()) {
        return Err(Error::argument(
            "y",
            format_args!("shape {}, like the output", predictions.shape()),
            targets.shape(),
        ));
    }
    Ok(targets.cast(DType::F32).reshape(predictions.shape()))
}

/// `labels` as one class index for each row of the predictions.
pub fn sparse(labels: &Tensor, predictions: &Tensor) -> Result<Tensor> {
    let rows = Shape::from(predictions.shape().split_last().map_or(&[][..], |(_, rows)| rows));
    if labels.dtype() == DType::Bool || !differs_by_unit_axis(labels.shape(), &rows) {
        let hint = if labels.shape() == predictions.shape() {
            "; one-hot labels go with `CategoricalCrossentropy`"
        } else {
            ""
        };
        return Err(Error::argument(
            "y",
            format_args!("i32{rows}, one class for each row"),
            format_args!("{}{hint}", labels.spec()),
        ));
    }
    Ok(labels.cast(DType::I32).reshape(&rows))
}

fn differs_by_unit_axis(a: &[usize], b: &[usize]) -> bool {
    a == b || a.strip_suffix(&[1]) == Some(b) || b.strip_suffix(&[1]) == Some(a)
}

/// Checks every value, and names the row of the first that is not `valid`.
pub fn check_values(
    labels: &Tensor,
    wanted: std::fmt::Arguments<'_>,
    valid: impl Fn(f64) -> bool,
) -> Result<()> {
    fn first_invalid<T: Copy + Into<f64>>(values: &[T], valid: impl Fn(f64) -> bool) -> Option<(usize, T)> {
        values.iter().copied().enumerate().find(|&(_, value)| !valid(value.into()))
    }
    let invalid =
        match labels.dtype() {
            DType::F32 => labels
                .read(|values| first_invalid::<f32>(values, valid).map(|(at, it)| (at, it.to_string())))?,
            DType::I32 => labels
                .read(|values| first_invalid::<i32>(values, valid).map(|(at, it)| (at, it.to_string())))?,
            DType::Bool => None,
        };
    invalid.map_or(Ok(()), |(position, value)| {
        let row = position / labels.shape().iter().skip(1).product::<usize>();
        Err(Error::argument("y", wanted, format_args!("{value} in row {row}")))
    })
}
