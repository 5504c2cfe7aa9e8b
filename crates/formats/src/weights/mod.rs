//! A model's weights under the names that files give them.

use quadrel_core_tensor::{Error, Result, Tensor, Variable};

/// One weight of a model.
pub struct KerasWeight {
    /// As Keras 2 and TF.js name it: `dense/kernel`, `lstm/kernel` or `bidirectional/forward_lstm/kernel`. A nested
    /// model adds nothing.
    pub name: String,
    /// Its path among [`Layer::weights`](quadrel_layers::Layer::weights).
    pub path: String,
    pub variable: Variable,
    pub trainable: bool,
}

impl KerasWeight {
    /// Gives it its value. If the shapes differ, the error names the weight and both.
    pub fn fill(&self, value: &Tensor) -> Result<()> {
        self.variable.assign(value)
    }
}

/// For each of `weights`, the position of its value among `names`. Cell segments, `:0`, enclosing scopes and added
/// numbers are allowed where they leave no doubt. If one is missing or left over, the error lists both sets of names.
pub fn match_names(weights: &[KerasWeight], names: &[&str]) -> Result<Vec<usize>> {
    Err(Error::other("weights cannot be matched yet"))
}
