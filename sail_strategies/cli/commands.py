"""The commands' options and help. Each imports its implementation only when it is called."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from . import options
from .errors import OneLineErrorGroup


@click.group(
    cls=OneLineErrorGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="sail-strategies")
@click.option("--debug", is_flag=True, help="Show tracebacks and library warnings.")
def main(debug: bool) -> None:
    """AutoML for drifting data streams: tune, score test-then-train, detect drift, repair.

    \b
    Examples:
      sail-strategies demo
      sail-strategies forecast sales.csv --target sales --horizon 28 --out out
      sail-strategies run sales.csv --target revenue --out out
    """


@main.command()
@options.strategy
@options.task
@options.seed
@options.output_options
def demo(overwrite: bool, **values: Any) -> None:
    """Watch a model follow a generated stream through known drifts.

    It needs no data and no network, and writes nothing without --out.

    \b
    Example:
      sail-strategies demo --strategy DetectAndRetrain --out demo
    """
    with _pause_garbage_collection():
        from .demo import execute_demo

    execute_demo(values, overwrite)


@main.command()
@options.stream_options
@options.strategy
@click.option("--detector", metavar="NAME", help="A river drift detector, such as ADWIN or DDM.")
@options.model_options
@options.output_options
@click.option("--resume", is_flag=True, help="Continue from the directory's checkpoint.")
@options.queue_options
@options.checkpoint_seconds
@click.option("--probabilities", is_flag=True, default=None, help="Add each class's probability.")
@options.interval
@options.explain
@options.decision_options
@options.regime_duration
@options.partition_options
@click.option("--tensorboard", is_flag=True, default=None, help="Log to the directory's tensorboard/.")
def run(overwrite: bool, resume: bool, **values: Any) -> None:
    """Predict each batch of a stream, then learn from it.

    DATA is a file (CSV, TSV, JSON, Parquet, ARFF, LIBSVM, Excel), several files, a directory, "-" for
    standard input, kafka://HOST:PORT/TOPIC, a scenario or a run file.

    The directory gets predictions.csv, summary.json, events.jsonl, report.html and model.sail.
    With "--out -", the predictions go to standard output instead and nothing is saved.

    \b
    Examples:
      sail-strategies run sales.csv --target revenue --out out
      sail-strategies run sales.csv --target revenue --out out --resume
      sail-strategies run strategies/detect_and_retrain.yaml --seed 1
    """
    with _pause_garbage_collection():
        from .run import execute_run
        from .run_config import RunConfig

    execute_run(RunConfig.from_options(values), overwrite=overwrite, resume=resume)


@main.command()
@options.data_paths
@options.column_options
@options.forecast_options
@click.option("--future", metavar="FILE", help="The inputs that are known for the future, such as prices.")
@click.option(
    "--backtest",
    type=click.IntRange(0),
    default=0,
    metavar="WINDOWS",
    help="Also forecast this many past horizons, and report the error.",
)
@click.option(
    "--quantiles",
    metavar="LEVELS",
    multiple=True,
    default=["0.1,0.9"],
    callback=options.parse_probabilities,
    help="The quantiles to write. [default: 0.1,0.9]",
)
@options.make_list_option(
    "--group-by", metavar="COLUMNS", help='Forecast the totals of these groups; "none" gives one total.'
)
@options.format_options
@options.model_options
@options.partition_options
@options.output_options
def forecast(
    future: str | None,
    backtest: int,
    quantiles: list[float],
    group_by: tuple[str, ...],
    overwrite: bool,
    **values: Any,
) -> None:
    """Forecast many series several steps ahead.

    DATA is a long table, with a row for each series and period. Or it is a wide one, with a column for each
    series or for each period. The directory gets forecast.csv, summary.json, report.html and model.sail.

    \b
    Examples:
      sail-strategies forecast sales.csv --target sales --horizon 28 --out out
      sail-strategies forecast sales.csv --target sales --horizon 28 --backtest 3 --holidays US --out out
    """
    with _pause_garbage_collection():
        from .forecast import execute_forecast
        from .run_config import RunConfig

    execute_forecast(
        RunConfig.from_options(values),
        future_path=future,
        backtest_windows=backtest,
        quantiles=quantiles,
        group_by=[] if group_by == ("none",) else list(group_by) or None,
        overwrite=overwrite,
    )


@main.command()
@options.stream_options
@options.make_list_option(
    "--strategy", "--strategies", "strategies", help="Repeat it, or list names with commas."
)
@options.make_list_option(
    "--detector", "--detectors", "detectors", help='Likewise; "default" is the built-in one.'
)
@options.model_options
@options.output_options
@click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Runs at once. [default: one for each core]"
)
def compare(
    strategies: tuple[str, ...], detectors: tuple[str, ...], jobs: int | None, overwrite: bool, **values: Any
) -> None:
    """Rank strategies or detectors on one stream, by score and cost.

    With neither named, every built-in strategy runs. On a scenario, the table also has detection delay and
    false alarms. The directory gets comparison.csv, summary.json and report.html.

    \b
    Examples:
      sail-strategies compare sales.csv --target revenue --out comparison
      sail-strategies compare drift/abrupt.yaml --strategy DetectAndRetrain --detector ADWIN,DDM
    """
    with _pause_garbage_collection():
        from .compare import execute_compare
        from .run_config import RunConfig

    execute_compare(RunConfig.from_options(values), strategies, detectors, jobs, overwrite)


@main.command()
@click.argument("model")
@click.argument("paths", metavar="DATA", nargs=-1, required=True)
@click.option("--out", metavar="FILE", default="-", help="The CSV file to write. [default: standard output]")
@options.overwrite
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@options.interval
@options.explain
@options.decision_options
@options.file_options
@options.make_batch_size_option("Rows at a time. [default: 5000, or 100 from a pipe]")
@options.imports
def predict(model: str, out: str, overwrite: bool, **values: Any) -> None:
    """Predict unlabelled rows with a saved model, which stays as it is.

    MODEL is a saved model or the directory of a run; like any pickle, it must come from a source you trust.
    DATA needs the columns that the model was trained on, in any order.

    \b
    Example:
      sail-strategies predict out/model.sail new_sales.csv --out predictions.csv
    """
    with _pause_garbage_collection():
        from .predict import execute_predict
        from .run_config import RunConfig

    execute_predict(model, RunConfig.from_options(values), out, overwrite, values["batch_size"])


@main.command()
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every kept event.")
@click.option(
    "--events", type=click.IntRange(0), default=10, metavar="N", help="How many to list. [default: 10]"
)
@options.imports
def inspect(model: str, as_json: bool, events: int, imports: tuple[str, ...]) -> None:
    """Show what a saved model is, and what has happened to it.

    MODEL is a saved model or the directory of a run; like any pickle, it must come from a source you trust.

    \b
    Example:
      sail-strategies inspect out/model.sail
    """
    with _pause_garbage_collection():
        from .inspection import execute_inspect
        from .object_builder import import_modules

    import_modules(imports)
    execute_inspect(model, as_json, events)


@main.command()
@click.argument("directory")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    metavar="N",
    help="The port to listen on. [default: 8000]",
)
@click.option(
    "--host", default="127.0.0.1", metavar="ADDRESS", help="The address to listen on. [default: 127.0.0.1]"
)
@click.option("--token", envvar="SAIL_STRATEGIES_TOKEN", show_envvar=True, help="Needed beyond 127.0.0.1.")
@options.task
@click.option("--target", metavar="NAMES", help="Several targets, such as a,b or count:regression,b.")
@click.option("--config", metavar="FILE", help="A run file with the model's settings. Its data is not read.")
@options.strategy
@options.model_options
@options.time_column
@options.forecast_options
@options.pending_options
@options.decision_options
@options.regime_duration
@options.partition_options
@click.option(
    "--max-body-mb",
    type=click.FloatRange(0, 256, min_open=True),
    default=16,
    metavar="N",
    help="The largest request body. [default: 16]",
)
@click.option(
    "--max-queue",
    type=click.IntRange(1),
    default=64,
    metavar="N",
    help="Requests that may wait. [default: 64]",
)
@options.checkpoint_seconds
def serve(
    directory: str, port: int, host: str, token: str | None, max_body_mb: float, max_queue: int, **values: Any
) -> None:
    """Serve a model over HTTP, and let it learn from the labels that it is sent.

    DIRECTORY keeps the model, its journal and its versions. It may be new, or that of a run. The same
    command continues after a stop or a kill, with every request that was answered.

    \b
    Examples:
      sail-strategies serve shop --task regression
      sail-strategies serve out --port 8080
    """
    with _pause_garbage_collection():
        from .run_config import RunConfig
        from .serve import serve

    config = RunConfig.from_options(values | {"paths": ("-",)})
    serve(directory, config, host=host, port=port, token=token, max_body_mb=max_body_mb, max_queue=max_queue)


@main.command()
@click.argument("directory")
@click.argument("version", type=click.IntRange(0))
@options.imports
def rollback(directory: str, version: int, imports: tuple[str, ...]) -> None:
    """Go back to one of the versions that `inspect` lists.

    DIRECTORY is that of a run or of a stopped service. A running service takes POST /rollback.

    \b
    Example:
      sail-strategies rollback shop 1200
    """
    with _pause_garbage_collection():
        from .object_builder import import_modules
        from .serve import rollback

    import_modules(imports)
    rollback(directory, version)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Keep the collector away from imported modules, which shortens the start and the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
