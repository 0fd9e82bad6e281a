"""The 287 numbers printed in Cui (2009)."""

import json
from functools import cache

import pytest

import skzinb as sz
from tests.helpers import DATA, by_r_name, reference_model

PRINTED = json.loads((DATA / "printed_tables.json").read_text())
COEFFICIENT_COLUMNS = {"coef": "estimate", "se": "std_error", "statistic": "statistic", "p_value": "p_value"}


@cache
def fitted(name):
    model, X, y = reference_model(PRINTED["models"][name])
    return model.fit(X, y), X, y


def ours(name, quantity, term):
    model, X, y = fitted(name)
    summary = model.summary()
    if quantity in COEFFICIENT_COLUMNS:
        return by_r_name(summary.table, COEFFICIENT_COLUMNS[quantity])[term]
    if quantity.startswith("profile"):
        return by_r_name(sz.profile_intervals(model, X, y), "ci_low" if quantity.endswith("lower") else "ci_high")[term]
    if quantity.startswith("drop1"):
        column = quantity.removeprefix("drop1_")
        return sz.drop1(model, X, y, test="F").set_index("term").loc[term, "statistic" if column == "f" else column]
    if "cooks" in quantity:
        distance = sz.influence(model, X, y)["cooks_distance"]
        return distance[66] if quantity == "cooks_distance" else distance.index[distance > 0.1].item() + 1
    if quantity in X:
        return X[quantity][sz.influence(model, X, y)["cooks_distance"].idxmax()]
    return summary.statistics[{"f_df1": "f_df", "f_df2": "df_residual"}.get(quantity, quantity)]


def test_all_are_here():
    assert len(PRINTED["numbers"]) == 287


@pytest.mark.parametrize(
    "number", PRINTED["numbers"], ids=lambda n: f"{n['table']}-{n['model']}-{n['quantity']}-{n['term']}"
)
def test_number(number):
    assert ours(number["model"], number["quantity"], number["term"]) == pytest.approx(number["exact"], rel=1e-5, abs=0)
