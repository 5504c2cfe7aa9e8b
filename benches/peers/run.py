#!/usr/bin/env python3
"""Times workloads on the peers, and on quadrel if given. See README.md."""

import argparse
import json
import os
import platform
import signal
import sys
import time
from fnmatch import fnmatch
from pathlib import Path

sys.dont_write_bytecode = True

from harness import chart, report
from harness.cases import CASES, Case
from harness.config import CORES, PYTHON, ROOT
from harness.measure import Options, measure, prepare
from harness.peers import PEERS, Peer
from harness.process import Failure


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--workloads", default="*", help="comma-separated names or patterns: mlp,'*-train-*'")
    source.add_argument("--model", type=Path, metavar="FILE.keras", help="benchmark this file instead")
    source.add_argument("--models", type=Path, metavar="FILE.json", help="a list of [file, batch, train]")
    add("--batch", type=int, help="batch size for --model")
    add("--train", action="store_true", help="time train steps of --model")
    add("--peers", default="all", help=f"all, best, or some of {','.join(PEERS)}")
    add("--device", choices=("cpu", "gpu"), default="cpu")
    add("--quadrel", type=Path, metavar="BINARY")
    add("--backend", choices=("cpu", "wgpu"), help="quadrel's backend (default: follows --device)")
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=0.4, help="per peer and round (default: %(default)s)")
    add("--timeout", type=float, default=900, help="seconds to wait for one answer (default: %(default)s)")
    add("--peak-gflops", type=float, help="the machine's f32 peak, to show results as a share of it")
    add("--json", type=Path, metavar="FILE")
    add("--chart", type=Path, metavar="FILE.svg")
    add("--avx2", action="store_true", help="hold quadrel to AVX2, with the peers that can be held to it")
    add("--precision", choices=("f32", "bf16", "int8"), default="f32", help="with the peer that leads in it")
    args = parser.parse_args()
    if (args.model is None) != (args.batch is None) or (args.train and not args.model):
        parser.error("use --model FILE --batch N [--train] together")
    if min(args.rounds, args.seconds, args.timeout, 1 if args.batch is None else args.batch) <= 0:
        parser.error("--rounds, --seconds, --timeout and --batch must be positive")
    if args.peers not in ("all", "best") and (unknown := set(args.peers.split(",")) - set(PEERS)):
        parser.error(f"unknown peers: {', '.join(sorted(unknown))}")
    for file in (args.model, args.models, args.quadrel):
        if file and not file.is_file():
            parser.error(f"no such file: {file}")
    return args


def chosen_cases(args: argparse.Namespace) -> list[Case]:
    if args.model:
        return [Case(args.model.stem, args.batch, args.train, args.model.resolve())]
    if args.models:
        folder, entries = args.models.resolve().parent, json.loads(args.models.read_text())
        return [Case(Path(file).stem, batch, train, folder / file) for file, batch, train in entries]
    chosen: set[Case] = set()
    for pattern in args.workloads.split(","):
        matches = [case for case in CASES if case.model == pattern or fnmatch(case.name, pattern)]
        if not matches:
            sys.exit(f"no workload matches {pattern!r}; there are: {', '.join(case.name for case in CASES)}")
        chosen.update(matches)
    return [case for case in CASES if case in chosen]


def chosen_peers(args: argparse.Namespace, case: Case) -> list[Peer]:
    names = list(PEERS) if args.peers in ("all", "best") else args.peers.split(",")
    if args.peers == "best" and args.device == "cpu" and not case.file:
        names = json.loads((ROOT / "best.json").read_text())[case.name]
    peers = [peer for peer in PEERS.values() if peer.name in names and (peer.obeys_isa or not args.avx2)]
    peers = [peer for peer in peers if args.precision in peer.precisions]
    return [peer for peer in peers if peer.takes(case) and (peer.gpu or args.device == "cpu")]


def main() -> None:
    args = parse()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # unwind, so that workers end
    if not Path(PYTHON).exists():
        sys.exit(f"{PYTHON} does not exist: run setup.sh, or set QUADREL_PEERS_PYTHON")
    backend = args.backend or ("cpu" if args.device == "cpu" else "wgpu")
    quadrel = args.quadrel and args.quadrel.resolve()
    options = Options(args.device, args.rounds, args.seconds, args.timeout, quadrel, backend, args.avx2, args.precision)
    context = {"platform": platform.platform(), "cores": CORES, "load_at_start": os.getloadavg()[0]}
    context |= {"device": args.device, "peers": args.peers, "rounds": args.rounds, "seconds": args.seconds}

    cases, rows = chosen_cases(args), []
    try:
        prepare(cases)
    except (Failure, OSError) as error:
        sys.exit(str(error))
    for index, case in enumerate(cases, 1):
        start = time.monotonic()
        rows.append(report.Row(case, case.spec()["flops"], measure(case, chosen_peers(args, case), options)))
        print(f"[{index}/{len(cases)}] {case.name}: {time.monotonic() - start:.0f} s", file=sys.stderr)
        if args.json:
            args.json.write_text(json.dumps(context | report.as_json(rows), indent=1) + "\n")
    if args.chart:
        args.chart.write_text(chart.as_svg(rows))
    print(report.as_text(rows, args.peak_gflops))
    if quadrel and not all(row.speedup for row in rows):
        sys.exit("some rows have no speedup, so the mean leaves them out")


if __name__ == "__main__":
    main()
