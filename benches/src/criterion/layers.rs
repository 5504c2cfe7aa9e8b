//! Each family of layers, small and large: a prediction, and the gradients of its weights and its input.

use criterion::Criterion;
use quadrel::prelude::*;
use quadrel::{Differentiable, Replayer};
use quadrel_benches::Input::{self, Floats, Indices};

use crate::bench;

/// A name, the layer of a given width, and a small and a large input with that width and a batch size.
type Family = (&'static str, fn(usize) -> Layer, [(Input, usize, usize); 2]);

const FEATURES: [(Input, usize, usize); 2] = [(Floats(&[20]), 20, 4), (Floats(&[1000]), 1000, 256)];
const SEQUENCES: [(Input, usize, usize); 2] = [(Floats(&[12, 20]), 20, 2), (Floats(&[200, 192]), 192, 16)];
const IMAGES: [(Input, usize, usize); 2] = [(Floats(&[10, 10, 8]), 8, 1), (Floats(&[45, 45, 48]), 48, 16)];
const VOLUMES: [(Input, usize, usize); 2] =
    [(Floats(&[4, 6, 6, 4]), 4, 1), (Floats(&[12, 20, 20, 24]), 24, 4)];

const FAMILIES: &[Family] = &[
    ("Dense", |width| Dense::new(width).activation(Gelu).into(), FEATURES),
    (
        "EinsumDense",
        |width| EinsumDense::new("abc,cde->abde", [None, Some(4), Some(width / 4)]).into(),
        SEQUENCES,
    ),
    (
        "Embedding",
        |width| Embedding::new(5000, width).into(),
        [(Indices(12, 5000), 20, 2), (Indices(200, 5000), 192, 64)],
    ),
    (
        "Conv1D, causal",
        |width| Conv1D::new(width, 3).dilation_rate(2).padding(Padding::Causal).into(),
        SEQUENCES,
    ),
    ("Conv2D", |width| Conv2D::new(width, 3).padding(Padding::Same).activation(Relu).into(), IMAGES),
    ("Conv2D, strided", |width| Conv2D::new(2 * width, 3).strides(2).into(), IMAGES),
    ("Conv2D, grouped", |width| Conv2D::new(width, 3).groups(2).into(), IMAGES),
    (
        "Conv2DTranspose",
        |width| Conv2DTranspose::new(width, 3).strides(2).padding(Padding::Same).into(),
        IMAGES,
    ),
    ("Conv3D", |width| Conv3D::new(width, 3).padding(Padding::Same).into(), VOLUMES),
    ("DepthwiseConv2D", |_| DepthwiseConv2D::new(3).padding(Padding::Same).into(), IMAGES),
    ("SeparableConv2D", |width| SeparableConv2D::new(width, 5).padding(Padding::Same).into(), IMAGES),
    ("MaxPooling2D", |_| MaxPooling2D::new(2).into(), IMAGES),
    ("AveragePooling2D", |_| AveragePooling2D::new(3).strides(2).padding(Padding::Same).into(), IMAGES),
    ("AdaptiveMaxPooling2D", |_| AdaptiveMaxPooling2D::new(7).into(), IMAGES),
    ("GlobalAveragePooling2D", |_| GlobalAveragePooling2D::new().into(), IMAGES),
    ("BatchNormalization", |_| BatchNormalization::new().into(), IMAGES),
    ("GroupNormalization", |_| GroupNormalization::new().groups(4).into(), IMAGES),
    ("LayerNormalization", |_| LayerNormalization::new().into(), SEQUENCES),
    ("RMSNormalization", |_| RMSNormalization::new().into(), SEQUENCES),
    ("SimpleRNN", |width| SimpleRNN::new(width).into(), SEQUENCES),
    ("LSTM", |width| LSTM::new(width).return_sequences(true).into(), SEQUENCES),
    ("LSTM, unrolled", |width| LSTM::new(width).recurrent_dropout(0.1).into(), SEQUENCES),
    ("Bidirectional GRU", |width| Bidirectional::new(GRU::new(width)).into(), SEQUENCES),
    ("ConvLSTM2D", |width| ConvLSTM2D::new(width, 3).padding(Padding::Same).into(), VOLUMES),
    ("TimeDistributed", |width| TimeDistributed::new(Conv2D::new(width, 3)).into(), VOLUMES),
    ("MultiHeadAttention", |width| MultiHeadAttention::new(4, width / 4).into(), SEQUENCES),
    ("GroupedQueryAttention", |width| GroupedQueryAttention::new(width / 4, 4, 2).into(), SEQUENCES),
    ("Attention", |_| Attention::new().into(), SEQUENCES),
    ("Concatenate", |_| Lambda::of(|[x]| Ok([Layer::new(Concatenate::new()).apply([x, x])?])).into(), IMAGES),
    ("Permute", |_| Permute::new([3, 1, 2]).into(), IMAGES),
    ("ZeroPadding2D", |_| ZeroPadding2D::new(2).into(), IMAGES),
    ("UpSampling2D", |_| UpSampling2D::new(2).into(), IMAGES),
    ("PReLU", |_| PReLU::new().into(), IMAGES),
    ("Dropout", |_| Dropout::new(0.3).into(), IMAGES),
    ("GaussianNoise", |_| GaussianNoise::new(0.3).into(), IMAGES),
    ("Resizing", |_| Resizing::new(32, 32).into(), IMAGES),
    ("RandomTranslation", |_| RandomTranslation::new(0.1, 0.1).into(), IMAGES),
];

pub fn run(criterion: &mut Criterion) -> Result<()> {
    let rng = rng(0)?;
    for &(family, layer, sizes) in FAMILIES {
        for (input, width, rows) in sizes {
            let (layer, x) = (layer(width), input.sample(rows, &rng));
            layer.build(std::slice::from_ref(x.spec()), x.device())?;
            let predict = traced(|[x]| Ok([layer.apply(x)?]));
            let gradients = Replayer::default();
            let name = |what: &str| format!("{family}, {}, {what}", x.shape());
            bench(criterion, "layer", &name("predict"), None, |bencher| {
                bencher.iter(|| predict.call([&x]).expect("the input is valid"));
            });
            bench(criterion, "layer", &name("gradients"), None, |bencher| {
                bencher.iter(|| {
                    gradients.call(&[&x], |x| all_gradients(&layer, x[0])).expect("the input is valid")
                });
            });
        }
    }
    attention_memory()
}

fn all_gradients(layer: &Layer, x: &Tensor) -> Result<Outputs> {
    let (tape, weights) = (Tape::start(), layer.trainable_variables());
    let loss = layer.call(x, true)?[0].square().sum(..);
    let input = x.dtype().is_float().then_some(x as &dyn Differentiable);
    Ok(tape.gradients(&loss, weights.iter().map(|weight| weight as &dyn Differentiable).chain(input))?.into())
}

/// Prints the memory of a step, which must grow no faster than the length.
fn attention_memory() -> Result<()> {
    let mut earlier = usize::MAX;
    for length in [512, 2048, 8192] {
        let device = Device::new(Cpu::default());
        let (layer, x) = (Layer::new(MultiHeadAttention::new(2, 32)), Tensor::ones([1, length, 64], &device));
        let step = Replayer::default();
        // Dropped, their memory would count both in the peak and as cached.
        let _gradients = step.call(&[&x], |x| all_gradients(&layer, x[0]))?;
        let bytes = device.memory().peak_bytes + device.memory().cached_bytes;
        eprintln!(
            "Attention's gradients over {length} steps take {:.1} MiB",
            bytes as f64 / f64::from(1 << 20)
        );
        assert!(bytes / 4 <= earlier, "the memory of attention grew faster than the length");
        earlier = bytes;
    }
    Ok(())
}
