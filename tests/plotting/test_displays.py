import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose

import skzinb as sz
from skzinb import plotting

HOSTILE = r"_$\undefined{$ cost"
X, y = sz.datasets.make_caries(random_state=0)
X, y = X.assign(age_group=X["age_group"].replace("4-5", HOSTILE)), y.rename(HOSTILE)
MODEL = sz.ZINBMarginalRegressor("hygiene + spline(sugar, by=age_group)", "hygiene", n_knots=2).fit(X, y)
DRAW = {
    "curves": lambda ax: plotting.CurveDisplay.from_estimator(MODEL, X, "sugar", ax=ax),
    "ratio": lambda ax: plotting.CurveDisplay.from_estimator(
        MODEL, X, "sugar", difference=True, scale="response", ax=ax
    ),
    "forest": lambda ax: plotting.ForestDisplay.from_estimator(MODEL, ax=ax),
    "rootogram": lambda ax: plotting.RootogramDisplay.from_estimator(MODEL, X, y, ax=ax),
    "histogram": lambda ax: plotting.HistogramDisplay.from_estimator({HOSTILE: MODEL}, X, y, ax=ax),
    "variance": lambda ax: plotting.MeanVarianceDisplay.from_estimator(MODEL, X, y, ax=ax),
}


@pytest.mark.parametrize("name", DRAW)
def test_real_names_are_drawn_as_text_on_the_given_axes(name):
    ax = plt.subplots()[1]
    display = DRAW[name](ax)
    display.figure_.savefig(io.BytesIO())
    assert display.ax_ is ax
    assert any(HOSTILE in text.get_text().replace(r"\$", "$") for text in ax.findobj(Text))


def test_the_rootogram_hangs_the_observed_from_the_expected():
    bar = DRAW["rootogram"](None).ax_.patches[1]
    assert_allclose(
        [bar.get_height() ** 2, (bar.get_y() + bar.get_height()) ** 2],
        [(y == 1).sum(), MODEL.predict_distribution(X).pmf(1).sum()],
    )


def test_the_envelope_holds_a_right_model_and_not_a_wrong_one():
    poisson = sz.CountGLMRegressor("hygiene", family="poisson").fit(X, y)
    right, wrong = (
        plotting.QuantileResidualDisplay.from_estimator(own, X, y).data.eval("low < residual < high").mean()
        for own in (MODEL, poisson)
    )
    assert right > 0.9 > 0.3 > wrong


def test_residual_panels():
    display = plotting.DiagnosticsDisplay.from_estimator(MODEL, X, y)
    assert_allclose(display.ax_[1, 1].collections[0].get_offsets()[:, 0], sz.influence(MODEL, X, y)["leverage"])
    half = plotting.HalfNormalDisplay.from_estimator(MODEL, X, y, kind="cooks_distance")
    assert half.ax_.texts[0].get_text() == str(sz.influence(MODEL, X, y)["cooks_distance"].idxmax())


def test_the_null_distribution_marks_the_statistic():
    result = sz.curve_equality_test(MODEL, X, y, "sugar", n_resamples=50, random_state=0)
    ax = plotting.NullDistributionDisplay.from_result(result).ax_
    assert (sum(bar.get_height() for bar in ax.patches), ax.lines[0].get_xdata()[0]) == (50, result.statistic)


def test_coefficient_functions_and_their_path():
    data = sz.datasets.make_varying_coefficient(random_state=0)
    model = sz.VaryingCoefficientRegressor("x1 + x2 + x5 + x8", "z1 + z2", "t", "subject").fit(*data)
    labels = [
        text.get_text() for text in plotting.RegularizationPathDisplay.from_estimator(model).ax_.get_legend().texts
    ]
    assert set(labels) == {*model.selected_, "Dropped terms", "Chosen λ"}
    (line,) = plotting.CurveDisplay.from_estimator(model, data[0], "t", terms="z2").ax_.lines
    assert np.median(np.abs(line.get_ydata() - 8 * line.get_xdata() * (1 - line.get_xdata()))) < 0.2


@pytest.mark.parametrize(
    ("link", "scale", "label"),
    [
        ("logit", "link", "Log odds of visits = 0"),
        ("probit", "link", "Probit of visits = 0"),
        ("cloglog", "response", "Probability of visits > 0"),
    ],
)
def test_a_zero_part_is_labelled_by_its_link(link, scale, label):
    rows, visits = sz.datasets.load_nmes(return_X_y=True)
    model = sz.HurdleRegressor("age", zero_link=link).fit(rows, visits)
    display = sz.plotting.CurveDisplay.from_estimator(model, rows, "age", part="zero", scale=scale)
    assert display.ax_.get_ylabel() == label


def test_the_surface_shows_the_predictions_and_is_blank_far_from_the_rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((800, 2)), columns=["east", HOSTILE]).loc[lambda d: d.sum(axis=1) < 1]
    model = sz.CountGLMRegressor(f"te(east, `{HOSTILE}`)", family="poisson").fit(
        rows, rng.poisson(1 + 9 * rows["east"])
    )
    display = plotting.SurfaceDisplay.from_estimator(model, rows, list(rows), scale="response")
    display.figure_.savefig(io.BytesIO())
    shown = display.data.dropna()
    assert 0.5 < len(shown) / len(display.data) < 0.7
    assert_allclose(shown["estimate"], model.predict(shown[list(rows)]))


@pytest.mark.parametrize("part", ["mean", "zero"])
def test_the_path_of_each_part_marks_its_chosen_strength(part):
    model = sz.HurdleRegressor("hygiene + sugar + age_group", penalty="lasso", lam="ebic").fit(X, y)
    display = plotting.RegularizationPathDisplay.from_estimator(model, part=part)
    display.figure_.savefig(io.BytesIO())
    chosen = model.lam_ if part == "mean" else model.zero_lam_
    assert any(np.array_equal(line.get_xdata(), [chosen] * 2) for line in display.ax_.lines)
