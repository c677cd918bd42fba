"""The service, with a task that needs no labels."""

import json
from contextlib import closing

import numpy as np
import pytest

from sail_strategies import SAILAutoPipeline
from sail_strategies.cli.output_directory import OutputDirectory
from sail_strategies.cli.run_config import RunConfig
from sail_strategies.cli.serve import open_service
from sail_strategies.service.predictions import PredictCall
from sail_strategies.service.served_model import MAX_CHUNK_ROWS

pytestmark = pytest.mark.xdist_group("forks")


def make_rows(first_step, flows):
    return [{"step": step, "flow": flow} for step, flow in enumerate(flows, first_step)]


@pytest.fixture(scope="module")
def anomaly_service(tmp_path_factory):
    """A service in this process, trained on a time series: a row's score depends on the preceding rows."""
    path = tmp_path_factory.mktemp("service")
    flows = 10 * np.sin(np.arange(700) / 15) + np.random.default_rng(0).normal(0, 0.1, 700)
    model = SAILAutoPipeline(task="anomaly", time_column="step", effort=0.1, random_state=0)
    model.train(make_rows(0, flows)).save_model(path / "model.sail")
    config = RunConfig.from_options({"paths": ("-",)})
    with OutputDirectory(path) as directory, closing(open_service(directory, config)) as service:
        yield service


def predict_together(service, row_lists):
    """Return the responses to one /predict request for each of `row_lists`, which arrive at once."""
    bodies = [json.dumps({"rows": rows}) for rows in row_lists]
    calls = [PredictCall(body.encode(), idempotency_key=None) for body in bodies]
    service.predictions.answer_calls(calls)
    return [json.loads(call.get_response()) for call in calls]


def test_anomaly_scores_do_not_depend_on_concurrent_requests(anomaly_service):
    row_lists = [make_rows(700, [-8.0, -8.5]), make_rows(702, [5.0, 4.5])]
    expected = [predict_together(anomaly_service, [rows])[0] for rows in row_lists]
    assert predict_together(anomaly_service, row_lists) == expected


def test_request_that_is_split_has_an_anomaly_score_for_each_row(anomaly_service):
    (response,) = predict_together(anomaly_service, [make_rows(700, [5.0] * MAX_CHUNK_ROWS + [500.0])])
    assert len(response["anomaly_scores"]) == len(response["predictions"]) == MAX_CHUNK_ROWS + 1
    assert np.argmax(response["anomaly_scores"]) == MAX_CHUNK_ROWS


def test_service_detects_anomalies(serve):
    values = np.random.default_rng(0).normal(size=(600, 2)).tolist()
    server = serve("--task", "anomaly", run_file=None)
    server.post("/train", rows=[{"flow": flow, "current": current} for flow, current in values])
    rows = [{"flow": 0.0, "current": 0.0}, {"flow": 0.0, "current": 9.0}]
    response = server.post("/predict", rows=rows, ids=["a", "b"], explain=1)
    assert response["predictions"] == [0, 1]
    assert response["anomaly_scores"][0] < 1 < 2 < response["anomaly_scores"][1]
    assert response["reasons"][1][0]["feature"] == "current"
    normal_reasons, alert_reasons = server.post("/predict", rows=rows)["reasons"]
    assert normal_reasons == []
    assert alert_reasons[0]["feature"] == "current"
    assert server.post("/predict", rows=rows[:1])["reasons"] == [[]]
    assert server.post("/label", ids=["b"], labels=[True])["outcomes"] == ["accepted"]


def test_service_keeps_cluster_ids_after_a_crash(serve):
    values = np.random.default_rng(0).normal(size=(200, 2)) + 12 * (np.arange(200)[:, None] % 2)
    server = serve("--task", "clustering", run_file="grid: {cluster_count: [1, 2]}\nsearch: grid\n")
    server.post("/train", rows=[{"flow": flow, "current": current} for flow, current in values.tolist()])
    rows = [{"flow": 0.0, "current": 0.0}, {"flow": 12.0, "current": 12.0}, {"flow": 11.0, "current": 13.0}]
    assert server.post("/predict", rows=rows)["predictions"] == [0, 1, 1]
    server.restart()
    assert server.post("/predict", rows=rows)["predictions"] == [0, 1, 1]
