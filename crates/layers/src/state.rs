use std::sync::OnceLock;

use quadrel_core_tensor::{Result, Tensor, Variable, first_misuse, is_inferring, untraced};

use crate::{Layer, Part, expect};

/// What a module carries from one call to the next, such as the state of a stateful recurrent layer.
///
/// It is cloned and disposed like a weight, but is not listed among them. Its first real call fixes its shape.
#[derive(Debug, Default)]
pub struct State(pub(crate) OnceLock<Variable>);

impl State {
    /// Its value, which must have the spec of `like`. It starts as zeros.
    pub fn get(&self, like: &Tensor) -> Result<Tensor> {
        Ok(self.variable_for(like)?.map_or_else(|| like.zeros_like(), Variable::value))
    }

    /// Keeps `value` for the next call.
    pub fn set(&self, value: &Tensor) -> Result<()> {
        self.variable_for(value)?.map_or(Ok(()), |variable| variable.assign(value))
    }

    /// Its variable, once it has been used.
    pub fn variable(&self) -> Option<&Variable> {
        self.0.get()
    }

    /// `None` while shapes are being inferred, which is done with a stand-in for the batch size.
    fn variable_for(&self, value: &Tensor) -> Result<Option<&Variable>> {
        if is_inferring() {
            return Ok(None);
        }
        first_misuse()?;
        let variable = match self.variable() {
            Some(variable) => variable,
            None => {
                let created = untraced(|| Variable::new(&value.zeros_like()))?;
                self.0.get_or_init(|| created)
            }
        };
        let wanted =
            format_args!("the batch size of its first call, which left states of {}", variable.spec());
        expect::that(variable.spec() == value.spec(), "stateful", wanted, format_args!("{}", value.spec()))?;
        Ok(Some(variable))
    }
}

impl Layer {
    /// Whether it holds a [`State`], at any depth.
    pub fn is_stateful(&self) -> bool {
        let mut found = false;
        self.walk(&mut |_, _, part| found |= matches!(part, Part::State(_)));
        found
    }

    /// A share of the variable of each [`State`] inside that has been used.
    pub fn states(&self) -> Vec<Variable> {
        let mut states = Vec::new();
        self.walk(&mut |_, _, part| {
            if let Part::State(state) = part {
                states.extend(state.variable().map(Variable::share));
            }
        });
        states
    }

    /// Zeroes the states of every stateful layer inside, so that the next batch starts new sequences.
    pub fn reset_states(&self) -> Result<()> {
        self.ensure_alive("reset_states")?;
        self.states().iter().try_for_each(|state| state.update(|value| value.zeros_like()))
    }
}
