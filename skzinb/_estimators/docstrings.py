"""The numpydoc sections that the estimators share."""

from typing import TypeVar

T = TypeVar("T", bound=type)

_SECTIONS = {
    "mean": """mean : str or list of str, optional
        The mean part: a formula's right-hand side, such as ``"sex + s(age) + (1 | school)"``, or a
        list of columns. By default, every column of X that has no other role.""",
    "zero": """zero : str or list of str, optional
        The zero part, in the same form. By default the same as ``mean``, without its offsets and
        random effects; ``"1"`` is a constant.""",
    "count_family": """family : {"negbin", "poisson", "negbin1", "genpoisson", "compoisson"}, default="negbin"
        The distribution of the counts. Their variance is μ + αμ², μ, μ(1 + α) for the next two, and
        about μ / ν for the COM-Poisson, which alone can scatter less than the Poisson.""",
    "trials": """trials : str, optional
        The column that holds the most that y can be, such as a child's teeth. y counts the successes.""",
    "dispersion": """dispersion : str or list of str, default="1"
        A formula for the logarithm of the dispersion, in a family that has one.""",
    "zero_link": """zero_link : {"auto", "logit", "probit", "cloglog"}, default="auto"
        The link of the zero part. ``"auto"`` is the logit, but for a hurdle with an ``exposure``.""",
    "prior": """prior : {"auto", "weak", None}, default="auto"
        ``"auto"`` is maximum likelihood where the data determine it, and adds a weak prior where
        they do not. ``"weak"`` always adds it, and None never. A response without zeros takes none,
        except on a ``dispersion`` formula.""",
    "penalty": """penalty : {None, "ridge", "lasso", "elasticnet", "scad"}, default=None
        What shrinks the terms of the mean and any zero part, or drops them. A category or a curve
        is kept or dropped as a whole. A penalised fit has no standard errors.
    lam : float, dict, list or str, default="auto"
        Its strength, on glmnet's scale; or ``{"mean": ..., "zero": ...}``. ``"ebic"`` and ``"cv"``
        choose one for each part along a path, by the extended BIC or five-fold cross-validation.
        ``"auto"`` is the first for SCAD and otherwise the second. A list gives it the path, as
        ``{"ebic": [...]}`` does for that criterion.
    l1_ratio : float, default=0.5
        The lasso's share of ``"elasticnet"``.
    exempt : list of str or dict, optional
        Terms that are not penalised, in both parts or as ``{"mean": [...]}``.""",
    "handle_unknown": """handle_unknown : {"error", "average"}, default="error"
        What a level that the training rows lack gets: an error, or the average of the levels'
        effects on the linear predictor, weighted by their shares of the training rows.""",
    "splines": """n_knots : int or "auto", default="auto"
        Knots of each ``spline()``, both ends counted. ``"auto"`` is round((n / groups)^(1/5)) + 2.
    degree : int, default=3
        Degree of each ``spline()``.
    knots : {"quantile", "uniform"} or array-like, default="quantile"
        Where the knots of each ``spline()`` go.""",
    "row_data": """exposure : str, optional
        The column that the mean is proportional to, such as time at risk.
    offset : str, optional
        The column that is added to the mean part's linear predictor.
    weights : str, optional
        The column of R's prior weights, or of sampling weights under ``cov_type="survey"``.
    cluster : str, optional
        The column that says which rows were sampled together.
    strata : str, optional
        The column of the strata within which rows or clusters were sampled.""",
    "random_intercept": """random_intercept : str, optional
        A column ``g``, which is short for ``(1 | g)`` in the mean part.""",
    "inference": """cov_type : str, default="model"
        The covariance behind all standard errors, tests and bands: ``"model"``, ``"quasi"``,
        ``"HC0"`` to ``"HC3"``, ``"cluster"``, ``"survey"`` or ``"bootstrap"``.
    survey_options : dict, optional
        ``"fpc"`` names the column of each stratum's population size in units, or of its sampled share.
        ``"lonely_psu"`` treats a stratum of one unit as R does: ``"fail"`` (the default), ``"adjust"``,
        ``"average"``, ``"certainty"`` or ``"remove"``. ``"df"`` is ``"design"`` (the default: units less
        strata) or ``"residual"`` (R's, which also takes off the slopes).
    n_resamples : int, default=500
        Resamples of ``cov_type="bootstrap"``.
    random_state : int or numpy.random.Generator, optional
        Seed of the bootstrap, and of the folds that choose ``lam``. With None, those are always the same.
    n_jobs : int, optional
        joblib workers of the bootstrap. By default it runs on threads in this process.
    max_iter : int, default=200
        The most Newton steps from any one start.""",
    "n_starts": """n_starts : int or "auto", default="auto"
        Starts of the search for the highest maximum. ``"auto"`` stops at a first fit that
        determines the zero part well, and otherwise runs a few, or dozens under ``prior=None``.""",
    "coefficients": """intercept_ : float
        Intercept of the mean part.
    coef_ : ndarray
        Its other coefficients. One that is not estimable has an arbitrary value here, and is NaN
        in ``summary()``.
    coef_names_ : ndarray of str
        Their names.""",
    "zero_coefficients": """zero_intercept_, zero_coef_, zero_coef_names_
        The same for the zero part.""",
    "deviances": """deviance_, null_deviance_ : float
        The deviance of the model, and of the intercept and offset alone.""",
    "effects": """random_sds_, random_correlations_ : DataFrame
        With random effects, their standard deviations and correlations, with 95% intervals.
    group_effects_ : DataFrame
        Each level's effects (conditional modes), with standard errors and 95% intervals.
    random_sd_, random_effects_ : float, Series
        With a single random intercept, just its standard deviation and its modes.""",
    "fit": """dispersion_ : float
        The family's α (0 for the Poisson), 1 / ν, φ or variance of log y. Where R has Pearson's φ,
        and under ``cov_type="quasi"``, it is that. NaN if it has a formula.
    dispersion_intercept_, dispersion_coef_, dispersion_coef_names_
        The coefficients of such a formula.
    loglik_, aic_, bic_ : float
        The log-likelihood with all its constants, and the criteria. NaN where they have no meaning.
    df_, df_residual_, n_obs_ : float
        The (effective) number of parameters, the residual degrees of freedom (with clusters or a
        survey, those of its tests) and the observations.
    converged_ : bool
        Whether the fit is a verified maximum, which may be on a boundary.
    stabilized_ : bool
        Whether a prior acted. If not, the fit is plain maximum likelihood.
    lam_, selected_, path_ : float, list of str, DataFrame
        With a ``penalty``, its strength and the terms that are kept; and if that was chosen, the
        ``criterion`` and each term's size along the path. A zero part's start with ``zero_``.
    n_iter_ : int
        Newton steps taken from the winning start.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had any.""",
}


def with_shared_sections(cls: T) -> T:
    """Fill ``%(name)s`` in a class's docstring."""
    if cls.__doc__:
        # Python 3.13 strips a docstring's indentation; earlier versions keep it.
        indent = "\n    " if "\n    Parameters" in cls.__doc__ else "\n"
        cls.__doc__ %= {name: text.replace("\n    ", indent) for name, text in _SECTIONS.items()}
    return cls
