"""Arrays, matrices and threads: what every layer stands on."""

from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

Array = NDArray[Any]

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """Like functools', which in Python 3.11 lets only one thread at a time compute it for any instance."""

        def __init__(self, function: Callable[[Any], Any]) -> None:
            self.function, self.__doc__ = function, function.__doc__

        def __get__(self, instance: Any, owner: type) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.function.__name__, self.function(instance))


class WithoutCaches:
    """Pickles a dataclass's fields alone: what it derives from them is large, quick to rebuild and free to change."""

    def __getstate__(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}  # type: ignore[arg-type]
