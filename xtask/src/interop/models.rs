//! Models built in Rust, which between them use every way in which we write a graph.

use quadrel::prelude::*;

pub struct Built {
    pub name: &'static str,
    pub model: Model,
    pub x: Vec<Tensor>,
    /// False if training is random.
    pub trains: bool,
    /// The name of ours that Keras must stumble over.
    pub refuse: Option<&'static str>,
}

pub fn all(device: &Device) -> Result<Vec<Built>> {
    let rng = Rng::new(0, device)?;
    let normal = |sample: &[usize]| rng.normal([&[6], sample].concat());
    let tokens = || {
        rng.integers([6, 5], 8)
            * Tensor::arange(5, device).less_equal(Tensor::arange(6, device).expand_dims(1)).cast(DType::I32)
            + Tensor::arange(5, device).equal(0).cast(DType::I32)
    };
    let chain = || Sequential::on(device).seeded(1);
    let words =
        || chain().declare(Input::new([None]).dtype(DType::I32)).add(Embedding::new(9, 4).mask_zero(true));
    let graph = |build: fn(&quadrel::Builder) -> Symbol<'_>| {
        Model::functional(device, |g| {
            g.seed(1);
            build(g)
        })
    };
    let built = |name, model: Model, x: Vec<Tensor>| Built { name, model, x, trains: true, refuse: None };
    let predicting = |name, model, x| Built { trains: false, ..built(name, model, x) };
    let refused = |name, model, x, word| Built { refuse: Some(word), ..predicting(name, model, x) };

    let dense = chain()
        .input([3])
        .add(
            Dense::new(4)
                .activation(LeakyRelu(0.1))
                .kernel_regularizer(L2::new(0.1))
                .kernel_initializer(Init::HeNormal),
        )
        .add(
            Dense::new(4)
                .kernel_constraint(MaxNorm::new(0.7))
                .activity_regularizer(L1::new(0.01))
                .named("a/b"),
        )
        .add(PReLU::new())
        .add(Normalization::new())
        .add(Dense::new(2));
    let images = chain()
        .input([8, 8, 2])
        .add(Rescaling::new(0.5).offset([0.1, 0.2]))
        .add(Conv2D::new(4, 3).padding(Padding::Same).use_bias(false))
        .add(BatchNormalization::new())
        .add(SeparableConv2D::new(3, 2).activation(Relu))
        .add(MaxPooling2D::new(2))
        .add(UpSampling2D::new(2).interpolation(Interpolation::Bilinear))
        .add(Conv2DTranspose::new(2, 2))
        .add(GlobalAveragePooling2D::new());
    let noisy = chain()
        .input([6, 6, 2])
        .add(RandomFlip::new().seed(3))
        .add(RandomRotation::new(0.1))
        .add(RandomZoom::new(0.1));
    let noisy = noisy
        .add(RandomTranslation::new(0.1, 0.1))
        .add(RandomCrop::new(6, 6))
        .add(SpatialDropout2D::new(0.1));
    let noisy = noisy.add(Flatten::new()).add(Dropout::new(0.2)).add(Dense::new(2));
    let undeclared = chain()
        .add(Conv1D::new(3, 2).padding(Padding::Causal))
        .add(UpSampling1D::new(2))
        .add(Cropping1D::new((1, 2)));
    let inner = chain().add(Dense::new(3)).add(Dense::new(3));
    inner.get_layer("dense")?.set_trainable(false)?;
    let nested = chain()
        .input([4, 2])
        .add(TimeDistributed::new(inner))
        .add(chain().add(GRU::new(3)).add(Dense::new(1)));
    let cells = StackedRNNCells::default().add(LSTMCell::new(3)).add(GRUCell::new(3)).add(LSTMCell::new(2));
    let stacked = words()
        .add(Bidirectional::new(LSTM::new(3).return_sequences(true)))
        .add(RNN::new(cells))
        .add(Dense::new(2));
    let padded = chain()
        .input([4, 2])
        .add(Masking::new())
        .add(SimpleRNN::new(3).return_sequences(true))
        .add(GlobalAveragePooling1D::new());
    let causal = chain()
        .input([4, 3])
        .add(MultiHeadAttention::new(2, 3).use_causal_mask(true).use_bias(false))
        .add(Attention::new());

    let branches = graph(|g| {
        let (a, b) = (g.input([3]), g.input([3]));
        let shared = Layer::new(Dense::new(4));
        let deep = a.apply(Dense::new(3)).apply(Dense::new(3)).apply(&shared);
        let (side, other) = (b.apply(Dense::new(4)), b.apply(&shared));
        g.group([(1.0 - side) * 2.0 + deep / (other * other + 1.0), (-other).apply(Dense::new(1))])
    })?;
    let across = graph(|g| {
        let shared = Layer::new(Dense::new(3));
        let block = Model::functional(g.device(), |g| g.input([3]).apply(&shared).apply(Dense::new(3)))
            .expect("it is valid");
        g.input([3]).apply(&shared).apply(&block).apply(&block)
    })?;
    let transformer = graph(|g| {
        let x = g.input_of([5], DType::I32).apply(Embedding::new(9, 4).mask_zero(true));
        let x = (x + x.apply(MultiHeadAttention::new(2, 2).use_gate(true).use_bias(false)))
            .apply(LayerNormalization::new());
        (x + x.apply(GroupedQueryAttention::new(2, 2, 1).use_bias(false)))
            .apply(GlobalAveragePooling1D::new())
    })?;
    let translator = graph(|g| {
        let embed = || g.input_of([5], DType::I32).apply(Embedding::new(9, 4).mask_zero(true));
        let encoded = embed().apply(LSTM::new(3).return_state(true));
        g.group([embed(), encoded.get(1), encoded.get(2)]).apply(LSTM::new(3))
    })?;
    let pinned = graph(|g| {
        let frozen = Arguments { training: Some(false), ..Arguments::default() };
        g.input([3]).apply(Dense::new(3)).apply_with(BatchNormalization::new(), frozen).apply(Dense::new(2))
    })?;
    let kernel = Weight::default();
    let tied = chain().input([3]).add(Dense::new(3).kernel(kernel.share())).add(Dense::new(3).kernel(kernel));
    let legacy = chain().input([3]).add(Dense::new(3).activation(LegacyHardSigmoid));
    let mixed = chain().input([3]).add(Dense::new(4).activation(Tanh)).add(Dense::new(2));
    mixed.set_policy(Policy::MixedFloat16)?;
    let einsum = EinsumDense::new("abc,ecd->abde", [None, Some(2), Some(3)]).bias_axes("e");
    let mut int8 = chain().input_of([5], DType::I32).add(Embedding::new(9, 4)).add(einsum).add(Dense::new(2));
    let mut int8_attention = graph(|g| g.input([4, 3]).apply(MultiHeadAttention::new(2, 3)))?;
    [&mut *int8, &mut int8_attention].into_iter().try_for_each(Model::quantize)?;

    Ok(vec![
        built("dense", dense.into(), vec![normal(&[3])]),
        built("images", images.into(), vec![normal(&[8, 8, 2])]),
        predicting("noisy", noisy.into(), vec![normal(&[6, 6, 2])]),
        built("undeclared", undeclared.into(), vec![normal(&[4, 2])]),
        built("nested", nested.into(), vec![normal(&[4, 2])]),
        built("stacked", stacked.into(), vec![tokens()]),
        built("padded", padded.into(), vec![normal(&[4, 2]).slice_update((.., 2), 0.0)]),
        built("causal", causal.into(), vec![normal(&[4, 3])]),
        built("branches", branches, vec![normal(&[3]), normal(&[3])]),
        built("across", across, vec![normal(&[3])]),
        built("transformer", transformer, vec![tokens()]),
        built("translator", translator, vec![tokens(), tokens()]),
        built("pinned", pinned, vec![normal(&[3])]),
        built("mixed", mixed.into(), vec![normal(&[3])]),
        built("int8", int8.into(), vec![tokens()]),
        predicting("int8_attention", int8_attention, vec![normal(&[4, 3])]),
        refused("tied", tied.into(), vec![normal(&[3])], "quadrel>Dense"),
        refused("legacy", legacy.into(), vec![normal(&[3])], "quadrel>legacy_hard_sigmoid"),
    ])
}
