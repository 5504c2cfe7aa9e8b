//! The types that take fewer than 32 bits in memory, and how the interpreter sees them.

use std::slice;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use quadrel_graph::{DType, Scalar};

/// An element as the interpreter holds it.
pub fn word(value: Scalar) -> u32 {
    if value.dtype() == DType::Bool { (value.bits() as f32).to_bits() } else { value.widened().bits() }
}

/// Converts the `to.len()` elements that lie `step` apart from `from` on.
///
/// # Safety
/// They are readable, and of this type.
#[inline(always)]
pub unsafe fn widen(dtype: DType, from: *const u8, step: isize, to: &mut [u32]) {
    macro_rules! each {
        ($type:ty, $word:expr) => {{
            let (from, words) = (from.cast::<$type>(), to.iter_mut().enumerate());
            // Apart, so that the common case vectorizes.
            if step == 1 {
                for (index, to) in words {
                    *to = $word(*from.add(index));
                }
            } else {
                for (index, to) in words {
                    *to = $word(*from.offset(index as isize * step));
                }
            }
        }};
    }
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::F16 if step == 1 => slice::from_raw_parts(from.cast::<f16>(), to.len())
                .convert_to_f32_slice(bytemuck::cast_slice_mut(to)),
            DType::F16 => each!(f16, |half: f16| half.to_f32().to_bits()),
            DType::BF16 => each!(u16, |upper| u32::from(upper) << 16),
            DType::I8 => each!(i8, |byte| i32::from(byte).cast_unsigned()),
            DType::Bool => each!(u8, |byte| f32::from(byte).to_bits()),
            DType::F32 | DType::I32 => unreachable!("words are read as they are"),
        }
    }
}

/// The reverse of [`widen`], for values that the type holds exactly.
///
/// # Safety
/// As many elements are writable at `to`.
pub unsafe fn narrow(dtype: DType, from: &[u32], to: *mut u8) {
    macro_rules! each {
        ($convert:expr) => {
            slice::from_raw_parts_mut(to.cast(), from.len())
                .iter_mut()
                .zip(from)
                .for_each(|(to, &word)| *to = $convert(word))
        };
    }
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::F16 => slice::from_raw_parts_mut(to.cast::<f16>(), from.len())
                .convert_from_f32_slice(bytemuck::cast_slice(from)),
            DType::BF16 => each!(|word: u32| bf16::from_bits((word >> 16) as u16)),
            DType::I8 => each!(|word: u32| word as u8),
            DType::Bool => each!(|word: u32| u8::from(word != 0)),
            DType::F32 | DType::I32 => unreachable!("words are written as they are"),
        }
    }
}

/// Rounds floats to the nearest that an `f16` holds.
///
/// # Safety
/// There are `len` of them.
pub unsafe fn round_to_f16(values: *mut f32, _: *const f32, len: usize) {
    let mut halves = [f16::ZERO; 256];
    // SAFETY: the caller's promise.
    for values in unsafe { slice::from_raw_parts_mut(values, len) }.chunks_mut(halves.len()) {
        let halves = &mut halves[..values.len()];
        halves.convert_from_f32_slice(values);
        halves.convert_to_f32_slice(values);
    }
}
