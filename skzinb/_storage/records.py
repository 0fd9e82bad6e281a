"""The format: what each of a fitted model's records is called in a stored state, and what it holds.

The names on the left are the format, and never change within a version. To rename a field in the
code, write ``stored=new`` here. Any other change needs a new version, and a migration to it.
"""

from skzinb._core.elimination import FactoredInverse
from skzinb._core.information import ArrowInformation, DenseInformation
from skzinb._core.random_effects import RandomEffect
from skzinb._features.factors import Category, Number, Polynomial, Spline
from skzinb._features.model_matrix import FittedFeatures, ModelMatrix, Piece
from skzinb._features.random_terms import Grouping, RandomTerm
from skzinb._features.splines import Basis, TensorBasis
from skzinb._model.covariance import Covariance
from skzinb._model.fitted import FittedModel
from skzinb._model.reading import Reader, Roles
from skzinb._model.survey import Survey
from skzinb._model.varying import VaryingModel
from skzinb._model.varying_reading import VaryingReader
from skzinb._solver.problem.prior import Level, Prior
from skzinb._solver.problem.problem import Coordinates, Settings
from skzinb._solver.problem.statistics import Statistics
from skzinb._solver.record.effects import Effects, TermEffects, VarianceUncertainty
from skzinb._solver.record.fit import Fit, Observed, Selection, Smooth, Smoothing, Stabilisation
from skzinb._solver.selection.candidates import Components

_MODEL = "reader fit covariance fingerprints response"
_READER = "roles matrices levels weight_unit exposures weights_are_precisions random_terms outermost nesting"
_FIT = (
    "family coordinates settings observed params working bread value loglik df converged n_iter aliased diverging "
    "at_zero random n_nodes effects statistics smoothing stabilisation unrestricted selection"
)
_FORMAT: dict[str, tuple[type, str]] = {
    "model": (FittedModel, f"{_MODEL} coarse_terms"),
    "varying model": (VaryingModel, f"{_MODEL} components whitener method strength path"),
    "features": (FittedFeatures, "matrix passed"),
    "reader": (Reader, _READER),
    "varying reader": (VaryingReader, f"{_READER} random time basis"),
    "roles": (Roles, "exposure offset trials weights cluster strata fpc random_intercept"),
    "model matrix": (ModelMatrix, "outline pieces scalings offsets"),
    "piece": (Piece, "factors skips start"),
    "number": (Number, "name expression=node"),
    "polynomial": (Polynomial, "name expression=node centres norms"),
    "spline": (Spline, "name expression=node basis means penalised"),
    "category": (Category, "name expression=node levels shares"),
    "basis": (Basis, "extended_knots degree extrapolation shape"),
    "tensor basis": (TensorBasis, "margins"),
    "random term": (RandomTerm, "part grouping matrix columns"),
    "grouping": (Grouping, "columns labels combinations"),
    "random effect": (RandomEffect, "part basis"),
    "effects": (Effects, "terms inverse extremes uncertainty"),
    "term effects": (TermEffects, "part modes covariances slopes root start"),
    "factored inverse": (FactoredInverse, "multipliers columns starts pivots whitener"),
    "variance uncertainty": (VarianceUncertainty, "forms bias"),
    "fit": (Fit, _FIT),
    "coordinates": (Coordinates, "parts sizes n_constants"),
    "settings": (Settings, "prior max_iter n_starts restricted has_sampling_weights"),
    "observed": (Observed, "n n_rows total_weight mean_response zero_share"),
    "statistics": (Statistics, "ranges at_limit pearson deviance null_deviance n_at_bound"),
    "smoothing": (Smoothing, "log_strengths penalty covariance smooths"),
    "smooth": (Smooth, "columns edf contrasts reference_df"),
    "stabilisation": (Stabilisation, "priors reference log_posterior separated allowance"),
    "selection": (Selection, "penalty criterion strengths names paths is_stabilised"),
    "prior": (Prior, "part matrix rows weights centre sd unit level"),
    "prior level": (Level, "offset successes trials"),
    "covariance": (Covariance, "inner coordinates kind df description blind survey uncertainty"),
    "survey": (Survey, "n_units unsampled lonely_psu df_rule"),
    "variance components": (Components, "ratio variance converged"),
    "dense matrix": (DenseInformation, "values"),
    "arrow matrix": (ArrowInformation, "runs blocks border rows weights"),
}

# For each kind of record, its class and the attribute behind each stored field.
RECORDS = {
    kind: (cls, {field.split("=")[0]: field.split("=")[-1] for field in fields.split()})
    for kind, (cls, fields) in _FORMAT.items()
}
