"""Names for the array types that recur in signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Codes = NDArray[np.int8]
Records = NDArray[np.void]
Array = NDArray[Any]  # where OpenCV decides the type
