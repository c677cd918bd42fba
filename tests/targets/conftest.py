import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def stream():
    """Inputs with a time and an entity, a numeric target and a class target."""
    row_count = 600
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(row_count, 2)).round(4), columns=["x", "z"])
    X["shop"] = random.choice(["north", "south", "east"], row_count)
    X["time"] = pd.date_range("2025-01-01", periods=row_count, freq="h")
    amount = (3 * X["x"] + (X["shop"] == "north") + random.normal(0, 0.1, row_count)).round(4)
    return X, pd.DataFrame({"amount": amount, "late": np.where(X["z"] > 0, "yes", "no")})
