"""Converts the library's data frames for JSON responses."""

from typing import Any

import pandas as pd


def convert_to_records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return the rows of `frame`, with text for each name and None for each missing value."""
    return frame.rename(columns=str).astype(object).where(frame.notna().to_numpy(), None).to_dict("records")
