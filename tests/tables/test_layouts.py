"""Tables as people and spreadsheets save them, read by a plain ``read_csv``."""

import io

import numpy as np
import pandas as pd
import pytest
from estimators import ESTIMATORS, fresh, go_on
from numpy.testing import assert_array_equal

from skhedge import OnlineGradientDescent
from skhedge.linear_model import OnlineRegressor

DAYS = pd.bdate_range("2023-12-20", periods=24, name="Date")
FRAME = pd.DataFrame(
    np.random.default_rng(0).uniform(0.5, 2, (24, 2)), DAYS, ["a", "b"]
)
Y = np.arange(24.0) % 2
UNDATED = FRAME.reset_index(drop=True)
ORDERED = sorted(ESTIMATORS.keys() - {"regressor", "classifier"})
FORMATS = [
    *("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%m/%d/%y", "%d-%m-%y", "%y/%m/%d"),
    *("%Y/%m/%d", "%Y%m%d", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a %d/%m/%Y"),
    *("%m/%d/%Y %I:%M %p", "%Y-%m-%dT%H:%M:%S+01:00", "%A, %B %d, %Y"),
]
MONTHS = pd.period_range("2023-06", periods=24, freq="M")
INDEXES = {
    **{spelling: DAYS.strftime(spelling) for spelling in FORMATS},
    **{spelling: MONTHS.strftime(spelling) for spelling in ("%b-%y", "%Y-%m", "%m/%Y")},
    "first of each month": MONTHS.strftime("01/%m/%Y"),
    "quarters": pd.period_range("2020", periods=24, freq="Q").astype(str),
    "20240102": DAYS.strftime("%Y%m%d").astype(int),
    "202401": MONTHS.strftime("%Y%m").astype(int),
    "serials": pd.Index(45000 + np.arange(24), name="Date"),
    "Unix times": pd.Index(1_700_006_400 + 86_400 * np.arange(24)),
    "time zones": DAYS.strftime("%d %b %Y 4:00 PM EST"),
    "years": pd.Index(2000 + np.arange(24), name="Year"),
    "categories": pd.CategoricalIndex(DAYS.strftime("%m/%d/%Y")),
    "second level": pd.MultiIndex.from_product([["x"], DAYS.strftime("%m/%d/%Y")]),
    "days and hours": pd.MultiIndex.from_product([DAYS[:3], range(8)]),
}


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.mark.parametrize("spelling", INDEXES)
def test_dates_must_rise_in_any_spelling(spelling):
    frame = FRAME.set_axis(INDEXES[spelling])
    expected = OnlineGradientDescent().play(FRAME.to_numpy())
    for size in (24, 5, 1):
        learner = OnlineGradientDescent()
        parts = [learner.play(frame.iloc[t : t + size]) for t in range(0, 24, size)]
        assert pd.concat(parts).to_numpy() == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"Row [18] of X is dated"):
        OnlineGradientDescent().fit(frame.iloc[::-1])
    with pytest.raises(ValueError, match="learnt already"):
        OnlineGradientDescent().fit(frame.iloc[:14]).partial_fit(frame.iloc[6:])


@pytest.mark.parametrize("name", ORDERED)
def test_every_estimator_checks_the_order_of_spelled_dates(name):
    for spelling in ("%m/%d/%Y", "20240102", "second level"):
        with pytest.raises(ValueError, match="dates must rise"):
            fresh(name).fit(FRAME.set_axis(INDEXES[spelling]).iloc[::-1], Y)
    with pytest.raises(ValueError, match="the day or the month comes first"):
        fresh(name).fit(FRAME[:2].set_axis(["01/02/2024", "02/01/2024"]), Y[:2])
    with pytest.raises(ValueError, match=r"Column 2 \('day'\).* holds dates"):
        fresh(name).fit(UNDATED.assign(day=INDEXES["20240102"]), Y)


def test_dates_that_fit_either_convention_are_not_learnt_twice():
    frame = FRAME[:5].set_axis([f"01/0{day}/2024" for day in range(2, 7)])
    learner = OnlineGradientDescent().fit(frame)
    with pytest.raises(ValueError, match="learnt already"):
        learner.partial_fit(frame)


def with_sums(frame, label):
    return pd.concat([frame[:-1], frame[:-1].sum().to_frame(label).T])


EUROPEAN = FRAME.to_csv(sep=";", decimal=",")
REFUSED = [
    (
        read(FRAME[:-1].to_csv() + "All,1,1\n", index_col=0),
        "'All', which is not a date",
    ),
    (with_sums(FRAME, "Summe"), "'Summe', which is not a date"),
    (with_sums(UNDATED, 23), "row 23, holds totals"),
    (UNDATED.rename({23: "Average"}), "row 23, holds totals"),
    (read(UNDATED.to_csv()), "'Unnamed: 0'.* row numbers"),
    (read(UNDATED[::-1].to_csv()), "'Unnamed: 0'.* row numbers"),
    (UNDATED.reset_index(), "'index'.* row numbers"),
    (
        read(FRAME.to_csv().replace("\n", ",\n"), index_col=0),
        "separator ends each line",
    ),
    (read(FRAME.to_csv(sep=";"), index_col=0), "no columns.* semicolons"),
    (read(FRAME.to_csv(sep=";")), "no columns.* semicolons"),
    (read(FRAME.to_csv(sep="\t")), "no columns.* tabs"),
    (read(EUROPEAN), "no columns.* semicolons"),
    (FRAME[[]], "no columns"),
]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_what_saving_adds_is_named(name):
    for table, cause in REFUSED:
        with pytest.raises(ValueError, match=cause) as error:
            fresh(name).fit(table, Y)
        assert "no columns" not in cause or "date" not in str(error.value).lower()


@pytest.mark.parametrize(
    "table",
    [
        UNDATED.sample(frac=1, random_state=0),
        UNDATED.set_axis([f"May {i}" for i in range(24, 0, -1)]),
        UNDATED.set_axis([f"1.2.{i % 7}" for i in range(24)]),
        UNDATED.set_axis([f"{year}-{year - 1999}" for year in range(2012, 2036)]),
        UNDATED.set_axis(["Unnamed: 1", "index"], axis=1),
        UNDATED[["a"]].set_axis(["price; net"], axis=1),
        UNDATED.assign(year=np.arange(2000, 2024), t=np.arange(24)),
        pd.DataFrame([[1, 0], [0, 1], [1, 1]]),
        pd.DataFrame([[0, 0]] * 9),
    ],
)
def test_tables_that_only_look_odd_pass(table):
    learner, twin = OnlineGradientDescent(), OnlineGradientDescent()
    assert_array_equal(learner.play(table), twin.play(table.to_numpy()))


def test_a_regression_takes_dates_in_any_order():
    frame = FRAME.set_axis(INDEXES["%m/%d/%Y"])[::-1]
    assert_array_equal(
        go_on(OnlineRegressor(), frame, Y),
        go_on(OnlineRegressor(), frame.to_numpy(), Y),
    )
