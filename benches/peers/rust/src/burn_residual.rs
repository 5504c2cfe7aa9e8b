//! Burn twins of the residual networks. For prediction, each batch normalization is folded into its convolution.

use burn::module::RunningState;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, PaddingConfig2d};
use burn::prelude::*;
use burn::tensor::activation::relu;

use super::models::{Layers, Twin};
use crate::case::{Array, Family};

const LINEAR: Option<f32> = None;
const RELU: Option<f32> = Some(f32::INFINITY);
const RELU6: Option<f32> = Some(6.0);

/// A convolution, its normalization, and a ReLU if it has a `ceiling`.
#[derive(Module, Debug)]
struct Unit {
    conv: Conv2d,
    norm: Option<BatchNorm>,
    #[module(skip)]
    ceiling: Option<f32>,
    /// As Keras counts them.
    parameters: usize,
}

impl Unit {
    fn new(make: &Layers, family: Family, [conv, norm]: [&str; 2], stride: usize, ceiling: Option<f32>) -> Self {
        let (weights, statistics) = (make.case.group(conv), make.case.group(norm));
        let [gamma, beta, mean, variance] = &statistics[..] else { panic!("{norm} is no batch normalization") };
        let (size, inputs, filters) = (weights[0].shape[0], weights[0].shape[2], gamma.values.len());
        let groups = if conv.ends_with("depthwise") { inputs } else { 1 };
        // At stride 2, Keras's own padding comes only after the image.
        let before = if stride == 2 && family != Family::ResNet50 { 0 } else { size / 2 };
        let epsilon = if family == Family::ResNet50 { 1.001e-5 } else { 1e-3 };
        let parameters = weights.iter().map(|array| array.values.len()).sum::<usize>() + 2 * filters;

        let mut kernel = weights[0].permuted(if groups > 1 { &[2, 3, 0, 1] } else { &[3, 2, 0, 1] });
        let mut bias = weights.get(1).cloned();
        let norm = make.case.train.then(|| {
            let running = |array: &Array| RunningState::new(Tensor::from_floats(&array.values[..], &make.device));
            BatchNorm {
                gamma: make.param(gamma.clone()),
                beta: make.param(beta.clone()),
                running_mean: running(mean),
                running_var: running(variance),
                ..BatchNormConfig::new(filters).with_epsilon(epsilon).with_momentum(0.01).init(&make.device)
            }
        });
        if norm.is_none() {
            let bias = bias.get_or_insert(Array { shape: vec![filters], values: vec![0.0; filters] });
            for (at, filter) in kernel.values.chunks_mut(size * size * inputs / groups).enumerate() {
                let scale = gamma.values[at] / (variance.values[at] + epsilon as f32).sqrt();
                filter.iter_mut().for_each(|weight| *weight *= scale);
                bias.values[at] = (bias.values[at] - mean.values[at]) * scale + beta.values[at];
            }
        }
        let mut conv = Conv2dConfig::new([inputs, filters], [size; 2])
            .with_stride([stride; 2])
            .with_groups(groups)
            .with_padding(PaddingConfig2d::Explicit(before, before, size / 2, size / 2))
            .init(&make.device);
        (conv.weight, conv.bias) = (make.param(kernel), bias.map(|bias| make.param(bias)));
        Self { conv, norm, ceiling, parameters }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let y = self.norm.iter().fold(self.conv.forward(x), |y, norm| norm.forward(y));
        match self.ceiling {
            None => y,
            Some(f32::INFINITY) => relu(y),
            Some(ceiling) => y.clamp(0.0, ceiling),
        }
    }
}

#[derive(Module, Debug)]
struct Block {
    body: Vec<Unit>,
    /// Whether the input is added, after the `skip` if there is one, and whether a ReLU follows.
    adds: bool,
    skip: Option<Unit>,
    relu: bool,
}

impl Block {
    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let input = self.adds.then(|| self.skip.iter().fold(x.clone(), |x, unit| unit.forward(x)));
        let y = input.into_iter().fold(self.body.iter().fold(x, |x, unit| unit.forward(x)), |y, x| y + x);
        if self.relu { relu(y) } else { y }
    }
}

#[derive(Module, Debug)]
pub struct Residual {
    stem: Unit,
    pool: Option<MaxPool2d>,
    blocks: Vec<Block>,
    head: Linear,
}

impl Residual {
    pub fn new(make: &Layers, family: Family) -> Self {
        let named = |names: [&str; 2], stride, ceiling| Unit::new(make, family, names, stride, ceiling);
        let unit = |name: String, stride, ceiling| match family {
            Family::MobileNetV2 => named([&name, &format!("{name}_BN")], stride, ceiling),
            _ => named([&format!("{name}_conv"), &format!("{name}_bn")], stride, ceiling),
        };
        let summed = |body, skip| Block { body, adds: true, skip, relu: true };
        let inverted = |body, adds| Block { body, adds, skip: None, relu: false };
        let (stem, blocks, head) = match family {
            Family::ResNet20 => {
                let block = |index| {
                    let stride = if [3, 6].contains(&index) { 2 } else { 1 };
                    let part = |part: &str, stride, ceiling| unit(format!("block{index}_{part}"), stride, ceiling);
                    summed(
                        vec![part("a", stride, RELU), part("b", 1, LINEAR)],
                        (stride == 2).then(|| part("skip", 2, LINEAR)),
                    )
                };
                (unit("stem".into(), 1, RELU), (0..9).map(block).collect(), "head")
            }
            Family::ResNet50 => {
                let block = |(stage, index)| {
                    let stride = if index == 1 && stage > 2 { 2 } else { 1 };
                    let part =
                        |part, stride, ceiling| unit(format!("conv{stage}_block{index}_{part}"), stride, ceiling);
                    let body = vec![part(1, stride, RELU), part(2, 1, RELU), part(3, 1, LINEAR)];
                    summed(body, (index == 1).then(|| part(0, stride, LINEAR)))
                };
                let places =
                    (2..).zip([3, 4, 6, 3]).flat_map(|(stage, count)| (1..=count).map(move |index| (stage, index)));
                (unit("conv1".into(), 2, RELU), places.map(block).collect(), "predictions")
            }
            Family::MobileNetV2 => {
                let block = |index| {
                    let name = if index == 0 { "expanded_conv".into() } else { format!("block_{index}") };
                    let stride = if [1, 3, 6, 13].contains(&index) { 2 } else { 1 };
                    let parts = [("expand", 1, RELU6), ("depthwise", stride, RELU6), ("project", 1, LINEAR)];
                    let part =
                        |&(part, stride, ceiling): &(&str, _, _)| unit(format!("{name}_{part}"), stride, ceiling);
                    let body = parts[usize::from(index == 0)..].iter().map(part).collect();
                    inverted(body, stride == 1 && ![0, 10, 16].contains(&index))
                };
                let last = inverted(vec![named(["Conv_1", "Conv_1_bn"], 1, RELU6)], false);
                (named(["Conv1", "bn_Conv1"], 2, RELU6), (0..17).map(block).chain([last]).collect(), "predictions")
            }
        };
        let pool =
            MaxPool2dConfig::new([3, 3]).with_strides([2, 2]).with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1));
        Self { stem, pool: (family == Family::ResNet50).then(|| pool.init()), blocks, head: make.dense(head, 0) }
    }
}

impl Twin for Residual {
    fn forward(&self, inputs: &[TensorData], device: &Device) -> Tensor<2> {
        let x = self.stem.forward(Tensor::from_data(inputs[0].clone(), device));
        let x = self.pool.iter().fold(x, |x, pool| pool.forward(x));
        let x = self.blocks.iter().fold(x, |x, block| block.forward(x));
        self.head.forward(x.flatten::<3>(2, 3).mean_dim(2).squeeze_dim(2))
    }

    fn parameters(&self) -> usize {
        let units = self.blocks.iter().flat_map(|block| block.body.iter().chain(&block.skip)).chain([&self.stem]);
        units.map(|unit| unit.parameters).sum::<usize>() + self.head.num_params()
    }
}
