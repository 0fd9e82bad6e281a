"""Data and reference numbers that several test files use."""

import json
import re
import warnings
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pandas as pd

import skzinb as sz

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
FITS = {entry["name"]: entry for entry in json.loads((DATA / "fits.json").read_text())["fits"]}
R = json.loads((DATA / "r_results.json").read_text())
COUNT_ESTIMATORS = [sz.CountGLMRegressor, sz.ZeroInflatedRegressor, sz.ZINBMarginalRegressor, sz.HurdleRegressor]


@cache
def _load(name):
    shipped = {"nmes1988": sz.datasets.load_nmes, "cd4": sz.datasets.load_cd4}
    return shipped[name]() if name in shipped else pd.read_csv(DATA / f"{name}.csv")


def load(name):
    return _load(name).copy()


@contextmanager
def quiet():
    """Allow our own warnings, but still not NumPy's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sz.SkzinbWarning)
        yield


def r_name(term):
    """Spell one of our coefficient names as R does."""
    return "(Intercept)" if term == "Intercept" else re.sub(r"\[T\.(.*?)\]", r"\1", term).replace("C(", "factor(")


def by_r_name(table, column, part="mean"):
    rows = table[table["part"] == part]
    return dict(zip(map(r_name, rows["term"]), rows[column], strict=True))


def _our_formula(text):
    text = text.replace("factor(", "C(").replace('bs = "ps", k = 10, m = c(2, 2)', "n_knots=8")
    text = re.sub(
        r"gender:bs\(age, degree = (\d).*", r"spline(age, by=gender, degree=\1, n_knots=4, knots='uniform')", text
    )
    return re.sub(r"bs\(school, degree = (\d).*", r"spline(school, degree=\1, knots=[0, 6, 12, 18])", text)


def reference_model(entry):
    """Return the unfitted estimator, X and y of an R formula and family."""
    data, (response, terms) = load(entry["data"]), entry["mean"].split(" ~ ")
    family, options = entry["family"].lower(), {"mean": _our_formula(terms)}
    if found := re.fullmatch(r"cbind\((\w+), (\w+)\)", response):
        response, data["trials"], options["trials"] = found[1], data[found[1]] + data[found[2]], "trials"
    y = data.eval(response.removeprefix("I"))
    options |= {
        role: entry[key]
        for role, key in (("exposure",) * 2, ("weights",) * 2, ("random_intercept", "group"))
        if entry.get(key)
    }
    if family in ("gaussian", "binomial", "gamma", "inverse_gaussian"):
        return sz.GLMRegressor(family=family, link=entry["link"], **options), data, y
    options["family"] = "negbin" if "nb" in family else "poisson" if family != "quasipoisson" else family
    if not entry.get("zero"):
        return sz.CountGLMRegressor(**options), data, y
    kind = {"latent": sz.ZeroInflatedRegressor, "marginal": sz.ZINBMarginalRegressor, None: sz.HurdleRegressor}
    return kind[entry["parameterization"]](zero=_our_formula(entry["zero"]), **options), data, y


def entries(condition):
    return [name for name, entry in FITS.items() if condition(entry)]
