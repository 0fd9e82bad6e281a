"""Information matrices in their two forms, dense and block-arrow. Only this package knows which one it has."""

from skzinb._core.information.arrow import ArrowInformation
from skzinb._core.information.assembly import assemble
from skzinb._core.information.axes import Axes, principal_axes
from skzinb._core.information.base import DenseInformation, Information
