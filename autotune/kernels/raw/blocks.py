"""Which blocks a raw kernel may be launched with, once its compiler has had a say."""

from __future__ import annotations

import re

from autotune.errors import DeviceError
from autotune.runtime.devices import Limits, Machine
from autotune.runtime.recipes import load_program, resident_program
from autotune.runtime.steps import Binary, Triple


def limits_of(binary: Binary, machine: Machine) -> Limits:
    """Registers and __launch_bounds__ may allow a kernel fewer threads than the device."""
    if machine.opened:
        threads = resident_program(machine.device, binary).max_threads
    else:
        pattern = rf"\.entry {re.escape(binary.entry)}\([^{{]*\.maxntid (\d+)"
        threads = int(found[1]) if (found := re.search(pattern, binary.assembly)) else 2**31
    return machine.limits._replace(threads=min(threads, machine.limits.threads))


def required_block(binary: Binary, machine: Machine) -> Triple | None:
    """OpenCL's reqd_work_group_size."""
    try:
        return load_program(machine.device, binary).required_block
    except (DeviceError, ValueError):
        return None  # its trial or its launch will say so
