//! The wgpu backend as it ships, beside each alternative that its design was chosen over.

use criterion::{BatchSize, Criterion};
use quadrel::gpu::{Backing, Options, Packing, Tuning};
use quadrel::prelude::*;
use quadrel_benches::{CASES, case_name};

use crate::{bench, bytes, flops};

type Ops = fn(&Tensor) -> Tensor;

pub fn run(criterion: &mut Criterion) -> Result<()> {
    let hardware = Wgpu::is_hardware(&Wgpu::open(Options::default())?.adapter_info());
    let other = if hardware { Tuning::Software } else { Tuning::Hardware };
    let variants = [
        ("default", Options::default()),
        ("unpacked", Options { packing: Packing::Never, ..Options::default() }),
        ("buffers", Options { backing: Backing::Buffer, ..Options::default() }),
        ("not lazy", Options { packing: Packing::AroundEveryProgram, ..Options::default() }),
        ("the other tuning", Options { tuning: Some(other), ..Options::default() }),
    ];
    let devices = variants.into_iter().map(|(name, options)| Ok((name, Device::new(Wgpu::open(options)?))));
    let devices = devices.collect::<Result<Vec<_>>>()?;
    eprintln!("Measuring {}", devices[0].1);

    // Each round has one submission, and waits for the device off the clock.
    let x = Tensor::ones([4, 4], &devices[0].1);
    bench(criterion, "host's share of 256 eager adds", "default", None, |bencher| {
        bencher.iter_batched(
            || x.to_vec::<f32>(),
            |_| (0..256).for_each(|_| drop(&x + &x)),
            BatchSize::PerIteration,
        );
    });

    let eager: [(&str, usize, _, Ops); 4] = [
        ("add, 4x4", 4, None, |x| x + x),
        ("8 elementwise ops, 1024x1024", 1024, bytes(8 << 22), |x| {
            (0..4).fold(x.clone(), |y, _| (y * 0.5).relu())
        }),
        ("4 matmuls, 256x256", 256, flops(8 << 24), |x| (0..4).fold(x.clone(), |y, _| y.matmul(x))),
        ("matmul, 1024x1024", 1024, flops(2 << 30), |x| x.matmul(x)),
    ];
    for (name, side, work, ops) in eager {
        for (variant, device) in &devices {
            let x = Rng::new(0, device)?.normal([side, side]) / side as f32;
            let marker = Tensor::zeros([8], device);
            bench(criterion, name, variant, work.clone(), |bencher| {
                // The queue runs in order, so reading anything waits for all before it.
                bencher.iter(|| (ops(&x), marker.to_vec::<f32>().expect("the device works")));
            });
        }
    }

    if hardware {
        limits(criterion, &devices)?;
    }

    for case @ (workload, rows, train) in CASES {
        // A software adapter takes seconds over each step of the others.
        let small = ["tabular", "mlp", "convnet"].contains(&workload.name);
        for (variant, device) in &devices[..if small { devices.len() } else { 1 }] {
            let (mut model, batch) = (workload.build(device)?, workload.batch(rows)?);
            bench(criterion, &case_name(case), variant, None, |bencher| {
                bencher.iter(|| batch.step(&mut model, train).expect("the batch is valid"));
            });
        }
    }
    Ok(())
}

/// What `benches/peers/cuda_limits.py` measures too. Several calls share each wait for the device.
fn limits(criterion: &mut Criterion, devices: &[(&str, Device)]) -> Result<()> {
    const SIDE: usize = 4096;
    const CALLS: usize = 8;
    let moved = bytes(CALLS * 2 * SIDE * SIDE * size_of::<f32>());
    let cases: [(&str, _, Ops); 2] = [
        ("matmul, 4096x4096", flops(CALLS * 2 * SIDE.pow(3)), |x| x.matmul(x)),
        ("fused chain, 4096x4096", moved, |x| (0..4).fold(x.clone(), |y, _| (y * 0.5).relu())),
    ];
    for (name, work, ops) in cases {
        for (variant, device) in devices {
            let (x, marker) = (Rng::new(0, device)?.normal([SIDE, SIDE]), Tensor::zeros([8], device));
            let function = traced(|[x]| Ok([ops(x)]));
            bench(criterion, name, variant, work.clone(), |bencher| {
                bencher.iter(|| {
                    (0..CALLS).for_each(|_| drop(function.call([&x]).expect("the device works")));
                    marker.to_vec::<f32>()
                });
            });
        }
    }
    Ok(())
}
