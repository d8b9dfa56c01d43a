"""Write a loop once, pass arrays of any layout, and get the memory bandwidth of the device."""

from autotune.errors import CompileError, DeviceError, Error, KernelError, TuningError

__all__ = ["CompileError", "DeviceError", "Error", "KernelError", "TuningError"]
