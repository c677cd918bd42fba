import json
import re
from pathlib import Path

import pandas as pd
import pytest

from sail_strategies.cli.run_config import RunConfig
from sail_strategies.storage.persistent import is_package_class
from sail_strategies.strategies import PipelineStrategy

ROOT = Path(__file__).parents[2]
RUN_FILES = sorted(ROOT.glob("strategies/*.yaml"))
CHANGE_COUNTS = {"abrupt": 2, "gradual": 1, "incremental": 1, "recurring": 3, "regression": 1, "none": 0}


def read_config(text, **options):
    Path("run.yaml").write_text(text)
    return RunConfig.from_options({"paths": ("data.csv",), "config": "run.yaml", **options})


def test_there_is_one_file_for_each_strategy_and_each_kind_of_drift():
    strategy_names = [
        RunConfig.from_options({"paths": (str(path),)}).model_params["pipeline_strategy"]
        for path in RUN_FILES
    ]
    assert sorted(strategy_names) == sorted(
        name
        for name, strategy_class in PipelineStrategy.defined_strategies.items()
        if is_package_class(strategy_class)
    )
    assert {path.stem for path in ROOT.glob("drift/*.yaml")} == set(CHANGE_COUNTS)


@pytest.mark.parametrize("path", RUN_FILES, ids=lambda path: path.stem)
def test_each_run_file_beats_the_baseline(run_command, path):
    run_command(f"run '{path}' --no-report")
    summary = json.loads(Path("out", path.stem, "summary.json").read_text())
    metric = next(iter(summary["metrics"]))
    score, baseline = summary["metrics"][metric], summary["baseline"][metric]
    assert score < baseline / 2 if metric == "MAE" else score > baseline + 0.1
    assert not [kind for kind in summary["events"] if kind.endswith("_failed")]


@pytest.mark.parametrize("name", CHANGE_COUNTS)
def test_each_scenario_has_its_declared_change_count(run_command, name):
    model = "Regressor" if name == "regression" else "Classifier"
    pipeline = f"{{class: sklearn.tree.DecisionTree{model}, min_samples_leaf: 10}}"
    Path("tree.yaml").write_text(f"strategy: DetectAndRetrain\npipeline: {pipeline}")
    run_command(f"run '{ROOT}/drift/{name}.yaml' --config tree.yaml --out out --no-report")
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["changes"] == summary["detected"] == CHANGE_COUNTS[name]
    assert CHANGE_COUNTS[name] or not summary["false_alarms"]


def test_yaml_scalars_are_converted_to_the_parameter_type(frame):
    config = read_config(
        """
        data: {target: no, ignore: [010, 2024-01-01], missing: -200}
        pipeline:
          pick: {class: river.compose.Select, keys: [x0, x1]}
          scale: {class: sklearn.preprocessing.MinMaxScaler, feature_range: [-1, 1]}
          model: {class: sklearn.linear_model.LogisticRegression, C: 1e-3, class_weight: {0: 1, 1: 5}}
        detector: {class: ddm, warm_start: 1_000}
        output: {report: no}
        """
    )
    assert (config.file.target, config.file.ignore, config.file.missing) == (
        "no",
        ("010", "2024-01-01"),
        ("-200",),
    )
    pipeline = config.model_params["pipeline"]
    assert (pipeline["model"].C, pipeline["model"].class_weight) == (0.001, {0: 1, 1: 5})
    assert (pipeline["pick"].keys, pipeline["scale"].feature_range) == ({"x0", "x1"}, (-1, 1))
    assert (config.model_params["drift_detector"].warm_start, config.report) == (1000, False)


@pytest.mark.parametrize(
    ("word", "expected"), [("no", False), ("Off", False), ("yes", True), ("'no'", False)]
)
def test_yes_and_no_are_booleans_unless_the_parameter_accepts_any_string(word, expected, frame):
    config = read_config(
        f"""
        pipeline:
          fill: {{class: sklearn.impute.SimpleImputer, strategy: constant, fill_value: no}}
          scale: {{class: river.preprocessing.StandardScaler, with_std: {word}}}
          model: river.linear_model.LogisticRegression
        grid: {{scale__with_std: [yes, no]}}
        """
    )
    assert config.model_params["pipeline"]["scale"].with_std is expected
    assert config.model_params["pipeline"]["fill"].fill_value == "no"
    assert config.model_params["pipeline_params_grid"] == [{"scale__with_std": [True, False]}]


def test_options_override_the_file(frame):
    config = read_config(
        "seed: 5\ndata: {path: other.csv, target: a, batch_size: 7}\ndetector: DDM",
        seed=0,
        target="b",
        detector="default",
    )
    assert (config.paths, config.file.target, config.batch_size, config.model_params) == (
        ("data.csv",),
        "b",
        7,
        {"random_state": 0},
    )


TREE = "pipeline: sklearn.tree.DecisionTreeClassifier\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nstratgy: x", "line 2, column 1: Unknown key 'stratgy'. Did you mean 'strategy'"),
        ("data:\n  taget: y", "line 2, column 3: .*Did you mean 'target'"),
        ("strategy: DetectAndRetrian", "line 1, column 11: .*Did you mean 'DetectAndRetrain'"),
        ("metrics:\n- Accuracy\n- ROCAUCC", "line 3, column 3: .*Did you mean 'ROCAUC'"),
        ("detector: {class: ADWIN, detla: 1}", "line 1, column 26: .*Did you mean 'delta'"),
        ("detector: river.tree.HoeffdingTreeClassifier", "line 1, column 11: .*must be a river detector"),
        ("search: {params: {n_itr: 3}}", "line 1, .*Did you mean 'n_iter'"),
        ("search: {params: {n_iter: few}}", "line 1, column 27: .*'n_iter'.*'few'"),
        ("target: y", "line 1, .*belongs under 'data'"),
        ("data: {path: scenario.yaml, ignore: x}", "line 1, .*'ignore' is for files"),
        (TREE + "grid:\n  criterion: [gini, entorpy]", "line 3, .*'entropy'.*'entorpy'"),
        ("pipeline: {fit: sklearn.svm.SVC}\ngrid: {fit__C: [1, -1]}", "line 2, .*'C'"),
        ("data: {batch_size: many}", "line 1, column 20: Expected a number"),
        ("data: {dates: dayfirst}", "line 1, column 15: .*'day-first'"),
        ("seed: 1\nseed: 2", "line 2, column 1: 'seed' is given twice"),
        ("seed: [1\nx: 2", "line 1, column 7: not valid YAML"),
        ("- a", "line 1, column 1: Expected 'key: value'"),
        ("pipeline: sklearn.tree.DecisionTreeClasifier", "line 1, .*Did you mean 'DecisionTreeClassifier'"),
        ("pipeline: {class: sklearn.svm.SVC, kernel: rfb}", "line 1, .*'kernel'.*'rbf'"),
        ("pipeline: sklearn.preprocessing.StandardScaler", "line 1, .*classifier or regressor"),
        (TREE + "grid:\n  max_dept: [1]", "line 3, .*Did you mean 'max_depth'"),
        (TREE + "grid:\n  max_depth: {low: 1, hihg: 2}", "line 3, .*Did you mean 'high'"),
        ("pipeline: {class: pathlib.Path}", "line 1, .*not the full path of a class in river or sklearn"),
        ("pipeline: sklearn.base.inspect", "line 1, .*Unknown name"),
        ("pipeline: sklearn.utils.Bunch", "line 1, .*not an estimator"),
        ("pipeline: sklearn.base.clone", "line 1, .*not an estimator"),
        (
            "pipeline: {class: sklearn.pipeline.Pipeline, steps: [], memory: cache}",
            "line 1, .*cannot set 'memory'",
        ),
        ("pipeline: [sklearn.svm.SVC]\ngrid: {memory: [cache]}", "line 2, .*cannot set 'memory'"),
        ("seed: !!python/object/apply:builtins.int [1]", "line 1, column 7: The tag .* is not allowed"),
        ("seed: &loop [*loop]", "line 1, .*expands to more than"),
        ("concepts:\n- {generator: SAE, rows: 9}", "line 2, .*Did you mean 'SEA'"),
        ("concepts:\n- {generator: SEA}", "line 2, .*'rows' is missing"),
    ],
)
def test_an_error_reports_its_line_and_column(run_failing_command, text, message):
    Path("run.yaml").write_text(text)
    assert re.search(f"run.yaml, {message}", run_failing_command("run run.yaml"))


def test_a_user_module_requires_the_import_option(run_command, run_failing_command, monkeypatch):
    monkeypatch.setattr(PipelineStrategy, "defined_strategies", dict(PipelineStrategy.defined_strategies))
    monkeypatch.syspath_prepend(".")
    Path("house_rules.py").write_text(
        "from sklearn.naive_bayes import GaussianNB\n"
        "from sail_strategies.strategies import DetectAndRetrain\n"
        "class HouseStrategy(DetectAndRetrain): ...\n"
        "class HouseModel(GaussianNB): ...\n"
    )
    Path("run.yaml").write_text("pipeline: house_rules.HouseModel\nstrategy: HouseStrategy\ndata: data.csv")
    assert "--import" in run_failing_command("run run.yaml")
    run_command("run run.yaml --import house_rules.py --target label --out out --no-report")
    assert re.search("HouseStrategy.*HouseModel", run_command("inspect out").stdout, re.DOTALL)


def test_the_manuals_yaml_runs(run_command, frame):
    run_file, scenario = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/run-files.md").read_text("utf-8"), re.DOTALL
    )
    Path("run.yaml").write_text(run_file)
    days = pd.date_range("2024-01-01", periods=len(frame), freq="h")
    frame.rename(columns={"label": "churned"}).assign(comment="", day=days).to_csv("sales.csv", index=False)
    run_command("run run.yaml --no-report")
    summary = json.loads(Path("out/summary.json").read_text())
    assert (list(summary["metrics"]), summary["events"]["search"]) == (["ROCAUC", "FBeta"], 1)
    Path("scenario.yaml").write_text(scenario)
    assert RunConfig.from_options({"paths": ("scenario.yaml",)}).scenario.change_points == [2000]
