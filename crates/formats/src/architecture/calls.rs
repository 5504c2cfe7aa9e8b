//! One of a layer's `inbound_nodes`, in either syntax.

use quadrel_core_tensor::{Error, Result};
use quadrel_layers::Arguments;
use quadrel_layers::builtin::Operation;
use quadrel_layers::config::{Config, Value, unexpected};
use serde_json::Map;

use super::reader::Reader;
use super::upgrade::KERAS_3_16;
use super::{Family, OWN};
use crate::{Dialect, Version};

/// The first Keras 3 whose `MultiHeadAttention` takes the masks off its inputs.
const STRIPS_MASKS: Version = [3, 8, 0];

/// A tensor, as the output of one call of a layer.
#[derive(Clone)]
pub struct Reference {
    pub layer: String,
    pub node: u64,
    pub index: usize,
}

impl Reference {
    /// From `[layer, node, index]`, which may go on.
    pub fn of(value: &Value) -> Option<Self> {
        Some(Self {
            layer: value[0].as_str()?.into(),
            node: value[1].as_u64()?,
            index: value[2].as_u64()? as usize,
        })
    }
}

/// Python's arguments, in which each tensor is an [`Operation::input`] that counts through `tensors`.
#[derive(Default)]
pub struct Call {
    pub positional: Vec<Value>,
    pub keywords: Map<String, Value>,
    pub tensors: Vec<Reference>,
    pub own: Value,
}

impl Call {
    pub fn parse(node: &Value) -> Self {
        let mut call = Self::default();
        let keywords = match node["args"].as_array().filter(|_| node.get("kwargs").is_some()) {
            Some(positional) => {
                call.own = node[OWN].clone();
                let history = |value: &Value| Reference::of(&value["config"]["keras_history"]);
                call.positional = positional.iter().map(|value| call.numbering(value, &history)).collect();
                call.numbering(&node["kwargs"], &history)
            }
            None => {
                let mut keywords = Value::Null;
                let first = call.legacy_first(node, &mut keywords);
                call.positional.push(first);
                call.numbering(&keywords, &|value| Reference::of(value).filter(|_| value.get(3).is_none()))
            }
        };
        call.keywords = keywords.as_object().cloned().unwrap_or_default();
        call
    }

    /// Before Keras 3, a node is its first argument, and each tensor in that carries all the others.
    fn legacy_first(&mut self, value: &Value, keywords: &mut Value) -> Value {
        if value[0].is_string() {
            keywords.clone_from(&value[3]);
            return Reference::of(value).map_or_else(|| value[2].clone(), |reference| self.number(reference));
        }
        map_inside(value, |item| self.legacy_first(item, keywords))
    }

    fn numbering(&mut self, value: &Value, reference: &dyn Fn(&Value) -> Option<Reference>) -> Value {
        match reference(value) {
            Some(found) => self.number(found),
            None => map_inside(value, |item| self.numbering(item, reference)),
        }
    }

    fn number(&mut self, reference: Reference) -> Value {
        self.tensors.push(reference);
        Operation::input(self.tensors.len() - 1)
    }

    /// All the arguments by name, for a function with these parameters.
    pub fn bound(&self, parameters: &[&str]) -> Map<String, Value> {
        let name = |index: usize| {
            parameters.get(index).map_or_else(|| format!("argument {index}"), |&name| name.into())
        };
        let positional =
            self.positional.iter().enumerate().map(|(index, value)| (name(index), value.clone()));
        positional.chain(self.keywords.clone()).collect()
    }

    /// Which of `tensors` a layer of this class takes, in order, and how.
    pub fn for_layer(&self, class: &str, reader: &Reader<'_>) -> Result<(Vec<usize>, Arguments)> {
        let family = Family::of(class);
        let mut given = Config::of(&Value::Object(self.bound(match family {
            Family::MultiHead => {
                &["query", "value", "key", "query_mask", "value_mask", "key_mask", "attention_mask"]
            }
            Family::Recurrent => &["inputs", "initial_state", "mask", "training"],
            _ if class == "Softmax" => &["inputs", "mask"],
            _ => &["inputs"],
        })))?;
        let mut take = |key: &str| tensors_in(&given.entries().remove(key).unwrap_or_default(), key);
        let mut inputs = Vec::new();
        for key in ["inputs", "x", "data", "sequences", "query", "value", "key"] {
            inputs.extend(take(key)?.into_iter().flatten());
        }
        // Keras 2 may list the states among the inputs as well.
        let states =
            take("initial_state")?.into_iter().flatten().filter(|_| inputs.len() == 1).collect::<Vec<_>>();
        inputs.extend(states);

        let mut masks: Vec<_> = take("mask")?.into_iter().enumerate().collect();
        for (position, key) in [(2, "key_mask"), (0, "query_mask"), (1, "value_mask")] {
            masks.extend(take(key)?.into_iter().map(|mask| (position, mask)));
        }
        let mut masks: Vec<_> =
            masks.into_iter().filter_map(|(position, mask)| Some((position, mask?))).collect();
        if inputs.len() == 2 && masks.iter().any(|&(position, _)| position == 2) {
            inputs.push(inputs[1]);
        }
        if class == "Softmax" {
            inputs.extend(masks.drain(..).map(|(_, mask)| mask));
        }
        let attention_mask = take("attention_mask")?.into_iter().flatten().next();
        inputs.extend(attention_mask);

        let mut arguments = Arguments {
            training: given.take("training")?,
            attention_mask: attention_mask.is_some(),
            use_causal_mask: given.take("use_causal_mask")?.unwrap_or(false),
            return_attention_scores: given.take("return_attention_scores")?.unwrap_or(false),
            ..Arguments::default()
        };
        match reader.dialect {
            _ if reader.is_native => {
                arguments.training = arguments.training.filter(|_| self.own["pinned"] != true);
                arguments.ignore_mask = self.own["ignore_mask"] == true;
                arguments.strip_masks = self.own["strip_masks"] == true;
            }
            Dialect::Keras3(version) => {
                // Earlier graphs record each layer's default, and override it on every call.
                arguments.training = arguments.training.filter(|_| version >= KERAS_3_16);
                arguments.ignore_mask = family == Family::Recurrent && inputs.len() > 1 && masks.is_empty();
                arguments.strip_masks = class == "MultiHeadAttention" && version >= STRIPS_MASKS;
            }
            _ => {}
        }

        // A layer of the user's gets any further tensors as further inputs.
        let further: Vec<_> = given
            .entries()
            .iter()
            .filter(|(_, value)| value["input"].is_u64())
            .map(|(key, _)| key.clone())
            .collect();
        for key in further {
            inputs.extend(tensors_in(&given.require(&key)?, &key)?.into_iter().flatten());
        }
        given.finish()?;
        arguments.masks = masks.iter().map(|&(position, _)| position).collect();
        inputs.extend(masks.into_iter().map(|(_, mask)| mask));
        match inputs.iter().all(|&input| input < self.tensors.len()) {
            true => Ok((inputs, arguments)),
            false => Err(Error::argument("inbound_nodes", "tensors", "an object that is none")),
        }
    }
}

/// A list or an object with `change` of each of its items. Anything else stays as it is.
pub fn map_inside(value: &Value, mut change: impl FnMut(&Value) -> Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(change).collect(),
        Value::Object(entries) => entries.iter().map(|(key, item)| (key.clone(), change(item))).collect(),
        value => value.clone(),
    }
}

/// The tensors in nested lists and dictionaries, the latter by key. Null is `None`.
fn tensors_in(value: &Value, key: &str) -> Result<Vec<Option<usize>>> {
    let all =
        |items: Vec<&Value>| items.into_iter().map(|item| tensors_in(item, key)).collect::<Result<Vec<_>>>();
    match (value, value["input"].as_u64()) {
        (_, Some(input)) => Ok(vec![Some(input as usize)]),
        (Value::Null, _) => Ok(vec![None]),
        (Value::Array(items), _) => all(items.iter().collect()).map(|it| it.concat()),
        (Value::Object(entries), _) => all(entries.values().collect()).map(|it| it.concat()),
        _ => Err(unexpected(key, "tensors of the model, and no constant", value)),
    }
}
