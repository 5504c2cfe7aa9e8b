//! Turns a model into cards, frames and edges.

use quadrel_core_tensor::{Device, Result, Spec};
use quadrel_layers::{Layer, LayerId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Plot;
use super::boxes::{Drawing, Label, Style};
use super::placement::Placement;
use super::ranking::End;
use super::svg::{Anchor, Font, Svg};
use crate::Model;
use crate::container::Container;
use crate::input::with_open_batch;
use crate::summary::{count, node_outputs};
use crate::topology::Port;

const MARGIN: f64 = 24.0;

impl Model {
    /// A picture of its layers and how they are wired: `model.plot()?.save("model.svg")?`.
    ///
    /// A nested model is a frame around its layers. So is a module with sublayers, whose wiring is code and is not
    /// shown. A layer that is used in several places has the same colour and number in each.
    pub fn plot(&self) -> Result<Plot> {
        self.ensure_usable("plot")?;
        let (mut artist, name) =
            (Artist { device: self.device(), shared: FxHashMap::default() }, self.name());
        artist.find_shared(self, &mut FxHashSet::default());
        let drawing = match self.container() {
            Some(container) => artist.wiring(self, container, &[], true),
            None => artist.contents(self).map(|parts| artist.label(self, &name, &[]).frame(parts)),
        };
        let Drawing { svg: graph, size, .. } = drawing.map_err(|error| error.in_layer(&name))?;

        let note = format!("{}, {} params", self.class_name(), count(self.count_params()));
        let width = size[0].max(Font::HEADING.width(&name)).max(Font::NOTE.width(&note)) + 2.0 * MARGIN;
        let mut svg = Svg::default();
        svg.text([MARGIN, MARGIN], Anchor::Start, Font::HEADING, &name);
        svg.text([MARGIN, MARGIN + 17.0], Anchor::Start, Font::NOTE, &note);
        svg.place([(width - size[0]) / 2.0, MARGIN + 40.0], &graph);
        Ok(svg.finish(&name, [width, size[1] + 2.0 * MARGIN + 40.0]))
    }
}

struct Artist<'a> {
    device: &'a Device,
    /// The number of each layer that is used in several places.
    shared: FxHashMap<Option<LayerId>, usize>,
}

/// Cards are drawn last, so that those of one model can be equally wide.
enum Item {
    Card(Label),
    Drawn(Drawing),
}

impl Artist<'_> {
    fn find_shared(&mut self, layer: &Layer, seen: &mut FxHashSet<Option<LayerId>>) {
        let uses = layer.module::<Container>().map(|container| {
            let topology = container.topology();
            topology.nodes.iter().map(|node| topology.members[node.member].layer.share()).collect()
        });
        for inner in uses.unwrap_or_else(|| layer.layers()).iter().filter(|inner| inner.id().is_some()) {
            if seen.insert(inner.id()) {
                self.find_shared(inner, seen);
            } else {
                let next = self.shared.len();
                self.shared.entry(inner.id()).or_insert(next);
            }
        }
    }

    fn label(&self, layer: &Layer, name: &str, outputs: &[Spec]) -> Label {
        let own = Label::of_weights(name, layer.count_params());
        let style = self.shared.get(&layer.id()).map_or(own.style, |&number| Style::Shared(number));
        Label { class: layer.class_name().into(), shapes: outputs.iter().map(shape).collect(), style, ..own }
    }

    /// Specs that are not known are empty.
    fn item(&self, layer: &Layer, name: &str, inputs: &[Spec], outputs: &[Spec]) -> Result<Item> {
        let label = self.label(layer, name, outputs);
        let inside = match layer.module::<Container>() {
            Some(container) => self.wiring(layer, container, inputs, false),
            None if layer.layers().is_empty() => return Ok(Item::Card(label)),
            None => self.contents(layer),
        };
        Ok(Item::Drawn(label.frame(inside.map_err(|error| error.in_layer(name))?)))
    }

    /// A module's sublayers, and then its own weights by the field that holds them.
    fn contents(&self, layer: &Layer) -> Result<Drawing> {
        let layers = layer.layers();
        let items = layers.iter().map(|inner| self.item(inner, &inner.name(), &[], &[]));
        let mut items = items.collect::<Result<Vec<_>>>()?;

        let inner: FxHashSet<_> = layers.iter().flat_map(Layer::weights).map(|it| it.variable.id()).collect();
        let own = layer.weights().into_iter().filter(|weight| !inner.contains(&weight.variable.id()));
        let own: Vec<_> = own.map(|weight| (weight.path, weight.variable.shape().count())).collect();
        let field = |path: &'_ str| path.rsplit_once('/').map_or(path, |(field, _)| field).to_owned();
        for weights in own.chunk_by(|a, b| field(&a.0) == field(&b.0)) {
            items.push(Item::Card(Label::of_weights(
                &field(&weights[0].0),
                weights.iter().map(|it| it.1).sum(),
            )));
        }
        Ok(Drawing::list(drawn(items)))
    }

    /// The graph of a model. Its inputs and outputs are cards if it is `outermost`, and otherwise openings.
    fn wiring(
        &self,
        layer: &Layer,
        container: &Container,
        inputs: &[Spec],
        outermost: bool,
    ) -> Result<Drawing> {
        let inputs = if inputs.is_empty() { container.example_inputs() } else { inputs.to_vec() };
        let specs = node_outputs(layer, container, &inputs, self.device)?;
        let topology = container.topology();
        let known = |ports: &[Port]| match inputs.is_empty() {
            true => Ok(Vec::new()),
            false => {
                Port::resolve(ports, &inputs, |node| &specs[node]).map(|it| it.into_iter().cloned().collect())
            }
        };
        let terminal = |role: &str, index: usize, specs: &[Spec]| match outermost {
            true => Item::Card(Label::of_terminal(role, index, specs)),
            false => Item::Drawn(Drawing::opening()),
        };

        // A tensor comes from an outlet of an item, and an edge takes it to an inlet of another.
        let mut items: Vec<_> =
            (0..inputs.len().max(1)).map(|index| terminal("input", index, &inputs)).collect();
        let entries: Vec<_> = (0..items.len()).map(|item| (item, 0)).collect();
        let (mut outlets, mut edges) = (Vec::<Vec<(usize, usize)>>::new(), Vec::new());
        for (index, node) in topology.nodes.iter().enumerate() {
            let (member, outputs) =
                (&topology.members[node.member], specs.get(index).map_or(&[][..], Vec::as_slice));
            let sources = Port::resolve(&node.inputs, &entries, |node| &outlets[node])?;
            edges.extend(
                sources.into_iter().enumerate().map(|(inlet, &source)| [source, (items.len(), inlet)]),
            );
            outlets.push((0..outputs.len().max(1)).map(|outlet| (items.len(), outlet)).collect());
            items.push(self.item(&member.layer, &member.name, &known(&node.inputs)?, outputs)?);
        }
        let (first_exit, outputs) = (items.len(), known(&topology.outputs)?);
        for &source in Port::resolve(&topology.outputs, &entries, |node| &outlets[node])? {
            edges.push([source, (items.len(), 0)]);
            items.push(terminal("output", items.len() - first_exit, &outputs));
        }
        Ok(connected(&drawn(items), &edges, entries.len(), first_exit))
    }
}

/// Lays `parts` out along `edges`. The first few are its entries, and the last its exits.
fn connected(parts: &[Drawing], edges: &[[(usize, usize); 2]], entries: usize, first_exit: usize) -> Drawing {
    let end = |vertex, offsets: &[f64], index: usize| End {
        vertex,
        offset: offsets.get(index).map_or(0, |x| x.round() as i32),
    };
    let link = |&[(from, outlet), (to, inlet)]: &[(usize, usize); 2]| {
        [end(from, &parts[from].outlets, outlet), end(to, &parts[to].inlets, inlet)]
    };
    let sizes = parts.iter().map(|part| part.size).collect();
    let Placement { size, tops, edges: mut svg } =
        Placement::new(sizes, &edges.iter().map(link).collect::<Vec<_>>());
    for (part, [x, y]) in parts.iter().zip(&tops).filter(|(part, _)| part.size[1] > 0.0) {
        svg.place([x - part.size[0] / 2.0, *y], &part.svg);
    }
    let [inlets, outlets] = [&tops[..entries], &tops[first_exit..parts.len()]]
        .map(|tops| tops.iter().map(|top| top[0] - size[0] / 2.0).collect());
    Drawing { svg, size, inlets, outlets }
}

fn drawn(items: Vec<Item>) -> Vec<Drawing> {
    let width = items.iter().fold(0f64, |width, item| match item {
        Item::Card(label) => width.max(label.width()),
        Item::Drawn(_) => width,
    });
    let draw = |item| match item {
        Item::Card(label) => label.card(width),
        Item::Drawn(drawing) => drawing,
    };
    items.into_iter().map(draw).collect()
}

impl Label {
    fn of_weights(name: &str, params: usize) -> Self {
        let size = (params > 0).then(|| format!("{} params", count(params)));
        let style = if params > 0 { Style::Weighted } else { Style::Plain };
        Self { name: name.into(), class: String::new(), shapes: Vec::new(), size, style }
    }

    fn of_terminal(role: &str, index: usize, specs: &[Spec]) -> Self {
        let name = if specs.len() > 1 { format!("{role} {index}") } else { role.into() };
        let shapes = specs.get(index).map(|spec| format!("{}{}", spec.dtype, shape(spec)));
        Self { shapes: shapes.into_iter().collect(), style: Style::Terminal, ..Self::of_weights(&name, 0) }
    }
}

fn shape(spec: &Spec) -> String {
    with_open_batch(spec.shape.iter().skip(1).copied().map(Some))
}
