"""Each model of the matrix: our estimator, and how every peer fits, predicts, scores and summarises it.

All the tools answer an operation with the same number: the slope of x0, the first row's prediction,
D², or that slope's standard error.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module

import numpy as np
from gpboost_peer import fit_zinb, with_constant
from harness import run_r
from sklearn.linear_model import GammaRegressor, LinearRegression, LogisticRegression, PoissonRegressor

import skzinb as sz

NEWTON = {"solver": "newton-cholesky"}
AS_LME4 = {"n_knots": 2, "penalty": None, "variance_components": "ml"}


@dataclass(frozen=True)
class Model:
    """``ours`` takes a formula. In the R calls, {y}, {terms} and {absorbed} are filled in."""

    name: str
    response: str
    ours: object
    r_family: str = "poisson()"
    r_calls: dict = field(default_factory=dict)
    sklearn: object = None
    glum: str | None = None
    statsmodels: object = None
    # False where the peers fit their nearest model instead.
    same_model: bool = True
    # Whether it needs a frame's column names.
    grouped: bool = False


def _glm(name, response, ours, family, sklearn, statsmodels):
    calls = {
        "fixest": f"feglm({{y}} ~ {{absorbed}}, d, {family})",
        "R stats": f"glm({{y}} ~ {{terms}}, {family}, d)",
    }
    return Model(name, response, ours, family, calls, sklearn, response, statsmodels)


def _two_part(name, kind, call):
    calls = {"pscl": f'{call}({{y}} ~ {{terms}} | x0 + x1, d, dist = "negbin")'}
    ours = lambda terms, zero="x0 + x1": kind(terms, zero)  # noqa: E731
    return Model(name, "inflated", ours, r_calls=calls, same_model=kind is not sz.ZINBMarginalRegressor)


MODELS = [
    Model(
        "Gaussian",
        "gaussian",
        sz.GLMRegressor,
        "gaussian()",
        {"fixest": "feols({y} ~ {absorbed}, d)", "R stats": "lm({y} ~ {terms}, d)"},
        LinearRegression(),
        "gaussian",
        lambda sm, y, X: sm.OLS(y, X).fit(),
    ),
    _glm(
        "Binomial",
        "binomial",
        partial(sz.GLMRegressor, family="binomial"),
        "binomial()",
        LogisticRegression(C=np.inf, **NEWTON),
        lambda sm, y, X: sm.Logit(y, X).fit(disp=0),
    ),
    _glm(
        "Gamma",
        "gamma",
        partial(sz.GLMRegressor, family="gamma", link="log"),
        'Gamma("log")',
        GammaRegressor(alpha=0, **NEWTON),
        lambda sm, y, X: sm.GLM(y, X, sm.families.Gamma(sm.families.links.Log())).fit(),
    ),
    _glm(
        "Poisson",
        "poisson",
        partial(sz.CountGLMRegressor, family="poisson"),
        "poisson()",
        PoissonRegressor(alpha=0, **NEWTON),
        lambda sm, y, X: sm.Poisson(y, X).fit(disp=0),
    ),
    Model(
        "NB",
        "negbin",
        sz.CountGLMRegressor,
        r_calls={"fixest": "fenegbin({y} ~ {absorbed}, d)", "MASS": "glm.nb({y} ~ {terms}, d)"},
        statsmodels=lambda sm, y, X: sm.NegativeBinomial(y, X).fit(disp=0),
    ),
    _two_part("ZINB", sz.ZeroInflatedRegressor, "zeroinfl"),
    _two_part("Marginal ZINB", sz.ZINBMarginalRegressor, "zeroinfl"),
    _two_part("Hurdle NB", sz.HurdleRegressor, "hurdle"),
    Model(
        "Random-intercept NB",
        "clustered",
        partial(sz.CountGLMRegressor, random_intercept="subject"),
        r_calls={"glmmTMB": "glmmTMB({y} ~ {terms} + (1 | subject), d, nbinom2)"},
        grouped=True,
    ),
    Model(
        "Varying coefficients",
        "longitudinal",
        lambda terms: sz.VaryingCoefficientRegressor(terms, "1", "time", "subject", **AS_LME4),
        "gaussian()",
        {"lme4": "lmer({y} ~ {terms} + bs(time) + (1 | subject), d, REML = FALSE)"},
        grouped=True,
    ),
]


class Tool:
    """An estimator in scikit-learn's style, with its data. ``job`` returns None for what it cannot do."""

    def __init__(self, make, X, y):
        self.make, self.X, self.y = make, X, y

    @cached_property
    def fitted(self):
        return self.make().fit(self.X, self.y)

    def fit(self):
        return float(np.ravel(self.make().fit(self.X, self.y).coef_)[0])

    def predict(self):
        if hasattr(self.fitted, "predict_proba"):
            return self.fitted.predict_proba(self.X)[0, 1]
        return self.fitted.predict(self.X)[0]

    def score(self):
        return float(self.fitted.score(self.X, self.y))

    def job(self, operation):
        if operation != "fit" and not hasattr(self.fitted, operation):
            return None
        # A classifier's score is its accuracy.
        return None if operation == "score" and hasattr(self.fitted, "predict_proba") else getattr(self, operation)


def glum(family):
    return import_module("glum").GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True)


class Statsmodels(Tool):
    """On an array, which it needs a constant added to."""

    def _fit(self):
        return self.make(import_module("statsmodels.api"), self.y, with_constant(self.X))

    @cached_property
    def fitted(self):
        return self._fit()

    def fit(self):
        return self._fit().params[1]

    def predict(self):
        return self.fitted.predict(with_constant(self.X))[0]

    def job(self, operation):
        # A slow first call would be taken for the job's time, so the import and the fit come before it.
        import_module("statsmodels.api")
        return self.fit if operation == "fit" else self.predict if operation == "predict" and self.fitted else None


class GPBoost(Tool):
    """Its zero part has all the columns of its mean part, which is more than ours."""

    def job(self, operation):
        if operation != "fit":
            return None
        design = with_constant(sz.SplineFeatures().fit_transform(self.X))
        return lambda: fit_zinb(design, self.y)[1][0, 1]


class RTool:
    """A call in R, on the frame that was sent there."""

    def __init__(self, name, call, model):
        self.name, self.call, self.model = name, call, model

    @cached_property
    def fitted(self):
        variable = f"fitted_{self.name.replace(' ', '_')}"
        run_r(f"{variable} <- {self.call}; 0")
        return variable

    def search(self):
        """Return the loop that a grid search is in R: 3 values of k by 3 folds, and a last fit."""
        scoring = f'predict({self.call}, newdata = test, type = "response", allow.new.levels = TRUE)'
        fold = "(seq_len(nrow(all)) - 1) %/% ceiling(nrow(all) / 3)"
        loop = f"for (k in 3:5) for (f in 0:2) {{d <- all[fold != f, ]; test <- all[fold == f, ]; {scoring}}}"
        return f"local({{all <- d; fold <- {fold}; {loop}; d <- all; {self.call}; 0}})"

    def job(self, operation):
        slope = {"pscl": '"count_x0"'}.get(self.name, '"x0"')
        if operation == "fit":
            get = {"glmmTMB": "fixef({})$cond", "lme4": "fixef({})"}.get(self.name, "coef({})")
            return f"{get.format(self.call)}[{slope}]"
        mean = f'predict({self.fitted}, newdata = d, type = "response")'
        if operation == "predict":
            return f"{mean}[1]"
        y = f"d${self.model.response}"
        total = f"function(mu) sum({self.model.r_family}$dev.resids({y}, mu, rep(1, nrow(d))))"
        return f"f <- {total}; 1 - f({mean}) / f(rep(mean({y}), nrow(d)))"
