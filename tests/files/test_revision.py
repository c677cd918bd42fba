"""A column of a file changes between numbers and text when later rows contradict its first ones."""

import io

import numpy as np
import pytest

from sail_strategies.io import FileOptions, InputError, Table


@pytest.fixture
def read_pipe(monkeypatch):
    class Pipe(io.TextIOWrapper):
        def seekable(self):
            return False

    def read(cells, batch_size):
        text = "x,y\n" + "".join(f"{cell},a\n" for cell in cells)
        monkeypatch.setattr("sys.stdin", Pipe(io.BytesIO(text.encode())))
        table = Table("-", FileOptions("y"), batch_size)
        return [value for piece in table for value in piece.X.x], table

    return read


@pytest.mark.parametrize("batch_size", [1, 100, 1000])
@pytest.mark.parametrize(
    ("first_cells", "word"), [(range(1001, 1301), "A-17"), ([0] * 300, "XMAS"), (range(300), str(10**18 + 1))]
)
def test_whole_numbers_become_text_at_a_code(first_cells, word, batch_size, read_pipe):
    values, table = read_pipe([*first_cells, word, word, 7], batch_size)
    assert (values[-3:], table.kinds) == ([word, word, "7"], {"x": "text"})


def test_text_becomes_numbers_and_its_word_a_missing_value(read_pipe):
    values, table = read_pipe(["unknown", *np.arange(30) + 0.5, "unknown"], batch_size=1)
    np.testing.assert_equal(values[-2:], [29.5, np.nan])
    assert (table.initial_kinds, table.kinds) == ({"x": "text"}, {"x": "number"})
    assert table.notes == ["From line 15 on, 'x' is read as numbers, and 'unknown' as missing."]


@pytest.mark.parametrize("word", ["oops", "12O"])
def test_stray_word_in_a_count_is_refused(word, read_pipe):
    with pytest.raises(InputError, match=f"line 302: '{word}'"):
        read_pipe([*range(300), word], batch_size=100)
