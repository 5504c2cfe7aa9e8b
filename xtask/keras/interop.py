"""The side of `cargo xtask interop` that runs in real Keras.

interop.py check FOLDER         opens each case that Quadrel wrote, and compares
interop.py applications FOLDER  writes a case for each family of keras.applications
interop.py precision FOLDER     writes cases that are quantized or of mixed precision
"""

import json
import logging
import sys
import warnings
from itertools import count, takewhile
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# The smallest member of each family, and the least image size that it takes.
APPLICATIONS = {
    "ConvNeXtTiny": 32,
    "DenseNet121": 32,
    "EfficientNetB0": 32,
    "EfficientNetV2B0": 32,
    "InceptionResNetV2": 75,
    "InceptionV3": 75,
    "MobileNet": 32,
    "MobileNetV2": 32,
    "MobileNetV3Small": 32,
    "NASNetMobile": 32,
    "ResNet50": 32,
    "ResNet50V2": 32,
    "VGG16": 32,
    "Xception": 71,
}


def arrays(folder: Path, prefix: str) -> list[Array]:
    paths = (folder / f"{prefix}{index}.npy" for index in count())
    return [np.load(path) for path in takewhile(Path.exists, paths)]


def packed(structure: Any, flat: list[Array]) -> Any:
    if isinstance(structure, dict):
        return dict(zip(sorted(structure), flat, strict=True))
    return flat if len(flat) > 1 else flat[0]


def check(folder: Path) -> None:
    case = json.loads((folder / "case.json").read_text())
    if case["refuse"]:
        try:
            keras.saving.load_model(folder / case["model"])
        except (TypeError, ValueError) as error:
            if case["refuse"] in str(error):
                return
            raise
        raise AssertionError("Keras opened what it cannot express")

    with warnings.catch_warnings():
        # Keras only warns when it passes over an optimizer's state. It also warns of one
        # that has taken no step, even in its own files.
        skipped = "Skipping variable loading(?!.*saved optimizer has [12] )"
        warnings.filterwarnings("error", message=skipped)
        model = keras.saving.load_model(folder / case["model"])
    x = packed(getattr(model, "_inputs_struct", None), arrays(folder, "x"))

    def compare(prefix: str) -> None:
        outputs = keras.tree.flatten(model.predict_on_batch(x))
        for got, wanted in zip(outputs, arrays(folder, prefix), strict=True):
            np.testing.assert_allclose(got, wanted, err_msg=prefix, **case["tolerance"])

    compare("y")
    if case["fit"]:
        targets = packed(getattr(model, "_outputs_struct", None), arrays(folder, "t"))
        model.fit(x, targets, shuffle=False, verbose=0, **case["fit"])
        compare("after")


def check_all(root: Path) -> bool:
    folders = sorted(path.parent for path in root.glob("*/case.json"))
    passed = 0
    for folder in folders:
        try:
            check(folder)
            passed += 1
        except Exception as error:  # noqa: BLE001
            text = " ".join(str(error).split())
            print(f"{folder.name}: {text[:200]} ... {text[-400:]}", flush=True)
        keras.backend.clear_session()
    print(f"Keras {keras.__version__} agrees on {passed} of {len(folders)} models")
    return passed == len(folders) > 0


def write_application(folder: Path, name: str, size: int) -> None:
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, input_shape=(size, size, 3), classes=10, classifier_activation=None)
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 255, (2, size, size, 3)).astype("float32")
    # Fresh statistics and scales would let the signal die out on its way.
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
        elif type(layer).__name__ == "LayerScale":
            layer.gamma.assign(rng.uniform(0.1, 0.5, layer.gamma.shape))
    model(rng.uniform(0, 255, (16, size, size, 3)).astype("float32"), training=True)
    y = np.asarray(model(x))
    assert np.abs(y[0] - y[1]).max() > 0.02 * np.abs(y).max(), name

    write_case(folder, model, x, 1e-3)


def write_case(folder: Path, model: keras.Model, x: Array, share: float) -> None:
    """Its answers may be off by this share of the largest."""
    y = np.asarray(model(x), "float32")
    folder.mkdir(parents=True)
    model.save(folder / "model.keras")
    np.save(folder / "x0.npy", x)
    np.save(folder / "y0.npy", y)
    tolerance = {"atol": share * float(np.abs(y).max()), "rtol": 0}
    case = {"model": "model.keras", "tolerance": tolerance}
    (folder / "case.json").write_text(json.dumps(case))


def write_precision(root: Path) -> None:
    def build() -> keras.Model:
        keras.utils.set_random_seed(0)
        stack = [
            keras.Input((5,), dtype="int32"),
            keras.layers.Embedding(11, 40),
            keras.layers.EinsumDense("abc,ecd->abde", (5, 4, 10), bias_axes="e"),
            keras.layers.EinsumDense("...de,def->...f", (36,)),
            keras.layers.EinsumDense("abc,bcd->adb", (7, 5)),
            keras.layers.Flatten(),
            keras.layers.Dense(33, activation="tanh"),
        ]
        return keras.Sequential(stack)

    x = np.random.default_rng(0).integers(11, size=(6, 5), dtype="int32")
    quantized = build()
    quantized.quantize("int8")
    write_case(root / "int8", quantized, x, 1e-5)
    # Keras rounds every result, and Quadrel only factors.
    for policy, share in (("mixed_float16", 4e-3), ("mixed_bfloat16", 3e-2)):
        keras.mixed_precision.set_global_policy(policy)
        model = build()
        model.compile("adam", "mse")
        model.fit(x, np.zeros((6, 33)), verbose=0)
        write_case(root / policy, model, x, share)


def main(command: str, root: Path) -> bool:
    if command == "check":
        return check_all(root)
    if command == "precision":
        write_precision(root)
        return True
    for name, size in APPLICATIONS.items():
        write_application(root / name, name, size)
        keras.backend.clear_session()
    return True


if __name__ == "__main__":
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    sys.exit(not main(sys.argv[1], Path(sys.argv[2])))
