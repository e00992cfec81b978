from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def nyse():
    """Price relatives of 36 stocks (Cover's data, from the OLPS toolbox)."""
    path = Path(__file__).parents[2] / "shared" / "data" / "nyse_o.csv"
    if not path.exists():
        pytest.skip("The NYSE data is not distributed with the project.")
    return pd.read_csv(path)
