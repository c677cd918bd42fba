import pandas as pd
import pytest

from sail_strategies.data.values.date_parts import match_part_names, select_date_parts


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Yr": [2024], "MONTH": [3], "day": [20], "hour": [5]}, ["Yr", "MONTH", "day", "hour"]),
        ({"year": [2024], "month": [3], "week": [10], "day": [20]}, ["year", "month", "day"]),
        ({"year": [2024], "month": [3], "week": [10]}, ["year", "week"]),
        ({"year": [2024, 2024], "month": [3, 4], "day": [1, 7], "hour": [0, 1]}, ["year", "month"]),
        ({"year": [2024, 2024], "month": [3, 3], "day": [1, 2]}, ["year", "month", "day"]),
        ({"year": [2024], "quarter": [2], "day": [20]}, ["year", "quarter"]),
        ({"yr": [1], "month": [3]}, []),
    ],
)
def test_parts_subdivide_the_year(columns, expected):
    frame = pd.DataFrame(columns)
    parts = select_date_parts(match_part_names(frame), lambda name: frame[name].to_numpy())
    assert list(parts.values()) == expected
