"""Arrays, matrices and threads: what every layer stands on."""

from dataclasses import fields
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


class WithoutCaches:
    """Pickles a dataclass's fields alone: what it derives from them is large, quick to rebuild and free to change."""

    def __getstate__(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}  # type: ignore[arg-type]
