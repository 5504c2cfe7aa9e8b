use std::fmt;

/// The loss and the metrics of a batch, an epoch or a data set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Logs {
    /// The mean loss.
    pub loss: f32,
    pub(crate) others: Vec<(String, f32)>,
}

impl Logs {
    /// A figure by its name, such as `loss`, `accuracy` or `val_loss`.
    pub fn get(&self, name: &str) -> Option<f32> {
        self.iter().find_map(|(own, value)| (own == name).then_some(value))
    }

    /// Every figure with its name, the loss first.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f32)> {
        [("loss", self.loss)].into_iter().chain(self.others.iter().map(|(name, value)| (&**name, *value)))
    }

    pub(crate) fn add_validation(&mut self, validation: &Self) {
        self.others.extend(validation.iter().map(|(name, value)| (format!("val_{name}"), value)));
    }
}

impl fmt::Display for Logs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, value)) in self.iter().enumerate() {
            let separator = if index == 0 { "" } else { " - " };
            if value != 0.0 && !(1e-3..1e6).contains(&value.abs()) {
                write!(f, "{separator}{name}: {value:.4e}")?;
            } else {
                write!(f, "{separator}{name}: {value:.4}")?;
            }
        }
        Ok(())
    }
}

/// What [`fit`](crate::Model::fit) saw.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct History {
    /// The logs of each epoch.
    pub epochs: Vec<Logs>,
}

impl History {
    /// One figure across the epochs, if it was logged.
    pub fn get(&self, name: &str) -> Option<Vec<f32>> {
        self.epochs.iter().map(|logs| logs.get(name)).collect()
    }
}
