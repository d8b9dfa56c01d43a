"""Arrays whose libraries keep track of what touches them. The core calls these around a launch."""

from __future__ import annotations

import sys
from typing import Any

from autotune import _core
from autotune.runtime import arrays, devices, pytorch


def before_launch(kernel: Any, names: tuple[str, ...], values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Raises if the launch must not happen. Gives the values to launch with."""
    named = zip(names, values, strict=True)
    tensors = {name: x for name, x in named if arrays.is_instance(x, "torch", "Tensor")}
    for name, tensor in tensors.items():
        pytorch.check_unrecorded(tensor, name)
    if tensors:
        pytorch.check_observers(kernel.__name__, next(iter(tensors)))
    return place_managed(names, values)


def place_managed(names: tuple[str, ...], values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Managed arrays count as host arrays beside others, unless a device array is there too."""
    if not any(map(arrays.is_managed, values)):
        return values
    managed, platforms = set(), set()
    for name, value in zip(names, values, strict=True):
        view = _core.read(value, name)
        if arrays.is_managed(value):
            managed.add(view.place)
        elif isinstance(view, _core.View):
            platforms.add(view.place[0])
    if platforms != {"cpu"}:
        return values
    for place in managed:
        if place[1] != devices.UNKNOWN_INDEX:
            devices.open_place(place).device.synchronize()
    return tuple(arrays.on_host(each) if arrays.is_managed(each) else each for each in values)


def after_launch(value: Any, is_written: bool) -> None:
    if arrays.is_instance(value, "pyopencl.array", "Array"):
        _record_event(value)
    elif is_written and arrays.is_instance(value, "torch", "Tensor"):
        sys.modules["torch"].autograd.graph.increment_version(value)


def _record_event(array: Any) -> None:
    """Whatever uses the array next waits for its `events`, so a read is recorded like a write."""
    pyopencl, held = sys.modules["pyopencl"], list(array.events)
    marker = pyopencl.enqueue_marker(array.queue, wait_for=held)  # the queue follows the launch
    array.queue.flush()  # or another queue might wait for ever
    # Array.add_event would block once the list is long. The marker stands for the others, but to
    # drop the event of a running copy blocks too, as that guards host memory.
    covered = {
        id(each)
        for each in held
        if not isinstance(each, pyopencl.NannyEvent)
        or each.command_execution_status == pyopencl.command_execution_status.COMPLETE
    }
    array.events[:] = [*(each for each in array.events if id(each) not in covered), marker]
