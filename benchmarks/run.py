"""Time skhedge beside its baselines and peers, and print ratio and error together."""

import argparse
import sys
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))  # for the streams with exact references

import any_loss  # noqa: E402
import bandits  # noqa: E402
import calls  # noqa: E402
import drift  # noqa: E402
import features  # noqa: E402
import forecasts  # noqa: E402
import groups  # noqa: E402
import large  # noqa: E402
import learners  # noqa: E402
import noisy_bandits  # noqa: E402
import paper  # noqa: E402
import portfolios  # noqa: E402
import rounds  # noqa: E402
import streaming  # noqa: E402
import tuning  # noqa: E402

BENCHMARKS = {
    "curve": paper.curve,
    "runs": paper.runs,
    "nyse": lambda: portfolios.nyse(arguments.data / "nyse_o.csv"),
    "markets": portfolios.markets,
    "grid": any_loss.grid,
    "smc": any_loss.smc,
    "streams": any_loss.hard_streams,
    "prices": any_loss.prices,
    "default_rates": portfolios.default_rates,
    "growth": any_loss.growth,
    "gradients": lambda: portfolios.gradients(arguments.data / "nyse_o.csv"),
    "cover": learners.cover,
    "dual": learners.dual,
    "sparse": lambda: portfolios.sparse(arguments.data / "nyse_o.csv"),
    "forecasts": lambda: forecasts.forecasts(arguments.data / "weekly_load.csv"),
    "bandit": bandits.bandit,
    "bandit_noise": noisy_bandits.against_thompson,
    "bandit_long": bandits.bandit_long,
    "features": features.chosen,
    "features_unseen": features.unseen,
    "features_speed": features.speed,
    "features_log": features.coverage,
    "groups": groups.against_loop,
    "groups_growth": groups.growth,
    "groups_bandits": groups.bandits,
    "quantiles": forecasts.quantiles,
    "drift": drift.against_windows,
    "drift_bandit": drift.bandit,
    "drift_cost": drift.cost,
    "round_1d": rounds.one_dimension,
    "round_2d": rounds.two_dimensions,
    "one_row": streaming.one_row,
    "inputs": streaming.inputs,
    "reading": streaming.reading,
    "long": streaming.long_stream,
    "cores": streaming.cores,
    "first_call": streaming.first_call,
    "calls": calls.calls,
    "large": large.large,
    "search": tuning.search,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "names", nargs="*", help=f"some of {', '.join(BENCHMARKS)}; default: all"
)
parser.add_argument(
    "--data",
    type=Path,
    default=ROOT.parent / "shared/data",
    help="a folder with nyse_o.csv and weekly_load.csv",
)
arguments = parser.parse_args()
for name in arguments.names or BENCHMARKS:
    table = pd.DataFrame(BENCHMARKS[name]())
    print(
        f"\n{name}\n{table.to_string(index=False, float_format='{:.3g}'.format)}",
        flush=True,
    )
