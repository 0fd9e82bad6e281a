import io
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import skzinb as sz
from skzinb._report import sampling

X, y = sz.datasets.make_caries(random_state=0)
NAME = "<script>$a_b$ & 5% | \\x{*}"


def test_ratios_and_explanations():
    model = sz.ZINBMarginalRegressor("hygiene + spline(sugar)", "age_group").fit(X, y)
    plain, ratios = model.summary(level=0.9), model.summary(level=0.9, exponentiate=True)
    assert list(plain.table) == ["part", "term", "estimate", "std_error", "statistic", "p_value", "ci_low", "ci_high"]
    columns = ["estimate", "ci_low", "ci_high"]
    assert_allclose(ratios.table[columns][:-1], np.exp(plain.table[columns][:-1]))
    assert_allclose(
        plain.table["ci_high"][:-1], (plain.table["estimate"] + 1.644853627 * plain.table["std_error"])[:-1], atol=1e-6
    )
    assert ratios.table["estimate"].iloc[-1] == model.dispersion_
    for words in ("rate ratio", "odds ratio", "probability of a structural zero", "mu + alpha mu^2", "spline(sugar)"):
        assert words in " ".join(str(ratios).split())


def test_only_an_overdispersed_poisson_is_told_so():
    model = sz.CountGLMRegressor("hygiene", family="poisson")
    assert "family='negbin'" in str(model.fit(X, y).summary())
    assert "overdispersed" not in str(model.fit(X, np.random.default_rng(0).poisson(2, len(y))).summary())


def test_what_is_not_estimable_is_marked():
    with pytest.warns(sz.BoundaryWarning, match="'employed', 'twin'") as caught:
        summary = sz.CountGLMRegressor("hygiene + employed + twin").fit(X.assign(twin=2 * X["employed"]), y).summary()
    assert caught[0].filename == __file__
    assert summary.table["estimate"].isna().tolist() == [False, False, True, True, False]
    assert "not estimable" in summary.to_text()


@pytest.mark.parametrize("together", [False, True])
def test_users_text_stays_text(together):
    model = sz.CountGLMRegressor([NAME]).fit(X.rename(columns={"hygiene": NAME}), y)
    report = (
        sz.side_by_side({NAME: model, "other": sz.HurdleRegressor("sugar").fit(X, y)}) if together else model.summary()
    )
    assert NAME in report.to_text()
    assert NAME in [(cell.text or "").strip() for cell in ElementTree.fromstring(report._repr_html_()).iter("td")]
    assert r"&lt;script&gt;\$a\_b\$ &amp; 5% \| \\x{\*}" in report.to_markdown()
    assert r"\textless{}script\textgreater{}\$a\_b\$ \& 5\% \textbar{} \textbackslash{}x\{{*}\}" in report.to_latex()


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(sampling, "_PATIENCE", 0)
    sz.CountGLMRegressor("hygiene", cov_type="bootstrap", n_resamples=20).fit(X, y)
    assert ("Resampling" in stream.getvalue()) == terminal
