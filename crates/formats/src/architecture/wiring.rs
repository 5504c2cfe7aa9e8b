//! Reads the layers of a `Sequential` or functional model, and how they are connected.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use quadrel_core_tensor::{DType, Error, Result};
use quadrel_layers::config::{Config, Value, unexpected};
use quadrel_layers::{Arguments, IntoLayer, Layer};
use quadrel_models::Input;
use quadrel_models::wiring::{Container, Port, Ports, Topology};

use super::calls::{Call, Reference};
use super::reader::{Reader, name_of};
use super::tensorflow::{self, Folds};
use crate::weights::Listed;

pub fn read(reader: &Reader<'_>, model: &Value) -> Result<Layer> {
    // The oldest files give a `Sequential` model as a bare list.
    let entries = model["config"].as_array().or(model["config"]["layers"].as_array());
    let entries = entries.ok_or_else(|| unexpected("layers", "a list", &model["config"]["layers"]))?;
    let is_layer =
        |entry: &Value| entry["class_name"] != "InputLayer" && !tensorflow::is_operation(entry, reader);
    let layers = entries.iter().map(|entry| is_layer(entry).then(|| reader.layer(entry)).transpose());
    let layers = layers.collect::<Result<Vec<_>>>()?;

    let layer = Layer::new(match model["class_name"] == "Sequential" {
        true => Container::new("Sequential", chain(entries, &layers)?),
        false => {
            Container::new("Functional", Graph::new(reader, entries, &layers)?.connect(&model["config"])?)
        }
    });
    let listed = entries.iter().zip(layers).filter_map(|(entry, layer)| {
        let class = entry["class_name"].as_str()?.rsplit('>').next()?.into();
        Some(Listed { class, layer: layer? })
    });
    reader.listings.borrow_mut().insert(layer.id(), listed.collect());
    Ok(layer)
}

/// The inputs that a model without any of its own was built for.
pub fn built_for(model: &Value) -> Result<Vec<Input>> {
    let first = &model["config"]["layers"][0];
    let places = [
        &model["build_config"]["input_shape"],
        &model["config"]["build_input_shape"],
        &first["build_config"]["input_shape"],
    ];
    let Some(shapes) = places.into_iter().find(|shape| shape.is_array()) else { return Ok(Vec::new()) };
    let shapes =
        if shapes[0].is_array() { shapes.as_array().into_iter().flatten().collect() } else { vec![shapes] };
    let described = |shape| serde_json::json!({ "batch_shape": shape, "dtype": model[super::OWN]["dtype"] });
    shapes.into_iter().filter_map(|shape| input(&described(shape)).transpose()).collect()
}

/// What an `InputLayer`, or the first layer of an older `Sequential` model, declares.
fn input(config: &Value) -> Result<Option<Input>> {
    let mut config = Config::of(config)?;
    let Some(shape) = config.take::<Vec<Option<usize>>>("batch_shape")?.or(config.take("batch_input_shape")?)
    else {
        return Ok(None);
    };
    let mut input = Input::new(shape.get(1..).unwrap_or_default().to_vec())
        .dtype(config.take("dtype")?.unwrap_or(DType::F32));
    (input.batch_size, input.converts) = (shape.first().copied().flatten(), true);
    Ok(Some(input))
}

fn input_layer(entry: &Value) -> Result<Input> {
    let read = || {
        let mut config = Config::of(&entry["config"])?;
        ["sparse", "ragged", "optional"].into_iter().try_for_each(|option| config.only(option, false))?;
        input(&entry["config"])?.ok_or_else(|| Error::argument("batch_shape", "a list of lengths", "none"))
    };
    let name = name_of(entry).unwrap_or("input");
    read().map(|input| input.named(name)).map_err(|error| error.in_layer(name))
}

fn chain(entries: &[Value], layers: &[Option<Layer>]) -> Result<Topology> {
    let mut topology = Topology::default();
    for (index, (entry, layer)) in entries.iter().zip(layers).enumerate() {
        match (index, layer) {
            (0, None) => topology.inputs = vec![input_layer(entry)?],
            (_, None) => {
                return Err(unexpected("layers", "only layers after the first", &entry["class_name"]));
            }
            (_, Some(layer)) => {
                if index == 0 {
                    let own =
                        entry["config"].is_object().then(|| input(&entry["config"])).transpose()?.flatten();
                    let nested = || layer.module::<Container>().map(|inner| inner.topology().inputs.clone());
                    topology.inputs = own.map(|input| vec![input]).or_else(nested).unwrap_or_default();
                }
                let name = topology.name_for(layer)?;
                let node =
                    topology.apply(layer.share(), name, topology.outputs.clone(), Arguments::default());
                topology.outputs[0] = Port::outputs_of(node);
            }
        }
    }
    Ok(topology)
}

/// A functional model while it is being connected.
struct Graph<'a> {
    reader: &'a Reader<'a>,
    entries: &'a [Value],
    layers: &'a [Option<Layer>],
    by_name: HashMap<&'a str, usize>,
    /// Every call, with its entry. Those of one entry are adjacent.
    calls: Vec<(usize, Call)>,
    /// Each entry's first call.
    starts: Vec<usize>,
}

/// An input, or an output of a call.
#[derive(Clone, Copy)]
enum Source {
    Input(usize),
    Call(usize, usize),
}

impl<'a> Graph<'a> {
    fn new(reader: &'a Reader<'a>, entries: &'a [Value], layers: &'a [Option<Layer>]) -> Result<Self> {
        let (mut by_name, mut calls, mut starts) = (HashMap::new(), Vec::new(), Vec::new());
        for (index, entry) in entries.iter().enumerate() {
            let name = entry["name"].as_str().or(entry["config"]["name"].as_str());
            if name.is_none_or(|name| by_name.insert(name, index).is_some()) {
                return Err(unexpected("name", "one that no other layer of the model has", &entry["name"]));
            }
            starts.push(calls.len());
            calls.extend(
                entry["inbound_nodes"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|node| (index, Call::parse(node))),
            );
        }
        starts.push(calls.len());
        Ok(Self { reader, entries, layers, by_name, calls, starts })
    }

    fn entry_of(&self, reference: &Reference) -> Result<usize> {
        let missing =
            || Error::argument("layer", "one that the model has", format_args!("{:?}", reference.layer));
        self.by_name.get(&*reference.layer).copied().ok_or_else(missing)
    }

    fn connect(self, config: &Value) -> Result<Topology> {
        let (inputs, input_keys) = references(&config["input_layers"], "input_layers")?;
        let (mut outputs, output_keys) = references(&config["output_layers"], "output_layers")?;
        let mut topology = Topology::default();
        let mut positions = HashMap::new();
        for (position, reference) in inputs.iter().enumerate() {
            let entry = self.entry_of(reference)?;
            positions.insert(entry, position);
            let mut input = input_layer(&self.entries[entry])?;
            input.key = input_keys.as_ref().map(|keys| keys[position].clone());
            topology.inputs.push(input);
        }
        // Among a model's outputs, and only there, Keras 3 counts a nested model's calls from 1.
        for output in &mut outputs {
            let is_nested = self.entries[self.entry_of(output)?]["class_name"] == "Functional";
            let has_history = self.entries[self.entry_of(output)?]["inbound_nodes"][0]["args"].is_array();
            output.node = output.node.saturating_sub(u64::from(is_nested && has_history));
        }

        // Dialects differ in the number of a layer's first call, but each call that a file keeps is used.
        let mut firsts = HashMap::new();
        for reference in self.calls.iter().flat_map(|(_, call)| &call.tensors).chain(&outputs) {
            let first = firsts.entry(self.entry_of(reference)?).or_insert(reference.node);
            *first = reference.node.min(*first);
        }
        let source = |reference: &Reference| {
            let entry = self.entry_of(reference)?;
            let call = self.starts[entry].saturating_add((reference.node - firsts[&entry]) as usize);
            match positions.get(&entry) {
                Some(&position) => Ok(Source::Input(position)),
                None if call < self.starts[entry + 1] => Ok(Source::Call(call, reference.index)),
                None => Err(Error::other(format_args!(
                    "`{}` has no call {}, and is no input",
                    reference.layer, reference.node
                ))),
            }
        };
        let sources = self.calls.iter().map(|(_, call)| call.tensors.iter().map(source).collect());
        let sources: Vec<Vec<_>> = sources.collect::<Result<_>>()?;

        let (mut nodes, mut folds) = (vec![None; self.calls.len()], Folds::default());
        let port = |source: Source, nodes: &[Option<usize>]| match source {
            Source::Input(position) => Port { node: None, index: Some(position) },
            Source::Call(call, index) => Port { node: nodes[call], index: Some(index) },
        };
        for call in self.in_order(&sources)? {
            let ports: Ports = sources[call].iter().map(|&source| port(source, &nodes)).collect();
            let entry = &self.entries[self.calls[call].0];
            let applied = self.apply(call, &ports, &mut topology, &mut folds);
            nodes[call] =
                Some(applied.map_err(|error| name_of(entry).into_iter().fold(error, Error::in_layer))?);
        }
        let outputs =
            outputs.iter().map(|output| Ok(port(source(output)?, &nodes))).collect::<Result<Ports>>()?;
        let mut topology = topology.cut(&outputs);
        topology.output_keys = output_keys;
        Ok(topology)
    }

    /// The calls, each after those that it reads, and otherwise in the order in which they ran when they were saved.
    fn in_order(&self, sources: &[Vec<Source>]) -> Result<Vec<usize>> {
        let (mut readers, mut waiting) = (vec![Vec::new(); sources.len()], vec![0usize; sources.len()]);
        for (call, source) in
            sources.iter().enumerate().flat_map(|(call, all)| all.iter().map(move |it| (call, it)))
        {
            if let Source::Call(earlier, _) = *source {
                readers[earlier].push(call);
                waiting[call] += 1;
            }
        }
        let ranked = |call: usize| Reverse((self.calls[call].1.own["order"].as_u64(), call));
        let mut ready: BinaryHeap<_> =
            (0..sources.len()).filter(|&call| waiting[call] == 0).map(ranked).collect();
        let mut order = Vec::new();
        while let Some(Reverse((_, call))) = ready.pop() {
            order.push(call);
            for &reader in &readers[call] {
                waiting[reader] -= 1;
                ready.extend((waiting[reader] == 0).then(|| ranked(reader)));
            }
        }
        match waiting.iter().position(|&count| count > 0) {
            Some(call) => {
                let name = name_of(&self.entries[self.calls[call].0]).unwrap_or_default();
                Err(Error::other(format_args!("the layers before `{name}` form a cycle")))
            }
            None => Ok(order),
        }
    }

    /// Adds the node of one call, which reads `ports`.
    fn apply(&self, call: usize, ports: &Ports, topology: &mut Topology, folds: &mut Folds) -> Result<usize> {
        let (index, parsed) = &self.calls[call];
        let entry = &self.entries[*index];
        let (layer, inputs, arguments) = match &self.layers[*index] {
            Some(layer) => {
                let (inputs, arguments) = parsed.for_layer(layer.class_name(), self.reader)?;
                (layer.share(), inputs.into_iter().map(|input| ports[input]).collect(), arguments)
            }
            None => {
                let (operation, inputs) =
                    tensorflow::operation(entry, parsed, ports, topology.nodes.len(), folds)?;
                let name = name_of(entry).unwrap_or_default();
                let name = match call - self.starts[*index] {
                    0 => name.into(),
                    repeat => format!("{name}.{repeat}"),
                };
                (operation.named(&name), inputs, Arguments::default())
            }
        };
        let name = topology.name_for(&layer)?;
        Ok(topology.apply(layer, name, inputs, arguments))
    }
}

/// The references in nested lists and dictionaries, and their keys if that is one plain dictionary.
fn references(value: &Value, option: &str) -> Result<(Vec<Reference>, Option<Vec<String>>)> {
    let items: Vec<_> = match (Reference::of(value), value) {
        (Some(reference), _) => return Ok((vec![reference], None)),
        (_, Value::Array(items)) if !items.is_empty() => items.iter().collect(),
        (_, Value::Object(entries)) if !entries.is_empty() => entries.values().collect(),
        _ => return Err(unexpected(option, "[layer, call, output], or several", value)),
    };
    let all =
        items.into_iter().map(|item| Ok(references(item, option)?.0)).collect::<Result<Vec<_>>>()?.concat();
    let keys =
        value.as_object().filter(|entries| entries.len() == all.len()).map(|it| it.keys().cloned().collect());
    Ok((all, keys))
}
