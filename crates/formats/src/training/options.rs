//! How Keras spells the options of the built-in optimizers, schedules, losses and metrics.

use quadrel_core_tensor::Result;
use quadrel_layers::config::{Config, Setting, Value, unexpected};
use quadrel_train::losses::Reduction;
use quadrel_train::metrics::{Averaging, Curve, SummationMethod};
use quadrel_train::saving::Store;
use quadrel_train::schedules::LearningRate;

/// A config, as the built-in classes read and write it.
pub struct Options<'a, 'c>(pub &'a mut Config<'c>);

macro_rules! plain {
    ($($type:ty),*) => {$(
        impl Store<$type> for Options<'_, '_> {
            fn get(&mut self, option: &str, default: Option<$type>) -> Result<$type> {
                match default {
                    Some(default) => Ok(self.0.take(option)?.unwrap_or(default)),
                    None => self.0.require(option),
                }
            }

            fn put(&mut self, option: &str, value: &$type) -> Result<()> {
                self.0.put(option, value)
            }
        }
    )*};
}
plain!(bool, f32, isize, usize);

impl<T: Setting> Store<Option<T>> for Options<'_, '_> {
    fn get(&mut self, option: &str, default: Option<Option<T>>) -> Result<Option<T>> {
        if self.0.has(option) { self.0.take(option) } else { Ok(default.flatten()) }
    }

    fn put(&mut self, option: &str, value: &Option<T>) -> Result<()> {
        self.0.put(option, value)
    }
}

/// Keras has `None` for an empty list.
impl<T: Setting + Clone> Store<Vec<T>> for Options<'_, '_> {
    fn get(&mut self, option: &str, default: Option<Vec<T>>) -> Result<Vec<T>> {
        Ok(self.0.take(option)?.or(default).unwrap_or_default())
    }

    fn put(&mut self, option: &str, value: &Vec<T>) -> Result<()> {
        match &value[..] {
            [] => self.0.put(option, &Value::Null),
            // Keras would take a list to have one for each class.
            [only] if option == "alpha" => self.0.put(option, only),
            _ => self.0.put(option, value),
        }
    }
}

/// The optimizer holds the current rate, and reads and writes it. This is Keras's default for all rules but SGD.
impl Store<LearningRate> for Options<'_, '_> {
    fn get(&mut self, _: &str, _: Option<LearningRate>) -> Result<LearningRate> {
        Ok(1e-3.into())
    }

    fn put(&mut self, _: &str, _: &LearningRate) -> Result<()> {
        Ok(())
    }
}

/// An option that is one of a few words.
trait Choice: Copy + PartialEq + 'static {
    /// The first word for a value is the one to write. `None` is Python's.
    fn words(option: &str) -> &'static [(Option<&'static str>, Self)];
}

macro_rules! choices {
    ($($type:ident { $($option:pat => [$($word:expr => $variant:ident),*],)* })*) => {$(
        impl Choice for $type {
            fn words(option: &str) -> &'static [(Option<&'static str>, Self)] {
                match option {
                    $($option => &[$(($word, Self::$variant)),*],)*
                }
            }
        }

        impl Store<$type> for Options<'_, '_> {
            fn get(&mut self, option: &str, default: Option<$type>) -> Result<$type> {
                default.filter(|_| !self.0.has(option)).map_or_else(|| chosen(self.0, option), Ok)
            }

            fn put(&mut self, option: &str, value: &$type) -> Result<()> {
                let word = $type::words(option).iter().find(|(_, it)| it == value).and_then(|(word, _)| *word);
                self.0.put(option, &Value::from(word))
            }
        }
    )*};
}

choices! {
    Reduction {
        _ => [
            Some("sum_over_batch_size") => SumOverBatchSize, Some("mean") => SumOverBatchSize,
            Some("auto") => SumOverBatchSize, Some("mean_with_sample_weight") => MeanWithSampleWeight,
            Some("sum") => Sum, Some("none") => None, None => None
        ],
    }
    Averaging {
        "class_aggregation" => [
            None => None, Some("uniform_average") => Macro, Some("variance_weighted_average") => Weighted
        ],
        _ => [None => None, Some("micro") => Micro, Some("macro") => Macro, Some("weighted") => Weighted],
    }
    Curve {
        _ => [Some("ROC") => ROC, Some("PR") => PR],
    }
    SummationMethod {
        _ => [Some("interpolation") => Interpolation, Some("minoring") => Minoring, Some("majoring") => Majoring],
    }
}

fn chosen<T: Choice>(config: &mut Config<'_>, option: &str) -> Result<T> {
    let (given, words) = (config.take::<String>(option)?, T::words(option));
    words.iter().find(|(word, _)| *word == given.as_deref()).map(|&(_, value)| value).ok_or_else(|| {
        let known: Vec<_> = words.iter().filter_map(|(word, _)| *word).collect();
        unexpected(option, &format!("one of {known:?}"), &given.into())
    })
}
