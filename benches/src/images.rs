use quadrel::prelude::*;

use crate::Input::Floats;
use crate::Workload;

/// Two convolutions over MNIST's images.
pub const CONVNET: Workload = Workload::classifier("convnet", &[Floats(&[28, 28, 1])], 10, convnet);
/// The residual network for CIFAR-10 of He, Zhang, Ren and Sun (2015).
pub const RESNET20: Workload = Workload::classifier("resnet20", &[Floats(&[32, 32, 3])], 10, resnet20);
/// Their network for ImageNet, as `keras.applications` has it.
pub const RESNET50: Workload = Workload::classifier("resnet50", &[Floats(&[224, 224, 3])], 1000, resnet50);
/// The network of Sandler and others (2018), likewise.
pub const MOBILENET_V2: Workload =
    Workload::classifier("mobilenet_v2", &[Floats(&[224, 224, 3])], 1000, mobilenet_v2);

fn convnet(x: Symbol<'_>) -> Symbol<'_> {
    let features = [32, 64]
        .into_iter()
        .fold(x, |x, filters| x.apply(Conv2D::new(filters, 3).activation(Relu)).apply(MaxPooling2D::new(2)));
    features.apply(Flatten::new()).apply(Dropout::new(0.5))
}

/// He's initializer keeps the activations of an untrained network from fading to nothing.
fn conv(filters: usize, size: usize, strides: usize) -> Conv2D {
    Conv2D::new(filters, size).strides(strides).padding(Padding::Same).kernel_initializer(Init::HeNormal)
}

fn normalized(x: Symbol<'_>, layer: impl Into<Layer>) -> Symbol<'_> {
    x.apply(layer).apply(BatchNormalization::new())
}

fn resnet20(x: Symbol<'_>) -> Symbol<'_> {
    let unit = |x, filters, size, strides| normalized(x, conv(filters, size, strides).use_bias(false));
    let mut x = unit(x, 16, 3, 1).apply(Relu);
    for block in 0..9 {
        let (filters, strides) = (16 << (block / 3), if block == 3 || block == 6 { 2 } else { 1 });
        let y = unit(unit(x, filters, 3, strides).apply(Relu), filters, 3, 1);
        let skip = if strides == 2 { unit(x, filters, 1, 2) } else { x };
        x = (skip + y).apply(Relu);
    }
    x.apply(GlobalAveragePooling2D::new())
}

fn resnet50(x: Symbol<'_>) -> Symbol<'_> {
    let stem = normalized(x.apply(ZeroPadding2D::new(3)), conv(64, 7, 2).padding(Padding::Valid)).apply(Relu);
    let mut x = stem.apply(ZeroPadding2D::new(1)).apply(MaxPooling2D::new(3).strides(2));
    for (filters, blocks) in [(64, 3), (128, 4), (256, 6), (512, 3)] {
        for block in 0..blocks {
            let strides = if block == 0 && filters > 64 { 2 } else { 1 };
            let skip = if block == 0 { normalized(x, conv(4 * filters, 1, strides)) } else { x };
            let narrow = normalized(x, conv(filters, 1, strides)).apply(Relu);
            let mixed = normalized(narrow, conv(filters, 3, 1)).apply(Relu);
            x = (skip + normalized(mixed, conv(4 * filters, 1, 1))).apply(Relu);
        }
    }
    x.apply(GlobalAveragePooling2D::new())
}

fn mobilenet_v2(x: Symbol<'_>) -> Symbol<'_> {
    let pointwise = |x, filters| normalized(x, conv(filters, 1, 1).use_bias(false));
    let mut x = normalized(x, conv(32, 3, 2).use_bias(false)).apply(Relu6);
    let stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ];
    for (expansion, filters, blocks, first_strides) in stages {
        for block in 0..blocks {
            let channels = x.sample_shape().last().copied().unwrap_or(1);
            let wide = if expansion > 1 { pointwise(x, expansion * channels).apply(Relu6) } else { x };
            let depthwise = DepthwiseConv2D::new(3).strides(if block == 0 { first_strides } else { 1 });
            let depthwise =
                depthwise.padding(Padding::Same).use_bias(false).depthwise_initializer(Init::Constant(0.2));
            let y = pointwise(normalized(wide, depthwise).apply(Relu6), filters);
            x = if block == 0 { y } else { x + y };
        }
    }
    pointwise(x, 1280).apply(Relu6).apply(GlobalAveragePooling2D::new())
}
