from pathlib import Path

import pandas as pd
import pytest


def table(name):
    path = Path(__file__).parents[2] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not distributed with the project.")
    return pd.read_csv(path)


@pytest.fixture(scope="session")
def nyse():
    """Price relatives of 36 stocks (Cover's data, from the OLPS toolbox)."""
    return table("nyse_o.csv")


@pytest.fixture(scope="session")
def weekly_load():
    """French electricity load and three forecasts, from Gaillard and Goude's opera."""
    return table("weekly_load.csv")
