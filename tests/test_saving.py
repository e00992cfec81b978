"""Saved estimators. The files in saved/ are never rewritten: they must always load."""

import gzip
import io
import pickle
from functools import cached_property, partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from estimators import DATES, ESTIMATORS, FRAME, TARGET, fresh, go_on
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import FunctionTransformer

import skhedge
from skhedge._saving import CODECS, _class
from skhedge.losses import FunctionLoss
from skhedge.pipeline import make_online_pipeline
from skhedge.portfolio import Fee, UniversalPortfolio, backtest
from skhedge.spaces import Ball, Box, ImplicitSpace, MappedSpace, SparseSimplex

SAVED = Path(__file__).parent / "saved"
MORE = {  # the ways of holding a density that two columns do not reach
    "mixture": skhedge.ContinuumHedge(Ball([0] * 4, 1), accuracy=0.1),
    "walkers": skhedge.ContinuumHedge(SparseSimplex(4, 2), accuracy=0.1),
}
NAMES = [*ESTIMATORS, *MORE]


def table(name, rounds):
    frame = FRAME.assign(c=FRAME["a"] % 3, d=2.0) if name in MORE else FRAME
    return frame[rounds], TARGET[rounds]


def started(name):
    model = MORE[name].set_params(random_state=0) if name in MORE else fresh(name)
    return model.fit(*table(name, slice(12)))


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.partition(".")[0] not in ("numpy", "builtins", "datetime"):
            assert module.startswith("skhedge")
            assert "._" not in f"{module}.{name}"
        return super().find_class(module, name)


@pytest.mark.parametrize("name", NAMES)
def test_only_public_names_are_saved_and_the_copy_resumes_exactly(name, tmp_path):
    model, rest = started(name), table(name, slice(12, None))
    joblib.dump(model, path := tmp_path / "model")
    copies = [
        PublicOnly(io.BytesIO(pickle.dumps(model))).load(),
        joblib.load(path, mmap_mode="r"),
    ]
    expected = go_on(model, *rest)
    for copy in copies:
        assert_array_equal(go_on(copy, *rest), expected)


@pytest.mark.parametrize("name", NAMES)
def test_format_1_loads_and_resumes(name):
    with gzip.open(SAVED / "1" / f"{name}.pickle.gz") as file:
        model, expected = pickle.load(file)
    assert list(model.feature_names_in_[:2]) == ["a", "b"]
    assert_allclose(go_on(model, *table(name, slice(12, 15))), expected, atol=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_what_is_saved_has_not_changed_without_a_new_format(name):
    def layout(model):
        _, *parts = model.__getstate__()["parts"]
        return set(vars(model)) | {
            (kind, field)
            for kind, *contents in parts
            if kind not in CODECS and kind != "class"
            for field in contents[0]
            if not isinstance(getattr(_class(kind), field, None), cached_property)
        }

    folder = SAVED / str(started(name).__getstate__()["format"])
    with gzip.open(folder / f"{name}.pickle.gz") as file:
        assert layout(started(name)) <= layout(pickle.load(file)[0])


def test_a_newer_format_is_refused():
    state = started("exact").__getstate__() | {"format": 99, "parts": None}
    with pytest.raises(pickle.UnpicklingError, match=r"format 99.*Upgrade skhedge"):
        skhedge.ContinuumHedge().__setstate__(state)


def test_lambdas_are_saved_for_one_version_of_python():
    centre, square = np.array([0.5, 0.5]), Box([0, 0], [1, 1])
    for learner in [
        skhedge.ContinuumHedge(
            ImplicitSpace(lambda s: s[:, 0] < centre[0], square),
            loss=lambda s, X: np.sin(X @ s.T),
            prior=partial(lambda s, power: s[:, 1] ** power, power=2),
            rate=lambda t: 1 / t,
        ),
        skhedge.BanditHedge(MappedSpace(lambda u: u**2, square), loss="linear"),
        UniversalPortfolio(
            fee=Fee(function=lambda trades: np.abs(trades).sum(-1) / 99)
        ),
    ]:
        copy = pickle.loads(pickle.dumps(learner.fit(FRAME[:6])))
        assert_array_equal(copy.play(FRAME[6:12]), learner.play(FRAME[6:12]))
        with pytest.raises(pickle.UnpicklingError, match=r"Python 3\.1, and"):
            copy.__setstate__(learner.__getstate__() | {"python": (3, 1)})


@pytest.mark.parametrize(
    "index",
    [
        DATES.tz_convert("Europe/Paris").rename("day"),
        DATES.tz_localize(None).as_unit("s"),
        pd.period_range("2024-01", periods=24, freq="M"),
        pd.Index(DATES.date),
        pd.Index([f"week {i}" for i in range(24)]),
        pd.Index(range(24), "Int64"),
        pd.MultiIndex.from_arrays([range(24), DATES]),
    ],
)
def test_an_index_comes_back_whole(index):
    frame, target = FRAME.set_axis(index), TARGET.set_axis(index)
    model = pickle.loads(pickle.dumps(fresh("aggregator").fit(frame[:9], target[:9])))
    history = model.partial_fit(frame[9:], target[9:]).weights_history_
    assert history.index.equals(index)
    assert (history.index.dtype, history.index.names) == (index.dtype, index.names)


def test_a_backtest_is_saved_whole():
    result = backtest(UniversalPortfolio(), prices=FRAME)
    assert pickle.loads(pickle.dumps(result)).best_wealth.equals(result.best_wealth)


def test_a_transformer_may_hold_a_lambda():
    steps = FunctionTransformer(lambda x: -x), skhedge.OnlineGradientDescent()
    pipeline = make_online_pipeline(*steps).fit(FRAME[:6])
    copy = pickle.loads(pickle.dumps(pipeline))
    assert_array_equal(copy.play(FRAME[6:]), pipeline.play(FRAME[6:]))


AIM = 0.25


class Miss:
    def __call__(self, s):
        return s[:, 0] - AIM


def test_a_snapshot_of_an_object_stays_one(monkeypatch):
    loss = FunctionLoss(Miss())
    monkeypatch.setitem(globals(), "AIM", 9)
    assert pickle.loads(pickle.dumps(loss))([[1]]) == [0.75]


def test_snapshots_hold_attributes_and_serve_other_calls():
    def scaled(s, t=0):
        return s[:, 0] * data[t] * scaled.sign

    data, losses = {0: 1, 1: 2}, []
    for scaled.sign in (1, -1):
        losses.append(FunctionLoss([scaled, lambda s: scaled(s, 1)]))
    assert [loss([[1]]).ravel().tolist() for loss in losses] == [[1, 2], [-1, -2]]


if __name__ == "__main__":  # write the files that a new format lacks
    for name in NAMES:
        model = started(name)
        path = SAVED / str(model.__getstate__()["format"]) / f"{name}.pickle.gz"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            expected = go_on(
                pickle.loads(pickle.dumps(model)), *table(name, slice(12, 15))
            )
            path.write_bytes(gzip.compress(pickle.dumps((model, expected)), mtime=0))
