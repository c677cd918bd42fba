import shlex
from functools import cache

import pytest
from click.testing import CliRunner

from sail_strategies.cli import main
from sail_strategies.data.scenarios import drifting_stream

QUICK_RUN_FILE = """
data: {path: data.csv, target: label}
strategy: DetectAndWarmStart
pipeline: sklearn.tree.DecisionTreeClassifier
grid: {max_depth: [2, 4]}
search: {method: grid, data_size: 200}
output: {folder: out, report: false}
"""


@cache
def generate_rows():
    X, y = drifting_stream(1500).frame()
    frame = X.round(3).assign(label=y.map({0: "down", 1: "up"}))
    return frame, frame.to_csv(index=False)


@pytest.fixture
def frame(tmp_path, monkeypatch):
    """The rows of data.csv, in a fresh working directory that also holds quick.yaml."""
    monkeypatch.chdir(tmp_path)
    frame, text = generate_rows()
    (tmp_path / "data.csv").write_text(text, newline="")
    (tmp_path / "quick.yaml").write_text(QUICK_RUN_FILE)
    return frame.copy()


@pytest.fixture
def run_command(frame):
    """Runs a command line that must succeed."""

    def invoke_command(line, **options):
        result = CliRunner().invoke(main, ["--debug", *shlex.split(line)], catch_exceptions=False, **options)
        assert result.exit_code == 0, result.output
        return result

    return invoke_command


@pytest.fixture
def run_failing_command(frame):
    """Runs a command line that must fail with one line, and returns that line."""

    def invoke_command(line, **options):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False, **options)
        assert result.exit_code != 0
        (message,) = result.stderr.splitlines()
        assert message.startswith("Error: ")
        return message

    return invoke_command
