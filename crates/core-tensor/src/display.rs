//! Prints tensors as NumPy does: aligned, and with the middle of long axes left out.

use std::fmt::{self, Write};

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use quadrel_graph::{DType, Result};

use crate::{Element, Tensor};

/// Tensors with more elements than this are abbreviated.
const FULL_LIMIT: usize = 200;
/// What is kept at each end of an abbreviated axis.
const EDGE: usize = 3;

/// The type and shape, then the values. `{:.2}` sets the number of decimals.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let precision = f.precision();
        let body = match self.dtype() {
            DType::F32 => self.render(|values: &[f32]| floats(values, precision)),
            DType::F16 => self.render(|values: &[f16]| floats(&values.to_f32_vec(), precision)),
            DType::BF16 => self.render(|values: &[bf16]| floats(&values.to_f32_vec(), precision)),
            DType::I8 => self.render(|values: &[i8]| values.iter().map(i8::to_string).collect()),
            DType::I32 => self.render(|values: &[i32]| values.iter().map(i32::to_string).collect()),
            DType::Bool => self.render(|values: &[bool]| values.iter().map(bool::to_string).collect()),
        };
        match body {
            Ok(body) => write!(f, "{}{}{body}", self.spec, if body.contains('\n') { '\n' } else { ' ' }),
            Err(error) => write!(f, "{} <{error}>", self.spec),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Tensor {
    fn render<T: Element>(&self, format: impl Fn(&[T]) -> Vec<String>) -> Result<String> {
        if self.count() == 0 {
            return self.check().map(|()| "[]".into());
        }
        let abbreviate = self.count() > FULL_LIMIT;
        let (mut outline, mut positions) = (String::new(), Vec::new());
        lay_out(self.shape(), 0, 0, abbreviate, &mut outline, &mut positions);
        let shown: Vec<T> =
            self.read(|values| positions.iter().map(|&position| values[position]).collect())?;

        let cells = format(&shown);
        let width = cells.iter().map(String::len).max().unwrap_or(0);
        let mut cells = cells.iter();
        let mut body = String::new();
        for between in outline.split(CELL) {
            body += between;
            if let Some(cell) = cells.next() {
                write!(body, "{cell:>width$}").expect("writing to a string cannot fail");
            }
        }
        Ok(body)
    }
}

const CELL: char = '#';

/// Appends the brackets and separators of a block, with a [`CELL`] and a position for each element shown.
fn lay_out(
    dims: &[usize],
    depth: usize,
    block: usize,
    abbreviate: bool,
    outline: &mut String,
    positions: &mut Vec<usize>,
) {
    let Some((&len, inner)) = dims.split_first() else {
        positions.push(block);
        return outline.push(CELL);
    };
    let separator = match inner.len() {
        0 => ", ".into(),
        rank => format!(",{}{}", "\n".repeat(rank.min(2)), " ".repeat(depth + 1)),
    };
    let skipped = if abbreviate && len > 2 * EDGE { EDGE..len - EDGE } else { len..len };
    outline.push('[');
    for index in (0..skipped.start).chain(skipped.end..len) {
        if index > 0 {
            outline.push_str(&separator);
        }
        if index == skipped.end {
            outline.push_str(&format!("...{separator}"));
        }
        lay_out(inner, depth + 1, block * len + index, abbreviate, outline, positions);
    }
    outline.push(']');
}

/// All in one notation, with the fewest decimals, up to four, that lose nothing.
fn floats(values: &[f32], precision: Option<usize>) -> Vec<String> {
    let finite = || values.iter().filter(|value| value.is_finite());
    if precision.is_none() && finite().any(|&value| value != 0.0 && !(1e-4..1e8).contains(&value.abs())) {
        return values.iter().map(|value| format!("{value:.3e}")).collect();
    }
    let decimals = |value: &f32| value.to_string().split_once('.').map_or(0, |(_, decimals)| decimals.len());
    let precision = precision.unwrap_or_else(|| finite().map(decimals).max().unwrap_or(0).clamp(1, 4));
    values.iter().map(|value| format!("{value:.precision$}")).collect()
}
