"""Sizes past which a model is refused before anything large is allocated."""

MAX_WIDTH = 5_000
MAX_LEVELS = 3_000
MAX_KNOTS = 200
MAX_DEGREE = 10
