"""A long text column is converted by its distinct values, with the result of a short one."""

import pandas as pd
import pytest

from sail_strategies.data.inputs import read_inputs


@pytest.mark.parametrize("dtype", ["str", "string[pyarrow]"])
@pytest.mark.parametrize("values", [["north", None, "", "a\0b", "a\0c", "é"], ["00101", "10102", None]])
def test_a_long_column_equals_its_repeated_rows(values, dtype):
    short = pd.DataFrame({"shop": pd.Series(values, dtype=dtype)})
    first_rows = read_inputs(short, None)
    rows = read_inputs(pd.concat([short] * 500, ignore_index=True), first_rows.schema)
    assert rows.texts.tolist() == first_rows.texts.tolist() * 500
