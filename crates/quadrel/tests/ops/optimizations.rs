//! What plans do only to whole models or to large tensors, against the same operations run one by one.

use quadrel::prelude::{Cpu, DType, Device, Error, Result, Tensor, Variable, traced};
use quadrel::{Padding, Replayer, Window};

use crate::harness::{Host, check, gradients_of, upload};
use crate::support::{assert_within, bits, values};

/// Replays `function` of the first input, with the others held like weights, and returns what its plan says of itself.
///
/// The result may differ from the eager one by `rounding` of the largest element, but not with the number of threads.
fn replay(inputs: &[Host], rounding: f64, function: impl Fn(&[Tensor]) -> Tensor) -> String {
    let [(alone, plan), (few, _), (many, _)] = [1, 3, 24].map(|threads| {
        let x = upload(inputs, &Device::new(Cpu::default().threads(threads).unwrap()));
        let replayer = Replayer::default();
        let traced = |first: &[&Tensor]| Ok(function(&[&[first[0].clone()], &x[1..]].concat()).into());
        (replayer.call(&[&x[0]], traced).unwrap().remove(0), replayer.explain())
    });
    assert!(bits(&alone) == bits(&few) && bits(&alone) == bits(&many), "threads changed the result\n{plan}");
    let want = values(&function(&upload(inputs, alone.device())));
    let largest = want.iter().fold(0.0, |max: f64, value| max.max(value.abs()));
    assert_within(&values(&alone), &want, 0.0, rounding * largest, &plan);
    plan
}

fn hosts<const N: usize>(shapes: [&[usize]; N]) -> Vec<Host> {
    shapes.into_iter().zip(1..).map(|(shape, seed)| Host::floats(shape, seed)).collect()
}

fn same() -> Window {
    Window::new().padding(Padding::Same)
}

#[test]
fn a_large_batch_goes_through_its_layers_in_chunks() {
    let inputs = hosts([&[80, 32, 30, 3], &[3, 3, 3, 16], &[16], &[3, 3, 16, 20], &[20, 24]]);
    let layers = |x: &[Tensor]| {
        let pooled = (x[0].conv(&x[1], &same()) + &x[2]).relu().max_pool([2], &Window::new());
        let wide = pooled.repeat(2, 1).conv(&x[3], &same().strides([1])).tanh();
        Tensor::concat([wide.matmul(&x[4]).softmax(-1), wide.slice((.., .., .., 3..))], -1).unwrap()
    };
    assert!(replay(&inputs, 0.0, layers).contains("chunks:"));
    assert!(replay(&inputs, 2e-6, |x| gradients_of(x, layers)).contains("chunks:"));
}

#[test]
fn statistics_of_the_batch_come_between_pipelines() {
    let inputs = hosts([&[48, 32, 32, 16], &[3, 3, 16, 16], &[16], &[16]]);
    let unit = |x: &Tensor, weights: &[Tensor]| {
        x.conv(&weights[0], &same())
            .standardize([0, 1, 2], 1e-3, Some(&weights[1]), Some(&weights[2]))
            .values
            .tanh()
    };
    let plan = replay(&inputs, 1e-5, |x| gradients_of(x, |x| unit(&(unit(&x[0], &x[1..]) + &x[0]), &x[1..])));
    assert!(plan.matches("chunks:").count() >= 4, "{plan}");
}

#[test]
fn rows_that_meet_are_never_cut_apart() {
    let inputs = hosts([&[64, 96, 96], &[96]]);
    replay(&inputs, 0.0, |x| (x[0].exp().flip(0) + &x[0]).cumsum(0).swap_axes(0, 1).softmax(-1) * &x[1]);
    replay(&inputs, 0.0, |x| x[0].softmax(-1) - x[0].softmax(-1).slice(..1) + x[0].softmax(1).max(0));
}

#[test]
fn scales_and_shifts_fold_into_a_kernel_that_is_not_trained() {
    let inputs = hosts([&[2, 9, 9, 5], &[3, 3, 5, 20], &[20], &[20], &[3, 3, 1, 20]]);
    let normalized = |y: Tensor, x: &[Tensor]| ((y + &x[2] - &x[3]) * &x[2] + &x[3]).relu();
    let plan = replay(&inputs, 1e-6, |x| {
        normalized(normalized(x[0].conv(&x[1], &same()), x).conv(&x[4], &same()), x)
    });
    assert_eq!(plan.matches("= conv, add, relu\n").count(), 2, "{plan}");

    // What something else reads stays as it is.
    replay(&inputs, 0.0, |x| {
        let y = x[0].conv(&x[1], &same());
        &y * &x[2] + y.tanh()
    });
}

#[test]
fn padding_and_the_gradient_of_a_pooled_relu_cost_no_pass() {
    let inputs = hosts([&[2, 9, 8, 5], &[3, 3, 5, 20]]);
    let padded = |x: &[Tensor]| {
        x[0].pad([(0, 0), (2, 1), (0, 3), (0, 0)], 0.0).conv(&x[1], &Window::new().strides([2]))
    };
    assert!(!replay(&inputs, 0.0, padded).split("on every call").last().unwrap().contains("slice_update"));

    let pooled = |x: &[Tensor]| x[0].conv(&x[1], &same()).relu().max_pool([3], &same().strides([2]));
    let plan = replay(&inputs, 0.0, |x| gradients_of(x, pooled));
    assert!(plan.lines().any(|line| line.contains("[2, 5, 4, 20] =") && line.contains("select")), "{plan}");
}

#[test]
fn a_few_large_images_go_through_their_layers_in_bands() {
    for batch in [1, 3] {
        let inputs = hosts([
            &[batch, 75, 61, 8],
            &[1, 1, 8, 72],
            &[72],
            &[3, 3, 1, 72],
            &[1, 1, 72, 8],
            &[3, 3, 72, 24],
        ]);
        let expanded = |x: &[Tensor]| (x[0].conv(&x[1], &same()) + &x[2]).relu();
        let inverted = |x: &[Tensor]| expanded(x).conv(&x[3], &same()).tanh().conv(&x[4], &same()) + &x[0];
        let strided = |x: &[Tensor]| expanded(x).conv(&x[3], &Window::new().strides([2]));
        let padded = |x: &[Tensor]| {
            expanded(x).pad([(0, 0), (1, 2), (1, 1), (0, 0)], 0.0).max_pool([3], &Window::new().strides([2]))
        };
        // Its tiles must lie as they do on the whole image.
        let winograd = |x: &[Tensor]| expanded(x).conv(&x[5], &same()).relu().max_pool([3], &same());
        for layers in [&inverted as &dyn Fn(&[Tensor]) -> Tensor, &strided, &padded, &winograd] {
            let plan = replay(&inputs, 0.0, layers);
            assert!(plan.contains("chunks:"), "{plan}");
        }
    }
}

#[test]
fn a_convolution_pools_its_own_results() {
    let mut plans = String::new();
    for [image, kernel] in [
        [&[2, 11, 14, 3][..], &[3, 3, 3, 20]],
        [&[1, 9, 8, 2], &[2, 5, 2, 70]],
        [&[3, 13, 15, 32], &[3, 3, 32, 40]],
        [&[40, 4, 4, 48], &[3, 3, 48, 48]],
        [&[3, 29, 4], &[4, 4, 64]],
    ] {
        let inputs = hosts([image, kernel, &kernel[kernel.len() - 1..]]);
        for window in [Window::new(), same(), same().strides([2])] {
            let pooled =
                |x: &[Tensor]| (x[0].conv(&x[1], &window) + &x[2]).relu().max_pool([2], &Window::new());
            plans += &replay(&inputs, 0.0, pooled);
            // Going back, the outputs that the pool leaves out are skipped.
            replay(&inputs, 2e-6, |x| gradients_of(x, pooled));
        }
    }
    for kernel in ["pooled_conv,", "pooled_conv_winograd_2x2,", "pooled_conv_winograd_4x4,"] {
        assert!(plans.contains(kernel), "no {kernel} in\n{plans}");
    }
}

#[test]
fn a_pooling_convolution_hides_no_nan() {
    let device = Device::new(Cpu::default());
    for channels in [2, 32] {
        let kernel = Host::floats(&[3, 3, channels, 32], 1).on(&device);
        for pixel in 0..16 {
            let is_nan =
                Tensor::arange(12 * 12, &device).equal(pixel / 4 * 12 + pixel % 4).reshape([1, 12, 12, 1]);
            let image = is_nan.select(f32::NAN, Host::floats(&[4, 12, 12, channels], 2).on(&device));
            let pooled = |x: &[&Tensor]| {
                Ok(x[0].conv(&kernel, &Window::new()).relu().max_pool([2], &Window::new()).into())
            };
            assert!(values(&Replayer::default().call(&[&image], pooled).unwrap()[0])[0].is_nan());
        }
    }
}

#[test]
fn the_gradient_of_an_embedding_reaches_its_update_a_few_rows_at_a_time() {
    for [rows, width] in [[3000, 5], [700, 128], [2, 4100]] {
        let updated = |x: &[Tensor]| {
            let indices = (Tensor::arange(900, x[0].device()) * 37 % 411 * 7 % rows as i32).reshape([30, 30]);
            let gradient = gradients_of(&x[..1], |x| x[0].gather(&indices, 0).square());
            gradient.reshape([rows, width]).tanh() * &x[1] + &x[0]
        };
        let plan = replay(&hosts([&[rows, width], &[width]]), 0.0, updated);
        assert!(plan.contains("row_sums, tanh"), "{plan}");
    }
}

#[test]
fn skipping_the_zeros_of_a_relu_changes_no_bit() {
    for [rows, depth, columns] in [[430, 70, 150], [160, 200, 260]] {
        let inputs = hosts([&[rows, depth], &[columns], &[depth, columns]]);
        let rounding = 5e-6 * depth as f64;
        // Some rows have too few zeros, and go the usual way.
        let hidden = |x: &[Tensor]| {
            (&x[0]
                + Tensor::arange(rows, x[0].device()).greater(300).cast(DType::F32).reshape([rows, 1]) * 2.0)
                .relu()
        };
        check("a sparse product", &inputs, rounding, |x| (hidden(x).matmul(&x[2]) + &x[1]).relu());
        check("by a transpose", &inputs, rounding, |x| {
            (hidden(x).matmul_transposed(&(x[2].t() + 0.0), false, true) * &x[1]).abs()
        });
    }
}

#[test]
fn a_skipped_zero_still_meets_a_weight_that_is_not_finite() {
    let device = Device::new(Cpu::default().threads(1).unwrap());
    let negative = Tensor::full([64, 128], -1.0, &device);
    for weight in [f32::NAN, f32::INFINITY] {
        let is_odd_one = Tensor::arange(128 * 128, &device).equal(70 * 128 + 5).reshape([128, 128]);
        let weights = is_odd_one.select(weight, Tensor::ones([128, 128], &device));
        let product =
            Replayer::default().call(&[&negative], |x| Ok(x[0].relu().matmul(&weights).into())).unwrap();
        assert!(values(&product[0]).iter().enumerate().all(|(at, value)| value.is_nan() == (at % 128 == 5)));
    }
}

#[test]
fn scatters_write_into_their_variables_unless_one_of_them_fails() -> Result<()> {
    let device = Device::new(Cpu::default());
    let table = |len: usize| Variable::new(&Tensor::zeros([len, 256], &device));
    let tables = [table(1000)?, table(900)?];
    let step = traced(|[row, place]| {
        let written = tables.iter().try_fold(row.clone(), |row, table| {
            table.assign(&table.value().scatter(place, &row, 0)).map(|()| table.value().sum(0) * 2.0)
        });
        Ok([written?])
    });
    let write = |place: i32| step.call([&Tensor::ones([256], &device), &Tensor::new(place, &device)]);
    for place in 0..3 {
        write(place)?;
    }
    assert!(device.memory().cached_bytes < 900 * 256 * size_of::<f32>(), "{}", step.explain());
    assert_eq!(write(950).err(), Some(Error::IndexOutOfRange { index: 950, len: 900 }));
    assert_eq!(
        tables.each_ref().map(|table| values(&table.value().sum(..))[0] / 256.0),
        [3.0, 2.0 + 4.0 + 6.0]
    );
    Ok(())
}

#[test]
fn a_scatter_reads_its_own_table_as_it_was() -> Result<()> {
    let device = Device::new(Cpu::default());
    let table = Variable::new(&Tensor::new([1.0, 2.0, 3.0], &device))?;
    let rotate = traced(|[places]| table.update(|old| old.scatter(places, &old, 0)).map(|()| []));
    rotate.call([&Tensor::new([1, 2, 0], &device)])?;
    assert_eq!(values(&table.value()), [3.0, 1.0, 2.0]);
    Ok(())
}
