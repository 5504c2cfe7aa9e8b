//! Weights by name in `.safetensors` files, as Quadrel lays them out or as PyTorch does.

mod file;
mod pattern;
mod pytorch;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{Cursor, Read, Seek};
use std::path::Path;

use quadrel_core_tensor::{
    DType, Error, Outputs, Result, Spec, Tensor, Variable, VariableId, checked, infer_specs,
};
use quadrel_layers::{Layer, Part};

use self::file::Reader;
use self::pattern::Fit;
use crate::atomic;

/// How a file names and lays out a model's weights. The same value loads and saves.
///
/// By default a weight goes by its path, such as `encoder/dense/kernel`.
#[derive(Clone, Debug, Default)]
pub struct Safetensors {
    pytorch: bool,
    renames: Vec<(String, String)>,
    ignored: Vec<String>,
    transposed: Vec<String>,
    partial: bool,
    floats: DType,
}

/// The names that a load did not match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unmatched {
    /// Those that the model needs and the file lacks.
    pub missing: Vec<String>,
    /// Those that the file has and the model does not need.
    pub unexpected: Vec<String>,
}

/// Some weights, and the arrays of a file that hold them.
struct Link {
    names: Vec<String>,
    weights: Vec<Variable>,
    export: Conversion,
    import: Conversion,
}

type Conversion = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>>;

impl Safetensors {
    /// Quadrel's own names and layouts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Those of a PyTorch `state_dict`, such as `encoder.dense.weight`.
    pub fn pytorch() -> Self {
        Self { pytorch: true, ..Self::default() }
    }

    /// Calls the layer or the weight at `path` by `name` in the file, and what is inside it accordingly:
    /// `rename("dense", "classifier.1")`. The longest path that fits counts, and `""` fits all. A recurrent layer
    /// that is renamed `lstm.l1` is the second of the stack in PyTorch's module `lstm`.
    ///
    /// A `*` stands for a number, which `name` gets in its own: `rename("block_*", "encoder.layer.*")`.
    pub fn rename(mut self, path: &str, name: &str) -> Self {
        self.renames.push((path.into(), name.into()));
        self
    }

    /// Lets a file have arrays at or inside `name` that the model does not need, such as another task's head.
    /// A `*` stands for a number.
    pub fn ignore(mut self, name: &str) -> Self {
        self.ignored.push(name.into());
        self
    }

    /// Says that the file's matrices at or inside `name` are the transposes of the usual ones, as those of GPT-2's
    /// `Conv1D` are of a `Linear`'s. A `*` stands for a number.
    pub fn transposed(mut self, name: &str) -> Self {
        self.transposed.push(name.into());
        self
    }

    /// Whether a load may leave names [`Unmatched`]. By default that is an error.
    pub fn partial(self, partial: bool) -> Self {
        Self { partial, ..self }
    }

    /// Saves floats as `F16` or `BF16` instead. A load takes any width.
    pub fn floats_as(self, floats: DType) -> Self {
        Self { floats, ..self }
    }

    /// Gives the weights of a built model or layer their values. After an error, none has changed.
    pub fn load(&self, model: &Layer, path: impl AsRef<Path>) -> Result<Unmatched> {
        let path = path.as_ref();
        File::open(path).map_err(Error::from).and_then(|file| self.read(model, file)).map_err(|error| {
            match error {
                Error::Other { .. } | Error::InvalidArgument { .. } => Error::file(path, error),
                error => error,
            }
        })
    }

    /// Like [`load`](Self::load), from a file's bytes.
    pub fn load_bytes(&self, model: &Layer, bytes: &[u8]) -> Result<Unmatched> {
        self.read(model, Cursor::new(bytes))
    }

    /// Writes the weights, each once however many layers hold it.
    pub fn save(&self, model: &Layer, path: impl AsRef<Path>) -> Result<()> {
        let mut arrays = BTreeMap::new();
        for aliases in self.links(model, "save")? {
            for (name, value) in aliases[0].names().zip(aliases[0].exported()?) {
                if arrays.insert(name.clone(), self.narrowed(&name, value)?).is_some() {
                    return Err(Error::argument(
                        "rename",
                        "a name of its own for each weight",
                        format_args!("{name:?} twice"),
                    ));
                }
            }
        }
        atomic::replace(path.as_ref(), |to| file::write(&arrays, self.pytorch, to))
    }

    fn narrowed(&self, name: &str, value: Tensor) -> Result<Tensor> {
        if !self.floats.is_float() {
            return Err(Error::argument("floats_as", "a type of float", self.floats));
        } else if !value.dtype().is_float() || value.dtype() == self.floats {
            return Ok(value);
        }
        let narrow = value.cast(self.floats);
        match (value.is_finite() & !narrow.is_finite()).any(..).to_scalar()? {
            true => {
                Err(Error::argument(name, format_args!("values that {} holds", self.floats), "a larger one"))
            }
            false => Ok(narrow),
        }
    }

    fn read(&self, model: &Layer, source: impl Read + Seek) -> Result<Unmatched> {
        let (mut file, links) = (Reader::new(source)?, self.links(model, "load")?);
        let mut unmatched = Unmatched { missing: Vec::new(), unexpected: file.names() };
        unmatched.unexpected.retain(|name| !(self.pytorch && name.ends_with(pytorch::BATCH_COUNT)));
        unmatched.unexpected.retain(|name| !self.ignored.iter().any(|it| self.covers(it, name)));
        let mut found = Vec::new();
        for aliases in &links {
            let names: Vec<_> = aliases.iter().flat_map(Link::names).collect();
            unmatched.unexpected.retain(|name| !names.contains(name));
            match aliases.iter().find(|link| link.names().all(|name| file.has(&name))) {
                Some(link) => found.push(link),
                None => unmatched.missing.extend(aliases[0].names().filter(|name| !file.has(name))),
            }
        }
        if !self.partial && unmatched != Unmatched::default() {
            return Err(Error::other(format_args!(
                "{unmatched}; match them with `rename`, or allow it with `partial(true)`"
            )));
        }

        let mut values = Vec::new();
        for link in found {
            values.extend(link.weights.iter().zip(link.imported(&mut file)?));
        }
        values.iter().try_for_each(|(weight, value)| weight.assign(value)).map(|()| unmatched)
    }

    /// For each weight or group of them, its link in every layer that holds it.
    fn links(&self, model: &Layer, call: &'static str) -> Result<Vec<Vec<Link>>> {
        model.ensure_alive(call)?;
        let (mut links, mut used) = (Vec::new(), vec![false; self.renames.len()]);
        self.collect(model, &mut Vec::new(), &mut links, &mut used)?;
        if let Some(((path, _), _)) = self.renames.iter().zip(used).find(|&(_, used)| !used) {
            return Err(Error::argument(
                "rename",
                "the path of a layer with weights",
                format_args!("{path:?}"),
            ));
        }
        // A square matrix would load the wrong way round in silence.
        let is_used = |pattern: &str| links.iter().flat_map(Link::names).any(|it| self.covers(pattern, &it));
        if let Some(name) = self.transposed.iter().find(|name| !is_used(name)) {
            return Err(Error::argument(
                "transposed",
                "a name that the file has for weights",
                format_args!("{name:?}"),
            ));
        }
        let mut groups: Vec<(Vec<VariableId>, Vec<Link>)> = Vec::new();
        for link in links {
            let ids: Vec<_> = link.weights.iter().map(Variable::id).collect();
            match groups.iter_mut().find(|(own, _)| *own == ids) {
                Some((_, aliases)) => aliases.push(link),
                None => groups.push((ids, vec![link])),
            }
        }
        if groups.is_empty() {
            return Err(Error::argument(
                "model",
                "one with weights; declare its input, or `build` it",
                "none",
            ));
        }
        Ok(groups.into_iter().map(|(_, aliases)| aliases).collect())
    }

    fn collect(
        &self,
        layer: &Layer,
        path: &mut Vec<String>,
        links: &mut Vec<Link>,
        used: &mut [bool],
    ) -> Result<()> {
        let converted = if self.pytorch {
            pytorch::links(layer).map_err(|error| error.in_layer(&path.join("/")))?
        } else {
            None
        };
        let (mut own, mut inner) = (Vec::new(), Vec::new());
        match converted {
            Some(converted) => own = converted,
            None => layer.visit_own(&mut |name, part| match part {
                Part::Weight(weight) => own.extend(weight.variable().map(|it| Link::plain(name, it))),
                Part::Layer(layer) => inner.push((name.to_owned(), layer.share())),
                _ => {}
            }),
        }
        for mut link in own {
            for name in &mut link.names {
                *name = self.renamed(&[&path[..], std::slice::from_ref(name)].concat().join("/"), used);
            }
            links.push(link.transposing(|name| self.transposed.iter().any(|it| self.covers(it, name))));
        }
        for (name, layer) in inner {
            path.push(name);
            self.collect(&layer, path, links, used)?;
            path.pop();
        }
        Ok(())
    }

    fn separator(&self) -> char {
        if self.pytorch { '.' } else { '/' }
    }

    fn covers(&self, pattern: &str, name: &str) -> bool {
        Fit::of(pattern, name, self.separator()).is_some()
    }

    fn renamed(&self, path: &str, used: &mut [bool]) -> String {
        let renames = self.renames.iter().zip(used);
        let fitting = renames.filter_map(|((from, to), used)| Some((Fit::of(from, path, '/')?, to, used)));
        let (start, rest) = fitting.min_by_key(|(fit, ..)| fit.rest.len()).map_or(
            (String::new(), path),
            |(fit, to, used)| {
                *used = true;
                (fit.fill(to), fit.rest)
            },
        );
        let parts = [&*start].into_iter().chain(rest.split('/')).filter(|part| !part.is_empty());
        let name = parts.collect::<Vec<_>>().join(&self.separator().to_string());
        pytorch::stacked(&name).filter(|_| self.pytorch).unwrap_or(name)
    }
}

impl Link {
    /// The same link, for a file that has the matrices with some names transposed.
    fn transposing(self, is_transposed: impl Fn(&str) -> bool) -> Self {
        let Self { names, weights, export, import } = self;
        let flags: Vec<_> = names.iter().map(|name| is_transposed(name)).collect();
        let turn = move |arrays: &[Tensor]| -> Vec<Tensor> {
            let turned = |(array, &flag): (&Tensor, _)| {
                if flag && array.rank() == 2 { array.t() } else { array.clone() }
            };
            arrays.iter().zip(&flags).map(turned).collect()
        };
        let turn_back = turn.clone();
        Self {
            names,
            weights,
            export: Box::new(move |values| Ok(turn(&export(values)?))),
            import: Box::new(move |arrays| import(&turn_back(arrays))),
        }
    }

    /// A weight that the file has as it is.
    fn plain(name: &str, weight: &Variable) -> Self {
        Self::new(&[name], &[weight], |values| Ok(values.to_vec()), |arrays| Ok(arrays.to_vec()))
    }

    fn new(
        names: &[impl AsRef<str>],
        weights: &[&Variable],
        export: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'static,
        import: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'static,
    ) -> Self {
        Self {
            names: names.iter().map(|name| name.as_ref().into()).collect(),
            weights: weights.iter().map(|weight| weight.share()).collect(),
            export: Box::new(export),
            import: Box::new(import),
        }
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.names.iter().cloned()
    }

    fn exported(&self) -> Result<Vec<Tensor>> {
        checked(|| (self.export)(&self.weights.iter().map(Variable::value).collect::<Vec<_>>()))
    }

    fn imported(&self, file: &mut Reader<impl Read + Seek>) -> Result<Vec<Tensor>> {
        let (weights, device) =
            (self.weights.iter().map(|it| it.spec().clone()).collect::<Vec<_>>(), self.weights[0].device());
        let specs = infer_specs(&weights, device, |values| {
            (self.export)(&values.iter().copied().cloned().collect::<Vec<_>>()).map(Outputs::from)
        })?;
        let read = |(name, spec): (&String, Spec)| file.read(name, &spec)?.to_tensor(device);
        let arrays = self.names.iter().zip(specs).map(read).collect::<Result<Vec<_>>>()?;
        let values = checked(|| (self.import)(&arrays))?;
        values.iter().try_for_each(Tensor::check).map(|()| values)
    }
}

impl fmt::Display for Unmatched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "missing from the file: {:?}; unexpected in it: {:?}", self.missing, self.unexpected)
    }
}
