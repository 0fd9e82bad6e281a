"""Sizes past which a model is refused before anything large is allocated."""

MAX_WIDTH = 5_000
# A penalised fit forms no covariance, and no cross-products but those of the columns that it keeps.
MAX_PENALISED_WIDTH = 50_000
MAX_LEVELS = 3_000
# The columns of all the random terms. Each pair of them costs a pass over the rows.
MAX_RANDOM_COLUMNS = 30
MAX_KNOTS = 200
MAX_DEGREE = 10
# The columns of a te(), and its basis functions.
MAX_MARGINS, MAX_SURFACE = 3, 1_000
# Brackets in a formula, and operations in one expression, that stand inside one another.
MAX_NESTING, MAX_EXPRESSION_DEPTH = 50, 150
