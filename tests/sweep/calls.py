"""Call public functions on random models. Each must pass its invariants, or give one of our messages.

`python -m tests.sweep.calls 20000` makes that many calls, and prints the seeds that fail.
"""

import linecache
import pickle
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from itertools import count
from pathlib import Path

import dask
import numpy as np
from joblib import Parallel, delayed
from numpy.testing import assert_allclose
from sklearn.base import clone

import skzinb as sz
from tests.sweep.cases import BOUNDED, draw, pick

CALLS_A_MODEL = 8
ROLES = "exposure", "trials", "weights", "cluster", "strata", "random_intercept"
VARYING_CHECKS = "predict summary scorers marginal_effects residuals storing saving reordering rescaling"


def is_our_message(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    raised = linecache.getline(frame.filename, frame.lineno).strip().startswith("raise ")
    return type(error) is ValueError and frame.filename.startswith(sz.__path__[0]) and raised


class Trial:
    """A fitted case, with a method for each check."""

    def __init__(self, case, rng, caught):
        self.case, self.rng, self.caught, self.model = case, rng, caught, case.fit()
        self.estimator = (
            self.model[-1] if case.wrapper == "pipeline" else getattr(self.model, "best_estimator_", self.model)
        )
        self.data, self.weights = (case.rows, case.y), {"sample_weight": case.sample_weight}
        self.kept = np.isfinite(case.y) & (True if case.sample_weight is None else case.sample_weight > 0)
        self.inside = case.X[self.kept]
        self.new = self.inside[:20].assign(x=np.linspace(-5, 5, 20))
        self.new = (
            self.new.assign(site=np.where(np.arange(20) % 3, self.new["site"], 99)) if self._is_grouped() else self.new
        )
        self.is_regular = self.estimator.converged_ and not caught
        options = self.estimator.get_params()
        self.is_positive = options.get("family", "gaussian") != "gaussian"
        self.is_share = options.get("family") in BOUNDED

    def _is_grouped(self):
        return hasattr(self.estimator, "random_sds_") and "C(site)" not in self.estimator.mean

    def _in_range(self, values, most):
        assert not (self.is_positive and (values < 0).any(axis=None)), "a mean is negative"
        assert not (self.is_share and (np.transpose(values) > most * (1 + 1e-12)).any(axis=None)), "a share is over 1"

    def _intervals(self, table):
        slack = 1e-9 * table["estimate"].abs() + 1e-300
        outside = (table["ci_low"] > table["estimate"] + slack) | (table["ci_high"] < table["estimate"] - slack)
        assert not outside.any(), "an estimate is outside its interval"
        explained = self.caught or "NaN" in " ".join(self.estimator.summary().notes)
        assert explained or table[["estimate", "ci_low", "ci_high"]].notna().all(axis=None), "NaN without a reason"

    def _p_values(self, values):
        values = np.asarray(values, float)
        assert not ((values < 0) | (values > 1)).any()
        assert self.caught or self.estimator.summary().notes[-1].count("NaN") or np.isfinite(values).all(), (
            "a silent NaN"
        )

    def _trials(self, rows):
        return rows["trials"].to_numpy() if getattr(self.estimator, "trials", None) else 1

    def _same(self, other, rows=None, *, errors=True):
        """Compare with the fit to equivalent data, unless the maximum need not be unique."""
        # The folds that choose a penalty's strength follow the rows' order.
        is_unique = (
            not (hasattr(self.estimator, "zero") and not self.estimator.prior) and np.ndim(self.estimator.lam) == 0
        )
        if self.is_regular and not self.caught and is_unique:
            expected = self.model.predict(self.inside)
            assert_allclose(other.predict(self.inside if rows is None else rows), expected, rtol=5e-3, atol=1e-6)
            if errors and self.estimator.cov_type != "bootstrap":
                tables = (sz.side_by_side([model]).table.query("term == 'x'") for model in (other, self.model))
                assert_allclose(*(table["statistic"] for table in tables), rtol=2e-2, atol=1e-3)

    def predict(self):
        mean = self.model.predict(self.new)
        assert np.isfinite(mean).all()
        self._in_range(mean, self._trials(self.new))

    def predict_interval(self):
        table = self.estimator.predict_interval(self.new, kind=(kind := pick(self.rng, ["confidence", "prediction"])))
        self._in_range(table[["ci_low", "ci_high"]].to_numpy(), self._trials(self.new))
        assert not (table["ci_low"] > table["ci_high"]).any()
        self._intervals(table.assign(estimate=table["estimate" if kind == "confidence" else "ci_low"]))

    def predict_distribution(self):
        assert_allclose(self.estimator.predict_distribution(self.new).mean(), self.model.predict(self.new), 1e-3, 1e-12)

    def summary(self):
        summary, is_varying = self.estimator.summary(), isinstance(self.estimator, sz.VaryingCoefficientRegressor)
        # That model gives no errors for its variance components, nor for the terms that it dropped.
        self._intervals(summary.table.query("part == 'mean' and estimate != 0") if is_varying else summary.table)
        assert "nan" not in summary.to_text().split()

    def scorers(self):
        scorer = pick(
            self.rng, [sz.log_likelihood_scorer, sz.neg_deviance_scorer, sz.neg_aic_scorer, sz.neg_bic_scorer]
        )
        assert np.isfinite(scorer(self.model, *self.data, **self.weights))
        assert self.estimator.score(*self.data, **self.weights) <= 1

    def no_worse_than_a_constant(self):
        if (
            self.is_regular
            and hasattr(self.estimator, "deviance_")
            and not self.estimator.stabilized_
            and self.estimator.intercept_
        ):
            assert self.estimator.deviance_ <= self.estimator.null_deviance_ * (1 + 1e-6)

    def curve(self):
        options = {"scale": pick(self.rng, ["link", "response"]), "grid": 7} | self.weights
        table = sz.curve(self.model, self.case.rows, "x", **options)
        assert table["x"].between(self.inside["x"].min(), self.inside["x"].max()).all()
        self._intervals(table.dropna(subset="estimate"))
        if options["scale"] == "response":
            self._in_range(table[["band_low", "estimate", "band_high"]].to_numpy(), 1)

    def marginal_effects(self):
        options = {
            "effect": pick(self.rng, ["auto", "auto", "ratio", "prediction"]),
            "n_resamples": 10,
            "random_state": 0,
        }
        options |= {"by": pick(self.rng, [None, "o"]), "at": pick(self.rng, [None, None, None, "typical"])}
        options |= {
            "method": pick(self.rng, ["delta"] * 4 + ["bootstrap"]),
            "variables": pick(self.rng, [None, None, "g"]),
        }
        table = sz.marginal_effects(self.model, *self.data, **options, **self.weights)
        assert np.isfinite(table["estimate"]).all() or self.caught
        if options["method"] == "delta":
            self._intervals(table)
        if options["effect"] == "prediction":
            self._in_range(table[["ci_low", "ci_high"]].to_numpy(), np.max(self._trials(self.inside)))

    def group_effects(self):
        if self._is_grouped():
            self._intervals(self.estimator.group_effects_)
            assert (self.estimator.random_sds_["sd"] >= 0).all() or self.caught
            draws = self.estimator.predict_distribution(self.new).rvs((3, 20), random_state=0)
            self._in_range(draws.T, self._trials(self.new))
            options = pick(self.rng, [{"by": "site"}, {"at": {"site": [1, 2]}}, {"variables": {"site": [1, 2]}}])
            self._intervals(sz.marginal_effects(self.model, *self.data, **options, **self.weights))

    def residuals(self):
        kind = pick(self.rng, ["response", "pearson", "deviance", "standardized", "quantile"])
        values = sz.residuals(self.model, *self.data, kind=kind, random_state=0, **self.weights).to_numpy()
        assert np.isnan(values[~self.kept]).all()
        assert self.caught or kind == "standardized" or np.isfinite(values[self.kept]).all()

    def influence(self):
        assert sz.influence(self.model, *self.data, **self.weights)["fitted"].notna().tolist() == self.kept.tolist()

    def drop1(self):
        self._p_values(sz.drop1(self.model, *self.data, **self.weights)["p_value"][1:])

    def wald_test(self):
        self._p_values(sz.wald_test(self.model, pick(self.rng, ["x", "g"])).pvalue)

    def profile_intervals(self):
        last = self.estimator.summary().table["term"].iloc[-1] if self._is_grouped() else "x"
        self._intervals(sz.profile_intervals(self.model, *self.data, terms=pick(self.rng, ["x", last]), **self.weights))

    def boundary_tests(self):
        test = pick(self.rng, [sz.dispersion_test, sz.zero_inflation_test])
        self._p_values(test(self.model, *self.data, n_resamples=3, random_state=0, **self.weights).pvalue)

    def curve_equality_test(self):
        options = {"by": "flag" if "flag" in self.estimator.mean else "g", "n_resamples": 4, "random_state": 0}
        options |= {"method": pick(self.rng, ["auto", "auto", "relabel", "bootstrap"])}
        result = sz.curve_equality_test(self.model, *self.data, "x", **options, **self.weights)
        assert 0 < result.pvalue <= 1
        assert np.isfinite(result.statistic) or self.caught

    def compare_models(self):
        table = sz.compare_models([self.model], *self.data, cv=2, **self.weights)
        assert np.isfinite(table["cv_deviance"]).all()

    def fit_many(self):
        table = sz.fit_many(self.estimator, self.case.rows, self.case.y[:, None], **self.weights)
        if self.is_regular and self.estimator.prior is not None:
            assert_allclose(table["estimate"], self.estimator.summary().table["estimate"], rtol=1e-3, atol=1e-3)

    def storing(self):
        assert (
            sz.side_by_side([pickle.loads(pickle.dumps(self.model))]).to_text()
            == sz.side_by_side([self.model]).to_text()
        )

    def saving(self):
        with tempfile.TemporaryDirectory() as folder:
            sz.save(self.estimator, path := Path(folder, "model.skzinb"))
            assert_allclose(sz.load(path).predict(self.new), self.model.predict(self.new), 0)

    def anova(self):
        random = self.estimator.mean.partition(" + (")
        small = clone(self.estimator).set_params(mean=pick(self.rng, ["1", random[0], "1" + "".join(random[1:])]))
        small = small.fit(*self.data, **self.weights)
        table = sz.anova([small, self.model], *self.data, **self.weights)
        self._p_values(table["p_value"][table["df"] > 1e-6])

    def compare_standard_errors(self):
        table = sz.compare_standard_errors(self.model, *self.data, n_resamples=5, random_state=0, **self.weights)
        assert not (table < 0).any(axis=None)

    def as_a_matrix(self):
        weights = None if self.case.sample_weight is None else self.case.sample_weight[self.kept]
        named = {name: value for name, value in self.estimator.get_params().items() if name in ROLES and value}
        # Plain columns are penalised one by one and not term by term.
        is_plain = not (named or self.estimator.penalty)
        if is_plain and getattr(self.estimator, "zero", "1") == "1" and self.estimator.mean[0] not in "01":
            features = sz.SplineFeatures(self.estimator.mean, n_knots=2, sparse_output=pick(self.rng, [False, True]))
            columns = features.fit_transform(self.inside, sample_weight=weights)
            model = clone(self.estimator).set_params(mean=None).fit(columns, self.case.y[self.kept], weights)
            self._same(model, columns, errors=False)

    def reordering(self):
        order, weights = self.rng.permutation(len(self.kept)), self.case.sample_weight
        self._same(
            self.case.fit(self.case.X.iloc[order], self.case.y[order], None if weights is None else weights[order])
        )

    def rescaling(self):
        factor = pick(self.rng, [1e-4, 1e5])
        model = self.case.fit(self.case.X.assign(x=self.case.X["x"] * factor), self.case.y, self.case.sample_weight)
        self._same(model, self.inside.assign(x=self.inside["x"] * factor))

    def dropping_rows_without_weight(self):
        weights = self.case.sample_weight
        model = self.case.fit(self.inside, self.case.y[self.kept], None if weights is None else weights[self.kept])
        self._same(model, errors=self.estimator.cov_type != "survey")

    def partitioning(self):
        if self.rng.random() < 0.15:
            with dask.config.set(scheduler="synchronous"):
                self._same(type(self.estimator)(**self.estimator.get_params()).fit(*self.case.partitioned()))


CHECKS = [name for name in vars(Trial) if not name.startswith("_")]


def run(seed):
    """Return how each of one model's calls ended: "passed", "refused", or what went wrong."""
    rng, out = np.random.default_rng(seed), []
    case = draw(rng)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("always", sz.SkzinbWarning)
        checks = VARYING_CHECKS.split() if isinstance(case.estimator, sz.VaryingCoefficientRegressor) else CHECKS
        for name in ["fit", *rng.choice(checks, CALLS_A_MODEL, replace=False)]:
            try:
                trial = Trial(case, rng, caught) if name == "fit" else trial  # noqa: F821
                getattr(trial, name, list)()
                out.append("passed")
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                fault = f"{name}: {error!r:.200} at {place.name}:{place.lineno}\n    seed {seed}: {case.estimator}"
                out.append("refused" if is_our_message(error) else fault)
                if name == "fit":
                    break
    return out


if __name__ == "__main__":
    wanted, seeds, tally = int(sys.argv[1]), count(int(sys.argv[2]) if sys.argv[2:] else 1000), Counter()
    with Parallel(-1) as parallel:
        while tally.total() < wanted:
            for outcomes in parallel(delayed(run)(next(seeds)) for _ in range(100)):
                tally.update(outcome if outcome in ("passed", "refused") else "failed" for outcome in outcomes)
                print(*(f"{outcome}\n" for outcome in outcomes if ":" in outcome), sep="", end="", flush=True)
    print(dict(tally))
    sys.exit(bool(tally["failed"]))
