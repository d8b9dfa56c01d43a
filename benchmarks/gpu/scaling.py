"""Jacobi's bandwidth and tuning time as the problem grows."""

from __future__ import annotations

import argparse
from typing import Any

import torch

import autotune as at
from autotune.report.tables import Table
from benchmarks.gpu import bandwidth
from benchmarks.gpu.cases import stencil

SIZES = (64, 128, 256, 512, 768, 1024, 1280)


def run(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    rows = []
    for size in SIZES:
        with at.configure(cache_dir=arguments.scratch / f"size{size}"):
            rows.append(bandwidth.measure(stencil(str(size), 0, size, (), torch.float32), ()))
        torch.cuda.empty_cache()
    cells = [
        (
            row["case"],
            f"{row['gbps']:,.0f}",
            f"{row['shares']['autotune']:.1%}",
            f"{row['first_call_s']:.2f}",
        )
        for row in rows
    ]
    header = ("points a side", "GB/s", "share of a copy", "cold first call (s)")
    print(Table(header, cells, "7-point stencil, float32").text())
    return rows
