"""The ways in which a design keeps some of its columns, each with the products that suit it."""

from skzinb._core.stores.band import Band, BandLayout
from skzinb._core.stores.base import Index, Store, as_slice
from skzinb._core.stores.dense import Dense, Ones
from skzinb._core.stores.sparse import Sparse
