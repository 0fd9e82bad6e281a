"""Fit a family to designs. This layer knows neither frames nor scikit-learn.

Each part imports only from those before it, and ``fitting`` runs them in order:

- ``optimiser``: Newton's method for a stack of functions. It knows no statistics.
- ``likelihood``: a family's log-likelihood summed over rows, with any random effects integrated out.
- ``problem``: what is maximised, in well-conditioned coordinates, with its penalties, priors and boundaries.
- ``maximum``: where to start, and how many starts it takes to find the highest maximum.
- ``strength``: how much to smooth, whether a prior is needed, and how wide it is.
- ``record``: the ``Fit`` that the other layers read, and the statistics in it.
- ``refitting``: resamples, nested models and profiles.
- ``selection``: lasso, ridge and SCAD paths for any family, and for the Gaussian mixed model on cross-products.
"""

from skzinb._solver.likelihood.given import effect_draws, integrated_loglik
from skzinb._solver.likelihood.rows import Block, LocalRows, Rows, add
from skzinb._solver.optimiser.newton import MAX_ITER
from skzinb._solver.problem.conditioning import kept_columns
from skzinb._solver.problem.prior import Prior, log_priors
from skzinb._solver.problem.problem import Coordinates, Problem, Settings, layout_of, nodes_for, predictor_unit
from skzinb._solver.problem.statistics import comparable_null_deviance
from skzinb._solver.record.effects import Effects, TermEffects, VarianceUncertainty
from skzinb._solver.record.fit import Fit, Smooth
from skzinb._solver.record.recording import needs_no_examination, record_stack, with_statistics
from skzinb._solver.record.scores import RowScores, expected_bread, leverages
from skzinb._solver.refitting.held_dispersion import adjusted_profiles, moment_dispersions, satterthwaite_df
from skzinb._solver.refitting.nesting import (
    embedding,
    priors_within,
    score_statistic,
    with_constant_part,
    without_columns,
)
from skzinb._solver.refitting.profile import profile_limits
from skzinb._solver.refitting.refit import constrained, fit_anew, refit, restack, search
from skzinb._solver.selection.candidates import Aliased, Candidate, Components, best_strength, choose, gaussian_loglik
from skzinb._solver.selection.mixed import Subjects
from skzinb._solver.selection.objective import Request
from skzinb._solver.selection.penalised import fit_penalised
from skzinb._solver.selection.standard import WideProblem
