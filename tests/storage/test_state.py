"""Today's stored state, through pickle, skops and files."""

import datetime
import enum
import io
import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skops import io as skops

import skzinb as sz
from tests.storage.cases import MODELS, outputs, rows

pytestmark = pytest.mark.filterwarnings("ignore::skzinb.exceptions.SkzinbWarning")
X, Y = rows()
CASES = MODELS | {
    "offsets": (sz.HurdleRegressor("g + offset(log(`t`))", "x", handle_unknown="average", prior="weak"), "count"),
    "stabilised levels": (sz.ZeroInflatedRegressor("x + many", family="poisson"), "count"),
}


def through_file(model, path):
    sz.save(model, path / "model.skzinb")
    return sz.load(path / "model.skzinb")


def classes_in(data):
    found = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(module)
            return super().find_class(module, name)

    Noting(io.BytesIO(data)).load()
    return found


@pytest.mark.parametrize("name", CASES)
def test_a_stored_model_gives_every_result_exactly(name, tmp_path):
    model, y = clone(CASES[name][0]).fit(X, Y[CASES[name][1]]), Y[CASES[name][1]]
    modules = classes_in(data := pickle.dumps(model))
    assert "skzinb" in modules
    assert not [module for module in modules if module.startswith(("skzinb.", "ast", "_ast", "pandas"))]
    loaded = pickle.loads(data) if name == "search" else through_file(model, tmp_path)
    assert repr(loaded) == repr(model)
    assert_equal(outputs(loaded, X, y), outputs(model, X, y))
    assert_array_equal(pickle.loads(data).predict(X), model.predict(X))


@pytest.mark.parametrize("name", ["terms", "step", "varying", "pipeline", "search"])
def test_skops_needs_to_trust_only_public_names(name):
    model = clone(CASES[name][0]).fit(X, Y[CASES[name][1]])
    unknown = skops.get_untrusted_types(data=(data := skops.dumps(model)))
    assert {kind.removeprefix("skzinb.") for kind in unknown if "skzinb" in kind} <= set(sz.__all__)
    assert_array_equal(skops.loads(data, trusted=unknown).predict(X), model.predict(X))


@pytest.mark.parametrize(
    "levels",
    [
        pd.date_range("2021-03-27", periods=3, tz="Europe/Oslo"),
        pd.date_range("2021-03-27", periods=3, unit="s"),
        pd.period_range("2020", periods=3, freq="Q"),
        pd.to_timedelta([1, 2, 3], "ns"),
        pd.interval_range(pd.Timestamp("2020"), periods=3),
        [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        [datetime.time(hour) for hour in (1, 2, 3)],
        [Decimal("0.1"), Decimal("0.25"), Decimal(3)],
        [(1, "a"), (1, "b"), (2, "a")],
        [b"a", b"\xff", b""],
        [2**70, "2", 2.5],
        ["array", "\ud7ff", "`"],
    ],
    ids=lambda levels: repr(levels[1]),
)
def test_levels_of_any_usual_type_keep_their_identity(levels, tmp_path):
    rows = pd.DataFrame({"g": pd.Series(list(levels) * 20), "x": X["x"][:60]})
    model = sz.CountGLMRegressor("x + C(g)").fit(rows, Y["events"][:60])
    loaded = through_file(model, tmp_path)
    assert_array_equal(loaded.predict(rows), model.predict(rows))
    assert_array_equal(loaded.coef_names_, model.coef_names_)
    assert not [module for module in classes_in(pickle.dumps(model)) if module.startswith("pandas")]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.text(min_size=1).filter(lambda name: "`" not in name and name != "x") | st.sampled_from(["_0", "class", "ﬁ"]))
def test_any_column_name_survives_inside_an_expression(name):
    rows = pd.DataFrame({name: X["t"][:20], "x": X["x"][:20]})
    features = sz.SplineFeatures(f"scale(log(`{name}`) * x) + `{name}`").fit(rows)
    assert_array_equal(pickle.loads(pickle.dumps(features)).transform(rows), features.transform(rows))


@pytest.mark.parametrize("seeding", [np.random.default_rng, np.random.RandomState, np.int64])
def test_options_and_settings_survive_fitted_or_not(seeding, tmp_path):
    options = {"cov_type": "bootstrap", "n_resamples": 10, "random_state": seeding(3), "knots": np.arange(3.0)}
    with sklearn.config_context(enable_metadata_routing=True):
        model = sz.CountGLMRegressor(X.columns[:2], **options).set_fit_request(sample_weight="w")
    model.note = {"by": ("a", 1)}
    loaded = through_file(model, tmp_path)
    assert (loaded.mean, loaded.note) == (["x", "z"], model.note)
    assert loaded.get_metadata_routing().fit.requests == {"sample_weight": "w"}
    assert_array_equal(*(one.fit(X, Y["count"]).covariance() for one in (loaded, model)))
    features = through_file(sz.SplineFeatures("x").set_output(transform="pandas").fit(X), tmp_path)
    assert list(features.transform(X)) == ["x"]


def test_options_that_changed_after_the_fit_do_not_change_it(tmp_path):
    model = sz.HurdleRegressor("x", exposure="t").fit(X, Y["count"]).set_params(family="poisson", exposure=None)
    assert_array_equal(through_file(model, tmp_path).predict(X), model.predict(X))


class Colour(enum.Enum):
    RED, BLUE = 1, 2


def test_what_save_cannot_store_is_named_and_the_old_file_stays(tmp_path, monkeypatch):
    path, y = tmp_path / "model.skzinb", Y["count"]
    sz.save(sz.CountGLMRegressor("x"), path)
    before, coloured = path.read_bytes(), X.assign(g=list(Colour) * 480)
    model = sz.CountGLMRegressor("C(g)").fit(coloured, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(coloured), model.predict(coloured))
    for refused, message in [
        (model, "Colour.* store the model with pickle"),
        (clone(CASES["search"][0]).fit(X, y), "best_estimator_"),
        (make_pipeline(StandardScaler(), model), "not a StandardScaler"),
    ]:
        with pytest.raises(ValueError, match=message):
            sz.save(refused, path)

    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space")

    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        sz.save(sz.CountGLMRegressor("z"), path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_a_damaged_file_is_refused_or_is_still_the_same_model(tmp_path):
    model, path = sz.HurdleRegressor("x + g").fit(X, Y["count"]), tmp_path / "model.skzinb"
    sz.save(model, path)
    whole, refused = path.read_bytes(), 0
    flipped = [whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :] for at in range(0, len(whole), 37)]
    for data in [b"", b"x,y\n1,2", pickle.dumps(model), whole[:100], whole[:-30], *flipped]:
        path.write_bytes(data)
        try:
            assert_array_equal(sz.load(path).predict(X[:9]), model.predict(X[:9]))
        except ValueError as error:
            assert "is damaged" in str(error)
            refused += 1
    assert refused > len(flipped) / 2


def rewritten(path, change):
    arrays = dict(np.load(path))
    change(stored := json.loads(arrays["skzinb"].tobytes()))
    with path.open("wb") as file:
        np.savez(file, **arrays | {"skzinb": np.frombuffer(json.dumps(stored).encode(), np.uint8)})
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(format_version=3, model=None), "newer skzinb, in format 3"),
        (lambda stored: stored.pop("format_version"), "is damaged"),
        (lambda stored: stored["model"].update({"class": "Popen"}), "is damaged"),
        (lambda stored: stored["model"]["state"]["record"]["fields"].pop("fit"), "is damaged"),
        (lambda stored: stored["model"]["state"]["record"].update(record="Popen"), "is damaged"),
    ],
)
def test_a_newer_or_altered_file_gets_a_clear_error(change, message, tmp_path):
    sz.save(sz.CountGLMRegressor("x").fit(X, Y["count"]), path := tmp_path / "model.skzinb")
    with pytest.raises(ValueError, match=message):
        sz.load(rewritten(path, change))


def test_a_newer_pickle_gets_a_clear_error():
    with pytest.raises(ValueError, match="Upgrade skzinb"):
        sz.GLMRegressor().__setstate__(sz.GLMRegressor().__getstate__() | {"format_version": 3})
