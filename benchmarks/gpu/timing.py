"""Device time of launches from any library, side by side."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch

Launch = Callable[[], object]
Name = TypeVar("Name")

ROUNDS = 7
_SAMPLE_US = 3000
_CYCLES_PER_US = 2000


def _sample(launches: Sequence[Launch], count: int, wait_us: float) -> tuple[float, float]:
    """Device and host microseconds a launch. The GPU idles in a kernel while they are queued."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(int(wait_us * _CYCLES_PER_US))
    began = time.perf_counter()
    launches[-1]()
    start.record()
    for launch in itertools.islice(itertools.cycle(launches), count):
        launch()
    stop.record()
    host_us = 1e6 * (time.perf_counter() - began) / (count + 1)
    stop.synchronize()
    return 1e3 * start.elapsed_time(stop) / count, host_us


def side_by_side(contenders: Mapping[Name, Sequence[Launch]]) -> dict[Name, float]:
    """Median microseconds a launch. Each contender has one launch for each set of buffers."""
    plans = {}
    for name, launches in contenders.items():
        device_us, host_us = _sample(launches, 2 * len(launches), 0)
        count = len(launches) * max(1, int(_SAMPLE_US / device_us / len(launches)))
        plans[name] = (launches, count, 100 + 1.5 * count * host_us)
    rounds = [{name: _sample(*plan)[0] for name, plan in plans.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in plans}


def copies(moved_bytes: int, sets: int = 1) -> list[Launch]:
    """Device-to-device copies (cudaMemcpyAsync) that read plus write this many bytes."""
    size = moved_bytes // 1024 * 128
    pairs = [[torch.rand(size, device="cuda") for _ in range(2)] for _ in range(sets)]
    return [lambda to=to, source=source: to.copy_(source) for to, source in pairs]


def sets_for(moved_bytes: int) -> int:
    """How many sets of buffers to rotate, so that none is found in the L2 cache."""
    return -(-8 * torch.cuda.get_device_properties().L2_cache_size // moved_bytes)
