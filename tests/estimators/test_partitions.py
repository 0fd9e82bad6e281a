import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import skzinb as sz

X, y = sz.datasets.make_caries(3000, random_state=0)
# Sorted, so that no partition has all the levels or the whole range.
DATA = X.assign(y=y, amount=y + 0.5, school=np.arange(3000) % 40, hours=np.arange(3000) % 3 + 1.0).sort_values(
    ["age_group", "sugar"], ignore_index=True
)
FORMULA = "scale(hygiene) + I(hours + 1e5) + spline(sugar, by=age_group, n_knots=3)"


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as own,
    ):
        yield own


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(DATA, npartitions=4).to_parquet(folder)
    return dd.read_parquet(folder)


@pytest.mark.parametrize(
    "model",
    [
        sz.ZINBMarginalRegressor(FORMULA, "hygiene", cov_type="cluster", cluster="school", exposure="hours"),
        sz.HurdleRegressor(FORMULA, cov_type="HC3"),
        sz.CountGLMRegressor("s(sugar) + C(employed)", weights="hours"),
        sz.GLMRegressor(FORMULA, family="gamma", link="log"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_partitions_give_the_fit_in_memory(client, frame, model):
    response = "amount" if model.family == "gamma" else "y"
    ours, expected = clone(model).fit(frame, frame[response]), clone(model).fit(DATA, DATA[response])
    tolerance = 1e-2 if "s(sugar)" in model.mean else 1e-6
    pd.testing.assert_frame_equal(ours.summary().table, expected.summary().table, rtol=tolerance, atol=tolerance)
    assert_allclose(ours.predict(frame).compute(), expected.predict(DATA), rtol=tolerance)
    assert ours.score(frame, frame[response]) == pytest.approx(expected.score(DATA, DATA[response]), rel=tolerance)


def test_a_pass_reads_only_the_columns_of_the_model():
    asked = set()

    def read(rows, columns=None):
        asked.update(columns or DATA.columns)
        return DATA.iloc[rows][columns or DATA.columns]

    frame = dd.from_map(read, [slice(0, 1000), slice(1000, None)], meta=DATA[:0])
    with dask.config.set(scheduler="synchronous"):
        sz.CountGLMRegressor("spline(sugar, by=age_group)", exposure="hours").fit(frame, frame["y"])
    assert asked == {"sugar", "age_group", "hours", "y"}


def test_clusters_join_across_partitions_that_store_a_category_differently():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(9000) % 20, "unit": rng.integers(60, size=9000), "y": rng.poisson(2, 9000)})
    frame = dd.from_map(lambda rows: data.iloc[rows], [slice(0, 500), slice(500, None)], meta=data[:0])
    model = sz.CountGLMRegressor("C(g)", family="poisson", cov_type="cluster", cluster="unit")
    with dask.config.set(scheduler="synchronous"):
        ours = clone(model).fit(frame, frame["y"]).covariance()
    assert_allclose(ours, model.fit(data, data["y"]).covariance(), rtol=1e-5)


def test_weights_and_empty_partitions(frame):
    model, rows = sz.CountGLMRegressor("spline(sugar)"), frame[frame["age_group"] == "2-3"]
    local = rows.compute()
    assert clone(model).fit(rows, rows["y"], rows["hours"]).loglik_ == pytest.approx(
        model.fit(local, local["y"], local["hours"]).loglik_
    )


@pytest.mark.parametrize("options", [{"cov_type": "bootstrap"}, {"random_intercept": "school"}])
def test_what_cannot_run_on_partitions_says_so(frame, options):
    with pytest.raises(ValueError, match="cannot run on Dask partitions"):
        sz.CountGLMRegressor("hygiene", **options).fit(frame, frame["y"])


def test_other_functions_ask_for_rows_in_memory(frame):
    with pytest.raises(ValueError, match=r"compute\(\)"):
        sz.curve(sz.CountGLMRegressor("hygiene").fit(X, y), frame, "hygiene")


def test_searches_and_bootstraps_through_joblib(client):
    def run(n_jobs):
        model = sz.CountGLMRegressor("spline(sugar, by=age_group)")
        search = GridSearchCV(
            model, {"n_knots": [2, 3]}, scoring=sz.neg_aic_scorer, cv=sz.InSample(), n_jobs=n_jobs
        ).fit(X, y)
        return sz.curve_equality_test(
            search, X, y, "sugar", n_resamples=130, random_state=0, n_jobs=n_jobs
        ).null_distribution

    with joblib.parallel_config(backend="dask"):
        distributed = run(2)
    assert_array_equal(distributed, run(None))


def test_a_fit_survives_the_loss_of_a_worker(client, frame, tmp_path):
    def die_once(part):
        import os

        with open(tmp_path / "passes", "ab") as log:
            log.write(b".")
        if (tmp_path / "passes").stat().st_size >= 14 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return part

    fragile, model = frame.map_partitions(die_once, meta=frame._meta), sz.CountGLMRegressor("hygiene + age_group")
    assert_allclose(clone(model).fit(fragile, fragile["y"]).coef_, model.fit(DATA, DATA["y"]).coef_, rtol=1e-6)
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize(
    "mix",
    [
        lambda frame: frame.set_index("school"),
        lambda frame: frame.shuffle("school"),
        lambda frame: frame.sort_values("school"),
        lambda frame: frame.merge(
            dd.from_pandas(pd.DataFrame({"school": range(40), "k": 1}), 3), on="school", broadcast=False
        ),
    ],
)
@pytest.mark.parametrize("method", ["disk", "p2p"])
def test_no_shuffle_parts_y_from_its_rows(mix, method, client):
    model = sz.CountGLMRegressor("hygiene + sugar", family="poisson").fit(DATA, DATA["y"])
    scheduler = "threads" if method == "disk" else client
    with dask.config.set({"dataframe.shuffle.method": method}, scheduler=scheduler, num_workers=4):
        frame = mix(dd.from_pandas(DATA, 4))
        assert_allclose([model.score(frame, frame["y"]) for _ in range(2)], model.score(DATA, DATA["y"]))


def test_a_lazy_prediction_is_of_the_model_as_it_was(frame):
    model = sz.CountGLMRegressor("hygiene").fit(DATA, DATA["y"])
    lazy, expected = model.predict(frame), model.predict(DATA)
    model.set_params(mean="sugar").fit(DATA, DATA["y"])
    assert_allclose(lazy.compute(), expected)


def test_a_survey_counts_the_units_of_partitions_without_weight():
    data = DATA.assign(w=DATA["hours"] * (DATA.index >= 1000), unit=DATA.index // 300, stratum=DATA.index % 3)
    model, frame = (
        sz.CountGLMRegressor("hygiene", cov_type="survey", weights="w", cluster="unit", strata="stratum"),
        dd.from_pandas(data, 3),
    )
    assert_allclose(model.fit(frame, frame["y"]).covariance(), model.fit(data, data["y"]).covariance(), 1e-5)


def test_a_response_that_only_shares_a_predictor_s_name_is_no_leak(frame):
    model = sz.GLMRegressor("hours")
    assert_allclose(model.fit(frame, frame["hours"] ** 2).coef_, model.fit(DATA, DATA["hours"] ** 2).coef_)
