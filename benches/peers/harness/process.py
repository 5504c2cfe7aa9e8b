"""The processes under test. See workers/serve.py for the protocol the peers speak."""

import json
import math
import os
import re
import select
import signal
import subprocess
import time
from array import array
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harness.cases import Case
from harness.config import CACHE, plain_env


class Failure(Exception):
    """A process gave no usable result."""


def log_file(case: Case, name: str) -> Path:
    (CACHE / "logs").mkdir(parents=True, exist_ok=True)
    return CACHE / "logs" / f"{case.name}.{name}.log"


def _median_ms(reply: Any) -> float:
    value = reply.get("median_ms") if isinstance(reply, dict) else None
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise Failure(f"median_ms is {value!r}")
    return float(value)


def _peak_mib(pid: int) -> float | None:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return None


class Worker:
    """A peer that stays loaded for a whole row, and is suspended whenever it is not its turn."""

    def __init__(self, command: list[str], env: dict[str, str], log: Path, timeout: float) -> None:
        self._log, self._timeout = log, timeout
        pipe = subprocess.PIPE
        with log.open("w") as errors:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=errors, env=env, cwd=CACHE, text=True, start_new_session=True
            )

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)  # its own group: the worker and its compilers

    def ask(self, request: str | None = None) -> dict[str, Any]:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        self._signal(signal.SIGCONT)
        try:
            if request is not None:
                os.write(requests.fileno(), f"{request}\n".encode())
            if not select.select([replies], [], [], self._timeout)[0]:
                raise Failure(f"no answer in {self._timeout:g} s, see {self._log}")
            return json.loads(replies.readline())
        except (BrokenPipeError, json.JSONDecodeError):
            raise Failure(f"see {self._log}") from None
        finally:
            self._signal(signal.SIGSTOP)

    def time(self, seconds: float) -> float:
        return _median_ms(self.ask(str(seconds)))

    def forget_peak(self) -> None:
        """Leave compiling and the losing variants out of the peak. Linux only."""
        with suppress(OSError):
            Path(f"/proc/{self._process.pid}/clear_refs").write_text("5")

    def peak_mib(self) -> float | None:
        return _peak_mib(self._process.pid)

    def close(self) -> None:
        if self._process.returncode is None:
            self._signal(signal.SIGKILL)
            self._process.wait()


class Quadrel:
    """`quadrel bench`, started anew in each round."""

    def __init__(self, binary: Path, flags: list[str], case: Case, timeout: float) -> None:
        self._command = [str(binary), "bench", str(case.keras_file), "--batch", str(case.batch)]
        self._command += ["--train"] * case.train + flags
        self._binary, self._flags, self._case = binary, flags, case
        self._log, self._timeout = log_file(case, "quadrel"), timeout
        self._peak = 0.0

    def _run(self, verb: str, *options: str) -> str:
        """What `predict` or `fit` prints for the case's own batch."""
        command = [str(self._binary), verb, str(self._case.keras_file), *self._flags, *options]
        for file in sorted(self._case.folder.glob("*.npy")):
            command += ["--input" if file.name.startswith("input") else "--target", str(file)]
        try:
            done = subprocess.run(command, capture_output=True, text=True, env=plain_env(), timeout=self._timeout, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Failure(str(error)) from None
        if done.returncode:
            raise Failure(done.stderr.strip())
        return done.stdout + done.stderr

    def probe(self, count: int) -> list[float | None]:
        """Its first losses, or the first values of its first output."""
        with TemporaryDirectory() as folder:
            if self._case.train:
                options = ["--epochs", str(count), "--batch-size", str(self._case.batch), "--no-shuffle"]
                printed = self._run("fit", *options, "--output", f"{folder}/trained.weights.h5")
                return [float(loss) for loss in re.findall(r"\bloss: (\S+)", printed)]
            self._run("predict", "--output", folder)
            values = Path(folder, "y0.npy").read_bytes().split(b"\n", 1)[1]
            return list(array("f", values[: 4 * count]))

    def time(self, seconds: float) -> float:
        command = [*self._command, "--seconds", str(seconds), "--json"]
        with self._log.open("w") as errors:
            try:
                process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=plain_env())
            except OSError as error:
                raise Failure(str(error)) from None
        output, deadline = None, time.monotonic() + self._timeout
        try:
            # The peak that a process reports on ending is never below that of its parent.
            while output is None and time.monotonic() < deadline:
                self._peak = max(self._peak, _peak_mib(process.pid) or 0.0)
                with suppress(subprocess.TimeoutExpired):
                    output = process.communicate(timeout=0.05)[0]
        finally:
            process.kill()
        if process.wait() or output is None:
            raise Failure(f"exit status {process.returncode}, see {self._log}")
        try:
            return _median_ms(json.loads(output))
        except ValueError:
            raise Failure(f"not one JSON object: {output[:80]!r}") from None

    def peak_mib(self) -> float | None:
        return self._peak or None
