"""Names for the arrays that pass between layers.

They tell the reader what an array holds. NumPy's stubs lose the dtype too often for mypy to check it.
"""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[Any]
Ints = NDArray[Any]
Bools = NDArray[Any]
RowIds = NDArray[Any]  # Always int64.
Arrays = dict[str, Array]
