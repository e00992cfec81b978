"""Add assets to a learner in mid-stream, by learning its past again with them."""

from typing import Any

import numpy as np

from skhedge._driver.rounds import row_reader
from skhedge._driver.rows import row_format
from skhedge._driver.state import State
from skhedge._regret.record import RegretRecord
from skhedge._tables import Labels, with_columns


def with_new_assets(
    learner: Any, state: State, new: Labels, places: list[int]
) -> State:
    """The state that `learner` would have, had the `new` columns been NaN so far.

    The old columns are at `places`. The learner's cumulative loss stays what it was.
    """
    link = row_reader(learner._loss)
    n_assets = new.n_features_in_
    losses_of, _, holds_relatives, _ = row_format(link.__class__)

    def refusal(reason: str) -> ValueError:
        names = [name for j, name in enumerate(new.columns or ()) if j not in places]
        return ValueError(
            f"X has {n_assets} features, but {type(learner).__name__} is expecting "
            f"{len(places)} features as input. It cannot add {names}: {reason}. Drop "
            "the new columns, or call fit on a table that has them all."
        )

    if learner._space is not None:
        raise refusal("the space that it was given fixes the columns")
    if not holds_relatives:
        raise refusal('only assets can be added, as under loss="log_wealth"')
    kind = losses_of(link, np.ones((1, len(places))), None).kind
    total = state.sums.total or getattr(state.strategy, "total", None)
    stored = total.stored_losses if total else []
    past = [loss.rows[0] for loss in stored if loss.kind == kind]
    if sum(map(len, past)) < state.strategy.n_rounds:
        raise refusal(
            "that takes every past row, but it has track_regret=False or has learnt "
            "from other losses"
        )
    X = np.vstack(past)
    X = with_columns(X, places, n_assets, X.mean(axis=1, keepdims=True))
    wide: State = learner._start_on_columns(new).after([losses_of(link, X, None)])
    sums, paid = wide.sums, state.sums.loss
    gain = sums.loss - paid if np.isfinite([sums.loss, paid]).all() else 0.0
    return wide.replace(
        labels=state.labels and state.labels.widened(new),
        regret_record=RegretRecord(sums._replace(loss=paid, gain=sums.gain + gain)),
    )
