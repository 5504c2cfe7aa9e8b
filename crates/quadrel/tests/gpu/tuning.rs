//! The kernels for each kind of adapter give the same results, on whichever adapter they run.

use quadrel::gpu::Tuning;
use quadrel::prelude::*;
use quadrel::{Padding, Window};

use crate::support::bits;
use crate::{Gpu, assert_like_cpu, gpu, with_gradients};

fn plan(x: [&Tensor; 2], op: impl Fn(&Tensor, &Tensor) -> Tensor) -> String {
    let function = traced(|[a, b]| Ok([op(a, b)]));
    function.call(x).unwrap();
    function.explain()
}

fn assert_planned(plan: &str, together: bool, segmented: bool) {
    assert_eq!(
        [plan.contains("by workgroups"), plan.contains("sumsegments")],
        [together, segmented],
        "{plan}"
    );
}

#[test]
fn workgroups_share_the_loads_of_large_products() -> Result<()> {
    let gpu = gpu!(tuning: Some(Tuning::Hardware), poison_padding: true);
    for (lhs, rhs, segmented) in [
        (&[700, 67][..], &[67, 131][..], false),
        (&[3, 129, 90], &[3, 90, 130], false),
        (&[27, 5003], &[5003, 35], true),
        (&[1999, 170], &[170, 13], false),
    ] {
        let (a, b) = (gpu.normal(lhs, 1), gpu.normal(rhs, 2));
        assert_planned(&plan([&a, &b], Tensor::matmul), true, segmented);
        assert_like_cpu(&[&a, &b], with_gradients(|x| x[0].matmul(&x[1])));
    }
    Ok(())
}

#[test]
fn workgroups_share_the_loads_of_each_role_of_a_convolution() -> Result<()> {
    let gpu = gpu!(tuning: Some(Tuning::Hardware), poison_padding: true);
    let same = Window::new().padding(Padding::Same);
    for (image, kernel, window) in [
        ([2, 21, 19, 38], [3, 3, 38, 70], same.clone().strides([2])),
        ([3, 19, 17, 40], [3, 2, 20, 72], same.dilation_rate([2])),
    ] {
        let (x, kernel) = (gpu.normal(image, 1), gpu.normal(kernel, 2));
        assert!(plan([&x, &kernel], |x, kernel| x.conv(kernel, &window)).contains("conv by workgroups"));
        assert_like_cpu(&[&x, &kernel], with_gradients(|x| x[0].conv(&x[1], &window)));
    }
    Ok(())
}

#[test]
fn workgroups_share_long_reductions() -> Result<()> {
    let gpu = gpu!(tuning: Some(Tuning::Hardware), poison_padding: true);
    let x = gpu.normal([19, 300, 67], 1);
    assert_planned(&plan([&x, &x], |a, b| (a * b).sum(-1)), true, false);
    for reduce in [|x| x.sum(-1), |x| x.max(1), |x| x.sum([0, 1]), |x| x.abs().min([1, 2])]
        as [fn(&Tensor) -> Tensor; 4]
    {
        assert_like_cpu(&[&x], |x| reduce(&x[0]));
    }
    Ok(())
}

#[test]
fn a_deep_product_with_few_results_is_summed_in_segments_and_reproducibly() -> Result<()> {
    let run = |gpu: Gpu| {
        let (a, b) = (gpu.normal([3, 40_001], 1), gpu.normal([40_001, 37], 2));
        assert_planned(&plan([&a, &b], |a, b| a.matmul(b).relu()), false, true);
        assert_like_cpu(&[&a, &b], |x| x[0].matmul(&x[1]));
        bits(&a.matmul(&b))
    };
    for tuning in [Tuning::Software, Tuning::Hardware].map(Some) {
        assert_eq!(run(gpu!(tuning: tuning)), run(gpu!(tuning: tuning)));
    }
    Ok(())
}
