//! The operations that pick elements by their indices.

use quadrel_core_tensor::DType::I32;
use quadrel_core_tensor::{Outputs, Result, Slice, Tensor};

use super::operands::Operands;
use crate::config::{Value, unexpected};

/// Negative indices count from the end.
fn from_end(indices: &Tensor, len: usize) -> Tensor {
    let indices = indices.cast(I32);
    indices.less(0).select(&indices + len as i32, &indices)
}

pub fn take(x: &Tensor, indices: &Tensor, axis: usize) -> Tensor {
    x.gather(&from_end(indices, x.dim(axis)), axis)
}

pub fn take_along_axis(a: &Operands<'_>) -> Result<Outputs> {
    let ((x, axis), indices) = (a.along()?, a.tensor(1)?);
    let indices =
        from_end(&indices, x.dim(axis)).broadcast_to(x.shape().splice(axis..axis + 1, &[indices.dim(axis)]));
    Ok(x.take_along_axis(&indices, axis).into())
}

/// NumPy's indexing, with at most one list of indices.
pub fn get_item(a: &Operands<'_>) -> Result<Outputs> {
    let (mut x, mut axis) = (a.tensor(0)?, 0);
    let keys = a.raw("key").as_array().map_or(std::slice::from_ref(a.raw("key")), Vec::as_slice);
    let is_ellipsis = |key: &Value| key["class_name"] == "__ellipsis__";
    let is_list = |key: &&Value| key.is_array() || key["input"].is_number();
    let elided = x.rank().checked_sub(keys.iter().filter(|key| !key.is_null() && !is_ellipsis(key)).count());
    let wanted = format!("indices, slices or one list for the axes of {}", x.spec());
    let wrong = || unexpected("key", &wanted, a.raw("key"));
    let lists = keys.iter().filter(is_list).count();
    // With integers beside a list, NumPy moves the list's axis to the front.
    if elided.is_none() || lists > 1 || lists == 1 && keys.iter().any(Value::is_number) {
        return Err(wrong());
    }
    for key in keys {
        let rank = x.rank();
        let select = |slice: Slice| x.slice([vec![Slice::from(..); axis], vec![slice]].concat());
        let bound = |name: &str| key.get("config").unwrap_or(key)[name].as_i64().map(|it| it as isize);
        x = match key {
            Value::Null => x.expand_dims(axis),
            Value::Number(index) => select((index.as_i64().ok_or_else(wrong)? as isize).into()),
            key if is_ellipsis(key) => x,
            key if is_list(&key) => {
                take(&x, &Some(a.tensor_of(key)?).filter(|it| it.dtype() == I32).ok_or_else(wrong)?, axis)
            }
            Value::Object(_) => select(
                match (bound("start"), bound("stop")) {
                    (Some(start), Some(stop)) => Slice::from(start..stop),
                    (Some(start), None) => Slice::from(start..),
                    (None, Some(stop)) => Slice::from(..stop),
                    (None, None) => Slice::from(..),
                }
                .step(bound("step").unwrap_or(1)),
            ),
            _ => return Err(wrong()),
        };
        x.check()?;
        let taken = if is_ellipsis(key) { elided.unwrap_or(0) } else { usize::from(!key.is_null()) };
        axis = (axis + taken + x.rank()).saturating_sub(rank);
    }
    Ok(x.into())
}
