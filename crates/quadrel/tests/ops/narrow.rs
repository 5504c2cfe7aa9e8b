//! Half-precision and eight-bit tensors, and products of narrow factors.

use quadrel::prelude::*;
use quadrel::{Padding, Slice, Window, bf16, f16, with_factors};

use crate::harness::{DEVICES, Host, check};
use crate::support::{assert_close, assert_mentions, assert_within, device, on_gpu, values};

const HALVES: [DType; 2] = [DType::F16, DType::BF16];

/// Few of their bits are used, so that sums and products of them are exact in any type and order.
fn whole(shape: &[usize], dtype: DType, limit: f64, seed: u32) -> Host {
    Host { dtype, ..Host::new(shape, DType::I32, -limit..limit + 1.0, seed) }
}

#[test]
fn casts_round_to_the_nearest_with_ties_to_even() {
    let mut edges =
        vec![0.0, f64::INFINITY, f64::NAN, 65_504.0, 65_519.9, 65_520.0, f32::MAX.into(), 127.9, 300.0];
    // Halfway between two halves, and beside that, among normal and subnormal ones.
    for (exponent, steps) in [(-11, 2048), (-8, 256), (-25, 0), (-25, 2040)] {
        edges.extend(
            (0..32).map(|quarter| (f64::from(steps) + f64::from(quarter) / 4.0) * 2f64.powi(exponent)),
        );
    }
    edges.extend(edges.clone().iter().map(|edge| -edge));
    let x = Host { shape: vec![edges.len()], dtype: DType::F32, values: edges };
    for to in [DType::F16, DType::BF16, DType::I8] {
        check(&format!("to {to}"), std::slice::from_ref(&x), 0.0, |x| x[0].cast(to));
        for next in [DType::F32, DType::F16, DType::BF16, DType::I32, DType::I8, DType::Bool] {
            check(&format!("{to} to {next}"), std::slice::from_ref(&x), 0.0, |x| x[0].cast(to).cast(next));
        }
    }
}

#[test]
fn narrow_tensors_move_and_compute() {
    for dtype in [DType::F16, DType::BF16, DType::I8] {
        let inputs =
            [whole(&[5, 1300], dtype, 9.0, 1), whole(&[1300], dtype, 20.0, 2), Host::indices(&[3], 5, 3)];
        let ops: [fn(&[Tensor]) -> Tensor; 8] = [
            |x| (&x[0] * &x[1] + 3).abs(),
            |x| x[0].t().slice(Slice::from(..).step(-3)),
            |x| Tensor::concat([&x[0], &x[0].flip(0)], 1).unwrap(),
            |x| x[0].gather(&x[2], 0),
            |x| x[0].scatter_add(&x[2], &x[0].slice(..3), 0),
            |x| x[0].greater(&x[1]).select(&x[0], 7),
            |x| x[0].sum(1),
            |x| x[0].argmax(1),
        ];
        for (index, op) in ops.into_iter().enumerate() {
            check(&format!("{dtype} op {index}"), &inputs, 0.0, op);
        }
    }
}

#[test]
fn sums_of_halves_accumulate_in_f32() {
    for dtype in HALVES {
        let ones = Tensor::ones([8192], &device()).cast(dtype);
        assert_eq!(ones.sum(..).dtype(), dtype);
        assert_close(&ones.sum(..), &[8192.0]);
        assert_close(&ones.matmul(&ones), &[8192.0]);
    }
}

#[test]
fn halves_have_gradients_of_their_own_type() -> Result<()> {
    let x = Tensor::new([[1.0, -2.0], [3.0, 0.5]], &device());
    let loss = |x: &Tensor| Ok((x.matmul(x).maximum(0.0).t() * 0.5).max(1).sum(..));
    for dtype in HALVES {
        let slope = grad(&x.cast(dtype), loss)?;
        assert_eq!((slope.dtype(), values(&slope)), (dtype, values(&grad(&x, loss)?)));
        assert_eq!(values(&grad(&x, |x| loss(&x.cast(dtype)))?), values(&slope));
    }
    Ok(())
}

#[test]
fn halves_are_read_shown_and_never_mixed_silently() -> Result<()> {
    let x = Tensor::new([f16::from_f32(1.5), f16::MAX], &device());
    assert_eq!((x.to_string(), x.device().memory().live_bytes), ("f16[2] [    1.5, 65504.0]".into(), 4));
    assert_eq!(x.cast(DType::BF16).to_vec::<bf16>()?, [1.5, 65_536.0].map(bf16::from_f32));
    assert_mentions(checked(|| Ok(&x + x.cast(DType::F32))), &["f16[2]", "f32[2]", "cast"]);
    assert_mentions(checked(|| Ok(x.gather(&x, 0))), &["indices must be i32"]);
    Ok(())
}

#[test]
fn products_of_narrow_factors_are_exact_on_what_those_hold() {
    // Each backend keeps `f32` for the type that is left out.
    let other = if on_gpu() { (DType::F16, 11.0) } else { (DType::I8, 127.0) };
    for (dtype, limit) in [(DType::BF16, 11.0), other] {
        for (batch, m, k, n) in
            [(1, 1, 35, 70), (1, 53, 129, 33), (3, 9, 64, 100), (1, 7, 4500, 40), (1, 5, 3, 2)]
        {
            let layouts = [(false, false), (true, true), (true, false), (false, true)];
            for (lhs, rhs) in layouts.into_iter().take(if on_gpu() { 2 } else { 4 }) {
                let shape = |sides: [usize; 2], flipped| {
                    let sides = if flipped { [sides[1], sides[0]] } else { sides };
                    [&[batch][..usize::from(batch > 1)], &sides].concat()
                };
                let inputs = [
                    whole(&shape([m, k], lhs), DType::F32, limit, 1),
                    whole(&shape([k, n], rhs), DType::F32, limit, 2),
                ];
                check(&format!("{dtype} {m}x{k}x{n} {lhs} {rhs}"), &inputs, 0.0, |x| {
                    with_factors(dtype, || x[0].matmul_transposed(&x[1], lhs, rhs))
                });
            }
        }
    }
}

#[test]
fn convolutions_of_narrow_factors_are_exact_on_what_those_hold() {
    // Winograd's transforms, which a level without the instructions takes, would round.
    let window = Window::new().padding(Padding::Same).strides([2]);
    let inputs = [whole(&[1, 5, 6, 33], DType::F32, 2.0, 1), whole(&[2, 3, 33, 35], DType::F32, 2.0, 2)];
    for dtype in HALVES {
        let conv = |x: &Tensor, kernel: &Tensor| with_factors(dtype, || x.conv(kernel, &window));
        check("forward", &inputs, 0.0, |x| conv(&x[0], &x[1]).relu().max_pool([2], &Window::new()));
        check("input", &inputs, 0.0, |x| grad(&x[0], |image| Ok(conv(image, &x[1]).relu().sum(..))).unwrap());
        check("kernel", &inputs, 0.0, |x| {
            grad(&x[1], |kernel| Ok(conv(&x[0], kernel).relu().sum(..))).unwrap()
        });
    }
}

#[test]
fn narrow_factors_are_rounded_or_kept_and_hide_no_nan() {
    for [device, _] in DEVICES.iter() {
        let (a, mut b) = (Host::floats(&[20, 70], 1), Host::floats(&[70, 50], 2));
        // One whose payload would carry into its sign if it were rounded.
        b.values[7] = f32::from_bits(0x7fff_ffff).into();
        let (a, b) = (a.on(device), b.on(device));
        for dtype in HALVES {
            let got = values(&with_factors(dtype, || a.matmul(&b)));
            let rounded = |x: &Tensor| x.cast(dtype).cast(DType::F32);
            let want = if got[0] == values(&a.matmul(&b))[0] {
                a.matmul(&b)
            } else {
                rounded(&a).matmul(&rounded(&b))
            };
            assert_within(&got, &values(&want), 0.0, 2e-5, &format!("{dtype} on {device}"));
            assert!(got[7].is_nan());
        }
    }
}
