"""Tables as users have them give the result of a clean array, or a clear error."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from estimators import DATES, ESTIMATORS, FRAME, TARGET, X, Y, fresh, go_on
from numpy.testing import assert_allclose, assert_array_equal

from skhedge import ContinuumHedge, OnlineGradientDescent
from skhedge.losses import LinearLoss, Squared, TableLoss
from skhedge.metrics import neg_regret_scorer, regret_curve
from skhedge.portfolio import UniversalPortfolio, backtest
from skhedge.spaces import Box


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def typed(dtype):
    return FRAME.astype(dtype), TARGET.astype(dtype)


def dated(index):
    return FRAME.set_axis(index), TARGET.set_axis(index)


FORMS = {
    "dates": (FRAME, TARGET),
    "periods": dated(pd.period_range("2024-01", periods=24, freq="M")),
    "plain dates": dated(DATES.date),
    "dates as text": dated(DATES.strftime("%Y-%m-%d")),
    "labels": dated([f"week {i}" for i in range(24)]),
    "nullable floats": typed("Float64"),
    "nullable integers": typed("Int64"),
    "integers": typed("int16"),
    "float32": typed("float32"),
    "mixed": (FRAME.astype({"a": "uint8", "b": object}), TARGET.astype(bool)),
    "polars": (pl.DataFrame(X, ["a", "b"]).cast({"a": pl.Int32}), pl.Series(Y)),
    "lists": (X.tolist(), Y.tolist()),
    "read-only": (read_only(X), read_only(Y)),
    "strided": (np.asfortranarray(X.repeat(2, 1))[:, ::2], Y.repeat(3)[::3]),
    "big-endian": (X.astype(">f8"), Y.astype(">f4")),
}


def outcome(name, X, y):
    return go_on(fresh(name).fit(X[:12], y[:12]), X[12:], y[12:])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_form_gives_the_same_result(name):
    expected = outcome(name, X, Y)
    for form, table in FORMS.items():
        assert_array_equal(outcome(name, *table), expected, form)


@pytest.mark.parametrize("form", FORMS)
def test_functions_take_every_form(form):
    def results(X, y):
        learner = OnlineGradientDescent(loss="squared")
        return [
            *regret_curve(learner, X, y)["regret"],
            neg_regret_scorer(learner, X, y),
            *backtest(UniversalPortfolio(random_state=0), prices=X).wealth,
            *Squared()(X, y)([1, 2]).ravel(),
            *LinearLoss(X, y)([1, 2]).ravel(),
            *Box([0, 0], [3, 3]).project(X).ravel(),
        ]

    assert results(*FORMS[form]) == results(X, Y)


@pytest.mark.parametrize("name", sorted(ESTIMATORS.keys() - {"relatives"}))
def test_rows_may_come_as_series(name):
    by_row, whole = (fresh(name).fit(FRAME[:12], TARGET[:12]) for _ in range(2))
    for date, row in FRAME[12:20].iterrows():
        by_row.partial_fit(row, TARGET[date])
    whole.partial_fit(FRAME[12:20], TARGET[12:20])
    rest = FRAME[20:], TARGET[20:]
    assert_allclose(go_on(by_row, *rest), go_on(whole, *rest), atol=1e-6)


def test_a_dated_series_is_one_column():
    played = ContinuumHedge(Box(0, 1), random_state=0).play(FRAME["a"])
    assert_array_equal(played, ContinuumHedge(Box(0, 1), random_state=0).play(X[:, :1]))
    assert played.index.equals(DATES)


def with_cell(value, dtype=object):
    frame = FRAME[12:].astype(dtype)
    frame.iloc[3, 1] = value
    return frame, TARGET[12:]


PLACE = r"row 3 \(2024-01-16.*\), column 1 \('b'\)"
FAULTS = {
    "order": (FRAME[12:][["b", "a"]], TARGET[12:], "column 0 is 'b', but was 'a'"),
    "rows": ([row[::-1] for _, row in FRAME[12:].iterrows()], Y[12:], "but was 'a'"),
    "text": (*with_cell("1,5"), f"'1,5'.*{PLACE}"),
    "infinity": (*with_cell(np.inf, float), f"infinity at {PLACE}"),
    "NaN": (*with_cell(np.nan, float), f"NaN at {PLACE}"),
    "NA": (*with_cell(pd.NA, "Int64"), f"NaN at {PLACE}"),
    "date column": (FRAME[12:].assign(b=DATES[12:]), TARGET[12:], r"Column 1 \('b'\)"),
    "backwards": (FRAME[:11:-1], TARGET[:11:-1], "Row 1 of X is dated 2024-01-23"),
    "repeated": (FRAME.iloc[[12, 12]], TARGET.iloc[[12, 12]], "Row 1 of X is dated"),
    "seen": (FRAME[11:], TARGET[11:], "starts on 2024-01-12.*learnt already"),
    "misaligned": (FRAME[12:], TARGET[:12], "row 0 is 2024-01-01.* but 2024-01-13"),
    "NaN in y": (FRAME[12:], TARGET[12:].shift(), "y contains NaN|y\\[0\\] is.*nan"),
}
UNORDERED = {"backwards", "repeated", "seen"}
MEANINGFUL = {  # missing prices and experts; a regression's rows need no order
    "aggregator": {"NaN", "NA", "NaN in y"},
    "portfolio": {"NaN", "NA"},
    "pipeline": {"NaN", "NA"},
    "relatives": {"NaN", "NA"},
    "regressor": UNORDERED,
    "classifier": UNORDERED,
}
TAKE_NO_Y = {"regularized", "newton", "ensemble", "search", "portfolio", "relatives"}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_fault_is_named_and_changes_nothing(name):
    model = fresh(name).fit(FRAME[:12], TARGET[:12])
    excused = MEANINGFUL.get(name, set())
    if name in TAKE_NO_Y:
        excused = excused | {"misaligned", "NaN in y"}
    for fault in sorted(FAULTS.keys() - excused):
        *table, cause = FAULTS[fault]
        with pytest.raises(ValueError, match=cause):
            go_on(model, *table)
    assert_array_equal(go_on(model, FRAME[12:], TARGET[12:]), outcome(name, X, Y))


@pytest.mark.parametrize(
    "build",
    [
        Squared(),
        LinearLoss,
        lambda X, y: TableLoss(lambda s, X, y: X @ s.T - y[:, None], X, y),
    ],
)
@pytest.mark.parametrize("fault", ["misaligned", "NaN", "NA", "text", "backwards"])
def test_loss_objects_check_their_tables_too(build, fault):
    *table, cause = FAULTS[fault]
    with pytest.raises(ValueError, match=cause.replace("X", r"\w+")):
        build(*table)


def test_a_loss_object_brings_its_column_names():
    learner = OnlineGradientDescent().fit(LinearLoss(FRAME)[:5])
    with pytest.raises(ValueError, match="column 0 is 'b', but was 'a'"):
        learner.partial_fit(LinearLoss(FRAME[["b", "a"]]))


def test_rows_that_are_dated_as_text_agree_with_their_frame():
    days = ["2024-01-30", "2024-01-31", "2024-02-01"]
    frame = pd.DataFrame([[0.1, 0.2], [0.3, 0.1], [0.2, 0.5]], days, ["a", "b"])
    learner = OnlineGradientDescent().fit(frame[:1]).partial_fit(frame.iloc[1])
    with pytest.raises(ValueError, match="have been learnt already"):
        learner.partial_fit(frame[1:])
    with pytest.raises(ValueError, match="column 0 is 'b'"):
        learner.partial_fit(frame[["b", "a"]].iloc[2])
    assert learner.play(frame.iloc[2]).index.tolist() == days[2:]
