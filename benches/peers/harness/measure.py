"""Measures one row: loads every peer, checks its results against Keras, then times in rounds."""

import hashlib
import json
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from harness.cases import Case, disagreement
from harness.config import AVX2_ONLY, CACHE, CORES, PYTHON, ROOT, peer_env
from harness.peers import Peer
from harness.process import Failure, Quadrel, Worker, log_file

QUADREL = "quadrel"
_PRECISIONS = {"f32": [], "bf16": ["--policy", "mixed_bfloat16"], "int8": ["--quantize"]}
_HOPELESS = 10  # a peer this many times slower than the best, with steps longer than a turn, runs once


@dataclass(frozen=True)
class Options:
    device: str
    rounds: int
    seconds: float
    timeout: float
    quadrel: Path | None
    backend: str
    avx2: bool
    precision: str


@dataclass
class Result:
    status: str = "ok"  # or "failed", "wrong", "missing"
    detail: str = ""  # the variant that won, or what went wrong
    rounds_ms: list[float] = field(default_factory=list)
    peak_rss_mib: float | None = None
    error: float | None = None  # in lower precision, as a share of the largest of Keras's results

    @property
    def median_ms(self) -> float | None:
        return median(self.rounds_ms) if self.status == "ok" and self.rounds_ms else None


def _run_module(module: str, backend: str, arguments: list[str], log: Path, timeout: float | None = None) -> None:
    command, env = [PYTHON, "-m", f"workers.{module}", *arguments], peer_env(backend)
    with log.open("w") as out:
        try:
            subprocess.run(command, stdout=out, stderr=out, env=env, cwd=CACHE, timeout=timeout, check=True)
        except (OSError, subprocess.SubprocessError):
            raise Failure(f"{module} failed, see {log}") from None


def prepare(cases: list[Case]) -> None:
    """Write the models, batches and expected results that are not in the cache yet."""
    stale = [case for case in cases if not ((case.folder / "case.json").exists() and case.keras_file.exists())]
    jobs = [
        {"folder": str(case.folder), "file": str(case.keras_file), "builtin": case.file is None}
        | {"model": case.model, "batch": case.batch, "train": case.train}
        for case in stale
    ]
    if jobs:
        _run_module("prepare", "tensorflow", [json.dumps(jobs)], log_file(stale[0], "prepare"))


def _export(case: Case, timeout: float) -> None:
    sources = b"".join((ROOT / "workers" / f"{name}.py").read_bytes() for name in ("export", "twins", "twin_layers"))
    stamp = case.folder / f"exported-{hashlib.sha256(sources).hexdigest()[:10]}"
    if not stamp.exists():
        arguments = [str(case.folder), str(case.folder / "model.onnx")]
        _run_module("export", "torch", arguments, log_file(case, "export"), timeout)
        stamp.touch()


class _Row:
    def __init__(self, case: Case, options: Options, cleanup: ExitStack) -> None:
        self.case, self.options, self.cleanup = case, options, cleanup
        self.results: dict[str, Result] = {}
        self.workers: dict[str, Worker] = {}

    @contextmanager
    def _guard(self, name: str) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self._drop(name, Result("failed", str(failure)))

    def _drop(self, name: str, result: Result) -> None:
        self.results[name] = result
        if worker := self.workers.pop(name, None):
            worker.close()

    def _start(self, peer: Peer) -> None:
        command = [*peer.command, str(self.case.folder), self.options.device]
        env = peer_env(peer.keras_backend, self.options.device) | (AVX2_ONLY if self.options.avx2 else {})
        env["QUADREL_PEERS_PRECISION"] = self.options.precision
        with self._guard(peer.name):
            worker = Worker(command, env, log_file(self.case, peer.name), self.options.timeout)
            self.cleanup.callback(worker.close)
            self.workers[peer.name] = worker
            worker.ask()

    def load(self, peers: list[Peer]) -> None:
        """Nothing is timed yet, so peers may import and compile side by side."""
        self.results = {peer.name: Result("ok" if peer.installed() else "missing") for peer in peers}
        if onnx := [peer.name for peer in peers if peer.onnx and peer.installed()]:
            try:
                _export(self.case, self.options.timeout)
            except Failure as failure:
                self.results |= {name: Result("failed", str(failure)) for name in onnx}
        pool = ThreadPoolExecutor(min(CORES, 4) if self.options.device == "cpu" else 1)
        try:
            list(pool.map(self._start, [peer for peer in peers if self.results[peer.name].status == "ok"]))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _judge(self, name: str, probe: list[float | None]) -> None:
        spec, is_exact = self.case.spec(), self.options.precision == "f32"
        if reason := disagreement(spec, probe, is_exact):
            self._drop(name, Result("wrong", reason))
        elif not is_exact:
            errors = (abs((got or 0.0) - want) for got, want in zip(probe, spec["expected"]))
            self.results[name].error = max(errors) / max(map(abs, spec["expected"]))

    def warm(self) -> None:
        for name, worker in list(self.workers.items()):
            with self._guard(name):
                reply = worker.ask("warm")
                self.results[name].detail = reply["variant"]
                worker.forget_peak()
                self._judge(name, reply["probe"])

    def _hopeless(self, name: str) -> bool:
        own = self.results[name].median_ms
        if own is None or name == QUADREL or self.options.backend == "wgpu":
            return False
        best = min(result.median_ms or own for key, result in self.results.items() if key != QUADREL)
        return own > max(_HOPELESS * best, 1e3 * self.options.seconds)

    def time(self) -> None:
        options = self.options
        entrants: list[tuple[str, Worker | Quadrel]] = list(self.workers.items())
        if options.quadrel:
            self.results[QUADREL] = Result(detail=options.backend)
            flags = ["--backend", options.backend, *(["--simd", "avx2"] if options.avx2 else [])]
            quadrel = Quadrel(options.quadrel, flags + _PRECISIONS[options.precision], self.case, options.timeout)
            entrants.append((QUADREL, quadrel))
            with self._guard(QUADREL):
                self._judge(QUADREL, quadrel.probe(len(self.case.spec()["expected"])))
        for _ in range(options.rounds):
            for name, entrant in entrants:
                result = self.results[name]
                if result.status == "ok" and not self._hopeless(name):
                    with self._guard(name):
                        result.rounds_ms.append(entrant.time(options.seconds))
                        result.peak_rss_mib = entrant.peak_mib()
            entrants = entrants[1:] + entrants[:1]


def measure(case: Case, peers: list[Peer], options: Options) -> dict[str, Result]:
    with ExitStack() as cleanup:
        row = _Row(case, options, cleanup)
        row.load(peers)
        row.warm()
        row.time()
        return row.results
