//! The optimizers, schedules, losses and metrics that files may name.

use std::any::{Any, TypeId};
use std::sync::Arc;

use quadrel_core_tensor::{Error, Result};
use quadrel_layers::config::{Config, OWN_PREFIX, Value, json};
use quadrel_train::losses::{self, Loss};
use quadrel_train::metrics::{self, Metric};
use quadrel_train::optimizers::{self, UpdateRule};
use quadrel_train::saving::Stored;
use quadrel_train::schedules::{self, LearningRateSchedule};

use super::options::Options;
use super::rules;
use crate::Registry;

#[derive(Clone)]
pub struct Classes {
    pub rules: Table<Arc<dyn UpdateRule>>,
    pub schedules: Table<Arc<dyn LearningRateSchedule>>,
    /// Each is a metric too.
    pub losses: Table<(Arc<dyn Loss>, Arc<dyn Metric>)>,
    pub metrics: Table<Arc<dyn Metric>>,
}

/// The classes of one kind, whose objects are `T`s.
#[derive(Clone)]
pub struct Table<T> {
    /// Such as `loss`. It is also the method that registers one.
    kind: &'static str,
    module: &'static str,
    classes: Vec<Class<T>>,
}

#[derive(Clone)]
pub struct Class<T> {
    pub name: String,
    pub is_in_keras: bool,
    id: TypeId,
    read: Arc<Read<T>>,
    write: Arc<Write>,
}

type Read<T> = dyn Fn(&mut Config<'_>) -> Result<T> + Send + Sync;
type Write = dyn Fn(&dyn Any, &mut Config<'_>) -> Result<()> + Send + Sync;

impl<T> Class<T> {
    /// Takes its options. The caller finishes `config`.
    pub fn read(&self, config: &mut Config<'_>) -> Result<T> {
        (self.read)(config)
    }
}

impl<T: 'static> Table<T> {
    fn new(kind: &'static str, module: &'static str) -> Self {
        Self { kind, module, classes: Vec::new() }
    }

    fn add<C: Any>(
        &mut self,
        (name, is_in_keras): (String, bool),
        erase: fn(C) -> T,
        read: impl Fn(&mut Config<'_>) -> Result<C> + Send + Sync + 'static,
        write: impl Fn(&C, &mut Config<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        self.classes.push(Class {
            name,
            is_in_keras,
            id: TypeId::of::<C>(),
            read: Arc::new(move |config| read(config).map(erase)),
            write: Arc::new(move |object, config| {
                write(object.downcast_ref().expect("the ids match"), config)
            }),
        });
    }

    /// Those that were registered last come first.
    pub fn iter(&self) -> impl Iterator<Item = &Class<T>> {
        self.classes.iter().rev()
    }

    /// The class that a file calls `name`. `object` may say more: a class of the user's is never taken for one of
    /// Keras's that has its name.
    pub fn named(&self, name: &str, object: &Value) -> Option<&Class<T>> {
        let names = [object["registered_name"].as_str(), Some(name), name.strip_prefix("Custom>")];
        let may_be_keras = is_from_keras(object);
        self.iter().find(|class| names.contains(&Some(&class.name)) && (may_be_keras || !class.is_in_keras))
    }

    pub fn unknown(&self, name: &str) -> Error {
        let kind = self.kind;
        Error::other(format_args!(
            "the {kind} `{name}` is unknown; register a substitute with `Registry::{kind}`"
        ))
    }

    pub fn class_of(&self, object: &dyn Any) -> Option<&Class<T>> {
        self.iter().find(|class| class.id == object.type_id())
    }

    /// Describes an object, with the options that `more` adds to its own. One that is not registered gets a name that
    /// no load knows, since a save should not lose the weights over it.
    pub fn write(&self, object: &dyn Any, more: impl FnOnce(&mut Config<'_>) -> Result<()>) -> Result<Value> {
        let (class, mut config) = (self.class_of(object), Config::default());
        class.iter().try_for_each(|class| (class.write)(object, &mut config))?;
        more(&mut config)?;
        Ok(match class {
            Some(Class { name, is_in_keras: true, .. }) => {
                json!({"module": self.module, "class_name": name, "config": Value::from(config), "registered_name": null})
            }
            Some(class) => foreign(&class.name, config.into()),
            None => foreign(&format!("{OWN_PREFIX}unregistered_{}", self.kind), config.into()),
        })
    }
}

/// An object that Keras opens only with `custom_objects`.
pub fn foreign(name: &str, config: Value) -> Value {
    json!({"module": null, "class_name": name, "config": config, "registered_name": name})
}

/// Some releases of Keras 3 put their own functions, like the user's, in `builtins`.
pub fn is_from_keras(object: &Value) -> bool {
    let package = object["module"].as_str().and_then(|module| module.split('.').next());
    package.is_none_or(|package| ["keras", "tf_keras", "tensorflow", "builtins"].contains(&package))
}

fn rule(rule: impl UpdateRule) -> Arc<dyn UpdateRule> {
    Arc::new(rule)
}

fn schedule(schedule: impl LearningRateSchedule) -> Arc<dyn LearningRateSchedule> {
    Arc::new(schedule)
}

fn loss(loss: impl Loss) -> (Arc<dyn Loss>, Arc<dyn Metric>) {
    let loss = Arc::new(loss);
    (Arc::clone(&loss) as _, loss)
}

fn metric(metric: impl Metric) -> Arc<dyn Metric> {
    Arc::new(metric)
}

/// Adds classes whose declarations say how they are read and written.
macro_rules! builtin {
    ($table:expr, $erase:ident, $prefix:expr, $module:ident::{$($class:ident $(as $name:literal)?),* $(,)?}) => {$(
        let name = [$($name,)? <$module::$class as Stored<Options<'_, '_>>>::CLASS][0];
        $table.add(
            (format!("{}{name}", $prefix), $prefix != OWN_PREFIX),
            $erase,
            |config| $module::$class::read(&mut Options(config)),
            |object, config| object.write(&mut Options(config)),
        );
    )*};
}

impl Default for Classes {
    fn default() -> Self {
        let mut all = Self {
            rules: Table::new("optimizer", "keras.optimizers"),
            schedules: Table::new("schedule", "keras.optimizers.schedules"),
            losses: Table::new("loss", "keras.losses"),
            metrics: Table::new("metric", "keras.metrics"),
        };
        builtin! { all.rules, rule, "", optimizers::{
            Adadelta, Adafactor, Adagrad, Adam, AdamW, Adamax, Ftrl, Lamb, Lion, Muon, Nadam, RMSprop, SGD,
        } }
        builtin! { all.rules, rule, OWN_PREFIX, rules::{
            LegacyAdagrad, LegacyNadam, LegacyRMSprop, TfjsAdadelta, TfjsAdam, TfjsCenteredRMSprop,
        } }
        builtin! { all.schedules, schedule, "", schedules::{
            CosineDecay, CosineDecayRestarts, ExponentialDecay, InverseTimeDecay, PiecewiseConstantDecay,
            PolynomialDecay,
        } }
        builtin! { all.losses, loss, "", losses::{
            BinaryCrossentropy, BinaryFocalCrossentropy, CTC, CategoricalCrossentropy, CategoricalFocalCrossentropy,
            CategoricalGeneralizedCrossEntropy, CategoricalHinge, Circle, CosineSimilarity, Dice, Hinge, Huber,
            KLDivergence, LogCosh, MeanAbsoluteError, MeanAbsolutePercentageError, MeanSquaredError,
            MeanSquaredLogarithmicError, Poisson, SparseCategoricalCrossentropy, SparseCategoricalFocalCrossentropy,
            SquaredHinge, Tversky,
        } }
        builtin! { all.metrics, metric, "", metrics::{
            AUC, BinaryAccuracy, BinaryIoU, CategoricalAccuracy, ConcordanceCorrelation, ExactAccuracy as "Accuracy",
            F1Score, FBetaScore, FalseNegatives, FalsePositives, IoU, MeanIoU, PearsonCorrelation, Precision,
            PrecisionAtRecall, R2Score, Recall, RecallAtPrecision, RootMeanSquaredError, SensitivityAtSpecificity,
            SparseCategoricalAccuracy, SparseTopKCategoricalAccuracy, SpecificityAtSensitivity,
            TopKCategoricalAccuracy, TrueNegatives, TruePositives,
        } }
        // Keras has this one only as the strings `accuracy` and `acc`.
        all.metrics.add(
            (format!("{OWN_PREFIX}Accuracy"), false),
            metric,
            |_| Ok(metrics::Accuracy),
            |_, _| Ok(()),
        );
        all
    }
}

macro_rules! registrations {
    ($($(#[$doc:meta])* $method:ident: $bound:ident, $table:ident, $erase:ident;)*) => {
        /// Your own classes for training. `name` is the class or the function as a file has it. `read` takes the options
        /// that it understands, and `write` puts them; a function has none: `|_| Ok(function), |_, _| Ok(())`.
        impl Registry {$(
            $(#[$doc])*
            pub fn $method<T: $bound>(
                mut self,
                name: &str,
                read: impl Fn(&mut Config<'_>) -> Result<T> + Send + Sync + 'static,
                write: impl Fn(&T, &mut Config<'_>) -> Result<()> + Send + Sync + 'static,
            ) -> Self {
                self.training.$table.add((name.into(), false), $erase, read, write);
                self
            }
        )*}
    };
}

registrations! {
    /// Adds an update rule. The learning rate, the shared options and the state are seen to.
    optimizer: UpdateRule, rules, rule;
    /// Adds a schedule.
    schedule: LearningRateSchedule, schedules, schedule;
    /// Adds a loss, which files may also name as a metric.
    loss: Loss, losses, loss;
    /// Adds a metric.
    metric: Metric, metrics, metric;
}
