//! Any config on any input gives a result or an error that names the layer. None panics, hangs or leaks.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::{TestRunner, contextualize_config};
use quadrel::layers::*;
use quadrel::prelude::{DType, Device, Result, Tape, Tensor};
use quadrel::prelude::{FillMode, Init, IntoLayer, Layer, MaxNorm, MinMaxNorm, OrthogonalRegularizer};
use quadrel::regularizers::L1L2;
use quadrel::{Spec, checked};

use crate::harness::{Masked, noise};
use crate::support::{device, on_gpu, seeded};

/// Makes choices, which are sensible more often than not.
struct Dice(std::vec::IntoIter<usize>);

impl Dice {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.next().unwrap_or(0) % choices.len()].clone()
    }

    fn mostly<T: Clone>(&mut self, sensible: &[T], wild: &[T]) -> T {
        let choices = if self.pick(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]) == 11 { wild } else { sensible };
        self.pick(choices)
    }

    fn flag(&mut self) -> bool {
        self.pick(&[false, true])
    }

    /// The huge ones are beyond any machine's memory, so that none is really allocated.
    fn size(&mut self) -> usize {
        self.mostly(&[1, 1, 2, 2, 3], &[0, 9, 1 << 45, usize::MAX / 2 + 1, usize::MAX])
    }

    fn sizes<const N: usize>(&mut self) -> [usize; N] {
        [0; N].map(|_| self.size())
    }

    fn number(&mut self) -> f32 {
        self.mostly(&[0.25, 0.0, 0.5], &[1.0, -1.0, 7.0, f32::MAX, f32::INFINITY, f32::NAN])
    }

    fn axis(&mut self) -> isize {
        self.mostly(&[-1, 1, 2], &[0, -3, 9, isize::MIN, isize::MAX])
    }

    fn axes(&mut self) -> Vec<isize> {
        (0..self.mostly(&[1, 1, 2], &[0, 5])).map(|_| self.axis()).collect()
    }

    fn padding(&mut self) -> Padding {
        let symmetric = Padding::Symmetric(self.size());
        self.pick(&[Padding::Same, Padding::Valid, Padding::Causal, symmetric])
    }

    fn format(&mut self) -> DataFormat {
        self.pick(&[DataFormat::ChannelsLast, DataFormat::ChannelsFirst])
    }

    fn activation(&mut self) -> Activation {
        use Activation::*;
        let number = self.number();
        self.pick(&[
            Linear,
            Relu,
            Softmax,
            Glu,
            Sparsemax,
            Celu(number),
            SoftShrink(number),
            LeakyRelu(number),
        ])
    }

    fn interpolation(&mut self) -> Interpolation {
        self.pick(&[Interpolation::Bilinear, Interpolation::Nearest, Interpolation::Lanczos3])
    }

    fn fill_mode(&mut self) -> FillMode {
        self.pick(&[FillMode::Reflect, FillMode::Wrap, FillMode::Nearest, FillMode::Constant])
    }

    fn init(&mut self) -> Init {
        let gain = self.number();
        self.pick(&[Init::HeNormal, Init::Orthogonal { gain }, Init::Identity { gain }, Init::Constant(gain)])
    }

    fn spec(&mut self, rank: usize) -> Spec {
        let rank = self.mostly(&[rank], &[0, 1, 2, 3, 4, 5]);
        let mut shape: Vec<_> = (0..rank).map(|_| self.mostly(&[2, 2, 4], &[0, 1, 3])).collect();
        if let Some(len) = shape.get_mut(self.mostly(&[usize::MAX], &[0, 1, 2, 3])) {
            *len = 1 << 45;
        }
        Spec::new(shape, self.mostly(&[DType::F32], &[DType::I32, DType::Bool]))
    }
}

/// Tries layers from `make` on this many inputs, which mostly have this rank.
fn try_configs<L: Into<Layer>>(inputs: usize, rank: usize, make: impl Fn(&mut Dice) -> L) {
    let (device, worked) = (device(), Cell::new(0));
    // On a GPU nearly every case compiles shaders of its own.
    let mut runner = TestRunner::new(contextualize_config(seeded(if on_gpu() { 12 } else { 200 })));
    let result = runner.run(&prop::collection::vec(any::<usize>(), 80), |numbers| {
        let mut dice = Dice(numbers.into_iter());
        let layer = make(&mut dice).into();
        let first = dice.spec(rank);
        let specs: Vec<_> =
            (0..inputs).map(|_| if dice.flag() { dice.spec(rank) } else { first.clone() }).collect();
        let class = layer.class_name();
        match run(layer, &specs, dice.flag(), &device) {
            Ok(()) => worked.set(worked.get() + 1),
            Err(error) => {
                prop_assert!(error.to_string().starts_with("layer `"), "{class} on {specs:?}: {error}")
            }
        }
        prop_assert_eq!(device.memory().tensors, 0);
        Ok(())
    });
    result.unwrap();
    assert!(worked.get() > 0 || on_gpu(), "no {} worked", std::any::type_name::<L>());
}

fn run(layer: Layer, specs: &[Spec], masked: bool, device: &Device) -> Result<()> {
    let inferred = layer.build(specs, device)?;
    if specs.iter().chain(&inferred).any(|spec| spec.shape.iter().any(|&len| len > 1000)) {
        return Ok(());
    }
    let x: Vec<_> =
        specs.iter().map(|spec| noise(&spec.shape, 0, 0.0, 1.0, device).cast(spec.dtype)).collect();
    let mask =
        |x: &Tensor| (masked && x.rank() > 1).then(|| noise(&x.shape()[..2], 1, 0.0, 1.0, device).less(0.6));
    let layer = Layer::new(Masked { layer, masks: x.iter().map(mask).collect() });
    for training in [false, true] {
        let tape = Tape::start();
        let pass = layer.pass(&x, training)?;
        assert!(pass.outputs.iter().map(Tensor::spec).eq(&inferred));
        let loss = pass.losses.iter().fold(pass.outputs[0].cast(DType::F32).sum(..), |sum, loss| sum + loss);
        let variables = layer.trainable_variables();
        for (variable, gradient) in variables.iter().zip(tape.gradients(&loss, &variables)?) {
            checked(|| variable.assign(&variable.constrained(gradient)))?;
        }
    }
    Ok(())
}

macro_rules! window {
    ($dice:ident, $layer:expr) => {
        $layer.strides($dice.sizes()).padding($dice.padding()).data_format($dice.format())
    };
}

macro_rules! convolution {
    ($dice:ident, $layer:expr) => {
        window!($dice, $layer)
            .dilation_rate($dice.size())
            .activation($dice.activation())
            .use_bias($dice.flag())
    };
}

macro_rules! warp {
    ($dice:ident, $layer:expr) => {
        $layer.fill_mode($dice.fill_mode()).interpolation($dice.interpolation()).data_format($dice.format())
    };
}

#[test]
fn dense_layers_and_their_weights() {
    const EQUATIONS: [&str; 4] = ["abc,cd->abd", "...c,cde->...de", "ab...,bde->ade...", "abc,bcd->adb"];
    const MISTAKES: [&str; 7] =
        ["", "abc,cd", "é,é->é", "aac,cd->aad", "abc,cx->abd", "a...c,cd->a...d", "abc,dd->abd"];
    try_configs(1, 3, |d| Dense::new(d.size()).activation(d.activation()).kernel_initializer(d.init()));
    try_configs(1, 2, |d| Dense::new(d.size()).kernel_regularizer(OrthogonalRegularizer::new(d.number())));
    try_configs(1, 2, |d| Dense::new(2).bias_constraint(MaxNorm::new(d.number()).axis(d.axes())));
    try_configs(1, 2, |d| {
        Dense::new(2).kernel_constraint(MinMaxNorm::new(d.number(), d.number()).rate(d.number()))
    });
    try_configs(1, 2, |d| Identity::new().activity_regularizer(L1L2::new(d.number(), d.number())));
    try_configs(1, 2, |d| Embedding::new(d.size(), d.size()).mask_zero(d.flag()));
    try_configs(1, 3, |d| {
        let shape = [d.flag().then(|| d.size()), Some(d.size())];
        EinsumDense::new(d.mostly(&EQUATIONS, &MISTAKES), shape).bias_axes(d.mostly(&["d"], &["", "a", "x"]))
    });
}

#[test]
fn convolution_and_pooling() {
    try_configs(1, 3, |d| convolution!(d, Conv1D::new(d.size(), d.size()).groups(d.size())));
    try_configs(1, 4, |d| convolution!(d, Conv2D::new(d.size(), d.sizes())));
    try_configs(1, 4, |d| convolution!(d, DepthwiseConv2D::new(d.sizes()).depth_multiplier(d.size())));
    try_configs(1, 3, |d| {
        convolution!(d, SeparableConv1D::new(d.size(), d.size()).depth_multiplier(d.size()))
    });
    try_configs(1, 5, |d| convolution!(d, Conv3DTranspose::new(d.size(), d.size())));
    try_configs(1, 3, |d| convolution!(d, Conv1DTranspose::new(d.size(), d.size()).output_padding(d.size())));
    try_configs(1, 4, |d| window!(d, MaxPooling2D::new(d.sizes())));
    try_configs(1, 5, |d| window!(d, AveragePooling3D::new(d.size())));
    try_configs(1, 4, |d| AdaptiveMaxPooling2D::new(d.sizes()).data_format(d.format()));
    try_configs(1, 3, |d| AdaptiveAveragePooling1D::new(d.size()).data_format(d.format()));
    try_configs(1, 3, |d| GlobalAveragePooling1D::new().keepdims(d.flag()).data_format(d.format()));
    try_configs(1, 4, |d| GlobalMaxPooling2D::new().keepdims(d.flag()).data_format(d.format()));
}

#[test]
fn normalization_and_activations() {
    try_configs(1, 3, |d| BatchNormalization::new().axis(d.axis()).momentum(d.number()).renorm(d.flag()));
    try_configs(1, 3, |d| LayerNormalization::new().axis(d.axes()).epsilon(d.number()).rms_scaling(d.flag()));
    try_configs(1, 4, |d| GroupNormalization::new().groups(d.axis()).axis(d.axis()));
    try_configs(1, 3, |d| RMSNormalization::new().axis(d.axes()).epsilon(d.number()));
    try_configs(1, 3, |d| UnitNormalization::new().axis(d.axes()));
    try_configs(1, 3, |d| Normalization::new().axis(d.axes()).invert(d.flag()));
    try_configs(1, 3, |d| Normalization::new().axis(d.axes()).mean([d.number(); 2]).variance(d.number()));
    try_configs(1, 3, |d| Rescaling::new(vec![d.number(); d.pick(&[1, 0, 2])]).offset(d.number()));
    try_configs(1, 3, Dice::activation);
    try_configs(1, 3, |d| ReLU::new().max_value(d.number()).negative_slope(d.number()).threshold(d.number()));
    try_configs(1, 3, |d| PReLU::new().shared_axes(d.axes()));
    try_configs(1, 3, |d| Softmax::new().axis(d.axes()));
    try_configs(1, 3, |d| Masking::new().mask_value(d.number()));
}

#[test]
fn merges_reshaping_and_noise() {
    try_configs(2, 3, |_| Multiply::new());
    try_configs(3, 3, |_| Average::new());
    try_configs(3, 3, |_| Maximum::new());
    try_configs(2, 3, |d| Concatenate::new().axis(d.axis()));
    try_configs(2, 3, |d| Dot::new([d.axis(), d.axis()]).normalize(d.flag()));
    try_configs(1, 3, |d| Reshape::new(d.axes()));
    try_configs(1, 3, |d| Permute::new(d.sizes::<2>()));
    try_configs(1, 2, |d| RepeatVector::new(d.size()));
    try_configs(1, 4, |d| Flatten::new().data_format(d.format()));
    try_configs(1, 2, |d| Dropout::new(d.number()).noise_shape([None, Some(d.size())]));
    try_configs(1, 4, |d| SpatialDropout2D::new(d.number()).data_format(d.format()));
    try_configs(1, 2, |d| AlphaDropout::new(d.number()));
    try_configs(1, 2, |d| GaussianDropout::new(d.number()));
    try_configs(1, 2, |d| GaussianNoise::new(d.number()));
}

#[test]
fn images() {
    try_configs(1, 3, |d| Cropping1D::new((d.size(), d.size())).data_format(d.format()));
    try_configs(1, 4, |d| ZeroPadding2D::new(d.sizes()).data_format(d.format()));
    try_configs(1, 4, |d| UpSampling2D::new(d.sizes()).interpolation(d.interpolation()));
    try_configs(1, 4, |d| {
        let resizing = Resizing::new(d.size(), d.size()).interpolation(d.interpolation()).antialias(d.flag());
        resizing.crop_to_aspect_ratio(d.flag()).pad_to_aspect_ratio(d.flag())
    });
    try_configs(1, 4, |d| CenterCrop::new(d.size(), d.size()).data_format(d.format()));
    try_configs(1, 4, |d| RandomCrop::new(d.size(), d.size()).data_format(d.format()));
    try_configs(1, 4, |d| RandomFlip::new().data_format(d.format()));
    try_configs(1, 4, |d| warp!(d, RandomTranslation::new(d.number(), (d.number(), d.number()))));
    try_configs(1, 4, |d| warp!(d, RandomRotation::new(d.number())));
    try_configs(1, 4, |d| warp!(d, RandomZoom::new(d.number())));
}
