"""Every estimator and function, through each interface, at several sizes and shapes.

Unless a job says otherwise, a formula has 8 numeric columns and 2 categories, and an array 10 columns. A sparse matrix
is 2% filled. A Pipeline has two splines, and its search 3 knot counts and 3 folds. The varying-coefficient model is
unpenalised, as lme4's is. statsmodels is timed on arrays only, and a peer is left out where it would take minutes.
"""

import re
import sys
import warnings
from collections import defaultdict
from functools import cache, partial
from importlib.util import find_spec

import functions
import harness
import numpy as np
from contenders import MODELS, GPBoost, RTool, Statsmodels, Tool, glum
from harness import Cell, duration, send_to_r, times
from scipy import sparse
from simulated import simulate
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

import skzinb as sz

SIZES = (200, 10_000, 1_000_000)
OPERATIONS = ("fit", "predict", "score")
# The models that are timed on the wide, sparse and many-level data at the largest size too.
MAIN = ("Gaussian", "Poisson", "NB", "ZINB")
# The most rows x columns² at which a peer takes seconds rather than minutes. fixest's count leaves categories out.
REACH = {
    "R stats": 5e8,
    "MASS": 5e8,
    "pscl": 5e7,
    "glmmTMB": 3e6,
    "lme4": 5e7,
    "statsmodels": 5e8,
    "fixest": 5e8,
    "gpboost": 5e8,
}


class Data:
    """One frame, which goes to R when a cell first needs it there."""

    def __init__(self, n, numeric, levels, seed):
        self.frame, self.work = simulate(n, numeric, levels, seed), n * (numeric + sum(levels)) ** 2
        self.numeric, self.categories = [f"x{j}" for j in range(numeric)], [f"g{j}" for j in range(len(levels))]
        self.to_r = cache(partial(send_to_r, self.frame))

    def gpboost_tools(self, model, X):
        wanted = "ZINB" in model.name and self.work <= REACH["gpboost"]
        return {"gpboost": GPBoost(None, X, self.frame[model.response])} if wanted else {}

    def r_tools(self, model, terms, absorbed):
        tools = {}
        for name, call in model.r_calls.items():
            work = len(self.frame) * len(self.numeric) ** 2 if name == "fixest" else self.work
            if work <= REACH[name] and (len(self.frame) < SIZES[-1] or name == "fixest"):
                self.to_r()
                tools[name] = RTool(name, call.format(y=model.response, terms=terms, absorbed=absorbed), model)
        return tools


def _operations(model, label, operations, wanted, tools):
    for operation in operations:
        if wanted(name := f"{model.name} {operation}, {label}"):
            ours, peers = tools()
            jobs = {peer: job for peer, tool in peers.items() if (job := tool.job(operation))}
            yield Cell(name, ours.job(operation), jobs, rtol=0.02, compare=model.same_model)


def _formula_tools(model, data):
    columns, y = data.numeric + data.categories, data.frame[model.response]
    terms, X = " + ".join(columns), data.frame[columns + ["subject", "time"] * model.grouped]
    absorbed = " | ".join(" + ".join(own) for own in (data.numeric, data.categories) if own)
    peers = {"glum": Tool(partial(glum, model.glum), X, y)} if model.glum and find_spec("glum") else {}
    return Tool(partial(model.ours, terms), X, y), peers | data.gpboost_tools(model, X) | data.r_tools(
        model, terms, absorbed
    )


def _array_tools(model, data, X):
    y, peers = data.frame[model.response].to_numpy(), {}
    if model.sklearn is not None:
        peers["scikit-learn"] = Tool(partial(type(model.sklearn), **model.sklearn.get_params()), X, y)
    if model.glum and find_spec("glum"):
        peers["glum"] = Tool(partial(glum, model.glum), X, y)
    if not sparse.issparse(X):
        if model.statsmodels and find_spec("statsmodels") and data.work <= REACH["statsmodels"]:
            peers["statsmodels"] = Statsmodels(model.statsmodels, X, y)
        peers |= data.gpboost_tools(model, X)
        peers |= {} if model.sklearn is not None else data.r_tools(model, *[" + ".join(data.numeric)] * 2)
    return Tool(partial(model.ours, None), X, y), peers


def _pipelines(model, data, wanted):
    """Yield a fit with two splines, and a search over their knots."""
    extras = ["subject", "time"] * model.grouped
    X, y = data.frame[["x0", "x1", "x2", "x3", *extras]], data.frame[model.response]
    formula = "x0 + x1 + spline(x2) + spline(x3)" if model.sklearn is None else "spline(x2) + spline(x3)"
    # An array's x0 and x1 are the plain columns, which the zero parts name.
    pipes = [make_pipeline(sz.SplineFeatures(formula, n_knots=4, knots="uniform"), model.ours(None))]
    if model.grouped:
        pipes[0].set_params(splinefeatures__passthrough=extras)
    elif model.sklearn is not None:
        X = X[["x2", "x3"]]
        pipes.append(make_pipeline(SplineTransformer(n_knots=4, include_bias=False), clone(model.sklearn)))

    def fit(pipe):
        pipe.fit(X, y)

    def search(pipe):
        GridSearchCV(pipe, {f"{pipe.steps[0][0]}__n_knots": [2, 3, 4]}, cv=3).fit(X, y)

    for label, job in (("Pipeline fit", fit), ("GridSearchCV", search)):
        # At the largest size these would take minutes: a mixed model's search, and any search in R.
        largest = job is search and len(X) == SIZES[-1]
        if not wanted(name := f"{model.name}, {label}") or (model.grouped and largest):
            continue
        if model.sklearn is not None:
            peers = {"scikit-learn": partial(job, pipes[1])}
        else:
            terms = "x0 + x1 + bs(x2, k) + bs(x3, k)"
            tools = {} if largest else data.r_tools(model, terms, terms)
            peers = {peer: own.search() if job is search else f"k <- 5; {own.call}; 0" for peer, own in tools.items()}
        yield Cell(name, partial(job, pipes[0]), peers, compare=False)


def _one_hot_pipelines(data, wanted):
    """Yield a fit with a spline and a large category, beside scikit-learn's sparse columns."""
    X, plain = data.frame[[*data.numeric, "time", "g0"]], " + ".join(data.numeric)
    steps = (SplineTransformer(4, include_bias=False), ["time"]), (OneHotEncoder(drop="first"), ["g0"])
    for model in (own for own in MODELS if own.sklearn is not None):
        if wanted(name := f"{model.name}, Pipeline fit, 1,000 levels"):
            features = sz.SplineFeatures(f"{plain} + spline(time) + g0", n_knots=4, knots="uniform", sparse_output=True)
            ours = make_pipeline(features, model.ours(None))
            theirs = make_pipeline(make_column_transformer(*steps, remainder="passthrough"), clone(model.sklearn))
            y = data.frame[model.response]
            yield Cell(name, partial(ours.fit, X, y), {"scikit-learn": partial(theirs.fit, X, y)}, compare=False)


def _cells(n, seed, wanted):
    operations = OPERATIONS if n == SIZES[-1] else OPERATIONS[:1]
    shaped = [model for model in MODELS if model.name in MAIN or n < SIZES[-1]]
    shapes = {"": (8, (4, 5) if n == 200 else (10, 30)), ", 200 columns": (200, ()), ", 1,000 levels": (8, (1000,))}
    for shape, (numeric, levels) in list(shapes.items())[: 1 if n == 200 else None]:
        data = cache(partial(Data, n, numeric, levels, seed))
        for model in shaped if shape else MODELS:
            tools = cache(lambda model=model, data=data: _formula_tools(model, data()))
            yield from _operations(model, f"formula{shape}", operations, wanted, tools)
    for shape, numeric in {"array": 10, "array, 200 columns": 200, "sparse, 200 columns": 200}.items():
        data = cache(partial(Data, n, numeric, (), seed))
        array = cache(lambda data=data, shape=shape: _array(data(), "sparse" in shape))
        for model in [own for own in (MODELS if numeric == 10 else shaped * (n > 200)) if not own.grouped]:
            tools = cache(lambda model=model, data=data, array=array: _array_tools(model, data(), array()))
            yield from _operations(model, shape, operations, wanted, tools)
    data = Data(n, 10, (), seed)
    for model in MODELS:
        yield from _pipelines(model, data, wanted)
    if n == SIZES[1]:
        yield from _one_hot_pipelines(Data(n, 8, (1000,), seed), wanted)
    for shape in list(functions.SHAPES)[: None if n == SIZES[1] else 1]:
        yield from functions.cells(n, shape, seed, wanted)


def _array(data, thinned):
    """Return the numeric columns by rows; thinned, only the 2% of the values that are largest."""
    X = np.ascontiguousarray(data.frame[data.numeric])
    return sparse.csr_array(X * (X > 2.05)) if thinned else X


def report(seed, only):
    """Print a row for each job that a user waits for, with a column a size. ``only`` must match "job @ rows"."""
    warnings.simplefilter("ignore", sz.SkzinbWarning)
    table, ratios = defaultdict(dict), []
    for n in SIZES:

        def wanted(name, n=n):
            return re.search(only, f"{name} @ {n}")

        for cell in _cells(n, seed, wanted):
            if (outcome := harness.run(cell)).is_noticed:
                table[cell.name][n] = _entry(outcome)
                ratios += [outcome.ratio] * bool(outcome.verdict)
                print(f"{cell.name} @ {n}: {table[cell.name][n]}", file=sys.stderr, flush=True)
    slower, between, fast = np.histogram(ratios, [0, 1, 2, np.inf])[0]
    print(f"Of the {len(ratios)} cells with a peer, {fast} reach 2x, {between} are between and {slower} are slower.\n")
    print("† Another model or basis, or no answer to compare. ‡ Another answer. In brackets, our profile's top.\n")
    print("| Job |", " | ".join(f"{n:,} rows" for n in SIZES), "|\n|:--|" + ":--|" * len(SIZES))
    for name, entries in table.items():
        print(f"| {name} |", " | ".join(entries.get(n, "") for n in SIZES), "|")


def _entry(outcome):
    text = f"{duration(outcome.seconds)}, {outcome.megabytes:,.{int(outcome.megabytes < 10)}f} MB"
    text += f" [{outcome.failed} failed]" if outcome.failed else ""
    if not outcome.verdict:
        return text
    ratio = times(outcome.ratio) if outcome.ratio >= 1 else f"**{times(outcome.ratio)}**"
    mark = {"yes": "", "not compared": "†"}.get(outcome.verdict, "‡")
    return f"{text}: {ratio} {outcome.peer}{mark}" + (f" ({outcome.top})" if outcome.top else "")
