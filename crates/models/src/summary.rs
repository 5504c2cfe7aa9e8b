use std::fmt;
use std::ops::Range;

use comfy_table::presets::UTF8_FULL_CONDENSED;
use comfy_table::{CellAlignment, Table};
use indicatif::{HumanBytes, HumanCount};
use quadrel_core_tensor::{Device, Result, Spec, Variable};
use quadrel_layers::Layer;
use rustc_hash::FxHashSet;

use crate::container::Container;
use crate::input::with_open_batch;
use crate::topology::{Member, Node, Port, Topology};
use crate::{Input, Model};

/// What [`Model::summary`] prints: each layer once, however often it is applied.
#[derive(Clone, Debug)]
pub struct Summary(String);

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Summary {
    pub(crate) fn of(model: &Model) -> Self {
        let mut lines = vec![format!("Model: {:?}", model.name())];
        if model.id().is_none() {
            return Self(format!("{} (disposed)", lines[0]));
        }
        let mut problem = model.ensure_usable("summary").err();
        if let Some(container) = model.container() {
            let shapes = output_shapes(model, container).unwrap_or_else(|error| {
                problem.get_or_insert(error.in_layer(&model.name()));
                Vec::new()
            });
            lines.push(layer_table(&container.topology(), &shapes).to_string());
        } else {
            let rows = model.weights().into_iter().map(|weight| {
                vec![weight.path, weight.variable.shape().to_string(), count(weight.variable.shape().count())]
            });
            lines.push(table(&["Weight", "Shape", "Params"], 2..3, rows).to_string());
        }

        let weights = model.weights();
        let those = |trainable: Option<bool>| {
            let chosen =
                weights.iter().filter(|weight| trainable.is_none_or(|wanted| weight.trainable == wanted));
            size(chosen.map(|weight| &weight.variable))
        };
        lines.push(format!("Total params: {}", those(None)));
        lines.push(format!("Trainable params: {}", those(Some(true))));
        lines.push(format!("Non-trainable params: {}", those(Some(false))));
        let state =
            model.optimizer().map(|optimizer| optimizer.variables()).filter(|state| !state.is_empty());
        lines.extend(state.map(|state| format!("Optimizer params: {}", size(state.iter()))));
        lines.extend(problem.map(|problem| format!("Error: {problem}")));
        Self(lines.join("\n"))
    }
}

/// The specs of each node's outputs, or nothing if the model's inputs are not known yet.
pub(crate) fn node_outputs(
    model: &Layer,
    container: &Container,
    inputs: &[Spec],
    device: &Device,
) -> Result<Vec<Vec<Spec>>> {
    let topology = container.topology();
    let mut outputs: Vec<Vec<Spec>> = Vec::new();
    for node in topology.nodes.iter().filter(|_| !inputs.is_empty()) {
        let Member { name, layer } = &topology.members[node.member];
        let specs: Vec<_> =
            Port::resolve(&node.inputs, inputs, |node| &outputs[node])?.into_iter().cloned().collect();
        outputs.push(model.build_inner(layer, name, &specs, &node.arguments, device)?);
    }
    Ok(outputs)
}

/// Each node's output shapes as text. The lengths that change with the inputs' open ones are open too.
fn output_shapes(model: &Model, container: &Container) -> Result<Vec<Vec<String>>> {
    let inputs = container.inputs();
    let stretched = |times: usize| {
        let example =
            |input: &Input| input.clone().example_len(input.example_len.saturating_mul(times)).example();
        node_outputs(model, container, &inputs.iter().map(example).collect::<Vec<_>>(), model.device())
    };
    let longer = inputs.iter().any(|input| input.shape.contains(&None)).then(|| stretched(2).ok()).flatten();
    let usual = stretched(1)?;
    let shape = |(a, b): (&Spec, &Spec)| {
        with_open_batch(a.shape.iter().zip(&b.shape).skip(1).map(|(a, b)| (a == b).then_some(*a)))
    };
    Ok(usual
        .iter()
        .zip(longer.as_ref().unwrap_or(&usual))
        .map(|(a, b)| a.iter().zip(b).map(shape).collect())
        .collect())
}

fn layer_table(topology: &Topology, outputs: &[Vec<String>]) -> Table {
    let source = |port: &Port| match (port.node, port.index) {
        (Some(node), _) => topology.members[topology.nodes[node].member].name.to_string(),
        (None, Some(index)) if topology.inputs.len() > 1 => format!("input {index}"),
        (None, _) => "input".into(),
    };
    let mut applications = vec![Vec::new(); topology.members.len()];
    topology.nodes.iter().enumerate().for_each(|(index, node)| applications[node.member].push(index));
    let follows_previous = |(index, node): (usize, &Node)| {
        node.member == index && node.inputs.len() == 1 && node.inputs[0].node == index.checked_sub(1)
    };
    let columns = if topology.nodes.iter().enumerate().all(follows_previous) { 3 } else { 4 };

    let mut counted = FxHashSet::default();
    let rows = topology.members.iter().zip(&applications).map(|(Member { name, layer }, nodes)| {
        let each = |describe: &dyn Fn(usize) -> Vec<String>| {
            nodes.iter().map(|&node| describe(node).join(", ")).collect::<Vec<_>>()
        };
        let mut shapes = each(&|node| outputs.get(node).cloned().unwrap_or_else(|| vec!["?".into()]));
        shapes.dedup();

        let (mut own, mut repeated) = (0, 0);
        for weight in layer.weights() {
            *(if counted.insert(weight.variable.id()) { &mut own } else { &mut repeated }) +=
                weight.variable.shape().count();
        }
        let params =
            if repeated == 0 { count(own) } else { format!("{} (+{} shared)", count(own), count(repeated)) };
        let sources = each(&|node| topology.nodes[node].inputs.iter().map(source).collect());
        [format!("{name} ({})", layer.class_name()), shapes.join("\n"), params, sources.join("\n")][..columns]
            .to_vec()
    });
    table(&["Layer (type)", "Output shape", "Params", "Connected to"][..columns], 2..3, rows)
}

/// A table in which the columns of `numbers` are aligned right.
pub(crate) fn table(
    header: &[&str],
    numbers: Range<usize>,
    rows: impl Iterator<Item = Vec<String>>,
) -> Table {
    let mut table = Table::new();
    table.load_style(UTF8_FULL_CONDENSED).set_header(header).add_rows(rows);
    for column in table.column_iter_mut().filter(|column| numbers.contains(&column.index)) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

pub(crate) fn count(count: usize) -> String {
    HumanCount(count as u64).to_string()
}

fn size<'a>(variables: impl Iterator<Item = &'a Variable>) -> String {
    let (values, bytes) = variables
        .fold((0, 0), |(values, bytes), it| (values + it.shape().count(), bytes + it.spec().bytes()));
    format!("{} ({})", count(values), HumanBytes(bytes as u64))
}
