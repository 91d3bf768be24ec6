"""The parts of Treadle's own interface that host code can call, beyond the kernel language."""

from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import Handler


def handler_for(context: Context, function: object) -> Handler | None:
    """They go by their names, since they lie in layers above the compiler."""
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", "")
    if module == "treadle.driver.kernel" and name in ("Kernel.over", "Launch.__call__"):
        from treadle.compiler.frontend.host import kernels

        if not context.on_host:
            context.fail(
                "a kernel cannot be launched from a parallel loop",
                "Move the shared code to a plain function, which both can call.",
            )
        return kernels.over if name == "Kernel.over" else kernels.call
    return None
