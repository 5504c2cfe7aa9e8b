//! Shapes past the device's limits work, or give an error that names the limit.

use quadrel::gpu::wgpu;
use quadrel::prelude::*;

use crate::support::gpu::low_limits;
use crate::support::{assert_close, assert_mentions};
use crate::{assert_like_cpu, gpu};

#[test]
fn tensors_longer_than_a_texture_side_and_than_an_axis_of_workgroups() -> Result<()> {
    let gpu = gpu!(limits: None);
    // As a column it takes a texel for each element, and so more than 65,535 workgroups.
    let len = 65_535 * 64 + 1000;
    let column = Tensor::arange(len, &gpu.device).reshape([len, 1]) + 1;
    assert_eq!(column.slice(-1).to_vec::<i32>()?, [len as i32]);
    assert_eq!(column.min(..).to_scalar::<i32>()?, 1);
    Ok(())
}

/// Software drivers silently stop an invocation's loops after 65,535 rounds.
#[test]
fn very_long_loops_are_complete() -> Result<()> {
    let gpu = gpu!();
    let len = 300_000;
    let (ones, zeros) = (Tensor::ones([len], &gpu.device), Tensor::full([len], 0, &gpu.device));
    let column = ones.expand_dims(1);
    assert_close(&ones.sum(..), &[len as f64]);
    assert_close(&column.sum(0), &[len as f64]);
    assert_close(&ones.matmul(&ones), &[len as f64]);
    assert_close(&column.matmul_transposed(&column, true, false), &[len as f64]);
    assert_close(&ones.cumsum(0).slice(-1), &[len as f64]);
    assert_close(&ones.cumsum(0).argmax(0), &[len as f64 - 1.0]);
    assert_close(&Tensor::zeros([2], &gpu.device).scatter_add(&zeros, &ones, 0), &[len as f64, 0.0]);
    assert_close(
        &traced(|[x]| Ok([(x * 1e30 % 7.0).sum(..) / (x.slice(0) * 1e30 % 7.0)])).call([&ones])?[0],
        &[len as f64],
    );
    Ok(())
}

#[test]
fn more_inputs_than_bindings() -> Result<()> {
    for gpu in [gpu!(limits: Some(wgpu::Limits::default())), gpu!(limits: Some(low_limits()))] {
        let parts: [Tensor; 40] = std::array::from_fn(|seed| gpu.normal([3, 5], seed as u64));
        assert_like_cpu(&parts.each_ref(), |x| Tensor::concat(x, 1).unwrap());
        let sums = traced(|x: [&Tensor; 40]| Ok([x[1..].iter().fold(x[0].clone(), |sum, &x| sum + x)]));
        assert_like_cpu(&parts.each_ref(), |x| {
            sums.call(std::array::from_fn(|index| &x[index])).unwrap()[0].clone()
        });
    }
    Ok(())
}

#[test]
fn what_no_texture_holds_goes_in_a_buffer_up_to_a_limit_that_is_named() -> Result<()> {
    let gpu = gpu!(limits: Some(wgpu::Limits { max_storage_buffer_binding_size: 1 << 20, ..low_limits() }));
    let x = gpu.normal([300, 200], 1);
    assert_like_cpu(&[&x], |x| x[0].matmul_transposed(&x[0], true, false).tanh().sum(0));
    assert_mentions(
        Tensor::ones([600, 500], &gpu.device).to_vec::<f32>(),
        &["max_storage_buffer_binding_size", "1200000", "1048576"],
    );

    let gpu = gpu!(limits: Some(wgpu::Limits { max_compute_workgroups_per_dimension: 2, ..low_limits() }));
    assert_close(&Tensor::ones([8 * 64], &gpu.device).sum(..), &[512.0]);
    assert_mentions(
        Tensor::ones([3000], &gpu.device).to_vec::<f32>(),
        &["max_compute_workgroups_per_dimension"],
    );
    Ok(())
}
