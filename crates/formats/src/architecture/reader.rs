//! From a description to a model.

use std::cell::RefCell;
use std::collections::HashMap;

use quadrel_core_tensor::{Device, Error, Result, Shape};
use quadrel_layers::config::{Catalog, Config, Object, Setting, Value, take_quantization_config, unexpected};
use quadrel_layers::{Cloner, IntoLayer, Layer, LayerId, Weight};
use quadrel_models::wiring::Container;
use quadrel_models::{Input, Model};

use super::{FORMAT, Family, OWN, Outline, upgrade, wiring};
use crate::weights::Listings;
use crate::{Dialect, Registry};

const MAX_CALLS: usize = 1 << 20;
const MAX_DEPTH: usize = 48;
/// Tried in turn for the lengths that a model leaves open, until its layers accept one.
const EXAMPLE_LENGTHS: [usize; 4] = [64, 256, 1024, 1];

/// Builds the model. No initializer runs: each of the outline's weights has its shape, but holds nothing until it is
/// filled. The syntax is told from `config` itself, and the numerics from `dialect`.
pub fn read(
    config: &Value,
    dialect: Dialect,
    registry: &Registry,
    device: &Device,
) -> Result<(Model, Outline)> {
    let format = config[OWN]["format"].as_u64();
    if format.is_some_and(|format| format > FORMAT) {
        let wanted = format!("at most {FORMAT}; this file needs a later release of Quadrel");
        return Err(unexpected("format", &wanted, &config[OWN]["format"]));
    }
    let (shared, ties, sizes, listings) = Default::default();
    let reader = Reader { dialect, is_native: format.is_some(), registry, shared, ties, sizes, listings };
    let model = Model::new(reader.layer(config)?, device);
    reader.build(&model, config)?;
    let outline = Outline::new(&model, reader.listings.into_inner());
    Ok((model, outline))
}

pub struct Reader<'a> {
    pub dialect: Dialect,
    /// Whether we wrote the file, and so left nothing to the dialect.
    pub is_native: bool,
    pub registry: &'a Registry,
    /// By `shared_object_id`.
    shared: RefCell<HashMap<String, Layer>>,
    ties: RefCell<HashMap<String, Weight>>,
    sizes: RefCell<HashMap<Option<LayerId>, Size>>,
    pub listings: RefCell<Listings>,
}

/// What one call of a layer unfolds into.
#[derive(Clone, Copy, Default)]
struct Size {
    calls: usize,
    depth: usize,
}

/// An entry's name in its model, which Keras 3 may have needed to be another.
pub fn name_of(entry: &Value) -> Option<&str> {
    [&entry[OWN], entry, &entry["config"]].into_iter().find_map(|holder| holder["name"].as_str())
}

impl Reader<'_> {
    pub fn layer(&self, entry: &Value) -> Result<Layer> {
        Layer::read(entry, &Config::default().with_catalog(self))
    }

    fn object(&self, entry: &Value) -> Result<Object> {
        let substitute = self.registry.substitute_for(entry);
        let class = entry["class_name"].as_str().unwrap_or_default();
        if substitute.is_none() && Family::of(class) == Family::Model {
            let layer = wiring::read(self, entry)?;
            return self.with_flags(layer, entry).map(Object::Layer);
        }

        let mut config = Config::of_class(entry)?.1.with_catalog(self);
        let dtype = config.take("dtype")?.unwrap_or_default();
        take_quantization_config(&mut config)?;
        config.ignore(&["name", "trainable", "autocast", "batch_input_shape", "batch_shape", "input_shape"]);
        let object = match substitute {
            Some(substitute) => Object::Layer(substitute(&mut config)?),
            None => {
                let class = self.registry.class_named_by(entry)?;
                if self.registry.is_builtin(class) {
                    upgrade::options(&class.name, &mut config, self)?;
                }
                config.entries().extend(entry[OWN]["options"].as_object().cloned().unwrap_or_default());
                (class.read)(&mut config)?
            }
        };
        if let Object::Layer(layer) = &object {
            layer.take_activity_regularizer(&mut config)?;
            layer.read_dtype(&dtype)?;
        }
        if substitute.is_none() {
            config.finish()?;
        }
        match object {
            Object::Layer(layer) => self.with_flags(self.tied(layer, entry)?, entry).map(Object::Layer),
            object => Ok(object),
        }
    }

    fn with_flags(&self, layer: Layer, entry: &Value) -> Result<Layer> {
        if entry["config"]["trainable"] == false || entry[OWN]["trainable"] == false {
            // Only Keras 3 trains an unfrozen layer inside a frozen model.
            match (self.dialect, layer.module::<Container>()) {
                (Dialect::Keras3(_), inside) if inside.is_some() || self.is_native => {
                    layer.set_own_trainable(false)?
                }
                _ => layer.set_trainable(false)?,
            }
        }
        if let Some(training) = entry[OWN]["training"].as_bool() {
            layer.pin_training(Some(training))?;
        }
        let mut outer = Config::default().with_catalog(self);
        outer.put("activity_regularizer", &entry[OWN]["activity_regularizer"])?;
        layer.take_activity_regularizer(&mut outer)?;
        Ok(match name_of(entry) {
            Some(name) => layer.named(name),
            None => layer,
        })
    }

    /// Makes the layer hold the weights that others before it have under the same ties.
    fn tied(&self, mut layer: Layer, entry: &Value) -> Result<Layer> {
        for (path, tie) in entry[OWN]["tied"].as_object().into_iter().flatten() {
            let (own, mut ties) = (layer.weight(path)?, self.ties.borrow_mut());
            let first = ties.entry(tie.to_string()).or_insert_with(|| own.share());
            let mut cloner = layer.layers().iter().fold(Cloner::default(), Cloner::keep_shared);
            // Earlier ties must outlast the copy.
            cloner = cloner.replacing(&own, first);
            layer =
                ties.values().fold(cloner, |cloner, weight| cloner.replacing(weight, weight)).layer(&layer);
        }
        Ok(layer)
    }

    /// Refuses what would take for ever to trace, as a few shared models that call each other can.
    fn measure(&self, layer: &Layer) -> Result<()> {
        let called: Vec<_> = match layer.module::<Container>().map(Container::topology) {
            Some(topology) => {
                topology.nodes.iter().map(|node| topology.members[node.member].layer.id()).collect()
            }
            None => layer.layers().iter().map(Layer::id).collect(),
        };
        let mut sizes = self.sizes.borrow_mut();
        let inner = || called.iter().map(|id| sizes.get(id).copied().unwrap_or_default());
        let size = Size {
            calls: inner().fold(1, |calls, size| calls.saturating_add(size.calls)),
            depth: inner().map(|size| size.depth).max().unwrap_or(0) + 1,
        };
        if size.calls > MAX_CALLS || size.depth > MAX_DEPTH {
            let wanted = format_args!("at most {MAX_CALLS} calls of layers, nested at most {MAX_DEPTH} deep");
            return Err(Error::argument(
                "model",
                wanted,
                format_args!("{} calls, {} deep", size.calls, size.depth),
            ));
        }
        sizes.insert(layer.id(), size);
        Ok(())
    }

    /// Gives every weight its shape.
    fn build(&self, model: &Model, entry: &Value) -> Result<()> {
        for (path, shape) in entry[OWN]["weights"].as_object().into_iter().flatten() {
            let (weight, shape) = (model.weight(path)?, Shape::read(shape, &Config::default())?);
            match Setting::read(&entry[OWN]["scales"][path], &Config::default())? {
                Some(scales) => weight.reserve_codes(&shape, &scales, model.device()),
                None => _ = weight.reserve(&shape, model.device()),
            }
        }
        let declared = model.inputs();
        let inputs = if declared.is_empty() { wiring::built_for(entry)? } else { declared.clone() };
        if inputs.is_empty() {
            return Ok(());
        }
        let is_open = inputs.iter().any(|input| input.shape.contains(&None));
        let lengths =
            entry[OWN]["example_len"].as_u64().map(|len| len as usize).into_iter().chain(EXAMPLE_LENGTHS);
        let mut first_error = None;
        for len in lengths.take(if is_open { usize::MAX } else { 1 }) {
            let inputs: Vec<_> = inputs.iter().map(|input| input.clone().example_len(len)).collect();
            match model.build_unfilled(&inputs.iter().map(Input::example).collect::<Vec<_>>(), model.device())
            {
                Ok(_) => {
                    // Keras holds a model to the shape that it was built for.
                    let container =
                        model.module::<Container>().filter(|_| !declared.is_empty() || !self.is_native);
                    container.inspect(|container| container.edit(|topology| topology.inputs = inputs));
                    return Ok(());
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.map_or(Ok(()), Err)
    }
}

impl Catalog for Reader<'_> {
    fn read(&self, entry: &Value) -> Result<Object> {
        let id = entry.get("shared_object_id").map(Value::to_string);
        if let Some(layer) = id.as_ref().and_then(|id| self.shared.borrow().get(id).map(Layer::share)) {
            return Ok(Object::Layer(layer));
        }
        let object =
            self.object(entry).map_err(|error| name_of(entry).into_iter().fold(error, Error::in_layer))?;
        if let Object::Layer(layer) = &object {
            self.measure(layer)?;
            self.shared.borrow_mut().extend(id.map(|id| (id, layer.share())));
        }
        Ok(object)
    }
}
