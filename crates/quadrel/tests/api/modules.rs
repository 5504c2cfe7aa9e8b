//! Users' own modules, through the derive.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use quadrel::prelude::*;

use crate::support::{assert_mentions, bits, device, normal, weight_bits};

#[derive(Module)]
struct Everything<Inner: Module> {
    gain: Weight,
    inline: Inner,
    optional: Option<Layer>,
    listed: Vec<Dense>,
    sorted: BTreeMap<String, Layer>,
    hashed: HashMap<u32, Box<dyn Module>>,
    nested: Sequential,
    #[module(plain)]
    patience: Duration,
    #[module(clone_with = fresh_log)]
    log: Mutex<Vec<usize>>,
}

fn fresh_log(_: &Mutex<Vec<usize>>, _: &mut Cloner) -> Mutex<Vec<usize>> {
    Mutex::default()
}

impl<Inner: Module> Forward for Everything<Inner> {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        self.log.lock().unwrap().push(x.dim(0));
        let mut y = call.apply(&self.inline, x)? * call.weight(&self.gain, [3], Init::Ones)?;
        for layer in self.optional.iter().chain(self.sorted.values()) {
            y = call.apply(layer, y)?;
        }
        y = call.apply(&self.listed[0], y)?
            + call.apply(&self.hashed[&1], x)?
            + call.apply(&self.hashed[&2], x)?;
        call.apply_all(&self.nested, y)
    }
}

#[test]
fn the_derive_finds_trains_and_clones_every_field() -> Result<()> {
    let device = device();
    let _check = device.leak_check();
    let (dense, x) = (|| Dense::new(3).use_bias(false), normal([4, 3], 1, &device));
    let twice = Layer::new(dense());
    let module = Everything {
        gain: Weight::default(),
        inline: dense(),
        optional: Some(twice.share()),
        listed: vec![dense()],
        sorted: [("again".into(), twice)].into(),
        hashed: [2, 1].map(|key| (key, Box::new(dense()) as Box<dyn Module>)).into(),
        nested: Sequential::on(&device).add(dense()),
        patience: Duration::from_secs(3),
        log: Mutex::default(),
    };
    let mut model = Model::new(module, &device);
    model.compile(SGD::new(0.1), MeanSquaredError::new())?;
    let before = bits(&model.predict(&x)?);
    let paths: Vec<_> =
        model.weights().into_iter().map(|weight| weight.path.replace("/kernel", "")).collect();
    assert_eq!(paths, ["gain", "inline", "optional", "listed/0", "hashed/1", "hashed/2", "nested/dense"]);

    let copy = Layer::from(model.module::<Everything<Dense>>().unwrap().clone_boxed());
    let copied = copy.module::<Everything<Dense>>().unwrap();
    assert!(copied.patience.as_secs() == 3 && copied.log.lock().unwrap().is_empty());
    model.train_on_batch(&x, &x)?;
    assert!(weight_bits(&model).iter().zip(weight_bits(&copy)).all(|(trained, kept)| *trained != kept));
    assert_eq!((bits(&copy.apply(&x)?), copy.weights().len()), (before, 7));
    assert!(model.summary().to_string().contains("listed/0/kernel"));
    Ok(())
}

#[derive(Module, Default)]
struct Careless(Weight);

impl Forward for Careless {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        Ok(x.matmul(&call.weight(&self.0, [x.dim(2), 1], Init::Ones)?).into())
    }
}

#[test]
fn a_misuse_inside_a_module_is_an_error_with_its_path_and_builds_nothing() -> Result<()> {
    let device = device();
    let model = Sequential::on(&device).add(Careless::default());
    assert_mentions(model.predict(Tensor::ones([2, 5], &device)), &["`sequential/careless`", "no axis 2"]);
    assert_eq!(*model.predict(Tensor::ones([2, 3, 5], &device))?.shape(), [2, 3, 1]);
    Ok(())
}
