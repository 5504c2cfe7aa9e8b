//! Losses, loss weights and metrics, which files give as names, functions or objects, in lists or dictionaries.

use std::any::Any;
use std::sync::Arc;

use quadrel_core_tensor::{Error, Result};
use quadrel_layers::config::{Config, Setting, Value, json, unexpected};
use quadrel_train::Objective;
use quadrel_train::losses::Loss;
use quadrel_train::metrics::{Accuracy, Metric, Named};

use super::classes::{Class, Classes, Table, is_from_keras};
use super::in_class;
use crate::Dialect;
use crate::architecture::Outline;

/// Names of classes and functions that differ from ours by more than case and underscores.
const ALIASES: [(&str, &str); 13] = [
    ("bce", "binarycrossentropy"),
    ("cosine", "cosinesimilarity"),
    ("cosineproximity", "cosinesimilarity"),
    ("huberloss", "huber"),
    ("kld", "kldivergence"),
    ("kullbackleiblerdivergence", "kldivergence"),
    ("logcosherror", "logcosh"),
    ("mae", "meanabsoluteerror"),
    ("mape", "meanabsolutepercentageerror"),
    ("mse", "meansquarederror"),
    ("msle", "meansquaredlogarithmicerror"),
    ("onehotiou", "iou"),
    ("onehotmeaniou", "meaniou"),
];

/// Keras 2 has no such functions, so one of these names is the user's own.
const NOT_IN_KERAS_2: [&str; 4] = ["CTC", "Circle", "Dice", "Tversky"];

/// The same for `mse`, `mean_squared_error` and `MeanSquaredError`.
pub fn simplified(name: &str) -> String {
    let name = name.replace('_', "").to_lowercase();
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, ours)| (*ours).into())
}

/// A loss or a metric, as a file gives it.
struct Mention<'a> {
    name: &'a str,
    /// What holds the name, and may say which module it is from.
    object: &'a Value,
    config: Config<'static>,
    is_function: bool,
}

impl<'a> Mention<'a> {
    fn of(object: &'a Value) -> Result<Self> {
        if let (Some("function"), Some(name)) = (object["class_name"].as_str(), object["config"].as_str()) {
            return Ok(Self { name, object, config: Config::default(), is_function: true });
        }
        let (name, mut config) = Config::of_class(object)?;
        let function = &object["config"]["fn"];
        if function.is_null() || !(name.ends_with("Wrapper") && is_from_keras(object)) {
            // Keras 2 names the function behind its own losses too.
            config.ignore(&["fn"]);
            return Ok(Self { name, object, config, is_function: object.is_string() });
        }
        let mut wrapped = Self::of(function)?;
        let options = object["config"].as_object().into_iter().flatten();
        options
            .filter(|(key, _)| *key != "fn")
            .try_for_each(|(key, value)| wrapped.config.put(key, value))?;
        Ok(wrapped)
    }

    /// `functions` says which classes of this table are functions too, in a library where a name can be nothing else.
    fn class<'t, T: 'static>(
        &self,
        table: &'t Table<T>,
        dialect: Dialect,
        functions: fn(&str) -> bool,
    ) -> Option<&'t Class<T>> {
        let is_keras_2 = matches!(dialect, Dialect::Keras2(_));
        let must_be_function = self.is_function && (is_keras_2 || self.object["module"] == "builtins");
        let is_function = |class: &str| functions(class) && !(is_keras_2 && NOT_IN_KERAS_2.contains(&class));
        let is_alias = |class: &&Class<T>| {
            class.is_in_keras
                && simplified(&class.name) == simplified(self.name)
                && (!must_be_function || is_function(&class.name))
        };
        let by_alias = || table.iter().find(is_alias).filter(|_| is_from_keras(self.object));
        table.named(self.name, self.object).or_else(by_alias)
    }

    fn read<T>(mut self, class: &Class<T>) -> Result<T> {
        in_class(self.name, || {
            if self.name.starts_with("OneHot") && class.is_in_keras {
                let sparse_y_pred = self.config.take("sparse_y_pred")?.unwrap_or(false);
                self.config.put("sparse_y_pred", &sparse_y_pred)?;
                self.config.put("sparse_y_true", &false)?;
            }
            let object = class.read(&mut self.config)?;
            // A class of the user's that does not read its reduction has the usual one.
            self.config.take::<String>("reduction")?.map_or(Ok(()), |reduction| match &*reduction {
                "auto" | "mean" | "sum_over_batch_size" => Ok(()),
                _ => self.config.put("reduction", &reduction),
            })?;
            self.config.only("from_sorted_ids", false)?;
            self.config.ignore(&["name", "dtype", "num_labels"]);
            self.config.finish().map(|()| object)
        })
    }
}

pub struct Reader<'a> {
    pub classes: &'a Classes,
    pub outline: &'a Outline,
    pub dialect: Dialect,
}

impl Reader<'_> {
    /// One for each output.
    pub fn objectives(&self, config: &mut Config<'_>) -> Result<Vec<Objective>> {
        let mut objectives = vec![Objective::default(); self.outline.outputs.len().max(1)];
        self.each(config, "loss", &mut objectives, |objective, loss| {
            objective.loss = Some(self.loss(loss)?);
            Ok(())
        })?;
        self.each(config, "loss_weights", &mut objectives, |objective, weight| {
            objective.loss_weight =
                objective.loss.is_some().then(|| f32::read(weight, &Config::default())).transpose()?;
            Ok(())
        })?;
        self.each(config, "metrics", &mut objectives, |it, metric| {
            self.metric(metric).map(|own| it.metrics.push(own))
        })?;
        self.each(config, "weighted_metrics", &mut objectives, |objective, metric| {
            self.metric(metric).map(|metric| objective.weighted_metrics.push(metric))
        })?;
        Ok(objectives)
    }

    /// Shows `add` each item of an option, with each output that it is for.
    fn each(
        &self,
        config: &mut Config<'_>,
        option: &str,
        objectives: &mut [Objective],
        add: impl Fn(&mut Objective, &Value) -> Result<()>,
    ) -> Result<()> {
        let Some(value) = config.take::<Value>(option)? else { return Ok(()) };
        let (count, is_metrics) = (objectives.len(), option.ends_with("metrics"));
        let shares: Vec<&Value> = match &value {
            Value::Object(entries) if !entries.contains_key("class_name") => {
                let keys = self
                    .outline
                    .output_keys
                    .as_ref()
                    .filter(|keys| entries.keys().all(|it| keys.contains(it)));
                let names = keys.unwrap_or(&self.outline.outputs);
                if let Some(key) = entries.keys().find(|key| !names.contains(key)) {
                    return Err(unexpected(option, &format!("outputs among {names:?}"), &json!(key)));
                }
                names.iter().map(|name| &value[name]).collect()
            }
            Value::Array(items) if !is_metrics && items.len() != count => leaves(&value),
            // Only Keras 3 deals a flat list of metrics out among the outputs.
            Value::Array(items)
                if !is_metrics
                    || (count > 1 && items.iter().any(Value::is_array))
                    || (items.len() == count && matches!(self.dialect, Dialect::Keras3(_))) =>
            {
                items.iter().collect()
            }
            _ => vec![&value; count],
        };
        if shares.len() != count && !shares.is_empty() {
            return Err(Error::argument(
                option,
                format_args!("one for each of {count} outputs"),
                shares.len(),
            ));
        }
        let items = |share| leaves(share).into_iter().filter(|item| !item.is_null());
        objectives
            .iter_mut()
            .zip(shares)
            .try_for_each(|(it, share)| items(share).try_for_each(|item| add(it, item)))
    }

    fn loss(&self, object: &Value) -> Result<Arc<dyn Loss>> {
        let (mention, losses) = (Mention::of(object)?, &self.classes.losses);
        let class =
            mention.class(losses, self.dialect, |_| true).ok_or_else(|| losses.unknown(mention.name))?;
        Ok(mention.read(class)?.0)
    }

    fn metric(&self, object: &Value) -> Result<Arc<dyn Metric>> {
        let (mention, Classes { metrics, losses, .. }) = (Mention::of(object)?, self.classes);
        let name = object["config"]["name"].as_str().or(mention.is_function.then_some(mention.name));
        let as_loss = mention.class(losses, self.dialect, |_| true);
        let as_metric = mention.class(metrics, self.dialect, |class| class.ends_with("Accuracy"));
        let metric = match (as_metric, as_loss) {
            _ if ["accuracy", "acc"]
                .iter()
                .any(|it| object.as_str().is_some_and(|name| name.eq_ignore_ascii_case(it))) =>
            {
                Arc::new(Accuracy)
            }
            (Some(class), _) if as_loss.is_none_or(|loss| loss.is_in_keras) => mention.read(class)?,
            (_, Some(class)) => mention.read(class)?.1,
            _ => return Err(metrics.unknown(mention.name)),
        };
        Ok(match name {
            Some(name) if name != metric.name() => Arc::new(Named { metric, name: name.into() }),
            _ => metric,
        })
    }
}

fn leaves(value: &Value) -> Vec<&Value> {
    value.as_array().map_or_else(|| vec![value], |items| items.iter().flat_map(leaves).collect())
}

/// Puts `loss`, `loss_weights`, `metrics` and `weighted_metrics`, given an objective for each output.
pub fn write(objectives: &[Objective], classes: &Classes, config: &mut Config<'_>) -> Result<()> {
    let mut put =
        |option: &str, is_given: fn(&Objective) -> bool, write: &dyn Fn(&Objective) -> Result<Value>| {
            let value = match objectives {
                _ if !objectives.iter().any(is_given) => Value::Null,
                [only] => write(only)?,
                _ => objectives.iter().map(write).collect::<Result<_>>()?,
            };
            config.put(option, &value)
        };
    let loss = |loss: &Arc<dyn Loss>| classes.losses.write(&**loss, |_| Ok(()));
    let metrics =
        |metrics: &[Arc<dyn Metric>]| metrics.iter().map(|it| write_metric(&**it, classes)).collect();
    put("loss", |it| it.loss.is_some(), &|it| it.loss.as_ref().map_or(Ok(Value::Null), loss))?;
    put("loss_weights", |it| it.loss_weight.is_some(), &|it| {
        it.loss_weight.unwrap_or(1.0).write(&Config::default())
    })?;
    put("metrics", |it| !it.metrics.is_empty(), &|it| metrics(&it.metrics))?;
    put("weighted_metrics", |it| !it.weighted_metrics.is_empty(), &|it| metrics(&it.weighted_metrics))
}

fn write_metric(mut metric: &dyn Metric, classes: &Classes) -> Result<Value> {
    let name = metric.name();
    while let Some(named) = (metric as &dyn Any).downcast_ref::<Named>() {
        metric = &*named.metric;
    }
    if (metric as &dyn Any).is::<Accuracy>() && ["accuracy", "acc"].contains(&name) {
        return Ok(name.into());
    }
    let put_name = |config: &mut Config<'_>| config.put("name", &json!(name));
    let Some(class) = classes.losses.class_of(metric) else { return classes.metrics.write(metric, put_name) };
    if !class.is_in_keras {
        return classes.losses.write(metric, put_name);
    }
    // Keras has a function for each loss, but a class of metric only for some. The cosine's function is negated.
    let mut object = classes.losses.write(metric, |config| {
        config.ignore(&["reduction"]);
        put_name(config)
    })?;
    object["module"] = "keras.metrics".into();
    if class.name != "CosineSimilarity" {
        let function = metric.name().trim_end_matches("_loss");
        object["class_name"] = "MeanMetricWrapper".into();
        // Each is known under only one of `keras.losses` and `keras.metrics`, and this finds it in either.
        object["config"]["fn"] = json!({"module": "builtins", "class_name": "function", "config": function});
    }
    Ok(object)
}
