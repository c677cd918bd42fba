import io
import json
import shlex
from contextlib import closing, contextmanager

import pandas as pd
import pytest
from click.testing import CliRunner

from sail_strategies import SAILAutoPipeline
from sail_strategies.cli import main
from sail_strategies.cli.output_directory import OutputDirectory
from sail_strategies.cli.run_config import RunConfig
from sail_strategies.cli.serve import open_service
from sail_strategies.io import FileOptions
from sail_strategies.service.errors import RequestError
from sail_strategies.service.examples import build_examples
from sail_strategies.service.predictions import PredictCall

RUN = "run data.csv --target amount,late --probabilities --interval 0.9 --explain 1 --delay 50 --effort 0.1"


def run_command(line, exit_code=0, **options):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False, **options)
    assert result.exit_code == exit_code, result.output
    return result


@pytest.fixture
def table(stream, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, Y = stream
    table = pd.concat([X, Y.assign(amount=Y["amount"].mask(Y.index % 9 == 0))], axis=1)[:400]
    table.to_csv("data.csv", index=False)
    return table


def test_run_resumes_exactly_and_its_model_predicts(table, tmp_path):
    assert "late/Accuracy" in run_command(f"{RUN} --out whole").output
    table[:250].to_csv("data.csv", index=False)
    run_command(f"{RUN} --out parts --no-report")
    table.to_csv("data.csv", index=False)
    run_command(f"{RUN} --out parts --no-report --resume")
    assert (tmp_path / "parts/predictions.csv").read_text() == (
        tmp_path / "whole/predictions.csv"
    ).read_text()

    rows = pd.read_csv("whole/predictions.csv")[200:]
    assert (rows["late/prediction"] == rows["late/actual"]).mean() > 0.9
    assert ((rows["late/probability of yes"] > 0.5) == (rows["late/prediction"] == "yes")).all()
    assert (rows["amount/lower"] < rows["amount/upper"]).all()
    assert rows["amount/reasons"].str.startswith("x = ").mean() > 0.5
    summary = json.loads((tmp_path / "whole/summary.json").read_text())
    assert "on 2 of the 2 targets" in (tmp_path / "whole/report.html").read_text(encoding="utf-8")
    assert [own["missing_labels"] for own in summary["targets"].values()] == [45, 0]

    predicted = pd.read_csv(io.StringIO(run_command("predict whole data.csv --probabilities").stdout))
    assert list(predicted)[1:4] == ["amount/prediction", "late/prediction", "late/probability of no"]
    assert (predicted["late/prediction"] == table["late"]).mean() > 0.9
    assert "amount (regression), late (classification)" in run_command("inspect whole").output


def test_column_with_a_comma_in_its_name_is_one_target(table):
    table.rename(columns={"late": "x,z"})[:150].to_csv("data.csv", index=False)
    rows = pd.read_csv(io.StringIO(run_command("run data.csv --target x,z --out -").stdout))
    assert set(rows["actual"]) == {"yes", "no"}


def test_empty_target_costs_only_itself(table):
    table.assign(amount=None)[:200].to_csv("data.csv", index=False)
    line = "run data.csv --target amount,late --probabilities --out out"
    assert "'amount' has no values" in run_command(line).output
    rows = pd.read_csv("out/predictions.csv")[100:]
    assert (rows["late/prediction"] == rows["late/actual"]).mean() > 0.9
    assert rows["amount/prediction"].isna().all()
    assert "late/prediction" in run_command("predict out data.csv").stdout
    table.assign(amount=None, late=None).to_csv("data.csv", index=False)
    assert "has no values" in run_command("run data.csv --target amount,late --out -", 1).stderr


@pytest.mark.parametrize("target", ["amount", "late"])
def test_run_resumes_after_an_empty_target_gains_labels(table, target):
    table[target] = table[target].mask(table.index < 200)
    table[:200].to_csv("data.csv", index=False)
    options = "--probabilities --interval 0.9 --effort 0.1 --no-report --out out"
    line = f"run data.csv --target amount,late {options}"
    run_command(line)
    table[:300].to_csv("data.csv", index=False)
    run_command(f"{line} --resume")
    table.to_csv("data.csv", index=False)
    run_command(f"{line} --resume")
    rows = pd.read_csv("out/predictions.csv")[300:]
    assert (rows["late/prediction"] == rows["late/actual"]).mean() > 0.8
    assert rows["amount/prediction"].corr(rows["amount/actual"]) > 0.8
    assert rows[["amount/lower", "late/probability"]].notna().all(axis=None)


def test_task_of_a_target_without_labels_can_be_stated_later(stream):
    X, Y = stream
    model = SAILAutoPipeline(targets=["late", "count"], random_state=0).train(X[:50], Y[["late"]][:50])
    counts = {"count": [3, 4, 5, 6] * 5}
    with pytest.raises(ValueError, match="classes or quantities"):
        model.train(X[50:70], counts)
    model.set_params(targets={"late": {}, "count": {"task": "regression"}}).train(X[50:70], counts)
    assert "count/MAE" in model.metrics
    assert model.target_models["late"].rows_seen == 50


def test_compare_ranks_runs_with_several_targets(table, tmp_path):
    options = "--strategies DetectAndRetrain,PrequentialTraining --jobs 1 --out out"
    assert "late/Accuracy" in run_command(f"compare data.csv --target amount,late {options}").output
    assert pd.read_csv("out/comparison.csv")["MAE"].is_monotonic_increasing
    assert "<h2>late</h2>" in (tmp_path / "out/report.html").read_text()


def test_task_of_one_target_can_be_stated(table):
    table.assign(count=table.index % 4)[:150].to_csv("data.csv", index=False)
    assert "count:regression" in run_command("run data.csv --target count,late --out -", 1).stderr
    output = run_command("run data.csv --target count:regression,late --threshold 0.999999 --out -").stdout
    rows = pd.read_csv(io.StringIO(output))[100:]
    assert (rows["count/prediction"] % 1 > 0).any()
    assert set(rows["late/prediction"]) == {"no"}


def test_label_messages_bring_one_target_at_a_time(table, tmp_path):
    records = table[["x", "z", "amount", "late"]].dropna()[:200].to_dict("records")
    messages = [{"id": f"r{index}", **row} for index, row in enumerate(records[:100])]
    messages += [{"id": f"w{index}", "x": row["x"], "z": row["z"]} for index, row in enumerate(records[100:])]
    for message, row in zip(messages[150:], records[150:], strict=True):
        message["amount"] = row["amount"]
    for name, rows in (("amount", records[100:150]), ("late", records[100:])):
        messages += [{"id": f"w{index}", name: row[name]} for index, row in enumerate(rows)]
    lines = "".join(json.dumps({**message, "offset": index}) + "\n" for index, message in enumerate(messages))
    options = "--target amount,late --id-column id --position-column offset --no-report --out out"
    run_command(f"run - {options}", input=lines)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [own["scored_rows"] for own in summary["targets"].values()] == [100, 100]


def test_forecast_covers_each_target(table, tmp_path):
    sales = pd.Series([10, 12, 11, 13, 18, 25, 20] * 5)
    days = pd.date_range("2025-01-06", periods=35)
    pd.DataFrame({"day": days, "sales": sales, "visits": 3 * sales}).to_csv("data.csv", index=False)
    run_command("forecast data.csv --target sales,visits --horizon 2 --backtest 1 --out out")
    forecast = pd.read_csv("out/forecast.csv")
    assert forecast["prediction"].tolist() == pytest.approx([10, 12, 30, 36], rel=0.02)
    assert pd.read_csv("out/backtest.csv")["target"].tolist() == forecast["target"].tolist()
    assert "visits" in (tmp_path / "out/report-target-2.html").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run data.csv --target amount,lat --out -", "late"),
        ("run data.csv --target amount,amount --out -", "twice"),
        ("run data.csv --target amount,late --partitions 2 --partition-by shop --out -", "one --target"),
    ],
)
def test_unsupported_commands_are_refused(table, line, message):
    result = CliRunner().invoke(main, shlex.split(line))
    assert result.exit_code != 0
    assert message in result.stderr


@contextmanager
def start_service(target=None):
    config = RunConfig(file=FileOptions(target))
    with OutputDirectory("service") as directory, closing(open_service(directory, config)) as service:
        yield service


def post(service, path, **body):
    content = json.dumps(body).encode()
    if path != "predict":
        return getattr(service.learning, path)(content, None)
    call = PredictCall(content, None)
    service.predictions.answer_calls([call])
    return json.loads(call.get_response())


def test_service_keeps_an_input_named_like_part_of_its_one_target(table):
    rows = [{"price": value, "price,eur": 2 * value} for value in table["x"][:30]]
    with start_service("price,eur") as service:
        post(service, "train", rows=rows, labels=[row["price,eur"] for row in rows])
        assert service.state.served.model.feature_names_in_.tolist() == ["price"]


def test_service_learns_several_targets_and_recovers_from_its_journal(table):
    rows = table[["x", "z"]].to_dict("records")
    labels = json.loads(table[["amount", "late"]].to_json(orient="records"))
    with start_service() as service:
        assert post(service, "predict", rows=rows[:1], ids=["early"])["predictions"] == [None]
        with pytest.raises(RequestError, match="Target 'count'"):
            post(service, "train", rows=rows[:2], labels=[{"amount": 0.5, "count": 5}, None])
        post(service, "train", rows=rows[:200], labels=labels[:200])
        response = post(service, "predict", rows=rows[200:201], ids=["a"], probabilities=True, interval=0.9)
        [predicted] = response["predictions"]
        assert predicted == {
            "amount": pytest.approx(labels[200]["amount"], abs=1.5),
            "late": labels[200]["late"],
        }
        assert response["classes"] == {"late": ["no", "yes"]}
        assert [list(response[name][0]) for name in ("probabilities", "intervals")] == [["late"], ["amount"]]
        reasons = post(service, "predict", rows=rows[300:320], explain=1)["reasons"]
        main_features = {(reason["target"], reason["feature"]) for row in reasons for reason in row}
        assert {("amount", "x"), ("late", "z")} <= main_features
        assert post(service, "label", ids=["a"], labels=[{"late": "no"}])["outcomes"] == ["accepted"]
        with pytest.raises(RequestError, match="keys among"):
            post(service, "label", ids=["a"], labels=[1.5])

    with start_service() as service:
        assert service.get_status()["pending"] == 2
        post(service, "label", ids=["a"], labels=[{"amount": predicted["amount"] + 2}])
        service.refresh_status()
        status = service.get_status()
        assert status["targets"] == {"amount": "regression", "late": "classification"}
        assert status["metrics"]["amount/MAE"] == pytest.approx(2)
        assert service.copy_evaluation().summary()["metrics"] == pytest.approx(status["metrics"])
        assert list(build_examples(service)["/train"]["labels"][0]) == ["amount", "late"]
        version = service.save_checkpoint()
        post(service, "train", rows=rows[200:300], labels=labels[200:300])
        assert service.roll_back(version, None) > version
        assert (service.get_status()["rows"], service.get_status()["pending"]) == (status["rows"], 1)


def test_service_takes_targets_and_tasks_from_the_option(table):
    with start_service("count:regression,late") as service:
        post(service, "train", rows=[{"x": 1, "late": "no"}] * 2, labels=[{"count": 1}, {"count": 3}])
        assert post(service, "predict", rows=[{"x": 1}])["predictions"] == [
            {"count": pytest.approx(2, abs=1), "late": None}
        ]


def test_large_request_is_refused_whole_for_one_invalid_label(table):
    rows = [{"x": index / 7} for index in range(1100)]
    labels = [{"a": row["x"], "b": -row["x"]} for row in rows]
    with start_service() as service:
        post(service, "train", rows=rows[:20], labels=labels[:20])
        post(service, "predict", rows=rows, ids=list(range(1100)))
        invalid_labels = [*labels[:-1], {"a": 1.5, "b": "word"}]
        with pytest.raises(RequestError, match="Row 1099"):
            post(service, "train", rows=rows, labels=invalid_labels)
        with pytest.raises(RequestError, match="Row 1099"):
            post(service, "label", ids=list(range(1100)), labels=invalid_labels)
        assert (service.get_status()["rows"], service.get_status()["pending"]) == (20, 1100)
