//! Convolutions and pools, and their gradients.

use proptest::prelude::*;
use quadrel::prelude::{Cpu, DType, Device, Tensor};
use quadrel::{Padding, Replayer, Window, checked};

use crate::harness::{DEVICES, Host, check, check_with_gradients, upload};
use crate::support::{assert_mentions, seeded, values};

/// A batch of images, and a window that fits them.
#[derive(Clone, Debug)]
struct Geometry {
    batch: usize,
    spatial: Vec<usize>,
    sizes: Vec<usize>,
    window: Window,
}

impl Geometry {
    fn images(&self, channels: usize, seed: u32) -> Host {
        Host::floats(&[&[self.batch][..], &self.spatial, &[channels]].concat(), seed)
    }

    fn kernel(&self, last: [usize; 2], seed: u32) -> Host {
        Host::floats(&[&self.sizes[..], &last].concat(), seed.wrapping_add(1))
    }

    /// The rounding of the longest sum, forward or back.
    fn rounding(&self, width: usize) -> f64 {
        let [taps, pixels] = [&self.sizes, &self.spatial].map(|lengths| lengths.iter().product::<usize>());
        4e-7 * (taps * width).max(self.batch * pixels).max(8) as f64
    }
}

fn geometry(max_dilation: usize) -> impl Strategy<Value = Geometry> {
    let axis = (0..9usize, 1..=3usize, prop::sample::select(&[1, 1, 1, 2, 3][..]), 1..=max_dilation);
    let padding = prop::sample::select(&[Padding::Valid, Padding::Same, Padding::Same, Padding::Causal][..]);
    (1..4usize, prop::collection::vec(axis, 1..=3), padding).prop_map(|(batch, axes, padding)| {
        let list =
            |pick: fn(&(usize, usize, usize, usize)) -> usize| axes.iter().map(pick).collect::<Vec<_>>();
        let length = |&(extra, size, _, dilation): &(usize, usize, usize, usize)| {
            1 + extra * 2 / axes.len().pow(2).min(4)
                + if padding == Padding::Valid { (size - 1) * dilation } else { 0 }
        };
        let window =
            Window::new().strides(list(|axis| axis.2)).dilation_rate(list(|axis| axis.3)).padding(padding);
        Geometry { batch, spatial: axes.iter().map(length).collect(), sizes: list(|axis| axis.1), window }
    })
}

fn channels() -> impl Strategy<Value = usize> {
    prop_oneof![3 => 1..6usize, 2 => prop::sample::select(&[8, 16, 17, 32, 40, 70][..])]
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn convolutions(at in geometry(2), depth in channels(), filters in channels(), groups in 0..6usize, seed: u32) {
        let groups = groups.saturating_sub(2).max(1);
        let inputs = [at.images(depth * groups, seed), at.kernel([depth, filters * groups], seed)];
        check_with_gradients("conv", &inputs, at.rounding(depth.max(filters)), |x| x[0].conv(&x[1], &at.window));
    }

    #[test]
    fn transposed_convolutions(at in geometry(2), depth in channels(), filters in channels(), extra in 0..4usize, seed: u32) {
        let (inputs, extra) = ([at.images(depth, seed), at.kernel([filters, depth], seed)], vec![extra; at.sizes.len()]);
        let extra = (extra[0] == 1).then_some(&extra[..]);
        check_with_gradients("conv_transpose", &inputs, at.rounding(depth.max(filters)), |x| x[0].conv_transpose(&x[1], &at.window, extra));
    }

    #[test]
    fn depthwise_convolutions(at in geometry(2), width in channels(), multiplier in 0..4usize, seed: u32) {
        let inputs = [at.images(width, seed), at.kernel([width, multiplier.max(1)], seed)];
        check_with_gradients("depthwise_conv", &inputs, at.rounding(3), |x| x[0].depthwise_conv(&x[1], &at.window));
    }

    #[test]
    fn what_follows_a_convolution_fuses_into_it(at in geometry(1), depth in channels(), filters in channels(), depthwise: bool, seed: u32) {
        let (kernel, width) = if depthwise { ([1, depth], depth) } else { ([depth, filters], filters) };
        let inputs = [at.images(depth, seed), Host::floats(&[width], seed), at.kernel(kernel, seed)];
        let (conv, rounding) = (|x: &[Tensor]| x[0].conv(&x[2], &at.window), at.rounding(depth));
        check("bias and relu", &inputs, rounding, |x| (conv(x) + &x[1]).relu());
        check("a longer chain", &inputs, 4.0 * rounding, |x| ((conv(x) - &x[1]) * &x[1]).minimum(3.0) + conv(x));
    }

    #[test]
    fn pools(at in geometry(1), width in channels(), seed: u32) {
        check_with_gradients("average_pool", &[at.images(width, seed)], 2e-6, |x| x[0].average_pool(&at.sizes, &at.window));
        // Few values, so that there are ties.
        let mut tied = at.images(width, seed);
        tied.values.iter_mut().for_each(|value| *value = value.floor());
        check_with_gradients("max_pool", &[tied], 0.0, |x| x[0].max_pool(&at.sizes, &at.window));
    }
}

#[test]
fn depthwise_windows_slide_along_wide_lines() {
    for (size, stride) in [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)] {
        for (padding, width) in [(Padding::Same, 19), (Padding::Valid, 26), (Padding::Same, 2)] {
            let inputs = [Host::floats(&[2, 8, width, 21], 1), Host::floats(&[size, size, 21, 1], 2)];
            let window = Window::new().padding(padding).strides([stride]);
            check_with_gradients("depthwise_conv", &inputs, 2e-4, |x| x[0].depthwise_conv(&x[1], &window));
        }
    }
}

#[test]
fn large_convolutions_are_cut_into_blocks() {
    let same = Window::new().padding(Padding::Same);
    for (image, kernel, window) in [
        ([3, 20, 19, 3], [5, 5, 3, 20], same.clone().strides([2])),
        ([2, 13, 14, 16], [3, 3, 16, 16], same.clone()),
        ([1, 4, 3, 130], [3, 3, 130, 66], same.clone()),
        ([9, 12, 12, 1], [3, 3, 1, 32], Window::new()),
        ([2, 30, 31, 24], [3, 3, 1, 24], same.clone()),
        ([2, 9, 9, 20], [1, 1, 20, 70], Window::new().padding(Padding::Symmetric(1))),
    ] {
        let inputs = [Host::floats(&image, 1), Host::floats(&kernel, 2)];
        check_with_gradients(&format!("{image:?} by {kernel:?}"), &inputs, 2e-4, |x| {
            x[0].conv(&x[1], &window)
        });
    }
}

#[test]
fn winograd_tiles_cover_ragged_images() {
    let same = Window::new().padding(Padding::Same);
    for (image, filters, window) in [
        ([2, 13, 14, 16], 16, same.clone()),
        ([3, 11, 9, 21], 70, Window::new()),
        ([4, 5, 6, 70], 48, same.clone()),
        ([1, 5, 130, 16], 24, same.clone()),
    ] {
        let inputs = [
            Host::floats(&image, 1),
            Host::floats(&[filters], 3),
            Host::floats(&[3, 3, image[3], filters], 2),
        ];
        let (what, conv) = (format!("{image:?} to {filters}"), |x: &[Tensor]| x[0].conv(&x[2], &window));
        check_with_gradients(&what, &inputs, 2e-4, |x| conv(x) + &x[1]);
        check(&what, &inputs, 2e-4, |x| (conv(x) + &x[1]).relu().minimum(6.0).tanh());

        let device = Device::new(Cpu::default());
        let (replayer, x) = (Replayer::default(), upload(&inputs, &device));
        replayer.call(&x.iter().collect::<Vec<_>>(), |x| Ok(x[0].conv(x[2], &window).into())).unwrap();
        let tile = if image[2] == 6 { "winograd_2x2" } else { "winograd_4x4" };
        assert!(replayer.explain().contains(tile), "{what}: {}", replayer.explain());
    }
}

#[test]
fn a_nan_wins_a_pool_and_padding_never_does() {
    for [device, _] in DEVICES.iter() {
        let x = Tensor::new([-1.0, f32::NAN, f32::NAN, 3.0, f32::NEG_INFINITY], device).reshape([1, 5, 1]);
        let pooled = values(&x.max_pool([2], &Window::new().padding(Padding::Same)));
        assert!(pooled[0].is_nan() && pooled[1].is_nan() && pooled[2] == f64::NEG_INFINITY, "{pooled:?}");
    }
}

#[test]
fn an_empty_batch_gives_a_kernel_gradient_of_zeros() {
    let inputs = [Host::floats(&[0, 4, 3], 1), Host::floats(&[2, 3, 5], 2)];
    check_with_gradients("conv", &inputs, 0.0, |x| x[0].conv(&x[1], &Window::new()));
}

#[test]
fn an_impossible_window_names_its_option() {
    let device = Device::new(Cpu::default());
    let (x, kernel) = (Tensor::ones([1, 4, 4, 3], &device), Tensor::ones([3, 3, 3, 2], &device));
    let conv = |window: Window| checked(|| Ok(x.conv(&kernel, &window)));
    assert_mentions(conv(Window::new().dilation_rate([2])), &["kernel_size", "[3, 3]", "f32[1, 4, 4, 3]"]);
    assert_mentions(conv(Window::new().strides([0])), &["strides", "[0]"]);
    assert_mentions(conv(Window::new().strides([1, 1, 1])), &["strides", "[1, 1, 1]"]);
    assert_mentions(conv(Window::new().padding(Padding::Symmetric(usize::MAX))), &["limit"]);
    assert_mentions(checked(|| Ok(x.max_pool([1 << 30], &Window::new().padding(Padding::Same)))), &["limit"]);
    assert_mentions(checked(|| Ok(x.max_pool([5], &Window::new()))), &["pool_size", "[5, 5]"]);
    assert_mentions(checked(|| Ok(x.cast(DType::I32).conv(&kernel, &Window::new()))), &["cast"]);
    assert_mentions(
        checked(|| Ok(x.slice((.., .., .., ..2)).conv(&kernel, &Window::new()))),
        &["[3, 3, 2, 2]"],
    );
}
