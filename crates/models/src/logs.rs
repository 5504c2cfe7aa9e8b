use std::fmt;

/// The loss and the metrics of a batch, an epoch or a data set.
///
/// A metric with a figure for each class or threshold logs them as `f1_score[0]` and so on, and their mean as
/// `f1_score`.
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

    /// Adds a figure, or replaces the one of that name.
    pub fn set(&mut self, name: &str, value: f32) {
        match self.others.iter_mut().find(|(own, _)| own == name) {
            _ if name == "loss" => self.loss = value,
            Some((_, own)) => *own = value,
            None => self.others.push((name.into(), value)),
        }
    }

    pub(crate) fn add_validation(&mut self, validation: &Self) {
        self.others.extend(validation.iter().map(|(name, value)| (format!("val_{name}"), value)));
    }
}

/// It leaves out the figures of single classes and thresholds.
impl fmt::Display for Logs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, value)) in self.iter().filter(|(name, _)| !name.ends_with(']')).enumerate() {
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
    /// The number of the first of them, counting from 0.
    pub initial_epoch: usize,
}

impl History {
    /// One figure across the epochs that logged it, if any did.
    pub fn get(&self, name: &str) -> Option<Vec<f32>> {
        let values: Vec<_> = self.epochs.iter().filter_map(|logs| logs.get(name)).collect();
        (!values.is_empty()).then_some(values)
    }
}
