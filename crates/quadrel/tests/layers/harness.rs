//! The check that every layer goes through.

use std::f64::consts::{FRAC_1_PI, SQRT_2};

use quadrel::prelude::*;
use quadrel::{Replayer, Shape, Spec};

use crate::support::oracle::Oracle;
use crate::support::{assert_within, bits, device, values, weight_bits};

/// `case!(Dense::new(3), [2, 4] => [2, 3])`: a layer, the shapes of its inputs, and those of its outputs.
macro_rules! case {
    ($layer:expr, $($input:expr),+ => $($output:expr),+) => {
        $crate::harness::Case::new(stringify!($layer), || $layer.into(), &[$(&$input),+], &[$(&$output),+])
    };
}

pub struct Case {
    name: &'static str,
    layer: Box<dyn Fn() -> Layer>,
    inputs: Vec<Input>,
    outputs: Vec<Shape>,
    gives_mask: bool,
    reads_masked: bool,
    smooth: bool,
    /// In inference, and in training.
    keras: [Option<f64>; 2],
}

struct Input {
    shape: Shape,
    /// Makes the input from floats between -2 and 2.
    change: fn(&Tensor) -> Tensor,
    masked: bool,
}

impl Case {
    pub fn new(
        name: &'static str,
        layer: impl Fn() -> Layer + 'static,
        inputs: &[&[usize]],
        outputs: &[&[usize]],
    ) -> Self {
        Self {
            name,
            layer: Box::new(layer),
            inputs: inputs
                .iter()
                .map(|&shape| Input { shape: shape.into(), change: Tensor::clone, masked: false })
                .collect(),
            outputs: outputs.iter().map(|&shape| shape.into()).collect(),
            gives_mask: false,
            reads_masked: false,
            smooth: true,
            keras: [None; 2],
        }
    }

    /// Makes one input from floats between -2 and 2, such as by turning them into indices.
    pub fn input(mut self, index: usize, change: fn(&Tensor) -> Tensor) -> Self {
        self.inputs[index].change = change;
        self
    }

    /// Masks every third step of the even inputs among these, and every second step of the odd ones.
    pub fn masked(mut self, inputs: impl IntoIterator<Item = usize>) -> Self {
        inputs.into_iter().for_each(|index| self.inputs[index].masked = true);
        self
    }

    /// Its first output has a mask when its inputs have.
    pub fn gives_mask(self) -> Self {
        Self { gives_mask: true, ..self }
    }

    /// Masked steps of its inputs reach unmasked steps of its outputs.
    pub fn reads_masked(self) -> Self {
        Self { reads_masked: true, ..self }
    }

    /// It treats a part of its formula as constant, so that finite differences do not apply.
    pub fn stops_gradients(self) -> Self {
        Self { smooth: false, ..self }
    }

    /// The [`figure`] of Keras 3.16 in inference, for the same inputs and weights.
    pub fn keras(self, figure: f64) -> Self {
        Self { keras: [Some(figure), self.keras[1]], ..self }
    }

    /// Likewise in training, with the weights after that pass counted as outputs.
    pub fn keras_in_training(self, figure: f64) -> Self {
        Self { keras: [self.keras[0], Some(figure)], ..self }
    }
}

/// Checks each case on a device of this test's own.
pub fn check(cases: impl IntoIterator<Item = Case>) {
    let (device, oracle) = (device(), Device::new(Oracle));
    for case in cases {
        // A failing test shows what it printed.
        println!("{}", case.name);
        case.check(&device, &oracle).unwrap();
    }
}

impl Case {
    fn check(&self, device: &Device, oracle: &Device) -> Result<()> {
        let (x, before) = (self.inputs_on(device), device.memory());
        let mut layer = self.build(&x)?;
        let (exact, exact_x) = (Cloner::default().onto(oracle).layer(&layer), self.inputs_on(oracle));

        let inference = step(&exact.copy(), &exact_x, false)?;
        for training in [false, true] {
            let want = step(&exact.copy(), &exact_x, training)?;
            if let Some(keras) = self.keras[usize::from(training)] {
                assert_within(&[figure(&exact, &exact_x, training)?], &[keras], 2e-5, 2e-5, "Keras's figure");
            }
            if training && want.iter().map(bits).eq(inference.iter().map(bits)) {
                continue;
            }
            assert_alike(&step(&layer.copy(), &x, training)?, &want, "the oracle's outputs and gradients");
            if self.smooth {
                check_gradients(&exact, &exact_x, training)?;
            }
            check_replay(&layer, &x, training)?;
            self.check_masks(&exact, &exact_x, training)?;
        }
        check_clone(&layer, &x)?;
        #[cfg(feature = "keras")]
        check_file(&exact, &exact_x)?;

        let weights = layer.weights().len();
        assert_eq!(layer.dispose()?.num_disposed_variables, weights);
        let after = device.memory();
        assert_eq!(
            (after.tensors, after.live_bytes),
            (before.tensors, before.live_bytes),
            "dispose frees all"
        );
        Ok(())
    }

    fn inputs_on(&self, device: &Device) -> Vec<Tensor> {
        let input =
            |(seed, input): (usize, &Input)| (input.change)(&noise(&input.shape, seed, -2.0, 2.0, device));
        self.inputs.iter().enumerate().map(input).collect()
    }

    /// The layer behind its inputs' masks, with random weights.
    fn build(&self, x: &[Tensor]) -> Result<Layer> {
        let device = x[0].device();
        let mask = |(index, input): (usize, &Input)| {
            let (steps, period) = (Shape::from(&input.shape[..input.shape.rank() - 1]), 3 - index as i32 % 2);
            input
                .masked
                .then(|| ((Tensor::arange(steps.count(), device) + 1) % period).not_equal(0).reshape(&steps))
        };
        let layer =
            Masked { layer: (self.layer)(), masks: self.inputs.iter().enumerate().map(mask).collect() }
                .seeded(1);

        let inferred = layer.build(&x.iter().map(|x| x.spec().clone()).collect::<Vec<_>>(), device)?;
        assert_eq!(inferred.iter().map(|spec| spec.shape.clone()).collect::<Vec<_>>(), self.outputs);
        for training in [false, true] {
            let real: Vec<Spec> = layer.copy().call(x, training)?.iter().map(|y| y.spec().clone()).collect();
            assert_eq!(real, inferred);
        }
        for (index, weight) in layer.weights().iter().enumerate() {
            let (low, high) = if weight.trainable { (-1.0, 1.0) } else { (0.5, 1.5) };
            weight.variable.assign(&noise(weight.variable.shape(), 10 + index, low, high, device))?;
        }
        Ok(layer)
    }

    fn check_masks(&self, layer: &Layer, x: &[Tensor], training: bool) -> Result<()> {
        let (masks, pass) = (&layer.module::<Masked>().unwrap().masks, layer.copy().pass(x, training)?);
        if masks.iter().all(Option::is_none) {
            let all = |x: &Tensor| Some(Tensor::full(&x.shape()[..x.rank().max(2) - 1], true, x.device()));
            let masked = Masked { layer: layer.layers()[0].copy(), masks: x.iter().map(all).collect() };
            let masked = Layer::new(masked).pass(x, training)?;
            assert_eq!(masked.masks[0].is_some(), self.gives_mask, "whether it gives a mask");
            assert_alike(&masked.outputs, &pass.outputs, "masks that hide nothing");
            return Ok(());
        }
        assert_eq!(pass.masks[0].is_some(), self.gives_mask, "whether it gives a mask");
        let changed: Vec<_> = x.iter().zip(masks).map(|(x, mask)| hide(x, mask, 7)).collect();
        let seen = |outputs: &Outputs| -> Vec<_> {
            outputs.iter().zip(&pass.masks).map(|(y, mask)| bits(&hide(y, mask, 0))).collect()
        };
        let differs = seen(&layer.copy().call(changed, training)?) != seen(&pass.outputs);
        assert_eq!(differs, self.reads_masked, "whether it reads masked steps");
        Ok(())
    }
}

/// A built-in layer comes back from a file with all its options.
#[cfg(feature = "keras")]
fn check_file(layer: &Layer, x: &[Tensor]) -> Result<()> {
    let Masked { layer: inner, masks } = layer.module().unwrap();
    let (device, mut bytes) = (x[0].device(), Vec::new());
    let saved = Model::new(inner, device).save_to(&mut bytes, &Registry::default());
    let loaded = match saved.and_then(|()| Loader::new(device).load_bytes(bytes)) {
        Err(error)
            if ["`Lambda`", "not registered", "a closure"]
                .iter()
                .any(|it| error.to_string().contains(it)) =>
        {
            return Ok(());
        }
        loaded => Layer::new(Masked { layer: loaded?.into(), masks: masks.clone() }),
    };
    for training in [false, true] {
        let [got, want] = [&loaded, layer].map(|it| step(&it.copy(), x, training));
        assert!(got?.iter().map(bits).eq(want?.iter().map(bits)), "outputs and gradients after a save");
    }
    Ok(())
}

/// Applies a layer to inputs with these masks.
#[derive(Module)]
pub struct Masked {
    pub layer: Layer,
    pub masks: Vec<Option<Tensor>>,
}

impl Forward for Masked {
    fn forward(&self, call: &mut Call) -> Result<Outputs> {
        call.all_inputs().iter().zip(&self.masks).try_for_each(|(x, mask)| call.set_mask(x, mask.clone()))?;
        call.apply_all(&self.layer, call.all_inputs())
    }
}

fn hide(x: &Tensor, mask: &Option<Tensor>, value: i32) -> Tensor {
    let Some(mask) = mask else { return x.clone() };
    (mask.rank()..x.rank()).fold(mask.clone(), |mask, _| mask.expand_dims(-1)).select(x, value)
}

/// Scattered values that any language can reproduce.
pub fn noise(shape: &[usize], seed: usize, low: f64, high: f64, device: &Device) -> Tensor {
    let unit =
        |index: usize| (((index + seed + 1) as f64).powi(2) * SQRT_2 + seed as f64 * FRAC_1_PI).fract();
    let values: Vec<_> =
        (0..shape.iter().product()).map(|index| (low + unit(index) * (high - low)) as f32).collect();
    Tensor::from_slice(&values, shape, device).unwrap()
}

/// A scalar that depends on every element differently.
fn weighted_sum<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Tensor {
    let term = |(index, y): (usize, &Tensor)| {
        (y.cast(DType::F32) * noise(y.shape(), 50 + index, -1.0, 1.0, y.device())).sum(..)
    };
    tensors.into_iter().enumerate().map(term).reduce(|a, b| a + b).unwrap()
}

/// One number for all that a pass gives: its outputs, their masks, and its losses.
fn figure(layer: &Layer, x: &[Tensor], training: bool) -> Result<f64> {
    let layer = layer.copy();
    let pass = layer.pass(x, training)?;
    let weights = if training { layer.get_weights()? } else { Vec::new() };
    let sum = weighted_sum(pass.outputs.iter().chain(pass.masks.iter().flatten()).chain(&weights));
    Ok(values(&pass.losses.iter().fold(sum, |sum, loss| sum + loss))[0])
}

fn loss(layer: &Layer, x: &[Tensor], training: bool) -> Result<(Tensor, quadrel::Pass)> {
    let pass = layer.pass(x, training)?;
    Ok((pass.losses.iter().fold(weighted_sum(&pass.outputs), |sum, loss| sum + loss), pass))
}

fn is_float(x: &&Tensor) -> bool {
    x.dtype().is_float()
}

/// The gradients of the float inputs and of the trainable weights, then the outputs and their masks.
fn step(layer: &Layer, x: &[Tensor], training: bool) -> Result<Outputs> {
    let (tape, variables) = (Tape::start(), layer.trainable_variables());
    let (loss, pass) = loss(layer, x, training)?;
    let inputs = x.iter().filter(is_float).map(|x| x as &dyn quadrel::Differentiable);
    let gradients = tape.gradients(&loss, inputs.chain(variables.iter().map(|variable| variable as _)))?;
    Ok(gradients.into_iter().chain(pass.outputs).chain(pass.masks.into_iter().flatten()).collect())
}

#[track_caller]
fn assert_alike(got: &[Tensor], want: &[Tensor], what: &str) {
    assert_eq!(got.len(), want.len(), "{what}");
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        assert_eq!(got.spec(), want.spec(), "{what}: tensor {index}");
        assert!(values(want).iter().all(|value| value.is_finite()), "{what}: tensor {index} is {want}");
        let scale = values(want).iter().fold(1.0, |max: f64, value| max.max(value.abs()));
        assert_within(&values(got), &values(want), 0.0, 1e-5 * scale, &format!("{what}: tensor {index}"));
    }
}

/// On the oracle, moves each input and weight along a random direction, and compares the slope with its gradient's.
fn check_gradients(layer: &Layer, x: &[Tensor], training: bool) -> Result<()> {
    const STEP: f32 = 1.0 / (1 << 22) as f32;

    let floats: Vec<_> = (0..x.len()).filter(|&index| is_float(&&x[index])).collect();
    let sources = floats.len() + layer.trainable_variables().len();
    for (source, gradient) in step(&layer.copy(), x, training)?[..sources].iter().enumerate() {
        let direction = noise(gradient.shape(), 30 + source, -1.0, 1.0, gradient.device());
        let moved = |distance: f32| {
            let (layer, mut x, shift) = (layer.copy(), x.to_vec(), &direction * distance);
            match floats.get(source) {
                Some(&input) => x[input] += shift,
                None => layer.trainable_variables()[source - floats.len()].update(|weight| weight + shift)?,
            }
            loss(&layer, &x, training).map(|(loss, _)| loss)
        };
        let slope = (moved(STEP)? - moved(-STEP)?) / (2.0 * STEP);
        assert_alike(&[(gradient * &direction).sum(..)], &[slope], &format!("the slope of source {source}"));
    }
    Ok(())
}

/// Three steps, since statistics, states and generators move.
fn check_replay(layer: &Layer, x: &[Tensor], training: bool) -> Result<()> {
    let (eager, replayed, replayer) = (layer.copy(), layer.copy(), Replayer::default());
    for _ in 0..3 {
        let traced =
            |x: &[&Tensor]| step(&replayed, &x.iter().copied().cloned().collect::<Vec<_>>(), training);
        let got = replayer.call(&x.iter().collect::<Vec<_>>(), traced)?;
        assert!(
            got.iter().map(bits).eq(step(&eager, x, training)?.iter().map(bits)),
            "replay changed a result"
        );
    }
    assert!(weight_bits(&replayed) == weight_bits(&eager), "replay changed a weight");
    assert!(replayer.explain().starts_with("replays"), "{}", replayer.explain());
    Ok(())
}

fn check_clone(layer: &Layer, x: &[Tensor]) -> Result<()> {
    let (source, weights) = (layer.copy(), weight_bits(layer));
    let trained = |layer: &Layer| Ok::<_, Error>(layer.call(x, true)?.iter().map(bits).collect::<Vec<_>>());
    let clone = source.copy();
    let from_clone = trained(&clone)?;
    clone.weights().iter().try_for_each(|weight| weight.variable.update(|value| value + 1.0))?;
    assert!(weight_bits(&source) == weights, "the clone changed its source's weights");
    assert!(trained(&source)? == from_clone, "the clone differs from its source");
    Ok(())
}
