"""Open format 1: the unversioned pickles of the first release, which name its private classes.

``install`` gives pickle a class for each of those names. ``migrate`` reads the objects only as bags
of attributes, and describes them by the names of format 2, so it need not follow the code.
"""

import ast
import sys
from collections.abc import Collection
from functools import partial
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._families import count_distribution
from skzinb._storage.encoding import Record

# The classes that are no longer in the modules where the first release had them.
_GONE = {
    "_core.structured": "LowRank",
    "_estimators.reading": "Reader Roles",
    "_estimators.varying_reading": "VaryingReader",
    "_families.counts": "Count QuasiPoisson",
    "_families.distributions": "CountDistribution HurdleDistribution",
    "_families.glm": "Binomial",
    "_features.matrix": "ModelMatrix Piece Term",
    "_features.transformer": "SplineFeatures",
    "_report.covariance": "Covariance",
    "_report.result": "Result",
    "_solver.record": "Fit Smooth",
    "_solver.selection": "Components",
    "_solver.statistics": "Deviances",
}
# The options that came later, at the values that keep the first release's meaning.
_LATER_OPTIONS = {
    "prior": None,
    "zero_link": "auto",
    "exposure_parts": "mean",
    "handle_unknown": "error",
    "sparse_output": False,
    "survey_options": None,
    "random_intercept": None,
    "variance_components": "reml",
    "truncated": False,
    "dispersion": "1",
    "trials": None,
    "power": "auto",
    "penalty": None,
    "lam": "auto",
    "l1_ratio": 0.5,
    "exempt": None,
}
_PRIVATE = "_reader _result _response _matrix _passed _fingerprint _fingerprints _params _covariance _components _n "
_PRIVATE += "_labels _effects _scale _path"
_GLM_NAMES = {"Gaussian": "gaussian", "Binomial": "binomial", "Gamma": "gamma", "InverseGaussian": "inverse_gaussian"}


def _become_distribution(old: Any, state: dict[str, Any]) -> None:
    old.__class__ = type(old).__base__
    old.__init__(state["_log_mu"], state["_alpha"], state["_logit"])


def _init_unless_empty(node: ast.AST, *values: Any, **named: Any) -> None:
    if values or named:
        ast.AST.__init__(node, *values, **named)


def _stand_in(names: str, name: str) -> type:
    if name not in names.split():
        raise AttributeError(name)
    if name == "SplineFeatures":
        return import_module("skzinb").SplineFeatures
    if name.endswith("Distribution"):
        return type(name, (getattr(count_distribution, name),), {"__setstate__": _become_distribution})
    if name == "ModelMatrix" and sys.version_info >= (3, 13):
        # Its expressions follow. Pickle makes their nodes empty and then fills them, which newer Pythons refuse.
        for kind in (ast.BinOp, ast.Call, ast.Compare, ast.Constant, ast.Name, ast.UnaryOp, ast.Attribute, ast.keyword):
            kind.__init__ = _init_unless_empty
    return type(name, (), {})


def install() -> None:
    """Make the first release's names importable."""
    for path, names in _GONE.items():
        module = sys.modules.setdefault(f"skzinb.{path}", ModuleType(f"skzinb.{path}"))
        vars(module)["__getattr__"] = partial(_stand_in, names)


def migrate(state: dict[str, Any], options: Collection[str]) -> tuple[dict[str, Any], Record | None]:
    """Return the attributes and the fitted record of an estimator's state. ``options`` are those that it has today."""
    attributes: dict[str, Any] = {name: value for name, value in _LATER_OPTIONS.items() if name in options}
    attributes |= {name: value for name, value in state.items() if name not in _PRIVATE.split()}
    if state.get("cov_type") == "survey":
        attributes["survey_options"] = {"df": "residual"}
    old, matrix = SimpleNamespace(**state), _Matrices()
    if "_matrix" in state:
        return attributes, _record("features", matrix=matrix(old._matrix), passed=old._passed)
    if "_path" in state:
        return attributes, _varying(old, matrix)
    return attributes, _model(old, matrix) if "_result" in state else None


def _record(kind: str, source: Any = None, copied: str = "", /, **fields: Any) -> Record:
    return Record(kind, {name: vars(source)[name] for name in copied.split()} | fields)


def _basis(old: Any) -> Record:
    knots, degree = np.array(vars(old)["knots"]), old.degree
    if old.extrapolation == "periodic":
        below, above = knots[-degree - 1 : -1] - np.ptp(knots), knots[1 : degree + 1] + np.ptp(knots)
    else:
        steps = np.arange(1, degree + 1)
        below, above = knots[0] - (knots[1] - knots[0]) * steps[::-1], knots[-1] + (knots[-1] - knots[-2]) * steps
    return _record("basis", old, "degree extrapolation", extended_knots=tuple(np.r_[below, knots, above].tolist()))


class _Matrices:
    """Converts model matrices, in which a factor or a piece that occurs twice must stay one object."""

    def __init__(self) -> None:
        self._known: dict[int, Record] = {}

    def _once(self, old: Any, record: Record) -> Record:
        return self._known.setdefault(id(old), record)

    def _factors(self, factors: tuple[Any, ...]) -> tuple[Record, ...]:
        out = []
        for old in factors:
            kind = type(old).__name__.lower()
            copied = {"polynomial": "centres norms", "spline": "means penalised", "category": "levels"}.get(kind, "")
            basis = {"basis": _basis(old.basis)} if kind == "spline" else {}
            out.append(self._once(old, _record(kind, old, f"name {copied}", expression=old.node, **basis)))
        return tuple(out)

    def __call__(self, old: Any) -> Record:
        outline = tuple((term.name, self._factors(term.factors), term.columns) for term in old.terms)
        pieces = tuple(
            _record("piece", piece, "skips start", factors=self._factors(piece.factors)) for piece in old.pieces
        )
        return self._once(old, _record("model matrix", old, "scalings", outline=outline, pieces=pieces))


def _family(old: Any) -> Any:
    def named(name: str, **options: Any) -> Record:
        return _record("family", name=name, options=options)

    if (kind := type(old).__name__) in _GLM_NAMES:
        return named(_GLM_NAMES[kind], link_name=old.link_name)
    if "has_alpha" not in vars(old):
        # A contributed family is its author's to keep.
        return old
    counts = named("quasipoisson" if kind == "QuasiPoisson" else "negbin" if old.has_alpha else "poisson")
    if kind == "ZeroInflated":
        return named("zero_inflated", base=counts, marginal=vars(old).get("marginal", False))
    return named("hurdle", base=counts) if kind == "Hurdle" else counts


def _information(old: Any) -> Record | None:
    if old is None or isinstance(old, np.ndarray):
        return None if old is None else _record("dense matrix", values=old)
    width, runs, blocks = len(old.inner), (slice(0, len(old.inner)),), old.inner[None, None]
    if (pairs := vars(old).get("pairs")) is not None:
        runs, blocks = pairs[:2], np.array([[old.inner[pairs[0]], pairs[2]], [pairs[2], old.inner[pairs[1]]]])
    border, weights = np.zeros((width - blocks[0].size, width)), np.ones(old.root.shape[1])
    return _record("arrow matrix", runs=runs, blocks=blocks, border=border, rows=old.root.T, weights=weights)


def _covariance(old: Any, coordinates: Record) -> Record:
    return _record("covariance", old, "kind df description", inner=_information(old.inner), coordinates=coordinates)


def _effects(modes: Array) -> Record:
    return _record("effects", terms=(_record("term effects", part=0, modes=modes),))


def _intercept_by(column: str, labels: list[Any]) -> Record:
    ones, columns = _record("piece", factors=(), skips=(), start=0), slice(0, 1)
    matrix = _record("model matrix", outline=(("Intercept", (), columns),), pieces=(ones,), scalings={})
    grouping = _record("grouping", columns=(column,), labels=(labels,))
    return _record("random term", part=0, grouping=grouping, matrix=matrix, columns=columns)


def _model(old: Any, matrix: _Matrices) -> Record:
    fit, covariance, roles, parts = old._result.fit, old._result.covariance, old._reader.roles, old._result.fit.spans
    sizes, n_constants = tuple(fit.sizes[span] for span in parts), len(fit.sizes) - parts[-1].stop
    coordinates = _record("coordinates", parts=fit.part_combinations, sizes=sizes, n_constants=n_constants)
    statistics, smoothing = _record("statistics", fit, "ranges at_limit"), None
    if (glm := fit.deviances) is not None:
        statistics.fields |= {"pearson": glm.pearson, "deviance": glm.residual, "null_deviance": glm.null}
    if fit.penalty is not None:
        smooths = tuple(_record("smooth", smooth, "columns edf contrasts") for smooth in fit.smooths)
        penalty, added = _information(fit.penalty), _information(fit.smoothing_covariance)
        smoothing = _record(
            "smoothing", penalty=penalty, covariance=added, smooths=smooths, log_strengths=fit.smoothness
        )
    n_starts, family = getattr(old, "n_starts", "auto"), _family(fit.family)
    new_fit = _record(
        "fit",
        fit,
        "params working value loglik df converged n_iter aliased diverging at_zero n_nodes",
        family=family,
        coordinates=coordinates,
        settings=_record("settings", max_iter=old.max_iter, n_starts=None if n_starts == "auto" else n_starts),
        observed=_record("observed", fit, "n n_rows total_weight mean_response zero_share"),
        bread=_information(fit.bread),
        statistics=statistics,
        smoothing=smoothing,
    )
    fixed_scale = type(fit.family).__name__ in ("Count", "ZeroInflated", "Hurdle", "Binomial")
    reader = _record(
        "reader",
        old._reader,
        "weight_unit",
        levels={},
        roles=_record("roles", **vars(roles)),
        matrices=tuple(map(matrix, old._reader.matrices)),
        exposures=(1, 0)[: len(parts)],
        weights_are_precisions=not fixed_scale and covariance.kind != "survey",
    )
    if (group := roles.random_intercept) is not None:
        new_fit.fields |= {
            "random": (_record("random effect", part=0, basis=np.ones((1, 1))),),
            "effects": _effects(fit.effects[:, None]),
        }
        reader.fields |= {
            "random_terms": (_intercept_by(group, old._reader.levels["random_intercept"]),),
            "outermost": 0,
        }
    fields = {"reader": reader, "fit": new_fit, "covariance": _covariance(covariance, coordinates)}
    return _record("model", **fields, fingerprints=tuple(old._fingerprints), response=old._response)


def _varying(old: Any, matrix: _Matrices) -> Record:
    reader, combinations, nothing = old._reader, old._covariance.combinations, np.zeros((len(old._params), 0))
    sizes: Array = np.linalg.norm(np.linalg.inv(combinations), axis=0)
    coordinates = _record("coordinates", parts=(combinations,), sizes=(sizes,), n_constants=0)
    # Format 1 lacks the averages of y and the model's own covariance, which nothing reads.
    unknown = dict.fromkeys(("mean_response", "zero_share"), np.nan)
    observed = _record("observed", n=old._n, n_rows=old._n, total_weight=old._n, **unknown)
    fit = _record(
        "fit",
        family=_record("family", name="gaussian", options={"link_name": "identity"}),
        coordinates=coordinates,
        settings=_record("settings"),
        observed=observed,
        params=old._params + 0.0,
        working=np.linalg.solve(combinations, old._params),
        bread=_information(np.full(combinations.shape, np.nan)),
        **dict.fromkeys(("value", "loglik"), old.loglik_),
        **{name: getattr(old, f"{name}_") for name in ("df", "converged", "n_iter")},
        **dict.fromkeys(("aliased", "diverging"), nothing),
        at_zero=nothing.any(axis=1),
        effects=_effects(old._effects),
    )
    new_reader = _record(
        "varying reader",
        reader,
        "time",
        roles=_record("roles", random_intercept=reader.subject),
        matrices=(matrix(reader.linear), matrix(reader.varying)),
        levels={} if reader.subject is None else {"random_intercept": old._labels},
        random=matrix(reader.random),
        basis=_basis(reader.basis),
    )
    return _record(
        "varying model",
        reader=new_reader,
        fit=fit,
        covariance=_covariance(old._covariance, coordinates),
        fingerprints=(old._fingerprint,),
        response=old._response,
        components=_record("variance components", old._components, "ratio variance converged"),
        whitener=old._scale,
        method=old.variance_components if isinstance(old.variance_components, str) else "given",
        strength=old.lam_,
        path=np.column_stack(old._path),
    )
