"""Pickles that commit 65f4419 wrote open whole, and keep their meaning."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import skzinb as sz
from skzinb._features.matching import recode
from skzinb._features.values import labels_of
from tests.helpers import DATA
from tests.storage.cases import MODELS, outputs, rows

pytestmark = pytest.mark.filterwarnings(
    "ignore::skzinb.exceptions.SkzinbWarning",
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
    "error::DeprecationWarning:skzinb",
)
X, Y = rows()


@pytest.fixture(scope="module")
def stored():
    return pickle.loads((DATA / "version-1.pkl").read_bytes())


@pytest.mark.parametrize("name", MODELS)
def test_every_result_is_the_one_that_was_stored(stored, name):
    model, column, expected = stored["models"][name]
    found = outputs(model, X, Y[column])
    assert found.keys() == expected.keys()
    assert found.pop("summary") == expected["summary"]
    if name == "terms":
        # x enters only through a threshold. Its slope of 0 is now reported as the jump there.
        assert (found.pop("effects")[0, 0] > 0, expected["effects"][0, 0]) == (True, 0)
    for key, values in found.items():
        # A prediction that rests on a diverged coefficient no longer has an interval.
        known = ~np.isnan(values) if key == "interval" and "Separation" in expected["summary"] else ...
        assert_allclose(values[known], expected[key][known], rtol=2e-6, atol=1e-7, err_msg=key)


@pytest.mark.parametrize("name", MODELS)
def test_a_clone_refits_to_the_same_model_and_today_s_format_keeps_it(stored, name):
    model, column, expected = stored["models"][name]
    new = X[:30].assign(site=np.arange(30) * 2)
    assert_allclose(clone(model).fit(X, Y[column]).predict(new), expected["predict"], rtol=1e-4, atol=1e-7)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(new), model.predict(new))


def test_all_the_models_are_checked(stored):
    assert list(stored["models"]) == list(MODELS)


def test_an_unfitted_hurdle_keeps_its_exposure_out_of_the_zero_part(stored):
    model = stored["unfitted"]
    assert (model.prior, model.exposure_parts) == (None, "mean")
    assert_allclose(clone(model).fit(X, Y["count"]).zero_coef_, stored["models"]["hurdle"][2]["zero_coef_"], atol=1e-7)


def test_features_and_distributions(stored):
    features, columns, names = stored["features"]
    assert_allclose(features.transform(X[:20]), columns, atol=1e-12)
    assert_allclose(clone(features).fit(X).transform(X[:20]), columns, atol=1e-12)
    assert features.get_feature_names_out().tolist() == names
    for distribution, mass, draws in stored["distributions"]:
        assert isinstance(distribution, sz.CountDistribution)
        assert_allclose(distribution.pmf(np.arange(4)[:, None]), mass)
        assert_array_equal(distribution.rvs(random_state=0), draws)


@pytest.mark.skipif(int(pd.__version__.split(".")[0]) < 3, reason="the frames are those of pandas 3")
def test_summaries_and_tests(stored):
    for result, text in pickle.loads(stored["results"]).values():
        assert result.to_text() == text


@pytest.mark.parametrize("name", ["models-0.1.pkl", "models-0.1-levels.pkl", "models-0.1-pairs.pkl"])
def test_models_stored_by_the_first_release_still_open(name):
    stored = pickle.loads((DATA / name).read_bytes())
    X = sz.datasets.load_nmes()[:20].assign(site=np.arange(20))
    for model, predictions, errors in stored:
        assert_allclose(model.predict(X), predictions, rtol=1e-9)
        assert_allclose(model.summary().table["std_error"], np.array(errors), rtol=1e-9)


def test_a_survey_keeps_r_s_degrees_of_freedom(stored):
    model, column, expected = stored["models"]["survey"]
    assert_allclose(clone(model).fit(X, Y[column]).summary().table["p_value"], expected["table"][:, 3], rtol=1e-4)


def test_dates_that_were_stored_as_nanoseconds_still_match():
    days = pd.Series(pd.date_range("2020", periods=3, unit="ns"))
    assert recode(labels_of(days), days.to_numpy().tolist()[::-1]).tolist() == [2, 1, 0]
