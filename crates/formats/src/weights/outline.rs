//! What Keras calls a model's weights, and in which order it lists them.

use std::collections::{HashMap, HashSet};

use quadrel_core_tensor::{DType, Error, Result, Shape, Tensor, Variable, VariableId};
use quadrel_layers::{Layer, LayerId, Part, Weight, numbered};
use quadrel_models::wiring::Container;

use crate::architecture::keras_order;

/// A layer of a model, under its name there, and its class in the file.
pub struct Listed {
    pub class: String,
    pub layer: Layer,
}

/// The layers of models as a file lists them.
pub type Listings = HashMap<Option<LayerId>, Vec<Listed>>;

/// One weight of a model.
pub struct KerasWeight {
    /// As Keras 2 and TF.js name it: `dense/kernel`, `lstm/kernel` or `bidirectional/forward_lstm/kernel`. A nested
    /// model adds nothing.
    pub name: String,
    /// Its path among [`Layer::weights`].
    pub path: String,
    /// Where a `.keras` file has it: `layers/dense_1/vars/0`.
    pub key: String,
    pub variable: Variable,
    pub trainable: bool,
    /// False for a statistic.
    pub is_learned: bool,
}

impl KerasWeight {
    /// Gives it its value. If the shapes differ, the error names the weight and both.
    pub fn fill(&self, value: &Tensor) -> Result<()> {
        self.expect(value.shape())?;
        if self.variable.spec().dtype == DType::I8 && value.dtype().is_float() {
            return Err(Error::other(format_args!(
                "weight `{}` is quantized, but the file has floats",
                self.path
            )));
        }
        self.variable.assign(&value.cast(self.variable.spec().dtype))
    }

    pub fn expect(&self, stored: &Shape) -> Result<()> {
        let (path, needed) = (&self.path, self.variable.shape());
        let mismatch =
            || Error::other(format_args!("weight `{path}` needs shape {needed}, but the file has {stored}"));
        (stored == needed).then_some(()).ok_or_else(mismatch)
    }
}

/// How Keras sees a model.
#[derive(Default)]
pub struct Outline {
    /// Each once, in the order of `model.layers` and then of each layer's variables.
    pub weights: Vec<KerasWeight>,
    /// Keras's `output_names`: the layer behind each output.
    pub outputs: Vec<String>,
    /// The keys of the outputs, in their order, if the model returns a dictionary.
    pub output_keys: Option<Vec<String>>,
    /// The model and every layer inside it, each with its group in a `.keras` file.
    pub groups: Vec<(String, Layer)>,
    listings: Listings,
}

impl Outline {
    /// Models that `listings` lacks are listed as Keras would list them.
    pub fn new(model: &Layer, listings: Listings) -> Self {
        let mut outline = Walk::run(model, String::new(), &listings);
        if let Some(container) = model.module::<Container>() {
            let (topology, flows) = (container.topology(), container.flows());
            for port in &topology.outputs {
                let name =
                    port.node.map_or("input", |node| &topology.members[topology.nodes[node].member].name);
                let all = port.node.and_then(|node| flows.nodes.get(node)).filter(|_| port.index.is_none());
                outline.outputs.extend(vec![name.to_owned(); all.map_or(1, Vec::len)]);
            }
            outline.output_keys.clone_from(&topology.output_keys);
        }
        Self { listings, ..outline }
    }

    /// Keras's `trainable_variables`, whose order an optimizer's state follows.
    pub fn trainable(&self) -> impl Iterator<Item = &KerasWeight> {
        self.weights.iter().filter(|weight| weight.trainable)
    }

    /// Each of the model's own layers with all its weights, even those that an earlier one has too.
    pub fn by_layer(&self, model: &Layer) -> Vec<(Layer, Vec<KerasWeight>)> {
        let with_weights = |Listed { layer, .. }| {
            let mut weights = Walk::run(&layer, layer.name(), &self.listings).weights;
            weights.iter_mut().for_each(|weight| weight.path = format!("{}/{}", layer.name(), weight.path));
            (layer, weights)
        };
        listing(model, &self.listings).into_iter().map(with_weights).collect()
    }
}

fn listing(model: &Layer, listings: &Listings) -> Vec<Listed> {
    match listings.get(&model.id()) {
        Some(known) => {
            known.iter().map(|it| Listed { class: it.class.clone(), layer: it.layer.share() }).collect()
        }
        None => {
            let layers = model.module::<Container>().map_or_else(|| model.layers(), keras_order);
            layers.into_iter().map(|layer| Listed { class: layer.class_name().into(), layer }).collect()
        }
    }
}

struct Walk<'a> {
    listings: &'a Listings,
    /// The path of each weight that is still to be met, and whether it is trainable.
    unmet: HashMap<VariableId, (String, bool)>,
    entered: HashSet<Option<LayerId>>,
    outline: Outline,
}

impl<'a> Walk<'a> {
    fn run(layer: &Layer, scope: String, listings: &'a Listings) -> Outline {
        let unmet =
            layer.weights().into_iter().map(|it| (it.variable.id(), (it.path, it.trainable))).collect();
        let mut walk = Self { listings, unmet, entered: HashSet::new(), outline: Outline::default() };
        walk.enter(layer, String::new(), &scope);
        walk.outline
    }

    /// `group` is where a `.keras` file has the layer, and `scope` is what its weights' names start with.
    fn enter(&mut self, layer: &Layer, group: String, scope: &str) {
        if !self.entered.insert(layer.id()) {
            return;
        }
        if layer.module::<Container>().is_some() {
            let listed = listing(layer, self.listings);
            for (Listed { layer, .. }, key) in listed.iter().zip(numbered(listed.iter().map(|it| &*it.class)))
            {
                self.enter(layer, joined(&[&group, "layers", &key]), &layer.name());
            }
        } else {
            let (mut weights, mut layers) = (Vec::new(), Vec::new());
            layer.visit_own(&mut |name, part| match part {
                Part::Weight(weight) if weight.variable().is_some() => {
                    weights.push((name.to_owned(), weight.share()))
                }
                Part::Layer(inner) => layers.push((name.to_owned(), inner.share())),
                _ => {}
            });
            self.own_weights(layer.class_name(), weights, &group, scope);
            self.inner_layers(layer.class_name(), &layers, &group, scope);
        }
        self.outline.groups.push((group, layer.share()));
    }

    fn own_weights(&mut self, class: &str, mut weights: Vec<(String, Weight)>, group: &str, scope: &str) {
        weights.sort_by_key(|(_, weight)| !(weight.is_learned() || weight.is_quantized()));
        let (mut counts, mut cells) = (HashMap::<&str, usize>::new(), 0);
        for (name, weight) in &weights {
            let (holder, own) = name.rsplit_once('/').unwrap_or(("", name));
            let position = *counts.entry(holder).and_modify(|count| *count += 1).or_default();
            cells += usize::from(position == 0);
            let Some(variable) = weight.variable() else { continue };
            let Some((path, trainable)) = self.unmet.remove(&variable.id()) else { continue };

            let is_private =
                class == "GroupedQueryAttention" || class == "MultiHeadAttention" && holder == "gate_dense";
            let key = joined(&[
                group,
                &format!("{}{holder}", if is_private { "_" } else { "" }),
                "vars",
                &position.to_string(),
            ]);
            let inner = match holder {
                "cell" => String::new(),
                "output_dense" => "attention_output".into(),
                _ if holder.starts_with("cell/cells/") => format!("RNNCell_{}", cells - 1),
                _ => holder.trim_end_matches("_dense").into(),
            };
            let own =
                if class.starts_with("DepthwiseConv") && own == "kernel" { "depthwise_kernel" } else { own };
            let (name, variable, is_learned) =
                (joined(&[scope, &inner, own]), variable.share(), weight.is_learned());
            self.outline.weights.push(KerasWeight { name, path, key, variable, trainable, is_learned });
        }
    }

    fn inner_layers(&mut self, class: &str, layers: &[(String, Layer)], group: &str, scope: &str) {
        // Keras names the layers of a list by their classes.
        let list_of = |name: &'_ str| {
            name.rsplit_once('/')
                .filter(|(_, last)| last.parse::<usize>().is_ok())
                .map(|(list, _)| list.to_owned())
        };
        for fellows in layers.chunk_by(|a, b| list_of(&a.0) == list_of(&b.0)) {
            for ((name, layer), key) in
                fellows.iter().zip(numbered(fellows.iter().map(|(_, it)| it.class_name())))
            {
                let inner = match (class, name.strip_suffix("layer")) {
                    ("TimeDistributed", _) => String::new(),
                    ("Bidirectional", Some(direction)) => {
                        let forward = layers[0].1.name();
                        format!("{direction}{}", forward.trim_start_matches("forward_"))
                    }
                    _ => layer.name(),
                };
                let key = list_of(name).map_or_else(|| name.clone(), |list| joined(&[&list, &key]));
                self.enter(layer, joined(&[group, &key]), &joined(&[scope, &inner]));
            }
        }
    }
}

pub fn joined(parts: &[&str]) -> String {
    parts.iter().copied().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
}
