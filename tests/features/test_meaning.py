"""A value means the same in every container."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skzinb as sz

RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 12, 400)
X = pd.DataFrame({"x": RNG.normal(size=400), "o": pd.Categorical.from_codes(CODES % 3, ["low", "mid", "high"], True)})
Y = RNG.poisson(np.exp(1 + 0.3 * X["x"] + RNG.normal(0, 0.6, 12)[CODES]))
DAYS = pd.Series(pd.Timestamp("2020") + pd.to_timedelta(CODES, "D"))
LABELS = {
    "integers": CODES,
    "dictionary": pd.Categorical(CODES),
    "nanoseconds": DAYS.astype("M8[ns]"),
    "seconds": DAYS.astype("M8[s]"),
    "dates": DAYS.dt.date,
    "zoned": DAYS.dt.tz_localize("Asia/Tokyo"),
    "durations": (DAYS - DAYS.min()).astype("m8[ns]"),
}


def poisson(*arguments, **options):
    return sz.CountGLMRegressor(*arguments, family="poisson", **options)


def containers(frame):
    table = pa.table(frame)
    return table, table.to_pandas(types_mapper=pd.ArrowDtype), pa.concat_tables([table[:7], table[7:]])


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("options", [{"mean": "x", "random_intercept": "g"}, {"mean": "x + C(g)"}], ids=str)
def test_groups_and_levels_keep_their_identity(name, options):
    frame = X.assign(g=LABELS[name])
    model = poisson(**options).fit(frame, Y)
    for other in (*containers(frame), *[pl.from_pandas(frame)] * (name != "dictionary")):
        assert_allclose(model.predict(other), model.predict(frame))
        assert_array_equal(poisson(**options).fit(other, Y).coef_names_, model.coef_names_)


def test_a_day_is_one_group_in_any_unit():
    frames = [X.assign(g=LABELS[name]) for name in ("nanoseconds", "seconds", "dates")]
    for model in (poisson("x", random_intercept="g").fit(frame, Y) for frame in frames):
        assert_allclose([model.predict(frame) for frame in frames], [model.predict(frames[0])] * 3)
    assert_array_equal(sz.SplineFeatures("I(g > '2020-01-05')").fit_transform(frames[0])[:, 0], CODES > 4)


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (CODES, CODES.astype(str)),
        (pd.Series(CODES).map("{:03}".format), CODES),
        (CODES.astype(float), CODES.astype(str)),
        (DAYS, DAYS.dt.strftime("%Y-%m-%d")),
        (DAYS, DAYS.dt.tz_localize("Asia/Tokyo")),
        (CODES / 10 + 0.01, (CODES / 10 + 0.01).astype(np.float32)),
        (CODES / 10, [Decimal(int(code)) / 10 for code in CODES]),
    ],
)
def test_a_label_that_matches_only_in_another_type_is_refused(trained, new):
    frame = X.assign(g=trained, t=np.arange(400) % 7)
    for model in (
        poisson("x", random_intercept="g"),
        poisson("C(g)", handle_unknown="average"),
        sz.VaryingCoefficientRegressor("x", time="t", subject="g"),
    ):
        with pytest.raises(ValueError, match="type that it had then"):
            model.fit(frame, Y).predict(frame.assign(g=new))


def test_a_group_that_is_really_new_is_no_error():
    model = poisson("x", random_intercept="g").fit(X.assign(g=CODES), Y)
    assert_allclose(*(model.predict(X.assign(g=new)) for new in (99, "new")))


def test_an_order_survives_every_container_and_new_rows_of_text(tmp_path):
    dd.from_pandas(X.assign(y=Y).sort_values("o", ignore_index=True), 3).to_parquet(tmp_path)
    parquet, enum = (
        dd.read_parquet(tmp_path),
        pl.from_pandas(X.astype({"o": str})).cast({"o": pl.Enum(X["o"].cat.categories)}),
    )
    for formula in ("o", "I(o >= 'mid')", "I('mid' <= o)"):
        expected = poisson("o" if formula == "o" else "above").fit(X.assign(above=X["o"] >= "mid"), Y).coef_
        for data in ((X, Y), (enum, Y), (parquet, parquet["y"]), *((other, Y) for other in containers(X))):
            assert_allclose((model := poisson(formula).fit(*data)).coef_, expected)
        assert_allclose(model.predict(X.astype({"o": str})), model.predict(X))
    with pytest.raises(ValueError, match="Did you mean 'mid'"):
        poisson("I(o > 'midd')").fit(X, Y)
    with pytest.raises(ValueError, match="as_ordered"):
        poisson("I(o > 'mid')").fit(X.assign(o=X["o"].cat.as_unordered()), Y)


def test_masked_values_are_missing():
    mask, columns, model = np.arange(400) < 3, X[["x"]].to_numpy(), poisson()
    masked = [np.ma.array(values, mask=mask) for values in (columns, Y, np.ones(400, int))]
    for arguments in ((masked[0], Y), (columns, masked[1]), (columns, Y, masked[2])):
        with pytest.raises(ValueError, match=r"is missing \(NaN\) in 3 rows"):
            model.fit(*arguments)
    assert_allclose(model.fit(*masked[:2], ~mask).coef_, poisson().fit(columns[3:], Y[3:]).coef_)
    assert set(sz.fit_many(model, columns, masked[1][:, None])["status"]) == {"invalid"}


@pytest.mark.parametrize(
    "options",
    [{"random_intercept": "g"}, {"cov_type": "cluster", "cluster": "g"}, {"cov_type": "survey", "strata": "g"}],
    ids=str,
)
def test_other_groups_are_not_the_training_rows(options):
    model, order = poisson("x", **options).fit(frame := X.assign(g=CODES), Y), RNG.permutation(400)
    assert_allclose(
        *(sz.drop1(model, *data)["statistic"] for data in ((frame, Y), (frame.iloc[order], Y[order]))), 1e-5
    )
    with pytest.raises(ValueError, match="not the rows"):
        sz.drop1(model, X.assign(g=CODES[order]), Y)
    with pytest.raises(ValueError, match=r"no \w+ column 'g'"):
        sz.drop1(model, X, Y)


def test_long_identifiers_stay_apart_beside_a_missing_one():
    frame = X.assign(g=pd.array([None, *(2**60 + CODES[1:])], "Int64"), w=np.arange(400) > 0)
    for rows in (frame, pl.from_pandas(frame), *containers(frame)):
        assert len(poisson("x", random_intercept="g", weights="w").fit(rows, Y).random_effects_) == 12
