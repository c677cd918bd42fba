import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from sail_strategies.cli import main

LINEAR = "pipeline: sklearn.linear_model.{}\nstrategy: DetectAndRetrain\noutput: {{report: false}}\n"


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("LinearRegression", "LogisticRegression"):
        (tmp_path / f"{name}.yaml").write_text(LINEAR.format(name))

    def invoke(line, code=0, **options):
        result = CliRunner().invoke(main, line.split(), **options)
        assert result.exit_code == code, result.output
        return result

    return invoke


def generate_table(count):
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"x": generator.normal(size=count)})
    return table.assign(y=2 * table.x + generator.normal(size=count))


def test_intervals_with_delayed_labels_survive_resume_and_saving(run_cli):
    table, run = (
        generate_table(2500),
        "run d.csv --target y --config LinearRegression.yaml --interval 0.8 --delay 200",
    )
    table[:1250].to_csv("d.csv", index=False)
    run_cli(f"{run} --out parts")
    table.to_csv("d.csv", index=False)
    run_cli(f"{run} --out parts --resume")
    run_cli(f"{run} --out whole")
    whole = pd.read_csv("whole/predictions.csv")
    assert whole.equals(pd.read_csv("parts/predictions.csv"))
    assert whole.actual.between(whole.lower, whole.upper)[500:].mean() == pytest.approx(0.8, abs=0.03)
    run_cli("predict whole d.csv --interval 0.5 --out new.csv")
    new = pd.read_csv("new.csv")
    assert table.y.between(new.lower, new.upper).mean() == pytest.approx(0.5, abs=0.04)
    assert "for classification" in run_cli("predict whole d.csv --threshold 0.2", code=1).stderr


def test_every_class_has_a_probability_column_including_a_late_one(run_cli):
    table = generate_table(900)
    table["y"] = np.where(table.y > 2, "spam", np.where((table.y < -2) & (table.index > 300), "odd", "fine"))
    table.to_csv("d.csv", index=False)
    run = "--target y --config LogisticRegression.yaml --probabilities --search-data-size 200"
    run_cli(f"run d.csv {run} --threshold spam=0.1 --out out")
    written = pd.read_csv("out/predictions.csv")[100:]
    assert written.filter(like="probability of").sum(axis=1).tolist() == pytest.approx([1] * 800)
    assert written["probability of odd"].max() > 0.3 and written["later classes"].isna().all()
    assert ((written.prediction == "spam") == (written["probability of spam"] >= 0.1)).all()
    run_cli("predict out d.csv --threshold odd=0.02 --probabilities --out new.csv")
    new = pd.read_csv("new.csv")
    assert ((new.prediction == "odd") == (new["probability of odd"] >= 0.02)).all()
    assert "for regression" in run_cli("predict out d.csv --interval 0.9", code=2).stderr

    table[:300].to_csv("d.csv", index=False)
    run_cli(f"run d.csv {run} --costs 1 9 --out grown")
    table.to_csv("d.csv", index=False)
    run_cli(f"run d.csv {run} --costs 1 9 --out grown --resume")
    last = pd.read_csv("grown/predictions.csv").iloc[-1]
    assert last.filter(like="probability of").sum() + json.loads(last["later classes"])[
        "odd"
    ] == pytest.approx(1)


def test_pipe_has_positive_class_column_before_first_positive_row(run_cli):
    text = (
        generate_table(400)
        .assign(y=lambda table: (table.y > 2) * (table.index > 250) * 1)
        .to_csv(index=False)
    )
    line = "run - --target y --task classification --config LogisticRegression.yaml --probabilities"
    assert "probability of 0,probability of 1" in run_cli(line, input=text).stdout.splitlines()[0]
