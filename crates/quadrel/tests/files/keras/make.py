"""Writes the fixtures beside it, in the form that `cargo xtask conformance` reads.

Run it three times: with Keras 3.16, with Keras 3.8, and as `make.py tf_keras` with tf-keras.
"""

import importlib
import json
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

keras: Any = importlib.import_module(sys.argv[1] if len(sys.argv) > 1 else "keras")
L = keras.layers
RNG = np.random.default_rng(0)
TOKENS = np.array([[3, 1, 4, 0, 0], [2, 7, 1, 5, 6], [5, 0, 0, 0, 0]], dtype="int32")


def normal(*shape: int) -> NDArray[Any]:
    return RNG.normal(size=shape).astype("float32")


def case(name: str, model: Any, x: NDArray[Any], file: str, refuse: str | None = None) -> Path:
    folder = Path(__file__).parent / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for weight in model.weights:
        values = RNG.uniform(-0.6, 0.6, weight.shape)
        weight.assign(values + 1 if "variance" in weight.name else values)
    model.save(folder / file)
    if file.endswith(".keras"):
        rezip(folder / file)
    np.save(folder / "x0.npy", x)
    np.save(folder / "y0.npy", model.predict(x, verbose=0))
    about = {"model": file, "tolerance": {"atol": 2e-5, "rtol": 1e-4}, "refuse": refuse}
    (folder / "case.json").write_text(json.dumps(about) + "\n")
    return folder


def rezip(path: Path) -> None:
    """Compresses the archive, as people do."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def joined(x: Any, parts: list[Any], cast: Any) -> Any:
    flat = [L.Flatten()(cast(part, "float32")) for part in parts]
    return keras.Model(x, L.Concatenate()(flat))


def nested() -> Any:
    """Statistics two levels down, behind a frozen layer."""
    first = L.Conv2D(2, 1, name="first", trainable=False)
    second = L.Conv2D(2, 1, name="second")
    layers = [keras.Input((3, 3, 2)), first, L.BatchNormalization(name="norm"), second]
    inner = keras.Sequential(layers, name="inner")
    outer = keras.Sequential([keras.Input((3, 3, 2)), inner], name="outer")
    head = [L.Flatten(), L.Dense(2, name="head")]
    return keras.Sequential([keras.Input((3, 3, 2)), outer, *head])


class Gain(L.Layer):  # type: ignore[name-defined,misc]
    def __init__(self, offset: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.offset = offset

    def build(self, shape: Any) -> None:
        self.gain = self.add_weight(name="gain", shape=(shape[-1],))

    def call(self, x: Any) -> Any:
        return x * self.gain + self.offset

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "offset": self.offset}


def custom() -> Any:
    double = L.Lambda(lambda x: x * 2, name="double")
    return keras.Sequential([keras.Input((3,)), L.Dense(2), double, Gain(0.5)])


def masked() -> Any:
    """Each release keeps the mask in other places here."""
    tokens = keras.Input((None,), dtype="int32")
    x = L.Embedding(8, 4, mask_zero=True)(tokens)
    sequence, state = L.GRU(4, return_sequences=True, return_state=True)(L.Dropout(0.5)(x))
    both = L.Bidirectional(L.SimpleRNN(2))(sequence)
    resumed = L.GRU(4)(x, initial_state=state)
    y = L.Dense(4)(x)
    attended = L.Add()([y, L.MultiHeadAttention(2, 2)(y, y, use_causal_mask=True)])
    pooled = L.GlobalAveragePooling1D()(attended)
    return keras.Model(tokens, L.Concatenate()([both, resumed, pooled]))


def keras_ops() -> Any:
    ops = keras.ops
    x = keras.Input((4, 4))
    positive, whole = ops.abs(x) + 0.5, ops.cast(x * 3, "int32")
    unary = "sin cos tan sinh cosh sign floor ceil trunc expm1 exp2 erf round relu6 elu selu gelu"
    unary += " silu hard_sigmoid hard_silu log_sigmoid softplus softsign leaky_relu log_softmax glu"
    parts = [getattr(ops, name)(x) for name in (unary + " normalize isnan ones_like tril").split()]
    parts += [getattr(ops, name)(positive) for name in "rsqrt reciprocal log1p log2 log10".split()]
    along = "prod var std min amax argmax argmin cumsum logsumexp sort argsort flip count_nonzero"
    parts += [getattr(ops, name)(x, axis=1) for name in along.split()]
    binary = "maximum minimum mod floor_divide divide_no_nan greater less_equal logaddexp hypot"
    parts += [getattr(ops, name)(x, positive) for name in binary.split()]
    parts += [
        whole // 2,
        whole % 3,
        x * np.array([1.0, 2.0, 3.0, 4.5], dtype="float32"),
        ops.where(ops.logical_and(x > 0, x < 1), x, -2.0),
        ops.any(x > 1, axis=-1, keepdims=True),
        ops.pad(x, [[0, 0], [1, 2], [0, 1]], constant_values=0.5),
        ops.pad(x, [[0, 0], [1, 2], [2, 1]], mode="reflect"),
        ops.pad(x, [[0, 0], [1, 2], [2, 1]], mode="symmetric"),
        ops.roll(x, -1, axis=2),
        ops.tile(x, [1, 2, 1]),
        ops.repeat(x, 2, axis=1),
        ops.moveaxis(ops.swapaxes(ops.expand_dims(x, 1), 2, 3), 1, -1),
        ops.squeeze(x[:, :1], axis=1),
        x[:, ::-2, None, 1:],
        ops.take(x, np.array([3, -2]), axis=2),
        ops.take_along_axis(x, ops.argsort(x, axis=2), axis=2),
        ops.one_hot(ops.argmax(x, axis=1), 4, axis=1),
        ops.einsum("bij,bkj->bik", x, positive),
        ops.tensordot(x, normal(4, 2), axes=1),
        ops.dot(x, normal(4, 2)),
        ops.stop_gradient(ops.unstack(x, axis=1)[2]),
        ops.split(x, [1, 3], axis=2)[1],
        ops.top_k(x, 2)[0],
        ops.depth_to_space(ops.reshape(x, (-1, 2, 2, 4)), 2),
        ops.space_to_depth(ops.reshape(x, (-1, 2, 4, 2)), 2),
        keras.activations.relu(x, negative_slope=0.1),
        L.Dense(2, activation=L.LeakyReLU(0.1))(x),
    ]
    return joined(x, parts, ops.cast)


def tensorflow_ops() -> Any:
    x = keras.Input((4, 4))
    shape, image = tf.shape(x), tf.expand_dims(x, -1)
    parts = [
        tf.reshape(x, [shape[0], shape[1] * 2, shape[2] // 2]),
        tf.reshape(x, tf.concat([shape[:1], [16]], 0)),
        x / tf.sqrt(tf.cast(shape[-1], tf.float32)),
        x + tf.cast(tf.range(shape[1]), tf.float32),
        x[:, : shape[1] - 1],
        tf.transpose(x, perm=[0, 2, 1]),
        tf.linalg.matrix_transpose(x),
        tf.matmul(x, x, transpose_b=True),
        tf.clip_by_value(x, -0.5, 0.5),
        tf.where(x > 0, x, tf.zeros_like(x)),
        tf.math.squared_difference(x, 1.0),
        tf.math.l2_normalize(x, axis=-1),
        tf.norm(x, axis=1),
        tf.reduce_max(x, axis=[1], keepdims=True),
        tf.math.reduce_std(x, axis=2),
        tf.argmax(x, axis=1),
        tf.nn.gelu(x),
        tf.nn.leaky_relu(x, alpha=0.1),
        tf.nn.softmax(x, axis=1),
        tf.nn.swish(x),
        tf.pad(x, [[0, 0], [1, 0], [0, 2]], "REFLECT"),
        tf.tile(x, [1, 1, 2]),
        tf.gather(x, [2, 0], axis=1),
        tf.split(x, [1, -1, 1], axis=2)[1],
        tf.stack(tf.unstack(x, axis=1)[::2], axis=2),
        tf.add_n([x, x * x]),
        tf.squeeze(image, axis=-1),
        tf.image.resize(image, [6, 3]),
        tf.slice(x, [0, 1, 0], [-1, 2, -1]),
        tf.reverse(x, [1]),
    ]
    return joined(x, parts, tf.cast)


def legacy() -> Any:
    """Options that Keras 3 rejects, and both kinds of GRU."""
    return keras.Sequential(
        [
            L.DepthwiseConv2D(2, input_shape=(3, 3, 2)),
            L.Conv2DTranspose(2, 2),
            L.Reshape((9, 2)),
            L.Bidirectional(L.LSTM(2, return_sequences=True, recurrent_activation="hard_sigmoid")),
            L.GRU(2, return_sequences=True, reset_after=False),
            L.GRU(2, reset_after=True),
        ]
    )


def with_keras_3() -> None:
    case("keras_ops", keras_ops(), normal(2, 4, 4), "model.keras")
    case("masks_3_16", masked(), TOKENS, "model.keras")
    case("custom", custom(), normal(2, 3), "model.keras", refuse="Lambda")
    model = nested()
    folder = case("nested", model, normal(2, 3, 3, 2), "model.keras")
    model.save_weights(folder / "shards.weights.json", max_shard_size=160 / 2**30)

    with h5py.File(folder / "windows.weights.h5", "w") as windows:

        def copy(path: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset):
                layer, index = path.split("/vars/")
                windows[layer.replace("/", "\\") + "/vars/" + index] = item[()]

        for shard in sorted(folder.glob("shards_*.h5")):
            with h5py.File(shard) as source:
                source.visititems(copy)

    with h5py.File(folder / "linked.weights.h5", "w") as linked:
        linked["layers"] = h5py.ExternalLink("shards_00000.weights.h5", "/layers")


def with_keras_2() -> None:
    case("tensorflow_ops", tensorflow_ops(), normal(2, 4, 4), "model.h5")
    case("masks_2", masked(), TOKENS, "model.keras")
    case("legacy", legacy(), normal(2, 3, 3, 2), "model.h5")
    case("nested_2", nested(), normal(2, 3, 3, 2), "model.h5")


if __name__ == "__main__":
    if keras.__name__ == "tf_keras":
        with_keras_2()
    elif keras.__version__.startswith("3.8."):
        case("masks_3_8", masked(), TOKENS, "model.keras")
    else:
        with_keras_3()
