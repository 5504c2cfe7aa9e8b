"""Where things live, and the environment every process runs in."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("QUADREL_PEERS_CACHE") or "~/.cache/quadrel-peers").expanduser().absolute()
PYTHON = os.path.abspath(os.environ.get("QUADREL_PEERS_PYTHON") or CACHE / "venv/bin/python")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# Inherited settings that would pin a library to slower kernels, fewer cores or lower precision.
_HANDICAPS = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "MKL_ENABLE_INSTRUCTIONS",
    "RAYON_NUM_THREADS",
    "ATEN_CPU_CAPABILITY",
    "ONEDNN_MAX_CPU_ISA",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "RUST_BACKTRACE",
)

AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "inductor-avx2"),
}


def plain_env() -> dict[str, str]:
    """The caller's environment without handicaps. quadrel runs in this, untuned."""
    return {key: value for key, value in os.environ.items() if key not in _HANDICAPS}


def peer_env(keras_backend: str, device: str = "cpu") -> dict[str, str]:
    """The environment of a peer: caches in CACHE, and the usual expert tuning."""
    env = plain_env() | {
        "QUADREL_PEERS_CACHE": str(CACHE),
        "PYTHONPATH": str(ROOT),
        "PYTHONPYCACHEPREFIX": str(CACHE / "pycache"),
        "NODE_PATH": str(CACHE / "tfjs/node_modules"),
        "XDG_CACHE_HOME": str(CACHE / "xdg"),
        "KERAS_HOME": str(CACHE / "keras"),
        "KERAS_BACKEND": keras_backend,
        "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "inductor"),
        "TRITON_CACHE_DIR": str(CACHE / "triton"),
        "JAX_COMPILATION_CACHE_DIR": str(CACHE / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PLATFORMS": "cpu" if device == "cpu" else "cuda",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TF_ENABLE_ONEDNN_OPTS": "1",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "ORT_DISABLE_TELEMETRY": "1",
        "RAYON_NUM_THREADS": str(CORES),  # or Candle counts the cores again at every product
        # Make glibc keep freed memory, as tcmalloc would, instead of faulting it in every step.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(2**32),
        "MALLOC_TOP_PAD_": str(2**26),
    }
    if device == "cpu":
        env["CUDA_VISIBLE_DEVICES"] = ""
    return env
