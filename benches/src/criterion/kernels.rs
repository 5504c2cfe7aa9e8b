//! Kernels against the machine's peak. A lost `#[inline(always)]` fails no test, but shows here.

use std::hint::black_box;
use std::thread;

use criterion::Criterion;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use quadrel::prelude::*;

use crate::{bench, bytes, flops};

/// Enough independent sums to fill the pipelines, and few enough to fit 16 registers.
const CHAINS: usize = 12;
const ROUNDS: usize = 2_000_000;

pub fn run(criterion: &mut Criterion) -> Result<()> {
    peak(criterion);
    let rng = rng(0)?;
    let squares =
        [256, 512, 1024, 2048].into_iter().flat_map(|side| [0, 1, 2, 3].map(|layout| ([side; 3], layout)));
    let others = [[1, 2048, 2048], [7, 1000, 300], [301, 211, 97], [4096, 64, 64], [1000, 1000, 10]]
        .map(|dims| (dims, 0));
    let narrow = [[4096, 64, 1], [1000, 1000, 3]].into_iter().flat_map(|dims| [(dims, 0), (dims, 2)]);
    for ([m, k, n], layout) in squares.chain(others).chain(narrow) {
        let (left, right) = (layout & 2 != 0, layout & 1 != 0);
        let a = rng.normal(if left { [k, m] } else { [m, k] });
        let b = rng.normal(if right { [n, k] } else { [k, n] });
        let name = format!("{m}x{k}x{n} {}", ["NN", "NT", "TN", "TT"][layout]);
        bench(criterion, "matmul", &name, flops(2 * m * k * n), |bencher| {
            bencher.iter(|| a.matmul_transposed(&b, left, right))
        });
    }

    let x = rng.normal([256, 1024]);
    type Chain = fn(&Tensor) -> Tensor;
    let chains: [(&str, Chain); 4] = [
        ("gelu", |x| Gelu.apply(x)),
        ("polynomial", |x| ((x * 0.5 + 1.0) * x - 2.0) * x + 3.0),
        ("layer norm", |x| (x - x.mean_keep_dims(-1)) * (x.variance_keep_dims(-1) + 1e-5).rsqrt()),
        ("sum of squares", |x| x.square().sum(..)),
    ];
    for (name, chain) in chains {
        let fused = traced(|[x]| Ok([chain(x)]));
        bench(criterion, "fused", &format!("{name}, 256x1024"), bytes(x.spec().bytes()), |bencher| {
            bencher.iter(|| fused.call([&x]))
        });
    }
    Ok(())
}

/// Multiply-adds on registers alone, on every core.
fn peak(criterion: &mut Criterion) {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let work = || dispatch!(Level::new(), simd => multiply_adds(simd));
    bench(criterion, "peak", "f32 multiply-add", flops(threads * work()), |bencher| {
        bencher.iter(|| {
            thread::scope(|scope| {
                (1..threads).for_each(|_| _ = scope.spawn(work));
                work()
            })
        });
    });
}

/// Returns the number of floating-point operations done.
#[inline(always)]
fn multiply_adds<S: Simd>(simd: S) -> usize {
    let factor = S::f32s::splat(simd, black_box(0.5));
    let mut sums = black_box([factor; CHAINS]);
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = factor.mul_add(factor, *sum);
        }
    }
    black_box(sums);
    2 * S::f32s::LEN * CHAINS * ROUNDS
}
