"""Arrays, matrices and threads: what every layer stands on."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
