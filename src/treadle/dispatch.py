"""The names by which kernels and raw kernels pickled by 0.1.0 find what is now in `driver/`."""

import functools
import sys

from treadle.driver.dispatcher import InlineCache, no_stub
from treadle.driver.kernel import Kernel
from treadle.driver.wrappers import unpickled

Route, no_plan = InlineCache, no_stub
_unpickled = functools.partial(unpickled, Kernel)

sys.modules[f"{__name__}.kernel"] = sys.modules[f"{__name__}.dispatcher"] = sys.modules[__name__]
