"""The exceptions that Treadle defines."""


class CompileError(TypeError):
    """A kernel, a helper or an argument uses something that cannot be compiled."""

    __module__ = "treadle"


class DeviceError(RuntimeError):
    """A device, its driver or a compiler component is missing or has failed."""

    __module__ = "treadle"
