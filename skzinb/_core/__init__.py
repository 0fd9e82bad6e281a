"""Arrays, matrices and threads: what every layer stands on."""

from collections.abc import Callable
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
    """Leaves cached properties behind when it is sent to a worker, since they are large and quick to rebuild."""

    def __getstate__(self) -> dict[str, Any]:
        kind = type(self)
        return {name: item for name, item in vars(self).items() if not _is_cached(getattr(kind, name, None))}


def _is_cached(attribute: Any) -> bool:
    return isinstance(attribute, cached_property)


def for_problems(values: Any, problems: Any) -> Any:
    """Select some problems' rows of an array whose single row may serve them all."""
    return values if len(values) == 1 else values[problems]
