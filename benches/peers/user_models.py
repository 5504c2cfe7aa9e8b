"""Models as users write them, which the kernels were not designed around.

`user_models.py SET FOLDER` saves a set there, with the `models.json` that `run.py --models` takes.
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "tensorflow")

import keras
from keras import KerasTensor, layers

SPARSE = "sparse_categorical_crossentropy"


def _compiled(inputs: KerasTensor | list[KerasTensor], outputs: KerasTensor, loss: str = SPARSE) -> keras.Model:
    model = keras.Model(inputs, outputs)
    model.compile("adam", loss)
    return model


def _stack(inputs: KerasTensor, *stack: keras.Layer, loss: str = SPARSE) -> keras.Model:
    x = inputs
    for layer in stack:
        x = layer(x)
    return _compiled(inputs, x, loss)


def _tokens(length: int) -> KerasTensor:
    return keras.Input((length,), dtype="int32")


def _classes(count: int) -> keras.Layer:
    return layers.Dense(count, activation="softmax")


def _conv_bn(x: KerasTensor, filters: int, size: int, strides: int = 1, activation: str = "relu") -> KerasTensor:
    x = layers.Conv2D(filters, size, strides, "same", use_bias=False)(x)
    return layers.Activation(activation)(layers.BatchNormalization()(x))


def _encoder_block(x: KerasTensor, heads: int, inner: int, causal: bool = False) -> KerasTensor:
    y = layers.LayerNormalization()(x)
    x = x + layers.MultiHeadAttention(heads, x.shape[-1] // heads)(y, y, use_causal_mask=causal)
    y = layers.Dense(inner, activation="gelu")(layers.LayerNormalization()(x))
    return x + layers.Dropout(0.1)(layers.Dense(x.shape[-1])(y))


def text_cnn() -> keras.Model:
    inputs = _tokens(150)
    x = layers.Embedding(20_000, 100)(inputs)
    widths = [layers.GlobalMaxPooling1D()(layers.Conv1D(90, size, activation="relu")(x)) for size in (3, 4, 5)]
    return _compiled(inputs, _classes(6)(layers.Dropout(0.4)(layers.Concatenate()(widths))))


def tagger() -> keras.Model:
    gru = layers.Bidirectional(layers.GRU(75, return_sequences=True))
    return _stack(_tokens(45), layers.Embedding(8000, 50), gru, _classes(17))


def unet() -> keras.Model:
    x = inputs = keras.Input((96, 96, 3))
    skips = []
    for filters in (20, 40, 80):
        skips.append(_conv_bn(_conv_bn(x, filters, 3), filters, 3))
        x = layers.MaxPooling2D()(skips[-1])
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x)
        x = _conv_bn(layers.Concatenate()([x, skip]), skip.shape[-1], 3)
    return _compiled(inputs, layers.Conv2D(3, 1, activation="softmax")(x))


def image_autoencoder() -> keras.Model:
    down = [layers.Conv2D(filters, 3, 2, "same", activation="relu") for filters in (24, 48)]
    up = [layers.Conv2DTranspose(filters, 3, 2, "same", activation="relu") for filters in (48, 24)]
    output = layers.Conv2D(1, 3, padding="same", activation="sigmoid")
    return _stack(keras.Input((44, 44, 1)), *down, *up, output, loss="binary_crossentropy")


def vision_transformer() -> keras.Model:
    inputs = keras.Input((72, 72, 3))
    x = layers.Reshape((81, 120))(layers.Conv2D(120, 8, 8)(inputs))
    for _ in range(4):
        x = _encoder_block(x, 5, 300)
    return _compiled(inputs, _classes(37)(layers.GlobalAveragePooling1D()(x)))


def recommender() -> keras.Model:
    inputs = [_tokens(1), _tokens(1)]
    tables = [layers.Flatten()(layers.Embedding(rows, 40)(ids)) for rows, ids in zip((60_000, 25_000), inputs)]
    x = layers.Dense(100, activation="relu")(layers.Concatenate()([*tables, layers.Multiply()(tables)]))
    return _compiled(inputs, layers.Dense(1)(x), "mse")


def wide_table() -> keras.Model:
    def block(units: int) -> list[keras.Layer]:
        return [layers.Dense(units), layers.BatchNormalization(), layers.Activation("swish"), layers.Dropout(0.2)]

    return _stack(keras.Input((217,)), *block(350), *block(170), *block(60), _classes(5))


def wavenet() -> keras.Model:
    inputs = keras.Input((1000, 2))
    x = layers.Conv1D(36, 1)(inputs)
    for rate in (1, 2, 4, 8, 16, 32):
        gates = [layers.Conv1D(36, 2, padding="causal", dilation_rate=rate, activation=it)(x) for it in ("tanh", "sigmoid")]
        x = x + layers.Conv1D(36, 1)(layers.Multiply()(gates))
    return _compiled(inputs, layers.Conv1D(1, 1)(x), "mse")


def efficient_net() -> keras.Model:
    return keras.applications.EfficientNetB0(weights=None, input_shape=(160, 160, 3), classes=50)


def dense_net() -> keras.Model:
    return keras.applications.DenseNet121(weights=None, input_shape=(96, 96, 3), classes=20)


def forecaster() -> keras.Model:
    stack = [layers.LSTM(90, return_sequences=True), layers.LSTM(50), layers.Dense(12)]
    return _stack(keras.Input((168, 7)), *stack, loss="mae")


def vgg() -> keras.Model:
    def block(filters: int) -> list[keras.Layer]:
        return [*(layers.Conv2D(filters, 3, padding="same", activation="relu") for _ in range(2)), layers.MaxPooling2D()]

    head = [layers.Flatten(), layers.Dense(200, activation="relu"), _classes(7)]
    return _stack(keras.Input((48, 48, 1)), *block(32), *block(64), *block(128), *head)


def lenet() -> keras.Model:
    first = [layers.Conv2D(6, 5, padding="same", activation="tanh"), layers.AveragePooling2D(2)]
    second = [layers.Conv2D(16, 5, activation="tanh"), layers.AveragePooling2D(2), layers.Flatten()]
    head = [layers.Dense(120, activation="tanh"), layers.Dense(84, activation="tanh"), _classes(10)]
    return _stack(keras.Input((28, 28, 1)), *first, *second, *head)


def small_gpt() -> keras.Model:
    inputs = _tokens(100)
    x = layers.Embedding(3000, 144)(inputs)
    for _ in range(3):
        x = _encoder_block(x, 6, 500, causal=True)
    return _compiled(inputs, _classes(3000)(layers.LayerNormalization()(x)))


def generator() -> keras.Model:
    def block(filters: int) -> list[keras.Layer]:
        return [layers.Conv2DTranspose(filters, 4, 2, "same"), layers.BatchNormalization(), layers.LeakyReLU()]

    start = [layers.Dense(5 * 5 * 160), layers.Reshape((5, 5, 160))]
    output = layers.Conv2DTranspose(3, 4, 2, "same", activation="tanh")
    return _stack(keras.Input((70,)), *start, *block(80), *block(40), output, loss="mse")


def heartbeat() -> keras.Model:
    def block(filters: int, size: int) -> list[keras.Layer]:
        conv = layers.Conv1D(filters, size, padding="same")
        return [conv, layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling1D(3)]

    head = [layers.GlobalAveragePooling1D(), _classes(5)]
    return _stack(keras.Input((750, 3)), *block(30, 11), *block(60, 7), *block(110, 5), *head)


def translator() -> keras.Model:
    inputs = [_tokens(22), _tokens(25)]
    _, *states = layers.LSTM(200, return_state=True)(layers.Embedding(4000, 96)(inputs[0]))
    x = layers.LSTM(200, return_sequences=True)(layers.Embedding(2500, 96)(inputs[1]), initial_state=states)
    return _compiled(inputs, _classes(2500)(x))


def scan_classifier() -> keras.Model:
    def block(filters: int) -> list[keras.Layer]:
        return [layers.Conv3D(filters, 3, activation="relu"), layers.MaxPooling3D(2)]

    return _stack(keras.Input((36, 36, 24, 1)), *block(20), *block(40), layers.GlobalAveragePooling3D(), _classes(3))


def inception() -> keras.Model:
    return keras.applications.InceptionV3(weights=None, input_shape=(139, 139, 3), classes=30)


def xception() -> keras.Model:
    return keras.applications.Xception(weights=None, input_shape=(99, 99, 3), classes=12)


def keyword_spotter() -> keras.Model:
    inputs = keras.Input((49, 13, 1))
    x = _conv_bn(inputs, 76, 5, 2)
    for _ in range(4):
        x = layers.DepthwiseConv2D(3, padding="same", use_bias=False)(x)
        x = _conv_bn(layers.ReLU()(layers.BatchNormalization()(x)), 76, 1)
    return _compiled(inputs, _classes(12)(layers.GlobalAveragePooling2D()(x)))


def mixer() -> keras.Model:
    inputs = keras.Input((56, 56, 3))
    x = layers.Reshape((49, 180))(layers.Conv2D(180, 8, 8)(inputs))
    for _ in range(3):
        y = layers.Dense(98, activation="gelu")(layers.Permute((2, 1))(layers.LayerNormalization()(x)))
        x = x + layers.Permute((2, 1))(layers.Dense(49)(y))
        x = x + layers.Dense(180)(layers.Dense(400, activation="gelu")(layers.LayerNormalization()(x)))
    return _compiled(inputs, _classes(21)(layers.GlobalAveragePooling1D()(x)))


def upscaler() -> keras.Model:
    inputs = keras.Input((90, 120, 3))
    x = layers.Conv2D(28, 5, padding="same", activation="relu")(inputs)
    for _ in range(2):
        x = x + layers.Conv2D(28, 3, padding="same")(layers.Conv2D(28, 3, padding="same", activation="relu")(x))
    return _compiled(inputs, layers.Conv2D(3, 3, padding="same")(layers.UpSampling2D()(x)), "mae")


def reviews() -> keras.Model:
    pooled = [layers.Embedding(50_000, 24), layers.GlobalAveragePooling1D(), layers.Dense(24, activation="relu")]
    return _stack(_tokens(230), *pooled, layers.Dense(1, activation="sigmoid"), loss="binary_crossentropy")


# Each with its batch size, and whether it trains.
SETS: dict[str, list[tuple[Callable[[], keras.Model], int, bool]]] = {
    "tuned": [
        (text_cnn, 50, True),
        (tagger, 24, True),
        (unet, 6, True),
        (image_autoencoder, 60, True),
        (vision_transformer, 20, True),
        (recommender, 500, True),
        (wide_table, 100, True),
        (wavenet, 10, True),
        (efficient_net, 1, False),
        (dense_net, 3, False),
        (forecaster, 5, False),
        (vgg, 37, False),
    ],
    "fresh": [
        (lenet, 100, True),
        (small_gpt, 12, True),
        (generator, 30, True),
        (heartbeat, 48, True),
        (translator, 40, True),
        (scan_classifier, 6, True),
        (reviews, 200, True),
        (inception, 1, False),
        (xception, 2, False),
        (keyword_spotter, 1, False),
        (mixer, 9, False),
        (upscaler, 1, False),
    ],
}


def main() -> None:
    if len(sys.argv) != 3 or sys.argv[1] not in SETS:
        sys.exit(f"usage: user_models.py {'|'.join(SETS)} FOLDER")
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for build, batch, train in SETS[sys.argv[1]]:
        keras.utils.set_random_seed(0)
        rows.append([f"{build.__name__}.keras", batch, train])
        build().save(folder / f"{build.__name__}.keras")
    (folder / "models.json").write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
