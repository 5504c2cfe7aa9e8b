"""The peers: how each is started, and which cases it can take."""

import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.cases import Case
from harness.config import CACHE, PYTHON, ROOT


@cache
def _has_module(name: str) -> bool:
    script = f"import importlib.util, sys; sys.exit(importlib.util.find_spec({name!r}) is None)"
    return subprocess.run([PYTHON, "-c", script], capture_output=True, check=False).returncode == 0


@dataclass(frozen=True)
class Peer:
    name: str
    command: tuple[str, ...]
    modules: tuple[str, ...] = ()  # Python packages it needs
    files: tuple[Path, ...] = ()  # other things it needs
    models: tuple[str, ...] | None = None  # None: all of workloads.py
    any_file: bool = False  # takes models from outside workloads.py
    onnx: bool = False  # predicts only, from an export
    gpu: bool = False
    obeys_isa: bool = True  # keeps to the instructions that its environment names
    precisions: tuple[str, ...] = ("f32",)
    keras_backend: str = "torch"

    def takes(self, case: Case) -> bool:
        if self.onnx and case.train:
            return False
        return self.any_file if case.file else self.models is None or case.model in self.models

    def installed(self) -> bool:
        if shutil.which(self.command[0]) is None:
            return False
        return all(map(_has_module, self.modules)) and all(file.exists() for file in self.files)


def _python(module: str) -> tuple[str, ...]:
    return PYTHON, "-m", f"workers.{module}"


def _rust(feature: str) -> tuple[str, ...]:
    return (str(CACHE / "target" / feature / "release/peer"),)


_SMALL = ("tabular", "mlp", "convnet")
_CANDLE = (*_SMALL, "transformer", "encoder")
_ALL = (
    Peer("torch", _python("torch_eager"), ("torch",), gpu=True),
    Peer("torch-compile", _python("torch_compile"), ("torch",), gpu=True),
    Peer("keras-jax", _python("keras_jax"), ("keras", "jax"), any_file=True, gpu=True, obeys_isa=False, keras_backend="jax"),
    Peer("keras-tf", _python("keras_tf"), ("keras", "tensorflow"), any_file=True, obeys_isa=False, keras_backend="tensorflow"),
    Peer("keras-torch", _python("keras_torch"), ("keras", "torch"), models=(), any_file=True, gpu=True),
    Peer("onnxruntime", _python("onnx_runtime"), ("onnxruntime",), any_file=True, onnx=True, obeys_isa=False, precisions=("f32", "int8")),
    Peer("openvino", _python("open_vino"), ("openvino",), any_file=True, onnx=True, precisions=("f32", "bf16")),
    Peer("candle", _rust("candle"), models=_CANDLE, obeys_isa=False),
    Peer("burn-cpu", _rust("burn-cpu"), obeys_isa=False),
    Peer("burn-wgpu", _rust("burn-wgpu"), gpu=True),
    Peer("tfjs", ("node", str(ROOT / "tfjs/worker.cjs")), files=(CACHE / "tfjs/node_modules",), models=_SMALL),
)
PEERS = {peer.name: peer for peer in _ALL}
