//! Writes the layers of a `Sequential` or functional model, and how they are connected.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use quadrel_core_tensor::{Error, Result};
use quadrel_layers::builtin::{Divide, Operation};
use quadrel_layers::config::{Config, Setting, Value, json};
use quadrel_layers::{Arguments, IntoLayer, Layer};
use quadrel_models::Input;
use quadrel_models::wiring::Container;
use serde_json::Map;

use super::graph::{Graph, Step, Tap};
use super::writer::{Writer, disown, object};
use super::{Family, OWN, downgrade, masks, operations};
use crate::weights::Listed;

pub fn model(writer: &Writer<'_>, layer: &Layer, container: &Container) -> Result<Value> {
    let mut graph = Graph::of(container);
    (0..graph.steps.len()).try_for_each(|step| prefer_operation(&mut graph, step))?;
    let mut described = HashMap::new();
    let mut entry = |step: &Step| match described.entry(step.layer.id()) {
        Entry::Occupied(known) => Ok(Value::clone(known.get())),
        Entry::Vacant(place) => {
            writer.entry(&step.layer, &step.name).map(|entry| place.insert(entry).clone())
        }
    };
    let mut entries = graph.steps.iter().map(&mut entry).collect::<Result<Vec<_>>>()?;
    graph.steps.iter_mut().zip(&mut entries).for_each(|(step, entry)| lift_arguments(step, entry));
    if writer.for_tfjs {
        graph
            .steps
            .iter()
            .zip(&entries)
            .try_for_each(|(step, entry)| downgrade::check_call(&graph, step, entry))?;
    } else {
        graph
            .steps
            .iter()
            .zip(&mut entries)
            .filter(|(step, entry)| crops_otherwise(&graph, step, entry))
            .for_each(|(_, entry)| disown(entry));
        masks::spell_out(&mut graph, &mut entries)?;
        entries.extend(graph.steps[entries.len()..].iter().map(entry).collect::<Result<Vec<_>>>()?);
    }

    let listed = graph.listed();
    let is_plain = |step: &Step| {
        step.inputs.len() == 1
            && step.outputs.len() <= 1
            && step.arguments == *Arguments::NONE
            && step.layer.pinned_training().is_none()
            && step.layer.module::<Operation>().is_none()
    };
    let is_chain = layer.class_name() == "Sequential"
        && listed.len() == graph.steps.len()
        && graph.steps.iter().all(is_plain);
    let listing = listed.iter().map(|&step| Listed {
        class: entries[step]["class_name"].as_str().unwrap_or_default().into(),
        layer: graph.steps[step].layer.share().named(&graph.steps[step].name),
    });
    writer.listings.borrow_mut().insert(layer.id(), listing.collect());

    let nodes = Nodes::new(writer, layer, container, graph);
    if is_chain {
        nodes.sequential(layer, container, entries)
    } else {
        nodes.functional(container, entries, &listed)
    }
}

/// Keras has no `Divide` layer, but an operation does the same for inputs of one rank without masks.
fn prefer_operation(graph: &mut Graph, index: usize) -> Result<()> {
    let step = &graph.steps[index];
    let plain_rank =
        |&tap: &Tap| graph.flow(tap).filter(|flow| flow.mask.is_none()).map(|flow| flow.spec.shape.rank());
    let ranks: Vec<_> = step.inputs.iter().map(plain_rank).collect();
    let is_alone = || graph.steps.iter().filter(|other| other.name == step.name).count() == 1;
    if step.layer.module::<Divide>().is_some()
        && matches!(ranks[..], [a @ Some(_), b] if a == b)
        && is_alone()
    {
        graph.steps[index].layer = Operation::new("TrueDivide")?
            .with("x1", Operation::input(0))?
            .with("x2", Operation::input(1))?
            .into();
    }
    Ok(())
}

/// Whether it is a `RandomCrop` that changes its input outside training, which Keras's does not.
fn crops_otherwise(graph: &Graph, step: &Step, entry: &Value) -> bool {
    let shapes = graph.flow(step.inputs[0]).zip(step.outputs.first());
    step.layer.class_name() == "RandomCrop"
        && entry[OWN]["options"]["crops_in_inference"] != false
        && shapes.is_none_or(|(x, y)| x.spec.shape != y.spec.shape)
}

/// Moves the options that Keras takes with each call.
fn lift_arguments(step: &mut Step, entry: &mut Value) {
    let is_attention = matches!(step.family(), Family::Attention | Family::MultiHead);
    if let Some(config) = entry["config"].as_object_mut().filter(|_| is_attention) {
        step.arguments.use_causal_mask |= config.remove("use_causal_mask").is_some();
        step.arguments.return_attention_scores |= config.remove("return_attention_scores").is_some();
    }
}

struct Nodes<'a> {
    writer: &'a Writer<'a>,
    graph: Graph,
    /// Each has a name.
    inputs: Vec<Input>,
    /// The number of each step among the calls of its layer.
    numbers: Vec<usize>,
}

impl<'a> Nodes<'a> {
    fn new(writer: &'a Writer<'a>, layer: &Layer, container: &Container, graph: Graph) -> Self {
        let is_declared = !container.topology().inputs.is_empty();
        let mut taken: HashSet<_> = graph.steps.iter().map(|step| step.name.clone()).collect();
        let mut inputs = container.inputs();
        for input in &mut inputs {
            let base = input.name.clone().unwrap_or_else(|| "input_layer".into());
            let mut names = [base.clone()].into_iter().chain((1..).map(|number| format!("{base}_{number}")));
            input.name = names.find(|name| taken.insert(name.clone())).map(|name| writer.name(&name));
            if !is_declared {
                input.shape = input
                    .shape
                    .iter()
                    .map(|len| len.filter(|_| *len != writer.open_len))
                    .collect::<Vec<_>>()
                    .into();
            }
            // Keras wants to know how many rows of states to keep.
            let rows = || layer.states().first().map_or(1, |state| state.shape()[0]);
            input.batch_size = input.batch_size.or_else(|| layer.is_stateful().then(rows));
        }
        let mut calls = writer.calls.borrow_mut();
        let mut number = |step: &Step| {
            let count: &mut usize = calls.entry(step.layer.id()).or_default();
            // In TF.js, building a model is its first call.
            std::mem::replace(count, *count + 1)
                + usize::from(writer.for_tfjs && step.family() == Family::Model)
        };
        Self { writer, numbers: graph.steps.iter().map(&mut number).collect(), graph, inputs }
    }

    fn input_layer(&self, input: &Input) -> Result<Value> {
        let key = if self.writer.for_tfjs { "batch_input_shape" } else { "batch_shape" };
        let config = json!({ key: batch_shape(input), "dtype": input.dtype.write(&Config::default())?, "name": input.name });
        self.writer.finished(object("keras.layers", "InputLayer", config))
    }

    fn sequential(&self, layer: &Layer, container: &Container, entries: Vec<Value>) -> Result<Value> {
        let declares = self.writer.for_tfjs || !container.topology().inputs.is_empty();
        let first = self.inputs.first().filter(|_| declares).map(|input| self.input_layer(input));
        let layers = first.into_iter().chain(entries.into_iter().map(|entry| self.writer.finished(entry)));
        let mut entry =
            object("keras", "Sequential", json!({ "layers": layers.collect::<Result<Vec<_>>>()? }));
        if let Some(input) = self.inputs.first().filter(|_| declares || layer.id() == self.writer.model.id())
        {
            entry["build_config"] = json!({ "input_shape": batch_shape(input) });
            entry[OWN]["dtype"] = input.dtype.write(&Config::default())?;
        }
        Ok(entry)
    }

    fn functional(&self, container: &Container, mut entries: Vec<Value>, listed: &[usize]) -> Result<Value> {
        if self.inputs.is_empty() {
            return Err(Error::op(
                "save",
                "the model's input is not known; declare it, or call the model once",
            ));
        }
        let mut layers = Vec::new();
        for input in &self.inputs {
            layers.push(connected(self.input_layer(input)?, Vec::new()));
        }
        let mut calls: HashMap<_, Vec<_>> = HashMap::new();
        self.graph
            .steps
            .iter()
            .enumerate()
            .for_each(|(index, step)| calls.entry(step.layer.id()).or_default().push(index));
        for &first in listed {
            let own = &calls[&self.graph.steps[first].layer.id()];
            let mut entry = entries[first].clone();
            own.iter().filter(|&&step| entries[step]["module"] == OWN).for_each(|_| disown(&mut entry));
            entries[first] = Value::Null;
            layers.push(connected(
                self.writer.finished(entry)?,
                own.iter().map(|&step| self.node(step)).collect(),
            ));
        }

        let output = |&tap: &Tap| {
            let mut reference = self.reference(tap);
            // Here alone, Keras 3 counts a nested model's calls from 1.
            let is_functional =
                |entry: &Value| entry["name"] == reference[0] && entry["class_name"] == "Functional";
            if let Some(step) = tap.0.filter(|_| !self.writer.for_tfjs && layers.iter().any(is_functional)) {
                reference[1] = (self.numbers[step] + 1).into();
            }
            reference
        };
        let keys: Option<Vec<_>> = self.inputs.iter().map(|input| input.key.clone()).collect();
        let inputs =
            self.structure((0..self.inputs.len()).map(|index| self.reference((None, index))).collect(), keys);
        let outputs = self.structure(
            self.graph.outputs.iter().map(output).collect(),
            container.topology().output_keys.clone(),
        );
        let config = json!({ "layers": layers, "input_layers": inputs, "output_layers": outputs });
        Ok(object("keras.src.models.functional", "Functional", config))
    }

    /// One item, a list or a dictionary.
    fn structure(&self, mut items: Vec<Value>, keys: Option<Vec<String>>) -> Value {
        match keys {
            _ if self.writer.for_tfjs => items.into(),
            Some(keys) => keys.into_iter().zip(items).collect(),
            None if items.len() == 1 => items.remove(0),
            None => items.into(),
        }
    }

    fn reference(&self, (step, index): Tap) -> Value {
        match step {
            Some(step) => json!([self.writer.name(&self.graph.steps[step].name), self.numbers[step], index]),
            None => json!([self.inputs[index].name, 0, 0]),
        }
    }

    fn tensor(&self, tap: Tap) -> Value {
        let spec = self.graph.flow(tap).map(|flow| &flow.spec);
        let shape: Vec<_> = spec
            .iter()
            .flat_map(|spec| spec.shape.iter().enumerate())
            .map(|(axis, len)| (axis > 0).then_some(len))
            .collect();
        let dtype = spec.and_then(|spec| spec.dtype.write(&Config::default()).ok());
        json!({ "class_name": "__keras_tensor__", "config": { "shape": shape, "dtype": dtype, "keras_history": self.reference(tap) } })
    }

    fn node(&self, index: usize) -> Value {
        let step = &self.graph.steps[index];
        if self.writer.for_tfjs {
            let with_keywords = |&tap: &Tap| {
                self.reference(tap)
                    .as_array()
                    .into_iter()
                    .flatten()
                    .cloned()
                    .chain([json!({})])
                    .collect::<Value>()
            };
            return step.inputs.iter().map(with_keywords).collect();
        }
        let tensors: Vec<_> = step.inputs.iter().map(|&tap| self.tensor(tap)).collect();
        let (args, mut kwargs) = match step.layer.module::<Operation>() {
            Some(operation) => operations::call(operation, &tensors),
            None => self.layer_call(step, tensors),
        };
        let Arguments {
            training, use_causal_mask, return_attention_scores, ignore_mask, strip_masks, ..
        } = step.arguments;
        let flags = |flags: &[(&str, bool)]| {
            flags
                .iter()
                .filter(|(_, set)| *set)
                .map(|&(name, set)| (name.into(), set.into()))
                .collect::<Map<_, _>>()
        };
        kwargs.extend(flags(&[
            ("use_causal_mask", use_causal_mask),
            ("return_attention_scores", return_attention_scores),
        ]));
        let pinned = step.layer.pinned_training();
        kwargs.extend(pinned.or(training).map(|training| ("training".into(), training.into())));
        let mut own = flags(&[
            ("ignore_mask", ignore_mask),
            ("strip_masks", strip_masks),
            ("pinned", pinned.is_some()),
        ]);
        own.insert("order".into(), index.into());
        json!({ "args": args, "kwargs": kwargs, OWN: own })
    }

    fn layer_call(&self, step: &Step, mut tensors: Vec<Value>) -> (Vec<Value>, Map<String, Value>) {
        let mut rest = tensors.split_off(step.operands()).into_iter();
        let mut kwargs: Map<_, _> = rest
            .by_ref()
            .take(step.arguments.attention_mask.into())
            .map(|mask| ("attention_mask".into(), mask))
            .collect();
        let mut masks = vec![Value::Null; tensors.len()];
        step.arguments.masks.iter().zip(rest).for_each(|(&position, mask)| masks[position] = mask);
        let keys = step
            .layer
            .module::<Container>()
            .and_then(|inner| inner.inputs().into_iter().map(|input| input.key).collect());
        if step.family() == Family::MultiHead {
            let named = ["query_mask", "value_mask", "key_mask"].map(String::from).into_iter().zip(masks);
            kwargs.extend(named.filter(|(_, mask)| !mask.is_null()));
            return (tensors, kwargs);
        }
        if tensors.len() > 1 && step.family() == Family::Recurrent {
            kwargs.insert("initial_state".into(), tensors.split_off(1).into());
            masks.truncate(1);
        } else if tensors.len() > 1 && step.layer.class_name() == "Softmax" {
            kwargs.insert("mask".into(), tensors.remove(1));
        }
        if masks.iter().any(|mask| !mask.is_null()) {
            kwargs.insert("mask".into(), self.structure(masks, Option::clone(&keys)));
        }
        (vec![self.structure(tensors, keys)], kwargs)
    }
}

fn connected(mut entry: Value, nodes: Vec<Value>) -> Value {
    entry["name"] = entry["config"]["name"].clone();
    entry["inbound_nodes"] = nodes.into();
    entry
}

fn batch_shape(input: &Input) -> Value {
    [input.batch_size].iter().chain(&*input.shape).copied().collect()
}
