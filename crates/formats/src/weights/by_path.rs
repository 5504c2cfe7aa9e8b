//! The weights of `.keras` and `.weights.h5` files, which go by the classes and attributes that lead to them.

use std::collections::BTreeMap;

use quadrel_core_tensor::{DType, Device, Error, Result, Tensor};
use quadrel_layers::{Part, SeedPosition};

use super::fill::state;
use super::names::expect_same;
use super::outline::joined;
use super::{KerasWeight, Outline};
use crate::hdf5::{Group, Stored};
use crate::training::LOSS_SCALE;

/// The group, inside a layer's, of what it needs to resume exactly. Keras passes over it.
const OWN: &str = "quadrel";
const SEEDS: &str = "seed_position";
/// What Keras 2.12 and 2.13 called `layers`.
const OLD_LAYERS: &str = "_layer_checkpoint_dependencies";
/// Groups whose arrays are no weights.
const OTHERS: [&str; 7] =
    [OWN, "optimizer", "metrics", "compile_metrics", "compiled_metrics", "loss_tracker", "seed_generator"];

/// The arrays of one file or of several shards, by their paths.
#[derive(Default)]
pub struct Arrays(BTreeMap<String, Stored>);

impl Arrays {
    pub fn add(&mut self, root: &Group) -> Result<()> {
        let (groups, arrays) = root.everything()?;
        let renumbered = renumbering(&groups);
        self.0.extend(arrays.into_iter().map(|(path, stored)| (normalized(&renumbered(&path)), stored)));
        Ok(())
    }

    /// Each weight with its array, if all are there and have the right shapes.
    pub fn pairs<'a>(&'a self, outline: &'a Outline) -> Result<Vec<(&'a KerasWeight, &'a Stored)>> {
        let keys: BTreeMap<_, _> =
            outline.weights.iter().map(|weight| (normalized(&weight.key), weight)).collect();
        // A model that was subclassed may keep metrics under any name.
        let top = |path: &str| path.split('/').next().map(str::to_owned);
        let tops: Vec<_> = keys.keys().map(|key| top(key)).chain([top("layers")]).collect();
        let is_weight = |path: &&String| {
            tops.contains(&top(path)) && !path.split('/').any(|segment| OTHERS.contains(&segment))
        };
        expect_same(
            keys.keys().filter(|key| !self.0.contains_key(*key)).map(String::as_str).collect(),
            self.0
                .keys()
                .filter(|path| !keys.contains_key(*path))
                .filter(is_weight)
                .map(String::as_str)
                .collect(),
        )?;
        keys.iter()
            .map(|(key, &weight)| weight.expect(&self.0[key].shape).map(|()| (weight, &self.0[key])))
            .collect()
    }

    pub fn optimizer_state(&self, outline: &Outline, device: &Device) -> Result<Vec<(String, Tensor)>> {
        let vars = |group: &str| -> Vec<_> {
            (0..).map_while(|index: usize| self.0.get(&format!("{group}/vars/{index}"))).collect()
        };
        // An optimizer that scales the loss has four scalars before the state of the one inside it, but not in Keras 2.
        let [outer, inner] = ["optimizer", "optimizer/inner_optimizer"].map(vars);
        let listed = if inner.is_empty() || outer.len() == inner.len() + 4 { outer } else { inner };
        state(
            listed.into_iter().enumerate().map(|(index, stored)| (index.to_string(), stored)),
            outline,
            device,
        )
    }

    /// Restores the layers' generators and seeds, and `with_states` what they carry from one batch to the next.
    pub fn resume(&self, outline: &Outline, device: &Device, with_states: bool) -> Result<()> {
        for (group, layer) in &outline.groups {
            let stored = |name: &str| self.0.get(&normalized(&joined(&[group, OWN, name])));
            let small = |stored: &Stored| match stored.shape.count() <= 4 {
                true => stored.to_tensor(device),
                false => {
                    Err(Error::other(format_args!("a generator in `{group}` has shape {}", stored.shape)))
                }
            };
            if let Some(words) = stored(SEEDS) {
                let words = small(words)?.to_vec::<i32>()?;
                let [seed, words] = [0, 2].map(|at| {
                    words.iter().skip(at).take(2).fold(0, |all, &word| all << 32 | u64::from(word as u32))
                });
                layer.set_seed_position(SeedPosition { seed, words })?;
            }
            let mut restored = Vec::new();
            layer.visit_own(&mut |name, part| match (part, stored(name)) {
                (Part::Randomness(randomness), Some(stored)) => {
                    restored.push(small(stored).and_then(|it| randomness.restore(&it)))
                }
                (Part::State(state), Some(stored)) if with_states && stored.is_whole() => {
                    restored.push(stored.to_tensor(device).and_then(|value| state.set(&value)));
                }
                _ => {}
            });
            restored.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }
}

/// Every array of a file, by its path.
pub fn write(outline: &Outline, optimizer: Vec<(String, Tensor)>, device: &Device) -> Vec<(String, Tensor)> {
    let mut arrays: Vec<_> =
        outline.weights.iter().map(|weight| (weight.key.clone(), weight.variable.value())).collect();
    // Keras lists the state of an optimizer that scales the loss, and again that of the one inside it.
    let own = optimizer.iter().take_while(|(name, _)| name.starts_with(LOSS_SCALE)).count();
    for (group, state) in [("optimizer", &optimizer[..]), ("optimizer/inner_optimizer", &optimizer[own..])]
        .into_iter()
        .take(1 + own.min(1))
    {
        arrays.extend(
            state
                .iter()
                .enumerate()
                .map(|(index, (_, value))| (format!("{group}/vars/{index}"), value.clone())),
        );
    }
    for (group, layer) in &outline.groups {
        let mut add = |name: &str, value: Option<Tensor>| {
            arrays.extend(value.map(|value| (joined(&[group, OWN, name]), value)))
        };
        let halves =
            |SeedPosition { seed, words }| [seed >> 32, seed, words >> 32, words].map(|half| half as i32);
        add(SEEDS, layer.seed_position().map(|position| Tensor::new(halves(position), device)));
        layer.visit_own(&mut |name, part| match part {
            Part::Randomness(randomness) => add(name, randomness.rng().map(|rng| rng.state().value())),
            // Bools would come back as integers.
            Part::State(state) => {
                add(name, state.variable().map(|it| it.value()).filter(|it| it.dtype() != DType::Bool))
            }
            _ => {}
        });
    }
    arrays
}

/// Releases differ in which attributes are private, and Keras 2 on Windows joined them with backslashes.
fn normalized(path: &str) -> String {
    let segments = path
        .split(['/', '\\'])
        .map(|segment| if segment == OLD_LAYERS { "layers" } else { segment.trim_start_matches('_') });
    segments.collect::<Vec<_>>().join("/")
}

/// Under [`OLD_LAYERS`], the numbers after a class have gaps. This closes them.
fn renumbering(groups: &[String]) -> impl Fn(&str) -> String {
    let split = |name: &str| {
        let numbered = name
            .rsplit_once('_')
            .and_then(|(class, number)| Some((class.to_owned(), number.parse::<usize>().ok()?)));
        numbered.unwrap_or_else(|| (name.to_owned(), 0))
    };
    let groups: Vec<_> = groups
        .iter()
        .filter(|path| path.contains(OLD_LAYERS))
        .map(|path| split(&path.replace('\\', "/")))
        .collect();
    move |path| {
        let segments: Vec<_> = path.split(['/', '\\']).collect();
        let renamed = |at: usize| {
            if at == 0 || segments[at - 1] != OLD_LAYERS {
                return segments[at].to_owned();
            }
            let (place, number) = split(&segments[..=at].join("/"));
            match groups.iter().filter(|(other, earlier)| *other == place && *earlier < number).count() {
                0 => split(segments[at]).0,
                rank => format!("{}_{rank}", split(segments[at]).0),
            }
        };
        (0..segments.len()).map(renamed).collect::<Vec<_>>().join("/")
    }
}
