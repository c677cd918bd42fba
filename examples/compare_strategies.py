"""Compare strategies and drift detectors on one stream. Writes strategies.html and detectors.html."""

from river import linear_model, optim, preprocessing

from sail_strategies import SAILAutoPipeline, drifting_stream
from sail_strategies.evaluation import compare
from sail_strategies.reporting import write_report


def main() -> None:
    stream = drifting_stream(6000, drifts=2)
    model = SAILAutoPipeline(
        pipeline=preprocessing.StandardScaler() | linear_model.LogisticRegression(optim.SGD(0.1)),
        pipeline_params_grid={"LogisticRegression__l2": [0.0, 0.001, 0.01]},
        pipeline_strategy="DetectAndRetrain",
        search_data_size=500,
        random_state=0,
    )

    # Each label arrives 50 rows late. These runs are too short to benefit from worker processes.
    names = ["DetectAndRetrain", "DetectAndWarmStart", "PeriodicRestart", "PrequentialTraining"]
    strategies = compare(stream, strategies=names, model=model, delay=50, n_jobs=1)
    print(strategies.summary[["run", "Accuracy", "baseline", "cpu_seconds", "searches"]])
    write_report(strategies, "strategies.html", title="Four strategies")

    # The stream declares its change points, so detection delay and false alarms are reported too.
    detectors = compare(stream, detectors=["ADWIN", "DDM", "PageHinkley"], model=model, n_jobs=1)
    print(detectors.summary[["run", "Accuracy", "missed", "false_alarms", "detection_delay"]])
    write_report(detectors, "detectors.html", title="Three detectors")


if __name__ == "__main__":
    main()
