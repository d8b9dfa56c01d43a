"""The exceptions that are the package's own."""


class Error(Exception):
    """The base of every error that Python has no class for."""


class KernelError(Error):
    """A kernel uses something that the loop language does not have."""


class CompileError(Error):
    """A compiler is missing, or refused a source. The message holds its log."""


class DeviceError(Error):
    """A driver or device is missing, or reported a failure."""


class TuningError(Error):
    """No candidate of a search worked. The message gives each one's reason."""
