"""Checks results, then prints each table of docs/performance.md."""

import argparse
import importlib
import json
from pathlib import Path

import torch

import autotune as at
from autotune.cli.scratch import scratch_cache
from benchmarks.gpu.peers import PEERS

PARTS = (
    "bandwidth",
    "irregular",
    "programs",
    "time_steps",
    "serial_loops",
    "vectors",
    "adjoints",
    "launch",
    "tuning",
    "ablation",
    "scaling",
    "lbmpy_rule",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--cases", nargs="+", help="only those whose names hold one of these")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--json", type=Path, help="where to save the figures, for the chart")
    arguments = parser.parse_args()

    results = {"device": torch.cuda.get_device_name()}
    print(results["device"])
    arguments.scratch = Path(scratch_cache())
    for part in arguments.parts:
        with at.configure(cache_dir=arguments.scratch / part):
            results[part] = importlib.import_module(f"benchmarks.gpu.{part}").run(arguments)
        torch.cuda.empty_cache()
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
