"""A file in any supported format gives the predictions of its clean equivalent, in `run` and in `predict`."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from sail_strategies.cli import main

rng = np.random.default_rng(0)
TIMES = pd.Series(pd.date_range("2024-03-13", periods=300, freq="5h", unit="us"))
X1 = rng.integers(1, 9999, 300) * 10
CLEAN = pd.DataFrame({"when": TIMES, "x1": X1, "y": (X1 / 1e4 + TIMES.dt.hour + rng.random(300)).round(2)})
ARFF = "@relation r\n@attribute when date\n@attribute x1 real\n@attribute y real\n@data\n"
ZONES = ["UTC", "Asia/Tokyo", "America/New_York"]


def to_csv_bytes(frame, **options):
    return frame.to_csv(index=False, **options).encode()


def to_workbook(frame):
    buffer = io.BytesIO()
    frame.to_excel(buffer, index=False)
    return buffer.getvalue()


FILE_BUILDERS = {
    "newest first": lambda: to_csv_bytes(CLEAN[::-1]),
    "epoch": lambda: to_csv_bytes(CLEAN.assign(when=TIMES.astype("int64") // 10**6)),
    "offsets": lambda: to_csv_bytes(
        CLEAN.assign(
            when=[
                timestamp.tz_localize("UTC").tz_convert(ZONES[index % 3])
                for index, timestamp in enumerate(TIMES)
            ]
        )
    ),
    "numbers with units": lambda: to_csv_bytes(
        CLEAN.assign(x1=[f"{x / 1000}K" for x in X1], y=CLEAN.y.map("${}".format))
    ),
    "European": lambda: to_csv_bytes(CLEAN, sep=";", decimal=",", date_format="%d.%m.%y %H:%M"),
    "ARFF": lambda: ARFF.encode() + to_csv_bytes(CLEAN, header=False, date_format="%Y-%m-%dT%H:%M:%S"),
    "JSON array": lambda: CLEAN.to_json(orient="records", date_format="iso").encode(),
    "workbook": lambda: to_workbook(CLEAN),
    "Parquet": lambda: CLEAN.to_parquet(row_group_size=70),
}


def run_and_predict(directory: Path, content: bytes):
    data_path = directory / "data"
    data_path.write_bytes(content)
    output_directory = directory / "out"
    predict_path = directory / "later.csv"
    for line in (
        ("run", data_path, "--target", "y", "--out", output_directory, "--no-report"),
        ("predict", output_directory, data_path, "--out", predict_path),
    ):
        result = CliRunner().invoke(main, list(map(str, line)))
        assert result.exit_code == 0, result.output
    predictions = pd.read_csv(output_directory / "predictions.csv").drop(columns="row")
    if "when" in predictions:
        predictions["when"] = pd.to_datetime(predictions["when"], utc=True)
    return predictions, pd.read_csv(predict_path)


@pytest.fixture(scope="module")
def clean_results(tmp_path_factory):
    return run_and_predict(tmp_path_factory.mktemp("clean"), to_csv_bytes(CLEAN))


@pytest.mark.parametrize("form", FILE_BUILDERS)
def test_the_predictions_are_those_of_the_clean_file(form, clean_results, tmp_path):
    run_predictions, batch_predictions = run_and_predict(tmp_path, FILE_BUILDERS[form]())
    pd.testing.assert_frame_equal(run_predictions, clean_results[0])
    if form != "newest first":  # predict keeps the file's order.
        pd.testing.assert_frame_equal(batch_predictions, clean_results[1])


def test_libsvm(tmp_path_factory):
    lines = "".join(map("{} 1:{}\n".format, CLEAN.y, X1)).encode()
    results, reference_results = (
        run_and_predict(tmp_path_factory.mktemp("run"), content)
        for content in (lines, to_csv_bytes(CLEAN[["x1", "y"]]))
    )
    for actual, expected in zip(results, reference_results, strict=True):
        pd.testing.assert_frame_equal(actual, expected)


def test_unlabelled_rows_as_r_writes_them(tmp_path_factory):
    frame = CLEAN.assign(y=pd.Series(np.where(X1 > 50_000, "yes", "no")).mask(TIMES.dt.hour < 8))
    results, reference_results = (
        run_and_predict(tmp_path_factory.mktemp("run"), to_csv_bytes(frame, na_rep=missing_marker))
        for missing_marker in ("NA", "")
    )
    pd.testing.assert_frame_equal(results[0], reference_results[0])
    assert set(results[1].prediction) == {"yes", "no"}
