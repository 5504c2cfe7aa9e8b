#!/usr/bin/env python3
"""Prints what PyTorch reaches in a square product and in a copy, to set beside `cargo xtask bench --backend wgpu`."""

import argparse
import os
import sys

sys.dont_write_bytecode = True

from harness.config import PYTHON

SIDE = 4096


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    if sys.executable != PYTHON:
        os.execv(PYTHON, [PYTHON, *sys.argv])

    import torch
    from torch.utils.benchmark import Timer

    torch.set_float32_matmul_precision("highest")
    x, y = torch.randn(2, SIDE, SIDE, device=device)
    print(torch.cuda.get_device_name(x.device) if x.is_cuda else device)
    for name, code, work, unit in (
        ("matmul", "torch.mm(x, x, out=y)", 2 * SIDE**3, "GFLOP/s"),
        ("copy", "y.copy_(x)", 2 * x.nbytes, "GB/s"),
    ):
        timer = Timer(code, globals={"torch": torch, "x": x, "y": y}, num_threads=torch.get_num_threads())
        print(f"{name}, {SIDE}x{SIDE}: {work / timer.blocked_autorange(min_run_time=1).median / 1e9:.1f} {unit}")


if __name__ == "__main__":
    main()
