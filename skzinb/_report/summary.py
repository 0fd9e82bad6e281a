"""The summary of one model, and several side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, groupby
from math import isnan
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from skzinb._core import Array, cached_property
from skzinb._core.options import public
from skzinb._model.covariance import critical_value, p_values
from skzinb._report.formats import Page, Report, Section, number, p_value

_NUMBER_COLUMNS = ("estimate", "std_error", "statistic", "p_value", "ci_low", "ci_high")
_SIDES = np.array([[-1], [1]])
# The constants that have two ends, by the start of their names.
_RANGES = {"cor": (-1.0, 1.0), "power": (1.0, 2.0)}
# Beyond these degrees of freedom, t is as good as normal.
_MANY_DF = 1000
# The heading of the constants.
_CONSTANTS = "Dispersion"
_STATISTIC_LABELS = {
    "n": "Observations",
    "n_groups": "Groups",
    "loglik": "Log-likelihood",
    "df": "Parameters",
    "aic": "AIC",
    "bic": "BIC",
    "null_deviance": "Null deviance",
    "df_null": "Null degrees of freedom",
    "deviance": "Residual deviance",
    "df_residual": "Residual degrees of freedom",
    "dispersion": "Dispersion",
    "sigma": "Residual standard error",
    "r_squared": "R-squared",
    "adj_r_squared": "Adjusted R-squared",
    "f_statistic": "F",
    "f_df": "F numerator degrees of freedom",
    "f_p_value": "p-value of F",
}


@np.errstate(all="ignore")
def coefficient_table(
    parts: list[str],
    terms: list[str],
    estimates: Array,
    errors: Array,
    df: Any,
    level: float,
    exponentiate: bool,
    is_constant: Array,
) -> pd.DataFrame:
    """Return the tidy table. A constant has no test, and its interval is on the log scale, or a logit's."""
    statistics, reach = estimates / errors, critical_value(df, level) * errors * _SIDES
    columns = np.array([estimates, errors, statistics, p_values(df, statistics), *(estimates + reach)])
    if exponentiate:
        columns[[0, 4, 5]] = np.exp(columns[[0, 4, 5]])
        columns[1] *= columns[0]
    if is_constant.any():
        low, high = np.transpose([_RANGES.get(term.partition("(")[0], (np.nan, np.nan)) for term in terms])
        share = (estimates - low) / (high - low)
        logits = special.logit(share) + reach / (high - low) / (share * (1 - share))
        limits = np.where(low < high, low + (high - low) * special.expit(logits), estimates * np.exp(reach / estimates))
        np.copyto(columns, [estimates, errors, *np.full((2, len(parts)), np.nan), *limits], where=is_constant)
    return pd.DataFrame({"part": parts, "term": terms} | dict(zip(_NUMBER_COLUMNS, columns, strict=True)))


def _figure(key: str, value: float) -> str:
    if key.endswith("p_value"):
        return p_value(value)
    if key in ("n", "n_groups", "df", "df_null", "df_residual", "f_df"):
        return f"{value:.2f}".removesuffix(".00")
    return f"{value:.2f}" if key in ("loglik", "aic", "bic") else number(value, 5)


@public
@dataclass(frozen=True, repr=False, eq=False)
class Summary(Report):
    """Estimates, tests and fit statistics. It prints as text, shows as HTML, and exports.

    Attributes
    ----------
    table : DataFrame
        One row for each parameter: ``part``, ``term``, ``estimate``, ``std_error``, ``statistic``,
        ``p_value``, ``ci_low`` and ``ci_high``. What is not estimable is NaN.
    statistics : dict
        Figures such as ``n``, ``loglik``, ``aic`` and ``deviance``.
    notes : list of str
        What the parameters mean, and anything unusual about the fit.
    reference_df : ndarray or None
        In a mixed model, the degrees of freedom of the t distribution for each row of ``table``.
    random_sds, random_correlations, group_effects : DataFrame or None
        A mixed model's attributes of those names, at this summary's level.
    """

    title: str
    table: pd.DataFrame
    curve_tests: list[tuple[str, str, float, float, float]]
    statistics: dict[str, float]
    notes: list[str]
    level: float
    # It is empty if there are no tests.
    statistic_name: str
    estimate_names: dict[str, str]
    # Which rows of the table are not printed: basis coefficients, which mean nothing one at a time, and dropped terms.
    in_curve: Array
    # The dispersion's rows after so many of the table's are constants, which have no formula.
    n_coefficients: int = 0
    # If some curve is a smooth, the reference degrees of freedom of each one's test.
    curve_ranks: Sequence[float] = ()
    reference_df: Array | None = None
    random_sds: pd.DataFrame | None = None
    random_correlations: pd.DataFrame | None = None
    group_effects: pd.DataFrame | None = None

    @cached_property
    def curves(self) -> pd.DataFrame:
        """One row for each spline term.

        The columns are ``part``, ``term``, its (effective) ``df``, and the ``statistic`` and ``p_value``
        of a Wald test that the curve is flat. With smooths, ``reference_df`` is the rank of that test.
        """
        out = pd.DataFrame(self.curve_tests, columns=["part", "term", "df", "statistic", "p_value"])
        return out.assign(reference_df=self.curve_ranks) if self.curve_ranks else out

    @property
    def shown(self) -> pd.DataFrame:
        """The rows of ``table`` that are not basis coefficients of a curve, nor dropped by a penalty."""
        return self.table[~self.in_curve]

    def _page(self) -> Page:
        sections, percent = [], f"{100 * self.level:g}%"
        dfs = [] if self.reference_df is None else self.reference_df[~self.in_curve].tolist()
        for heading, rows in groupby(_shown_rows(self), itemgetter(0)):
            name = self.estimate_names.get(heading.lower().removesuffix(" part"), "estimate")
            header = [heading, "estimate" if heading == _CONSTANTS else name, "std. error", self.statistic_name, "p"]
            cells = [
                [
                    term,
                    number(estimate) or "not estimable",
                    number(error),
                    "" if isnan(statistic) else f"{statistic:.2f}",
                    p_value(p),
                    number(low),
                    number(high),
                ]
                for _, term, estimate, error, statistic, p, low, high, *_ in rows
            ]
            lines = [[*header, f"{percent} low", f"{percent} high"], *cells]
            if not self.statistic_name:
                lines = [line[:2] for line in lines]
            elif heading == _CONSTANTS:
                lines = [line[:3] + line[5:] for line in lines]
            elif dfs:
                column = ["df", *(_degrees_of_freedom(dfs.pop(0)) for _ in cells)]
                lines = [[*line[:4], df, *line[4:]] for line, df in zip(lines, column, strict=True)]
            sections.append(Section(lines[0], lines[1:]))
        if self.curve_tests:
            cells = [
                [term, part, _figure("df", df), number(statistic), p_value(p)]
                for part, term, df, statistic, p in self.curve_tests
            ]
            statistic_name = "F" if self.statistic_name == "t" else "chi2"
            header = ["Curves", "part", "df", statistic_name, "p"][: None if self.statistic_name else 3]
            if self.curve_ranks:
                header.insert(3, "ref. df")
                for row, rank in zip(cells, self.curve_ranks, strict=True):
                    row.insert(3, _figure("df", rank))
            sections.append(Section(header, [row[: len(header)] for row in cells]))
        if self.group_effects is not None and self.group_effects["std_error"].notna().any():
            sections.append(_extreme_groups(self.group_effects))
        known = {key: value for key, value in self.statistics.items() if not isnan(value)}
        figures = [[_STATISTIC_LABELS[key], _figure(key, value)] for key, value in known.items()]
        return Page(self.title, [*sections, Section(["Fit", ""], figures)], self.notes)


def _degrees_of_freedom(df: float) -> str:
    return f"{df:.1f}" if df < _MANY_DF else f">{_MANY_DF}"


def _extreme_groups(effects: pd.DataFrame) -> Section:
    """Return, for each random effect, its number of levels and those at either end."""
    rows = []
    for (part, group, term), own in effects.groupby(["part", "group", "term"], sort=False):
        ends = (own.iloc[at] for at in (own["estimate"].argmin(), own["estimate"].argmax()))
        cells = [f"{end['level']}: {number(end['estimate'], 3)} ({number(end['std_error'], 2)})" for end in ends]
        rows.append([f"{term} | {group}", part, str(len(own)), *cells])
    return Section(["Group effects", "part", "levels", "lowest (std. error)", "highest (std. error)"], rows)


def _heading(part: str) -> str:
    return f"{part.capitalize()} part"


def _shown_rows(summary: Summary) -> Iterator[list[Any]]:
    """Yield the rows that are printed, each with its heading in place of its part."""
    # pandas' groupby and itertuples would take several times as long as the rest.
    for at, (part, *rest) in compress(enumerate(summary.table.to_numpy().tolist()), ~summary.in_curve):
        yield [_CONSTANTS if part == "dispersion" and at >= summary.n_coefficients else _heading(part), *rest]


@public
@dataclass(frozen=True, repr=False, eq=False)
class SideBySide(Report):
    """Several summaries as the columns of one table, with the exports of a summary."""

    summaries: Mapping[str, Summary]

    @property
    def table(self) -> pd.DataFrame:
        """The summaries' tables under one another, with a ``model`` column."""
        tables = {name: summary.table for name, summary in self.summaries.items()}
        return pd.concat(tables, names=["model"]).reset_index(level=0).reset_index(drop=True)

    def _page(self) -> Page:
        headings = *map(_heading, ("mean", "zero", "dispersion")), _CONSTANTS, "Fit"
        cells: dict[str, dict[str, dict[str, str]]] = {heading: {} for heading in headings}
        for name, summary in self.summaries.items():
            for heading, term, estimate, _, _, _, low, high in _shown_rows(summary):
                interval = "" if isnan(low) else f" ({number(low, 3)}, {number(high, 3)})"
                cells[heading].setdefault(term, {})[name] = (number(estimate, 3) or "not estimable") + interval
            for part, term, df, _, p in summary.curve_tests:
                cells[_heading(part)].setdefault(term, {})[name] = f"df {_figure('df', df)}, p {p_value(p)}"
            for key in ("n", "loglik", "aic", "bic"):
                if not np.isnan(value := summary.statistics[key]):
                    cells["Fit"].setdefault(_STATISTIC_LABELS[key], {})[name] = _figure(key, value)
        rows = []
        for heading, terms in cells.items():
            if terms:
                rows.append([heading, *[""] * len(self.summaries)])
                for term, by_model in terms.items():
                    rows.append([f"  {term}", *(by_model.get(name, "") for name in self.summaries)])
        notes = [
            f"{name}: {summary.title}"
            + "".join(f"; {label}s in the {part} part" for part, label in summary.estimate_names.items())
            + "."
            for name, summary in self.summaries.items()
        ]
        level = next(iter(self.summaries.values())).level
        title = f"Estimates with {100 * level:g}% confidence intervals"
        return Page(title, [Section(["", *self.summaries], rows)], notes)
