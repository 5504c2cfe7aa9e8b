//! How PyTorch's modules name and lay out the weights of each class of layer.

use quadrel_core_tensor::{Error, Result, Shape, Tensor, Variable};
use quadrel_layers::Layer;

use super::Link;

/// Batch normalization counts its batches there, which only a momentum of `None` uses.
pub const BATCH_COUNT: &str = "num_batches_tracked";

/// A layer's weights, with their paths inside it.
struct Weights(Vec<(String, Variable)>);

/// `None` for a layer that PyTorch has no module for. Its weights keep their names and layouts.
pub fn links(layer: &Layer) -> Result<Option<Vec<Link>>> {
    let weights = Weights::of(layer);
    let family = layer.class_name().replace(['1', '2', '3'], "#");
    let links = match &*family {
        "Dense" | "Conv#D" | "Conv#DTranspose" => weights.each(|name, it| match name {
            "kernel" => channels_first("weight", it),
            _ => Link::plain(name, it),
        }),
        "DepthwiseConv#D" | "SeparableConv#D" => weights.each(|name, it| match name {
            "kernel" => depthwise("weight", it),
            "depthwise_kernel" => depthwise("depthwise/weight", it),
            "pointwise_kernel" => channels_first("pointwise/weight", it),
            _ if family == "SeparableConv#D" => Link::plain("pointwise/bias", it),
            _ => Link::plain(name, it),
        }),
        "BatchNormalization" | "LayerNormalization" | "GroupNormalization" | "RMSNormalization"
        | "Embedding" => weights.each(|name, it| {
            let name = match name {
                "gamma" | "scale" | "embeddings" => "weight",
                "beta" => "bias",
                "moving_mean" => "running_mean",
                "moving_variance" => "running_var",
                _ => name,
            };
            Link::plain(name, it)
        }),
        "PReLU" => weights.each(|_, alpha| reshaped("weight", alpha, Tensor::flatten, Tensor::clone)),
        "SimpleRNN" | "LSTM" | "GRU" => recurrent(layer, "l0")?,
        "Bidirectional" => {
            let directions = layer.layers().into_iter().zip(["l0", "l0_reverse"]);
            directions
                .map(|(layer, suffix)| recurrent(&layer, suffix))
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .flatten()
                .collect()
        }
        "MultiHeadAttention" | "GroupedQueryAttention" => attention(&weights, family == "MultiHeadAttention"),
        _ => return Ok(None),
    };
    Ok(Some(links))
}

impl Weights {
    fn of(layer: &Layer) -> Self {
        Self(layer.weights().into_iter().map(|weight| (weight.path, weight.variable)).collect())
    }

    fn each(&self, link: impl Fn(&str, &Variable) -> Link) -> Vec<Link> {
        self.0.iter().map(|(name, variable)| link(name, variable)).collect()
    }

    fn get(&self, name: &str) -> Option<&Variable> {
        self.0.iter().find(|(path, _)| path == name).map(|(_, variable)| variable)
    }
}

/// One weight as one array. What `import` gives is reshaped to the weight's shape.
fn reshaped(
    name: &str,
    weight: &Variable,
    export: impl Fn(&Tensor) -> Tensor + 'static,
    import: impl Fn(&Tensor) -> Tensor + 'static,
) -> Link {
    let shape = weight.shape().clone();
    Link::new(
        &[name],
        &[weight],
        move |it| Ok(vec![export(&it[0])]),
        move |it| Ok(vec![import(&it[0]).reshape(&shape)]),
    )
}

/// `[...window, a, b]` as `[b, a, ...window]`.
fn to_front(kernel: &Tensor) -> Tensor {
    let window = kernel.rank() - 2;
    kernel.transpose(&[window + 1, window].into_iter().chain(0..window).collect::<Vec<_>>()[..])
}

fn to_back(kernel: &Tensor) -> Tensor {
    kernel.transpose(&(2..kernel.rank()).chain([1, 0]).collect::<Vec<_>>()[..])
}

fn channels_first(name: &str, kernel: &Variable) -> Link {
    reshaped(name, kernel, to_front, to_back)
}

/// As a convolution with a group for each channel.
fn depthwise(name: &str, kernel: &Variable) -> Link {
    let grouped = |kernel: &Tensor| {
        let window = kernel.rank() - 2;
        to_front(
            &kernel
                .reshape(&kernel.shape().splice(window..window + 2, &[1, kernel.dim(-2) * kernel.dim(-1)])),
        )
    };
    reshaped(name, kernel, grouped, to_back)
}

fn recurrent(layer: &Layer, suffix: &str) -> Result<Vec<Link>> {
    let class = layer.class_name();
    if !["SimpleRNN", "LSTM", "GRU"].contains(&class) {
        return Err(Error::argument("layer", "a `SimpleRNN`, an `LSTM` or a `GRU`, as PyTorch has", class));
    }
    // The GRU's gates are z, r, h here, and r, z, h there.
    let reorder = move |x: &Tensor| {
        if class != "GRU" {
            return x.clone();
        }
        let gates = x.reshape([3, -1]).gather(&Tensor::new([1, 0, 2], x.device()), 0);
        gates.reshape(x.shape())
    };
    let kernel = |name: &str, it: &Variable| {
        reshaped(&format!("{name}_{suffix}"), it, move |it| reorder(&it.t()), move |it| reorder(it).t())
    };
    let biases = ["bias_ih", "bias_hh"].map(|name| format!("{name}_{suffix}"));
    let link = |(path, weight): &(String, Variable)| match path.rsplit('/').next() {
        Some("kernel") => Ok(kernel("weight_ih", weight)),
        Some("recurrent_kernel") => Ok(kernel("weight_hh", weight)),
        _ if weight.shape().rank() == 2 => Ok(Link::new(
            &biases,
            &[weight],
            move |it| Ok(it[0].unstack(0).iter().map(reorder).collect()),
            move |it| Ok(vec![Tensor::stack(it.iter().map(reorder), 0)?]),
        )),
        _ if class == "GRU" => Err(Error::argument("reset_after", "true, as in PyTorch", false)),
        // Only the sum of the two matters.
        _ => Ok(Link::new(
            &biases,
            &[weight],
            |it| Ok(vec![it[0].clone(), it[0].zeros_like()]),
            |it| Ok(vec![&it[0] + &it[1]]),
        )),
    };
    Weights::of(layer).0.iter().map(link).collect()
}

/// As `nn.MultiheadAttention`, or with groups as the four linear layers that such models have.
fn attention(weights: &Weights, is_packed: bool) -> Vec<Link> {
    let [query, key, value] = ["query", "key", "value"]
        .map(|role| ["kernel", "bias"].map(|it| weights.get(&format!("{role}_dense/{it}"))));
    let [kernels, biases] =
        [0, 1].map(|kind| [query, key, value].into_iter().flat_map(|it| it[kind]).collect::<Vec<_>>());
    let is_alike = kernels.windows(2).all(|pair| pair[0].shape() == pair[1].shape());

    let rows = |kernel: &Tensor| kernel.reshape([kernel.dim(0) as isize, -1]).t();
    let mut links = Vec::new();
    if is_packed && is_alike && !kernels.is_empty() {
        links.push(packed("in_proj_weight", &kernels, rows, Tensor::t));
    }
    if is_packed && !biases.is_empty() {
        links.push(packed("in_proj_bias", &biases, Tensor::flatten, Tensor::clone));
    }
    for (path, weight) in &weights.0 {
        let (projection, kind) = path.split_once("_dense/").unwrap_or_default();
        let name = match (projection, kind) {
            ("output", _) => format!("{}_proj/", if is_packed { "out" } else { "o" }),
            ("gate", _) => "gate_proj/".into(),
            (_, "bias") if is_packed => continue,
            _ if is_packed && is_alike => continue,
            _ => format!("{}_proj{}", &projection[..1], if is_packed { '_' } else { '/' }),
        };
        links.push(match (projection, kind) {
            (_, "bias") => reshaped(&(name + "bias"), weight, Tensor::flatten, Tensor::clone),
            ("output", _) => reshaped(
                &(name + "weight"),
                weight,
                |it| it.reshape([(it.dim(0) * it.dim(1)) as isize, -1]).t(),
                Tensor::t,
            ),
            _ => reshaped(&(name + "weight"), weight, rows, Tensor::t),
        });
    }
    links
}

/// Several weights as one array, one after another along its first axis.
fn packed(
    name: &str,
    weights: &[&Variable],
    export: fn(&Tensor) -> Tensor,
    import: fn(&Tensor) -> Tensor,
) -> Link {
    let shapes: Vec<Shape> = weights.iter().map(|weight| weight.shape().clone()).collect();
    let unpack = move |arrays: &[Tensor]| {
        let width = arrays[0].count() / arrays[0].dim(0);
        let parts = arrays[0].split(shapes.iter().map(|shape| shape.count() / width).collect::<Vec<_>>(), 0);
        Ok(parts.iter().zip(&shapes).map(|(part, shape)| import(part).reshape(shape)).collect())
    };
    Link::new(&[name], weights, move |values| Ok(vec![Tensor::concat(values.iter().map(export), 0)?]), unpack)
}

/// One module there can be a stack of recurrent layers: `lstm.l1.weight_ih_l0` is its `lstm.weight_ih_l1`.
pub fn stacked(name: &str) -> Option<String> {
    let (scope, own) = name.rsplit_once('.')?;
    let (module, level) = scope.rsplit_once('.')?;
    level.strip_prefix('l')?.parse::<usize>().ok().filter(|_| own.contains("_l0"))?;
    Some(format!("{module}.{}", own.replace("l0", level)))
}
