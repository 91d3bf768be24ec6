"""Views of an array's bytes as another type, which other libraries make of GPU arrays too."""

import numpy as np


def viewed_as(array, dtype):
    if isinstance(array, np.ndarray):
        return array.view(dtype)
    return array._view(array._layout().view(dtype))
