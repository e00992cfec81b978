"""Take the records out of files in format 1, which held private objects as they were.

Its state is ``{"format": 1, "python": (3, 11), "parts": [...]}``. Each part is a list:
its kind, and then its contents. There, a tuple ``(i,)`` stands for part i, and anything
else for itself. Part 0 is the object. The kind of a private class is its bare name.

Parts are read only when a record needs them, so the old working state never is. The
names in quotes below are those of the files, and do not follow the code.
"""

from collections.abc import Callable
from inspect import signature
from itertools import groupby
from pkgutil import resolve_name
from types import MethodType
from typing import Any

import numpy as np

from skhedge._numerics import pickling
from skhedge._saving import frames
from skhedge._saving.packing import holds_bytecode, in_memory, is_code, require_python

Record = dict[str, Any]

_CONTAINERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "dict": lambda *items: dict(zip(items[::2], items[1::2])),
    "objects": lambda places, *items: np.fromiter(items, object, len(items))[places],
    "masked": np.ma.MaskedArray,
    "method": lambda owner, f: (
        getattr(owner, f) if isinstance(f, str) else MethodType(f, owner)
    ),
    "index": frames.join_index,
    "date": frames.JOINS["date"],
}
_NOW_PUBLIC = {"_NetLoss": "skhedge.losses.NetWealthLoss"}


def read(state: Record, cls: type, rebuild: Callable[[Record], Any]) -> Record:
    """The attributes and record of an instance of `cls`, as `describe` gives them."""
    file = _File(state, cls, rebuild)
    return _description(cls, _Old(file, cls, state["parts"][0][1]))


class _File:
    def __init__(
        self, state: Record, cls: type, rebuild: Callable[[Record], Any]
    ) -> None:
        self.parts, self.python = state["parts"], state["python"]
        self.cls, self.rebuild = cls, rebuild
        self.made: dict[int, Any] = {}

    def value(self, item: Any) -> Any:
        """What an item stands for. An object of a private class stays an `_Old`."""
        if not isinstance(item, tuple):
            if is_code(item):  # a function that numba compiled was left to pickle
                require_python(self.python, self.cls)
            return in_memory(item)
        if isinstance(at := item[0], list):  # a tuple of the user's own class
            return at[0]
        if at not in self.made:
            self.made[at] = self._part(*self.parts[at])
        return self.made[at]

    def _part(self, kind: Any, *contents: Any) -> Any:
        if kind == "class":
            return contents[0]
        if kind == "function":
            if holds_bytecode(contents[0]):
                require_python(self.python, self.cls)
            return pickling.load(*map(self.value, contents))
        if kind == "method" and type(self.value(contents[0])).__name__ == "SqrtLogRate":
            return self.value(contents[0])  # its __call__ was copied as if a user's
        if kind in _CONTAINERS:
            return _CONTAINERS[kind](*map(self.value, contents))
        old = _Old(self, kind, contents[0])
        if kind == "_RegretScorer":
            return resolve_name("skhedge.metrics.make_regret_scorer")(**old.others())
        if isinstance(kind, type) and not hasattr(kind, "__setstate__"):  # a dataclass
            return kind(**old.others())
        if isinstance(kind, type):
            return self.rebuild(_description(kind, old))
        if kind in _NOW_PUBLIC:
            return self.rebuild(_description(resolve_name(_NOW_PUBLIC[kind]), old))
        return old


class _Old:
    """The attributes of an object in the file. Those left at a default are absent."""

    def __init__(self, file: _File, kind: Any, fields: Record) -> None:
        self.file, self.kind, self.fields = file, kind, fields

    def __getitem__(self, name: str) -> Any:
        return self.file.value(self.fields[name])

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.fields else default

    def others(self, dropped: str = "") -> Record:
        """All attributes but those named in `dropped`."""
        return {name: self[name] for name in self.fields if name not in dropped.split()}


def _description(cls: type, old: _Old) -> Record:
    bases = [
        base.__name__ for base in cls.__mro__ if base.__module__.startswith("skhedge")
    ]
    read_record, dropped = next(
        (_READERS[b] for b in bases if b in _READERS), _NO_RECORD
    )
    if "ContinuumSpace" in bases:
        dropped += " " + _GEOMETRY
    return {"class": cls, "attributes": old.others(dropped), "record": read_record(old)}


def _labels(old: _Old | None) -> Record | None:
    if old is None:
        return None
    return {
        "n_features": old["n_features_in_"],
        "columns": old["columns"],
        "dates": old["dates"],
    }


def _snapshot(old: _Old | None) -> Any:
    return None if old is None else old["_function"]


# Spaces


def _simplex(old: _Old) -> Record:
    lower, upper = old["_limits"]
    return {"n_dims": len(lower), "lower": lower, "upper": upper}


def _sparse_simplex(old: _Old) -> Record:
    rules, hull = old["_rules"], old.file.parts[old.fields["_hull"][0]]
    own = {"max_active": rules["most"], **{k: rules[k] for k in ("buy_in", "A", "b")}}
    return _simplex(_Old(old.file, *hull)) | own


def _polytope(old: _Old) -> Record:
    A, b = old["_given"]
    frame = old["_own_frame"]
    slabs = tuple(frame["slabs"][name] for name in ("normals", "low", "high"))
    own = {"A": A, "b": b, "bounds": old["_bounds"], "tolerance": old["_slack"]}
    return own | frame.others("slabs") | {"slabs": slabs}


def _union(old: _Old) -> Record:
    def owners(piece: _Old) -> list[Any]:
        """The spaces whose methods are the tests of a piece."""
        parts = old.file.parts
        _, *methods = parts[piece.fields["tests"][0]]
        return [old.file.value(parts[at][1]) for (at,) in methods]

    pieces = [
        {"body": p["body"], "holes": p["holes"], "within": owners(p)}
        for p in old["_pieces"]
    ]
    return {"members": old["_members"], "pieces": pieces}


# Losses


def _loss(old: _Old, *row_names: str) -> Record:
    return {
        **dict(zip(row_names, old["_rows"])),
        "n_dims": old.get("n_dims"),
        "is_one_round": old["_single"],
        "labels": _labels(old.get("_labels")),
    }


def _functions(old: _Old) -> Record:
    def runs(functions: np.ndarray) -> list[tuple[Any, int]]:
        return [(_snapshot(f), len(list(run))) for f, run in groupby(functions)]

    functions, lipschitz, fingerprints, gradients, *table = old["_rows"]
    return _loss(old) | {
        "functions": runs(functions),
        "gradients": runs(gradients),
        "lipschitz": lipschitz,
        "convex": old["_convex"],
        "table": table,
        "probes": old.get("_probes"),
        "fingerprints": fingerprints,
    }


def _sum(old: _Old) -> Record:
    def rounds(chunk: _Old) -> Record:
        kind, fields = old.file.parts[chunk.fields["loss"][0]]
        cls = resolve_name(_NOW_PUBLIC[kind]) if kind in _NOW_PUBLIC else kind
        return chunk.others("loss") | {
            "loss": _description(cls, _Old(old.file, kind, fields))
        }

    # The keys of the history name private classes, and follow from the rounds anyway.
    _, *keys_and_chunks = old.file.parts[old["_history"].fields["kinds"][0]]
    return {
        "n_rounds": old["n_rounds"],
        "probes": old["_probes"],
        "quadratic": old["row"],
        "rounds": [
            rounds(c)
            for chunks in keys_and_chunks[1::2]
            for c in old.file.value(chunks)
        ],
        "sum_of_ranges": old["_size"],
    }


# Learners


def _given(**snapshots: _Old | None) -> Record:
    return {name: _snapshot(old) for name, old in snapshots.items() if old is not None}


def _density(old: _Old) -> Record:
    setting = old["setting"]
    record = {
        "losses": _sum(old["total"]),
        "n_rounds": old["total"]["n_rounds"],
        "rate_memory": None,
        "scale": old["scale"],
        "functions": _given(rate=setting["rate"]["_function"], prior=setting["prior"]),
        "sticky_action": old.get("held"),
        "sticky_block": old.get("stride", 1),
    }
    if old.kind == "FiniteDensity":
        record |= {
            "points": old["points"],
            "totals": old["_totals"],
            "weights": old["_weights"],
        }
    if nodes := old.get("nodes"):
        modes = [nodes["points"][np.argsort(nodes["totals"])[:32]]]
        if nodes.kind == "Cells":
            modes.append(nodes["_places"][nodes["_keys"][:, 0] < 0])
        if nodes.kind == "Mixture":
            modes.append(nodes["points"][len(nodes["_owners"]) :])
        record |= {
            "modes": np.vstack(modes),
            "nodes": None,
            "guide_rate": old.get("_guide"),
        }
    return record


def _point(old: _Old) -> Record:
    return {
        "n_rounds": old["total"]["n_rounds"],
        "rate_memory": None,
        "scale": old.get("scale", 0.0),
        "functions": _given(rate=old.get("rate") and old["rate"]["_function"]),
        "action": old["point"],
        "sum_of_actions": old["_sum"],
        "objective": old.get("led") and _sum(old["led"]),
        "sum_of_gradients": old.get("gradients"),
        "sums": old.get("_sums"),
        "active_set": None,
        # It goes on as it began: in the user's units, with no clipping and no limit.
        "units": np.empty(0),
        "means": np.empty(0),
        "clipping": np.array([np.inf, 2.0]),
        "least_penalty": 0.0,
        "mixability": 0.0,
    }


def _ensemble(old: _Old) -> Record:
    weights = _density(old["hedge"])
    members = zip(old["learners"], old["states"])
    return {
        "functions": weights["functions"],
        "weights": weights,
        "members": [{"learner": one, "state": _state(state)} for one, state in members],
    }


def _bandit(old: _Old) -> Record:
    ledger = old["ledger"]
    # Its log has the columns: the loss less a centre, the propensity, the clock, and z.
    logged = np.delete(old["_log"]["_buffer"], 2, axis=1)
    logged[:, 0] += old["_levels"][0]
    return {
        "n_rounds": old.get("n_rounds", 0),
        "policy": None,
        "observations": np.vstack([logged, old["_first"]]),
        "sticky_draw": None,
        "narrowed_draw": None,
        "sticky_hold": -1,
        "pending": {
            "draws": ledger["_journal"]["_buffer"],
            "n_answered": ledger.get("n_rounds", 0),
            "n_after_last_answer": ledger["_behind"],
            "steps": ledger["ticks"],
            "rounding": ledger["_way"],
        },
    }


def _state(old: _Old) -> Record:
    rule = old["strategy"]
    total = rule.get("total") or rule["_total"]
    if rule.kind == "_Mixture":
        record = _ensemble(rule)
        seed = rule["hedge"]["setting"]["seed"]
    elif rule.kind == "Bandit":
        record = _bandit(rule)
        seed = rule["_seed"]
    elif "setting" in rule.fields:
        record = _density(rule)
        seed = rule["setting"]["seed"]
    else:
        record = _point(rule)
        seed = rule.get("_seed", 0)
    return {
        "space": old["space"],
        "seed": seed,
        "is_fitted": old.get("fitted", False),
        "labels": _labels(old.get("labels")),
        "regret": {
            "losses": _sum(total["_plain"] or total),
            "loss": old.get("loss", 0.0),
            "offsets": old.get("offsets", 0.0),
            "gain_of_mean": old.get("saved", 0.0),
        },
        "n_calls": old.get("n_calls", 0),
        "rule": record,
    }


def _learner(old: _Old) -> Record:
    if (state := old.get("_state")) is None:
        return {}
    kinds = signature(old.kind).parameters.values()
    names = [p.name for p in kinds if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    names = [name for name in names if name in old.fields]  # not those added since
    at_start = {
        k: was
        for k, was in zip(names, state["parameters"])
        if not _is_same(was, old[k])
    }
    return _state(state) | {"parameters_at_start": at_start}


def _is_same(was: Any, now: Any) -> bool:
    if isinstance(was, np.ndarray):  # joblib writes an array each time that it meets it
        return np.array_equal(was, now)
    return was is now or (type(was) in (int, float, str) and was == now)


# Other estimators


def _aggregator(old: _Old) -> Record:
    def block(old: _Old, n_outcomes: int | None) -> Record:
        outcomes = old["notes"][:, :n_outcomes]
        return {"experts": old["X"], "outcomes": outcomes, **old.others("X notes")}

    if (progress := old.get("_progress")) is None:
        return {}
    return progress["bank"].others() | {
        "clipping": np.full((2, 2), [np.inf, 2.0]),  # none, as it began
        "settings": progress["parameters"],
        "labels": _labels(progress["labels"]),
        "n_rounds": progress["n_rounds"],
        "waiting": progress["waiting"] and block(progress["waiting"], None),
        "history": [block(one, 2) for one in progress["blocks"]],
    }


def _linear_model(old: _Old) -> Record:
    return {
        "labels": _labels(old.get("_seen")),
        "target_origin": old.get("_level", 0.0),
        "means": None,
        "moments": None,
    }


def _pipeline(old: _Old) -> Record:
    if (now := old.get("_now")) is None:
        return {}
    return {"steps": now[0], "labels": _labels(now[1])}


# What any space may have worked out and kept.
_GEOMETRY = (
    "_boxes _charts _frame _inner_radius _is_listed _loose_pieces _middle _normals "
    "_pieces _probes _span _supports _vertices"
)
_LOSS = "_rows _single _labels _closed_form _convex _analytic _kinked "
_NO_RECORD: tuple[Callable[[_Old], Record], str] = (lambda old: {}), ""

# For each public class: how to read its record, and the attributes that this replaces.
_READERS: dict[str, tuple[Callable[[_Old], Record], str]] = {
    "Box": (
        lambda old: dict(zip(["low", "high"], old["_corners"])),
        "_corners _widths _free",
    ),
    "Ball": (
        lambda old: {"center": old["_center"], "radius": old["_radius"]},
        "_center _radius _shape",
    ),
    "BoxUnion": (
        lambda old: {"members": old["_members"]},
        "_members _given _parts _gaps",
    ),
    "Union": (_union, "_members"),
    "Difference": (
        lambda old: {"whole": old["_whole"], "hole": old["_hole"]},
        "_whole _hole",
    ),
    "Euclidean": (lambda old: {"n_dims": old["n_dims"]}, ""),
    "Simplex": (
        _simplex,
        "_limits _low _high _free _caps _budget _is_capped _clip_limits _tilt",
    ),
    "SparseSimplex": (
        _sparse_simplex,
        "_hull _assets _rules _is_symmetric _is_masked _sizes",
    ),
    "Polytope": (
        _polytope,
        "_given _A _b _bounds _slack _own_frame _simplices _weighted_draws",
    ),
    "ImplicitSpace": (
        lambda old: {
            "membership": _snapshot(old["_membership"]),
            "within": old["_within"],
        },
        "_membership _within",
    ),
    "MappedSpace": (
        lambda old: {
            "function": _snapshot(old["_function"]),
            "parameters": old["_parameters"],
        },
        "_function _parameters _most_stretch _marks _images _stretch_limit",
    ),
    "LinearLoss": (lambda old: _loss(old, "coef", "intercept"), _LOSS),
    "QuadraticLoss": (lambda old: _loss(old, "Q", "center", "offset"), _LOSS),
    "PolynomialLoss": (
        lambda old: _loss(old, "coef", "constant") | {"powers": old["_powers"]},
        _LOSS + "_powers",
    ),
    "LinkLoss": (
        lambda old: _loss(old, "X", "y") | {"link": old["_link"]},
        _LOSS + "_link",
    ),
    "NetWealthLoss": (
        lambda old: _loss(old, "X") | {"fee": old["_fee"]},
        _LOSS + "_fee",
    ),
    "FunctionLoss": (_functions, _LOSS + "_probes"),
    "TableLoss": (_functions, _LOSS + "_probes"),
    "Fee": (
        lambda old: {
            "proportional": old["proportional"],
            "fixed": old["fixed"],
            "function": _snapshot(old["function"]),
        },
        "function",
    ),
    "NetWealth": (lambda old: {"fee": old["fee"]}, ""),
    "ExpertAggregator": (_aggregator, "_progress"),
    "OnlineRegressor": (_linear_model, "_seen _level"),
    "OnlineClassifier": (_linear_model, "_seen _level"),
    "OnlinePipeline": (_pipeline, "_now"),
    "PriceRelatives": (lambda old: {"labels": _labels(old.get("_seen"))}, "_seen"),
    "Backtest": (
        lambda old: {"relatives": old["_relatives"], "fee": old["_fee"]},
        "_relatives _fee",
    ),
} | dict.fromkeys(
    [
        "BanditHedge",
        "ContinuumHedge",
        "CoverHedge",
        "DualAveraging",
        "FollowTheLeader",
        "FollowTheRegularizedLeader",
        "LearnerEnsemble",
        "OnlineGradientDescent",
        "OnlineNewtonStep",
    ],
    (_learner, "_state"),
)
