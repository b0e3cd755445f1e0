"""Names for the array types that all packages exchange."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Real = NDArray[np.floating[Any]]
Complex = NDArray[np.complexfloating[Any, Any]]
Mask = NDArray[np.bool_]
Array = NDArray[Any]


def rms(values: Array) -> float:
    """Of the values that were measured."""
    return float(np.sqrt(np.nanmean(np.abs(values) ** 2)))
