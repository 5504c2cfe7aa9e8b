#!/usr/bin/env python3
"""Times single eager operations on square matrices, in quadrel and in PyTorch. See README.md."""

import argparse
import math
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median

sys.dont_write_bytecode = True

from harness.config import CORES, PYTHON, peer_env, plain_env

# As in benches/src/bin/eager.rs.
OPERATIONS = {
    "add": "a + b",
    "broadcast-mul": "a * row",
    "exp": "a.exp()",
    "relu": "a.relu()",
    "sum": "a.sum()",
    "sum-axis": "a.sum(0)",
    "softmax": "a.softmax(-1)",
    "matmul": "a @ b",
    "transpose": "a.t().contiguous()",
    "concat": "torch.cat((a, b), 1)",
}
GROUP_SECONDS = 1e-4  # calls are timed in groups this long, so that reading the clock does not count
SETTLE_SECONDS = 0.02  # for the other library's threads to stop spinning

Timer = Callable[[int, int], float]  # from the calls in a group and the groups, to the seconds of one call


def torch_timers(operation: str, side: int) -> list[Timer]:
    """On all cores, and on one where that may be faster."""
    import torch

    names = {"torch": torch, "a": torch.randn(side, side), "b": torch.randn(side, side), "row": torch.randn(side)}
    timer = timeit.Timer(OPERATIONS[operation], globals=names)

    def on(threads: int) -> Timer:
        def seconds(calls: int, groups: int) -> float:
            torch.set_num_threads(threads)
            with torch.inference_mode():
                timer.timeit(1)
                return median(timer.repeat(groups, calls)) / calls

        return seconds

    return [on(CORES), on(1)] if side < 1024 else [on(CORES)]


def quadrel_timer(worker: subprocess.Popen[str], operation: str, side: int) -> Timer:
    def seconds(calls: int, groups: int) -> float:
        assert worker.stdin and worker.stdout
        print(operation, side, calls, groups, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    return seconds


def interleaved(timers: list[Timer], rounds: int, seconds: float) -> list[float]:
    """The median over the rounds, for each timer."""
    guesses = [timer(1, 1) for timer in timers]
    times: list[list[float]] = [[] for _ in timers]
    for _ in range(rounds):
        for timer, guess, own in zip(timers, guesses, times):
            calls = math.ceil(GROUP_SECONDS / guess)
            time.sleep(SETTLE_SECONDS)
            own.append(timer(calls, math.ceil(seconds / (calls * guess)) | 1))
    return [median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("quadrel", type=Path, metavar="BINARY", help="the `eager` program of quadrel-benches")
    add("--operations", nargs="+", choices=OPERATIONS, default=list(OPERATIONS))
    add("--sides", nargs="+", type=int, default=[4, 16, 64, 256, 1024, 4096])
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.05, help="per library and round (default: %(default)s)")
    args = parser.parse_args()
    if min(args.rounds, args.seconds, *args.sides) <= 0:
        parser.error("--sides, --rounds and --seconds must be positive")
    # malloc reads its tuning when the process starts, and only PyTorch is to have it.
    tuning = {key: value for key, value in peer_env("torch").items() if key.startswith("MALLOC_")}
    if not tuning.items() <= os.environ.items():
        os.execve(PYTHON, [PYTHON, *sys.argv], plain_env() | tuning)
    untuned = {key: value for key, value in os.environ.items() if key not in tuning}

    print("Quadrel's / PyTorch's microseconds, by the number of elements. Those that PyTorch wins are bold.\n")
    print("| Operation |", *(f"{side * side:,} |" for side in args.sides))
    print("|---|" + "--:|" * len(args.sides))
    pipe = subprocess.PIPE
    with subprocess.Popen([args.quadrel.absolute()], stdin=pipe, stdout=pipe, text=True, env=untuned) as worker:
        for operation in args.operations:
            cells = []
            for side in args.sides:
                timers = [quadrel_timer(worker, operation, side), *torch_timers(operation, side)]
                ours, *theirs = interleaved(timers, args.rounds, args.seconds)
                cell = " / ".join(f"{float(f'{seconds * 1e6:.3g}'):g}" for seconds in (ours, min(theirs)))
                cells.append(f"**{cell}** |" if ours > min(theirs) else f"{cell} |")
            print(f"| {operation} |", *cells, flush=True)


if __name__ == "__main__":
    main()
