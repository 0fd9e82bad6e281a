"""Every size at which the package changes its method, with the reason. They were measured on two cores."""

# These can change an answer: in its last digits, in which maximum is found, or in which random numbers are drawn.

# A climb starts on a sixteenth of the rows, where steps are cheap, if that sample can still determine every column.
START_SAMPLE_SHARE = 1 / 16
START_SAMPLE_ROWS = (3000, 250_000)
START_SAMPLE_ROWS_PER_PARAMETER = 40
# For rows in memory, a sample above this share saves less than drawing it costs.
LARGEST_START_SHARE = 0.25
# With this many groups and rows, a random intercept's climb starts on that share of the groups.
START_SAMPLE_GROUPS, START_SAMPLE_GROUPED_ROWS = 3000, 50_000
# With this many dense columns or rows, steps on the gradient alone save more than the steps that they add.
SECANT_COLUMNS, SECANT_ROWS = 32, 200_000
# Above these rows a step too small to matter comes a whole pass before the Newton decrement vanishes.
NEGLIGIBLE_STEP_ROWS = 5000
# Under this many rows × parameters × problems, three starts at once cost little more than one, so none is tried alone.
SEVERAL_STARTS_CELLS = 25_000
# A wrong model can have several sharp maxima at any size, so rows beyond these earn a first maximum no more trust.
TRUSTED_ROWS = 1000
# For the same reason, strong inflation ends the wide search only up to these rows.
STRONG_INFLATION_ROWS = 2000
# Many starts climb on a sample of this size, unless it would be most of the rows.
SEARCH_SAMPLE_ROWS, LARGEST_SEARCH_SHARE = 20_000, 0.8
# Past this many columns in the zero part, each climb is slow and the best step is out of reach, so few are tried.
WIDE_SEARCH_COLUMNS = 10
# The wide search screens planes until it has looked at about this many rows for each one that it keeps.
SCREENED_ROWS = 60_000
# A batch of resamples holds this many numbers. It may grow to the second size to reach a count that threads repay.
RESAMPLE_BATCH_CELLS, RESAMPLE_BATCH_COUNT = (2**17, 2**21), 64
# Past this many columns, a mix of them that lies in one cluster is sought only among those beside a large category.
BLIND_SPOT_COLUMNS = 400
# Up to this many coefficients, a mixed model's information includes how its determinant curves in each. Past them that
# small part is left out, as lme4 always does, since each one costs a pass over the rows.
DIFFERENCED_COEFFICIENTS = 100
# A simultaneous band looks at about this many points of a curve, since closer ones move together.
BAND_POINTS = 200

# These change only time, memory and rounding.

# A diagonal block of up to this many columns saves less than its bookkeeping costs.
ARROW_LEVELS = 150
# One listed pair of random effects costs as much as this many products in a matrix. More pairs take too much memory.
PRODUCTS_PER_LISTED_PAIR, LISTED_PAIRS = 150, 40_000_000
# Up to this width, NumPy factorises a large stack twice in less time than a loop over LAPACK takes.
BATCHED_SOLVE_WIDTH = 16
# Under this many columns, a penalised fit always forms their cross-products.
CURVATURE_COLUMNS = 500
# Rows × problems in one NumPy call: enough to share the GIL well, and few enough to stay in cache.
TILE = 32_768
# The numbers that a block's dense columns may hold to stay in cache, and the fewest rows that repay a block's overhead.
BLOCK_CELLS, BLOCK_ROWS = 2**20, 2048
# The numbers that a temporary array may hold to stay in cache, and those that it may hold to bound the memory.
CACHE_CELLS, MEMORY_CELLS = 2**17, 2**21
# Rows × columns that repay waking the threads, and the pieces that do when each is only a copy or a sum.
THREADED_CELLS, THREADED_PIECES = 1_500_000, 4
# Rows in one piece of such light work.
LIGHT_ROWS = 16_384
# The numbers in one stack of ``fit_many``.
MANY_RESPONSES_CELLS = 2**19
# Products of pairs of columns are kept up to the first size, or to the second if so many problems share them.
COLUMN_PRODUCT_CELLS, COLUMN_PRODUCT_STACK = (100_000, 3_000_000), 6
# Under these widths (for X'WX and X'WZ) and from these rows, a column at a time beats one matrix product.
BY_COLUMN_WIDTHS, BY_COLUMN_ROWS = (16, 4), 4000
# From these rows, X'WX as the square of one matrix repays the root of the weights.
SQUARE_ROOT_ROWS = 500
# This many dense columns repay products of their own, so they stay in the user's array and are searched for structure.
WIDE_STORE_COLUMNS = 40
# Rows that show how full those columns are. More entries a row than this are quicker left dense.
SAMPLED_ROWS, SPARSE_ENTRIES_PER_ROW = 256, 7
# Columns with a larger share of entries are quicker dense.
SPARSE_SHARE = 0.15
# Up to this many pairs of entries a row, listing the pairs beats scipy's sparse product.
SPARSE_PAIRS_PER_ROW = 32
# From this many vectors, scipy's sparse product is quicker with all at once than with one at a time.
SPARSE_VECTORS = 4
# A band is kept as such if it has the first number of columns an entry, or the second and saves this many products.
BAND_SAVINGS, BAND_SAVED_PRODUCTS = (100, 7), 50_000
# pandas hands over a block of columns as fast as a dozen single ones; with many rows, even two repay it.
FRAME_BLOCK_COLUMNS, FRAME_BLOCK_ROWS = 12, 20_000
# This many rows nearly always show enough distinct values for a spline, which saves sorting them all.
DISTINCT_VALUES_ROWS = 2000
