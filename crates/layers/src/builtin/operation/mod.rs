//! Keras's `keras.ops` as nodes of a model.

mod elementwise;
mod indexing;
mod operands;
mod structural;

use quadrel_core_tensor::{Error, Outputs, Result};
use serde_json::Map;

use self::operands::Operands;
use crate::config::{Value, json, unexpected};
use crate::{Call, Forward, Module};

/// One of `keras.ops` with its arguments, as arithmetic on a model's symbols gives. Unlike a
/// [`Lambda`](super::Lambda), it can be saved.
#[derive(Module)]
#[module(class = self.definition.0)]
pub struct Operation {
    #[module(plain)]
    definition: &'static Definition,
    module: &'static str,
    #[module(plain)]
    arguments: Map<String, Value>,
    keeps_mask: bool,
}

/// Keras's class; the parameters of its `call`, of its constructor and of our own, as `x | axis keepdims | ..`; and
/// the formula.
type Definition = (&'static str, &'static str, fn(&Operands<'_>) -> Result<Outputs>);

const MODULES: [(&str, &[Definition]); 7] = [
    ("keras.src.ops.numpy", elementwise::NUMPY),
    ("keras.src.ops.numpy", structural::NUMPY),
    ("keras.src.ops.nn", elementwise::NN),
    ("keras.src.ops.nn", structural::NN),
    ("keras.src.ops.math", structural::MATH),
    ("keras.src.ops.core", structural::CORE),
    ("quadrel", structural::OWN),
];

impl Operation {
    /// The operation that Keras calls `class`, such as `Multiply` or `GetItem`, with no arguments yet.
    pub fn new(class: &str) -> Result<Self> {
        let mut all =
            MODULES.iter().flat_map(|&(module, definitions)| definitions.iter().map(move |it| (module, it)));
        let unknown = || {
            Error::argument(
                "operation",
                "a supported one, or a `Registry::substitute`",
                format_args!("`{class}`"),
            )
        };
        let (module, definition) = all.find(|(_, definition)| definition.0 == class).ok_or_else(unknown)?;
        Ok(Self { definition, module, arguments: Map::new(), keeps_mask: false })
    }

    /// Stands for one of the layer's inputs inside an argument.
    pub fn input(index: usize) -> Value {
        json!({ "input": index })
    }

    /// Gives a parameter its value: an [`input`](Self::input), a number, a string, or lists of those.
    pub fn with(mut self, parameter: &str, value: Value) -> Result<Self> {
        if !value.is_null() {
            if !self.definition.1.split(' ').any(|known| known == parameter) {
                return Err(unexpected(parameter, "no such argument, since it would be ignored", &value));
            }
            self.arguments.insert(parameter.into(), value);
        }
        Ok(self)
    }

    /// Whether the first input's mask is passed on. In Keras it is not.
    pub fn keep_mask(self, keeps_mask: bool) -> Self {
        Self { keeps_mask, ..self }
    }

    /// What [`keep_mask`](Self::keep_mask) set.
    pub fn keeps_mask(&self) -> bool {
        self.keeps_mask
    }

    /// The Python module that has its class.
    pub fn module(&self) -> &'static str {
        self.module
    }

    /// The parameters of Keras's `call`, those of its constructor, and those that Keras does not have.
    pub fn parameters(&self) -> [Vec<&'static str>; 3] {
        let mut groups = self.definition.1.split('|');
        [(); 3].map(|()| groups.next().unwrap_or_default().split_whitespace().collect())
    }

    /// The arguments that it was given.
    pub fn arguments(&self) -> &Map<String, Value> {
        &self.arguments
    }
}

impl Forward for Operation {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        if self.keeps_mask {
            call.keep_mask();
        }
        (self.definition.2)(&Operands::new(self, call.all_inputs())?)
    }
}
