"""Saved estimators. The files in saved/ are never rewritten: they must always load."""

import copy
import gzip
import io
import pickle
import sys
from functools import partial
from pathlib import Path

import joblib
import numba
import numpy as np
import pandas as pd
import pytest
from estimators import DATES, FRAME, TARGET, fresh, go_on
from numpy.testing import assert_allclose, assert_array_equal
from saved_cases import CASES, readings
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import FunctionTransformer

import skhedge
from skhedge._saving import Saved
from skhedge.losses import Squared
from skhedge.pipeline import make_online_pipeline
from skhedge.portfolio import Fee, UniversalPortfolio, backtest
from skhedge.spaces import Ball, Box, ImplicitSpace, MappedSpace, Simplex

SAVED = Path(__file__).parents[1] / "saved"
FOLDER = SAVED / "1-with-readings"
# Functions load only in the Python that saved them, so those cases are there twice.
FILES = sorted([*FOLDER.iterdir(), *(SAVED / "1-python-3.15").iterdir()])


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not (module.startswith("skhedge") and "._" in f"{module}.{name}")
        assert not module.startswith("pandas")
        return super().find_class(module, name)


def saved_with(model, **entries):
    """A pickle in which each of our objects has these entries in its state."""

    class Writer(pickle.Pickler):
        def reducer_override(self, value):
            if not isinstance(value, Saved):
                return NotImplemented
            create, arguments, state, *rest = value.__reduce_ex__(4)
            return create, arguments, state | entries, *rest

    Writer(file := io.BytesIO()).dump(model)
    return file.getvalue()


def in_another_build(model):
    """A copy, as if every private name had changed since it was saved."""
    return pickle.loads(saved_with(model, build="other", working_state=(b"lost", [])))


def assert_same(got, expected, case, later=False):
    """Only what is integrated on new nodes may differ, and by its stated accuracy."""
    assert got.keys() == expected.keys()
    for name, value in expected.items():
        if name == "parameters":  # a later release may have more
            assert set(got[name]) >= set(value)
        elif isinstance(value, list):
            assert got[name] == value, name
        elif name == "best_action_" and case is CASES["lambdas"]:
            continue  # all points between two medians tie; their regret is compared
        elif case.on_nodes and name == "mean_":
            assert_allclose(got[name], value, atol=0.02, err_msg=name)
        elif case.on_nodes and later:
            if name != "next":  # draws follow the nodes
                assert_allclose(got[name], value, rtol=0.02, atol=0.01, err_msg=name)
        else:
            atol = 1e-3 if name in ("best_action_", "best_weights_") else 1e-7
            assert_allclose(got[name], value, rtol=1e-6, atol=atol, err_msg=name)


@pytest.mark.parametrize("name", CASES)
def test_only_public_names_are_saved_and_a_copy_resumes_exactly(name, tmp_path):
    model = CASES[name].started()
    joblib.dump(model, path := tmp_path / "model")
    copies = [
        PublicOnly(io.BytesIO(pickle.dumps(model))).load(),
        joblib.load(path, mmap_mode="r"),
        copy.deepcopy(model),
    ]
    expected = CASES[name].later(model)
    for one in copies:
        np.testing.assert_equal(CASES[name].later(one), expected)


@pytest.mark.parametrize("name", CASES)
def test_another_build_resumes_from_the_record(name):
    case = CASES[name]
    loaded = in_another_build(model := case.started())
    assert_same(readings(loaded), readings(model), case)
    assert_same(case.later(loaded), case.later(model), case, later=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}/{p.name}")
def test_saved_files_open_whole_and_go_on(path):
    case = CASES[path.name.removesuffix(".pickle.gz")]
    with gzip.open(path) as file:
        python, pickled, now, later = pickle.load(file)
    if case.has_functions and python != sys.version_info[:2]:
        with pytest.raises(pickle.UnpicklingError, match=r"Python 3\.\d+, and loads"):
            pickle.loads(pickled)
        return
    model = pickle.loads(pickled)
    if isinstance(model, skhedge.BanditHedge):
        return  # it goes on by today's method; see the next test
    assert_same(readings(model), now, case)
    assert_same(case.later(pickle.loads(pickle.dumps(model))), later, case, later=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["bandit", "bandit-union", "bandit-open"])
def test_a_bandit_of_format_1_learns_its_log_anew(name):
    with gzip.open(FOLDER / f"{name}.pickle.gz") as file:
        _, pickled, now, later = pickle.load(file)
    model, case = pickle.loads(pickled), CASES[name]
    estimates = {"mean_", "learning_rate_"}
    if name == "bandit-open":  # its 300 losses were (price - 4)²
        estimates.add("best_action_")
        assert_allclose([model.best_action_, model.mean_], 4, atol=0.3)
    kept = now.keys() - estimates
    got = readings(model)
    assert_same({key: got[key] for key in kept}, {key: now[key] for key in kept}, case)
    assert case.later(model)["n_rounds_"] == later["n_rounds_"]


@pytest.mark.parametrize("path", sorted(SAVED.glob("1/*")), ids=lambda path: path.name)
def test_the_files_that_came_with_format_1_go_on(path):
    with gzip.open(path) as file:
        model, expected = pickle.load(file)
    frame = FRAME.assign(c=FRAME["a"] % 3, d=2.0)[model.feature_names_in_]
    actions = go_on(model, frame[12:15], TARGET[12:15])
    if path.name.startswith(("cells", "dual", "mixture", "walkers", "bandit")):
        assert model.n_rounds_ == 15  # draws follow the nodes or cells, which are new
    else:
        assert_allclose(actions, expected, atol=1e-5)


@pytest.mark.parametrize("n_dims", [1, 2, 3, 6])
def test_new_nodes_keep_a_narrow_mode_that_is_about_to_win(n_dims):
    def wells(s, X):
        near, far = (np.sum((s - centre) ** 2, axis=1) for centre in (0.21, 0.83))
        widths = 0.002 * n_dims**2
        return -X * np.exp(-near / widths) - (1 - X) * np.exp(-far / widths)

    cube, X = Box([0] * n_dims, [1] * n_dims), np.repeat([[1.0], [0.0]], 300, axis=0)
    model = skhedge.ContinuumHedge(cube, loss=wells, theta=3, random_state=0)
    loaded = in_another_build(model.fit(X[:560]))
    assert_allclose(loaded.mean_, model.mean_, atol=0.005)
    for one in (model, loaded):
        one.partial_fit(np.zeros((200, 1)))
    assert_allclose(loaded.mean_, 0.83, atol=0.01)
    assert loaded.regret_ == pytest.approx(model.regret_, rel=0.01)


def test_a_concentrated_portfolio_is_rebuilt():
    X = np.random.default_rng(0).lognormal(np.linspace(0, 0.02, 20), 0.3, (2000, 20))
    model = UniversalPortfolio(random_state=0).fit(X[:1500])
    loaded = in_another_build(model)
    assert_allclose(loaded.mean_, model.mean_, atol=0.004)
    wealths = [one.partial_fit(X[1500:]).cumulative_loss_ for one in (loaded, model)]
    assert wealths[0] == pytest.approx(wealths[1], abs=0.05)


def test_rounds_are_saved_once():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    model = skhedge.ContinuumHedge(loss="absolute", theta=1).fit(X, X[:, 0])
    # Six numbers a round: the row, the target, its time, baseline and range.
    assert len(pickle.dumps(model)) < 1.3 * 6 * 8 * len(X)


def test_a_changed_parameter_can_still_be_set_back():
    model = fresh("descent").fit(FRAME, TARGET).set_params(discount=0.5)
    loaded = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="discount changed"):
        loaded.sample()
    assert_array_equal(*(m.set_params(discount=0.9).mean_ for m in (loaded, model)))


def test_a_prior_and_a_rate_stay_as_they_were_at_the_start():
    power = 1
    model = skhedge.ContinuumHedge(
        Box(0, 1), prior=lambda s: s[:, 0] ** power, rate=lambda t: power
    ).fit([[0.0]])
    power = 5
    loaded = in_another_build(model)
    assert (*loaded.mean_, loaded.learning_rate_) == pytest.approx((2 / 3, 1))


def test_a_compiled_loss_is_saved_for_one_version_of_python():
    loss = numba.njit(lambda s: (s[:, 0] - 0.25) ** 2)
    model = skhedge.OnlineGradientDescent(Box(0, 1)).fit([loss])
    assert pickle.loads(pickle.dumps(model)).regret_ == pytest.approx(0.0625)
    with pytest.raises(pickle.UnpicklingError, match=r"Python 3\.1, and"):
        pickle.loads(saved_with(model, python=(3, 1)))


def test_a_library_function_loads_on_any_python():
    space = ImplicitSpace(Ball([0, 0], 1).contains, Box([0, 0], [1, 1]))
    space = pickle.loads(saved_with(space, python=(3, 1)))
    assert space.volume == pytest.approx(np.pi / 4, rel=1e-3)


def test_a_function_may_refer_to_its_own_learner():
    model = skhedge.CoverHedge(Box(0, 1), rate=lambda t: model.discount / t)
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.set_params(discount=0.5).rate(2) == 0.25


def test_limits_by_ticker_are_saved_without_pandas():
    model = UniversalPortfolio(upper=pd.Series({"a": 0.7})).fit(FRAME)
    loaded = PublicOnly(io.BytesIO(pickle.dumps(model))).load()
    pd.testing.assert_series_equal(loaded.upper, model.upper)
    assert loaded.sample()[0, 0] <= 0.7


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_works(protocol):
    values = [Simplex(3, upper=0.5), Squared(), Fee(0.1, fixed=0.01)]
    assert pickle.loads(pickle.dumps(values, protocol)) == values


def test_a_newer_format_is_refused():
    state = fresh("exact").__getstate__() | {"format": 99}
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
        loaded = pickle.loads(pickle.dumps(learner.fit(FRAME[:6])))
        assert_array_equal(loaded.play(FRAME[6:12]), learner.play(FRAME[6:12]))
        with pytest.raises(pickle.UnpicklingError, match=r"Python 3\.1, and"):
            pickle.loads(saved_with(learner, python=(3, 1)))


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
    nested = make_column_transformer(
        (FunctionTransformer(lambda x: -x, feature_names_out="one-to-one"), ["a", "b"])
    )
    steps = nested, skhedge.OnlineGradientDescent()
    pipeline = make_online_pipeline(*steps, warm_up=1).fit(FRAME[:6])
    loaded = pickle.loads(pickle.dumps(pipeline))
    assert_array_equal(loaded.play(FRAME[6:]), pipeline.play(FRAME[6:]))
