//! From a model to its description.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::mem;

use quadrel_core_tensor::{DType, Error, Result};
use quadrel_layers::builtin::{Operation, RNNCell};
use quadrel_layers::config::{Catalog, Class, Config, OWN_PREFIX, Value, json};
use quadrel_layers::{Layer, LayerId, NamedWeight, Part};
use quadrel_models::wiring::Container;
use quadrel_models::{Input, Model};
use serde_json::Map;

use super::{FORMAT, Family, OWN, Outline, downgrade, nodes, operations};
use crate::json::NOT_FINITE;
use crate::weights::Listings;
use crate::{Dialect, Registry};

/// Describes the model in Keras 3's dialect or in TF.js's. What TF.js cannot express is an error.
pub fn write(model: &Model, dialect: Dialect, registry: &Registry) -> Result<(Value, Outline)> {
    model.ensure_usable("save")?;
    let inputs = model.inputs();
    if !inputs.is_empty() {
        model.build(&inputs.iter().map(Input::example).collect::<Vec<_>>(), model.device())?;
    }
    let (mut layers, mut weights) = (Repeats::default(), Repeats::default());
    model.walk(&mut |_, _, part| match part {
        Part::Layer(layer) => layers.note(layer.id()),
        Part::Weight(weight) => weights.note(weight.address()),
        _ => {}
    });
    let writer = Writer {
        registry,
        for_tfjs: matches!(dialect, Dialect::TfJs(_)),
        model,
        open_len: inputs.iter().find(|input| input.shape.contains(&None)).map(|input| input.example_len),
        layers,
        weights,
        calls: RefCell::default(),
        described: RefCell::default(),
        listings: RefCell::default(),
    };
    let mut entry = writer.write_layer(model)?;
    if !writer.for_tfjs {
        entry[OWN]["format"] = FORMAT.into();
        writer.open_len.inspect(|&len| entry[OWN]["example_len"] = len.into());
        if inputs.is_empty() {
            let (mut shapes, mut weights) = (Map::new(), model.weights().into_iter());
            while let Some(NamedWeight { path, variable, .. }) = weights.next() {
                if let Some(scales) = (variable.spec().dtype == DType::I8).then(|| weights.next()).flatten() {
                    entry[OWN]["scales"][&path] = scales.variable.shape()[..].into();
                }
                shapes.insert(path, variable.shape()[..].into());
            }
            entry[OWN]["weights"] = shapes.into();
        }
    }
    Ok((entry, Outline::new(model, writer.listings.into_inner())))
}

pub struct Writer<'a> {
    registry: &'a Registry,
    pub for_tfjs: bool,
    pub model: &'a Model,
    /// The length that stands for the open ones of the model's inputs.
    pub open_len: Option<usize>,
    layers: Repeats<Option<LayerId>>,
    weights: Repeats<usize>,
    /// How often Keras will have called each layer, by the time that it has built the models so far.
    pub calls: RefCell<HashMap<Option<LayerId>, usize>>,
    /// The shared layers so far.
    described: RefCell<HashMap<usize, Value>>,
    pub listings: RefCell<Listings>,
}

/// Numbers what is held in several places.
#[derive(Default)]
struct Repeats<T>(HashMap<T, (usize, usize)>);

impl<T: std::hash::Hash + Eq> Repeats<T> {
    fn note(&mut self, key: T) {
        let next = self.0.len() + 1;
        self.0.entry(key).or_insert((next, 0)).1 += 1;
    }

    fn number(&self, key: &T) -> Option<usize> {
        self.0.get(key).filter(|(_, count)| *count > 1).map(|(number, _)| *number)
    }
}

/// Puts an entry under a name of ours, so that Keras refuses it instead of running it differently.
pub fn disown(entry: &mut Value) {
    if entry["module"].is_string() {
        entry["registered_name"] =
            format!("{OWN_PREFIX}{}", entry["class_name"].as_str().unwrap_or_default()).into();
        entry["module"] = OWN.into();
    }
}

/// A name that Keras 3 accepts, and that cannot be taken for a number.
pub fn keras_name(name: &str) -> String {
    name.replace('/', ".") + if name.is_empty() || NOT_FINITE.contains(&name) { "_" } else { "" }
}

pub fn object(module: &str, class: &str, config: Value) -> Value {
    let is_public = module.matches('.').count() == 1 || module == "keras";
    let registered = (!is_public).then_some(class);
    let mut entry =
        json!({ "module": module, "class_name": class, "config": config, "registered_name": registered });
    if module == OWN {
        disown(&mut entry);
    }
    entry
}

impl Writer<'_> {
    /// Describes a layer that goes by `name`.
    pub fn entry(&self, layer: &Layer, name: &str) -> Result<Value> {
        let shared = self.layers.number(&layer.id());
        let known = shared.and_then(|number| self.described.borrow().get(&number).cloned());
        let mut entry = match known {
            Some(entry) => entry,
            None => self.describe(layer).map_err(|error| error.in_layer(name))?,
        };
        if let Some(number) = shared {
            entry["shared_object_id"] = number.into();
            self.described.borrow_mut().insert(number, entry.clone());
        }
        entry["config"]["name"] = self.name(name).into();
        if self.name(name) != name {
            entry[OWN]["name"] = name.into();
        }
        Ok(entry)
    }

    pub fn name(&self, name: &str) -> String {
        if self.for_tfjs { name.into() } else { keras_name(name) }
    }

    fn describe(&self, layer: &Layer) -> Result<Value> {
        let Some(module) = layer.as_any() else { return layer.ensure_alive("save").map(|()| Value::Null) };
        let mut entry = if let Some(container) = layer.module::<Container>() {
            nodes::model(self, layer, container)?
        } else if let Some(operation) = layer.module::<Operation>() {
            operations::entry(layer.class_name(), operation)
        } else {
            let module = layer.module::<Box<dyn RNNCell>>().map_or(module, |cell| &**cell);
            match self.registry.class_of(module) {
                Some(class) => {
                    let mut entry = self.configured(class, module)?;
                    layer
                        .write_dtype()
                        .filter(|_| !self.for_tfjs)
                        .into_iter()
                        .for_each(|it| entry["config"]["dtype"] = it);
                    entry
                }
                None => {
                    let mut entry = object(OWN, layer.class_name(), json!({}));
                    entry[OWN]["unregistered"] = true.into();
                    entry
                }
            }
        };
        if !layer.trainable() {
            // Not all of Keras's layers without weights take the option.
            entry[if layer.weights().is_empty() { OWN } else { "config" }]["trainable"] = false.into();
        }

        let mut outer = Config::default().with_catalog(self);
        layer.put_activity_regularizer(&mut outer)?;
        if let Some(regularizer) = outer.entries().remove("activity_regularizer") {
            // To these, Keras's option means something else or nothing.
            let is_ours = matches!(Family::of(layer.class_name()), Family::MultiHead | Family::Model)
                || layer.module::<Operation>().is_some();
            entry[if is_ours { OWN } else { "config" }]["activity_regularizer"] = regularizer;
            is_ours.then(|| disown(&mut entry));
        }
        layer.pinned_training().inspect(|&training| entry[OWN]["training"] = training.into());
        let (mut tied, mut follows_codes) = (Map::new(), false);
        layer.visit_own(&mut |name, part| {
            // Scales go with their codes.
            if let Part::Weight(weight) = part
                && !mem::replace(&mut follows_codes, weight.is_quantized())
            {
                tied.extend(
                    self.weights.number(&weight.address()).map(|number| (name.into(), number.into())),
                );
            }
        });
        if !tied.is_empty() {
            entry[OWN]["tied"] = tied.into();
            disown(&mut entry);
        }
        Ok(entry)
    }

    fn configured(&self, class: &Class, object: &dyn Any) -> Result<Value> {
        let mut config = Config::default().with_catalog(self);
        (class.write)(object, &mut config)?;
        let own = config.take_own();
        let mut entry = match self.registry.is_builtin(class) {
            true => self::object(class.module, &class.name, config.into()),
            false => {
                let (bare, config) = (class.name.rsplit('>').next(), Value::from(config));
                json!({ "module": null, "class_name": bare, "config": config, "registered_name": class.name })
            }
        };
        if !own.is_empty() {
            entry[OWN]["options"] = own.into();
        }
        Ok(entry)
    }

    /// Completes an entry that nothing more will be said about.
    pub fn finished(&self, entry: Value) -> Result<Value> {
        let name = entry["config"]["name"].as_str().map(str::to_owned);
        if self.for_tfjs {
            downgrade::entry(entry).map_err(|error| name.as_deref().into_iter().fold(error, Error::in_layer))
        } else {
            Ok(entry)
        }
    }
}

impl Catalog for Writer<'_> {
    fn write_layer(&self, layer: &Layer) -> Result<Value> {
        let mut entry = self.entry(layer, &layer.name())?;
        // Only a call in a graph can pin Keras's flag.
        layer.pinned_training().inspect(|_| disown(&mut entry));
        self.finished(entry)
    }

    fn write(&self, object: &dyn Any) -> Result<Value> {
        let unknown = || {
            Error::argument("", "a type that is built in or in the `Registry`", "a closure or another type")
        };
        self.finished(self.configured(self.registry.class_of(object).ok_or_else(unknown)?, object)?)
    }
}
