//! Convolutions and pools, in what the shared tests' small shapes do not reach.

use quadrel::gpu::{Packing, wgpu};
use quadrel::prelude::*;
use quadrel::{Padding, Window};

use crate::layouts::{converted, unpacked};
use crate::support::gpu::low_limits;
use crate::support::{assert_close, assert_mentions};
use crate::{Gpu, assert_like_cpu, gpu, with_gradients};

fn same() -> Window {
    Window::new().padding(Padding::Same)
}

/// Its second convolution is depthwise, and no number of channels fills its texels.
fn small_network(x: &[Tensor]) -> Tensor {
    let features = x[0].conv(&x[1], &same()).relu().max_pool([2], &same());
    features.conv(&x[2], &same()).conv(&x[3], &same().strides([2])).average_pool([2], &same())
}

fn small_network_inputs(gpu: &Gpu, batch: usize) -> [Tensor; 4] {
    [[batch, 11, 9, 3], [3, 3, 3, 5], [3, 3, 1, 10], [2, 2, 10, 6]].map(|shape| gpu.normal(shape, 1))
}

#[test]
fn a_convolution_leaves_its_output_packed() -> Result<()> {
    let gpu = gpu!(packing: Packing::Lazy);
    let (x, kernel) = (gpu.normal([2, 6, 5, 3], 1), gpu.normal([3, 3, 3, 3], 2));
    let conv = |x: &Tensor| x.conv(&kernel, &same());
    assert_eq!(converted(&gpu, &unpacked(&x), conv), [1, 0]);
    assert_eq!(converted(&gpu, &conv(&x), Tensor::exp), [0, 0]);
    assert_eq!(converted(&gpu, &conv(&x), unpacked), [0, 2], "the output and the indices");
    Ok(())
}

#[test]
fn a_convolutional_network_converts_no_layout_forward_or_back() -> Result<()> {
    let gpu = gpu!(packing: Packing::Lazy);
    let [x, weights @ ..] = small_network_inputs(&gpu, 2);
    let network = |x: &Tensor| small_network(&[&[x.clone()][..], &weights].concat());
    assert_eq!(converted(&gpu, &x, network), [0, 0]);
    assert_eq!(converted(&gpu, &x, |x| grad(x, |x| Ok(network(x).sum(..))).unwrap()), [0, 0]);
    Ok(())
}

#[test]
fn each_role_of_a_convolution_is_one_dispatch_with_its_epilogue() -> Result<()> {
    let gpu = gpu!(limits: None);
    let (x, bias) = (gpu.normal([2, 5, 5, 6], 1), gpu.normal([6], 2));
    for kernel in [gpu.normal([3, 3, 6, 6], 3), gpu.normal([3, 3, 1, 6], 3)] {
        let step = traced(|[x, kernel, bias]| {
            let tape = Tape::start();
            let y = (x.conv(kernel, &same().strides([2])) + bias).tanh();
            let slopes = tape.gradients(&y.sum(..), [x, kernel])?;
            Ok([&slopes[0] * x, kernel - &slopes[1] * 0.1])
        });
        assert_eq!(gpu.count(|it| [it.dispatches], || step.call([&x, &kernel, &bias]).unwrap()), [3]);
    }
    Ok(())
}

#[test]
fn packing_does_not_change_a_networks_predictions() -> Result<()> {
    for packing in [Packing::Lazy, Packing::AroundEveryProgram, Packing::Never] {
        let gpu = gpu!(packing: packing, poison_padding: true);
        for batch in [1, 3] {
            assert_like_cpu(&small_network_inputs(&gpu, batch).each_ref(), small_network);
        }
    }
    Ok(())
}

#[test]
fn large_convolutions_have_wider_tiles_and_the_same_results() -> Result<()> {
    let gpu = gpu!(limits: None);
    for (image, kernel, window) in [
        ([9, 33, 31, 3], [5, 5, 3, 30], same().strides([2])),
        ([3, 19, 17, 40], [3, 3, 20, 72], same().dilation_rate([2])),
        ([4, 45, 47, 58], [3, 3, 1, 58], same()),
    ] {
        let conv = with_gradients(|x| x[0].conv(&x[1], &window));
        assert_like_cpu(&[&gpu.normal(image, 1), &gpu.normal(kernel, 2)], conv);
    }
    Ok(())
}

#[test]
fn a_convolution_past_low_limits_works_or_names_the_limit() -> Result<()> {
    let gpu = gpu!(limits: Some(wgpu::Limits { max_storage_buffer_binding_size: 1 << 20, ..low_limits() }));
    // No texture holds the images, and nor would a buffer hold their patches.
    let x = gpu.normal([2, 80, 80, 4], 1);
    let conv = with_gradients(|x| x[0].conv(&x[1], &same()).max_pool([2], &same()));
    assert_like_cpu(&[&x, &gpu.normal([5, 5, 4, 4], 2)], conv);
    assert_mentions(
        x.conv(&gpu.normal([1, 1, 4, 32], 3), &same()).to_vec::<f32>(),
        &["max_storage_buffer_binding_size", "1638400"],
    );
    Ok(())
}

#[test]
fn a_pool_spends_no_time_on_padding() -> Result<()> {
    let (gpu, window) = (gpu!(), same().strides([1]));
    let x = Tensor::new([1.0, 4.0, 2.0, 3.0], &gpu.device).reshape([1, 2, 2, 1]);
    assert_close(&x.max_pool([1 << 15], &window), &[4.0; 4]);
    assert_close(&grad(&x, |x| Ok(x.max_pool([1 << 15], &window).sum(..)))?, &[0.0, 4.0, 0.0, 0.0]);
    Ok(())
}

/// Software drivers silently stop an invocation's loops after 65,535 rounds.
#[test]
fn very_long_windows_and_sums_are_complete() -> Result<()> {
    let (gpu, len) = (gpu!(), 300_000);
    let ones = |shape: [usize; 3]| Tensor::ones(shape, &gpu.device);
    let conv = |x: &Tensor, kernel: &Tensor| x.conv(kernel, &Window::new());
    assert_close(&conv(&ones([1, len, 1]), &ones([len, 1, 1])), &[len as f64]);
    assert_close(&conv(&ones([1, 1, len]), &ones([1, len, 1])), &[len as f64]);
    assert_close(&grad(&ones([1, 1, 1]), |x| Ok(conv(x, &ones([1, 1, len])).sum(..)))?, &[len as f64]);
    for channels in [1, 2] {
        let x = ones([1, len, channels]);
        let slope = grad(&ones([1, 1, channels]), |kernel| Ok(conv(&x, kernel).sum(..)))?;
        assert_close(&slope, &vec![len as f64; channels]);
        assert_close(&x.average_pool([len], &Window::new()), &vec![1.0; channels]);
    }

    let covering = Window::new().strides([1]).padding(Padding::Symmetric(len - 1));
    assert_close(&grad(&ones([1, 1, 1]), |x| Ok(x.max_pool([len], &covering).sum(..)))?, &[len as f64]);

    // One channel's winner is in the first round, and the other's in the last.
    let rising = Tensor::arange(len, &gpu.device).cast(DType::F32).reshape([1, len, 1]);
    let x = Tensor::concat([&-&rising, &rising], -1)?;
    assert_like_cpu(&[&x], |x| x[0].max_pool([len], &Window::new()));
    assert_like_cpu(&[&x], |x| grad(&x[0], |x| Ok(x.max_pool([len], &Window::new()).sum(..))).unwrap());
    Ok(())
}
